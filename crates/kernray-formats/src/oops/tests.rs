//! Each system's spelling is that of its real traces.

use kernray_model::{LinkAddress, Shift};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn requests(text: &str) -> Vec<Request> {
    Scanner::default().scan(text.lines()).into_iter().flatten().map(|it| it.request).collect()
}

/// Each reference to code, with the address beside it after `@`, and its kind.
fn scan(text: &str) -> Vec<String> {
    let spell = |Request { reference, kind, .. }| {
        let kind = match kind {
            FrameKind::Plain | FrameKind::Data => "",
            FrameKind::Pc => " pc",
            FrameKind::Link => " link",
            FrameKind::Caller => " caller",
            FrameKind::Unsure { is_return: true } => " caller?",
            FrameKind::Unsure { is_return: false } => " pc?",
        };
        match reference {
            Reference::Address(address) => format!("{address}{kind}"),
            Reference::Named(name) => {
                let module = name.module.map(|it| it + ":").unwrap_or_default();
                let address = name.address.map(|it| format!("@{it}")).unwrap_or_default();
                format!("{module}{}+{:x}{address}{kind}", name.function, name.offset)
            }
        }
    };
    requests(text).into_iter().filter(|it| it.kind != FrameKind::Data).map(spell).collect()
}

#[test]
fn linux_on_x86() {
    let oops = "[   12.345677] #PF: error_code(0x0002) - not-present page
                [   12.345678] RIP: 0010:crash.isra.0+0x1c/0x90 [snd_hda]
                [   12.345679] RAX: ffffffff81000010 RBX: 0000000000000000
                [   12.345680] Call Trace:
                [   12.345681]  <TASK>
                [   12.345682]  ? handler+0x0/0x20
                [   12.345683]  init+0x5/0x1000 [m 0123456789abcdef0123456789abcdef01234567]";
    assert_eq!(scan(oops), ["snd_hda:crash.isra.0+1c pc", "handler+0", "m:init+5 caller"]);
}

#[test]
fn linux_on_arm_and_powerpc() {
    let oops = "pc : f+0x8/0x20\nlr : g+0x10/0x30\nCall trace:\n f+0x8/0x20 (P)\n g+0x10/0x30";
    assert_eq!(scan(oops), ["f+8 pc", "g+10 link", "f+8 pc", "g+10 caller"]);
    assert_eq!(scan("[<c0101234>] (f) from [<c0105678>] (g+0x10/0x30)"), ["g+10@0xc0105678 link"]);
    let frame = "[c000000003b00ba0] [c000000000156f08] .write+0x78/0x190 (unreliable)";
    assert_eq!(scan(frame), [".write+78@0xc000000000156f08 caller"]);
}

#[test]
fn xen() {
    let trace = "(XEN) Xen call trace:
                 (XEN)    [<ffff82d0402682b0>] R arch/arm/vgic-v3.c#init+0x2b0/0x44d
                 (XEN)    [<ffff82d040268700>] S idle+0/0x72
                 (XEN)    [<ffff82d0402673b3>] F start+0xd5/0x10a";
    let expected = [
        "arch/arm/vgic-v3.c#init+2b0@0xffff82d0402682b0 pc",
        "idle+0@0xffff82d040268700",
        "start+d5@0xffff82d0402673b3 caller",
    ];
    assert_eq!(scan(trace), expected);
}

#[test]
fn freebsd() {
    let panic = "fault virtual address\t= 0xffffffff80000018
                 instruction pointer\t= 0x20:0xffffffff8102fe62
                 KDB: stack backtrace:
                 #0 0xffffffff80aada97 at kdb_backtrace+0x67
                 #1 0xffffffff80a6bb76 at vpanic+0x186";
    let expected = [
        "0xffffffff8102fe62 pc",
        "kdb_backtrace+67@0xffffffff80aada97 caller?",
        "vpanic+186@0xffffffff80a6bb76 caller",
    ];
    assert_eq!(scan(panic), expected);
    assert_eq!(scan("bad 0xdeadbeef at f+0x10"), ["0xdeadbeef", "f+10 caller"]);
}

#[test]
fn esp_idf() {
    let frames = ["0x400d129d pc", "0x400d2305 pc?"];
    assert_eq!(scan("Backtrace: 0x400d129d:0x3ffb27f0 0x400d2305:0x3ffb2820 |<-CORRUPTED"), frames);
    assert_eq!(scan("Backtrace:0x400d129d:0x3ffb27f00x400d2305:0x3ffb2820"), frames);
    let panic = "PC      : 0x400d12a0  PS      : 0x00060c30  A2      : 0x0000000a
                 Backtrace: 0x400d129d:0x3ffb27f0";
    assert_eq!(scan(panic), ["0x400d12a0 pc", "0x400d12a0 pc"]);
}

#[test]
fn zephyr() {
    let cortex_m = "E: r3/a4:  0x00000120 r12/ip:  0x00000240 r14/lr:  0x000004d3
                    E:  xpsr:  0x21000000
                    E:   BFAR Address: 0x00000500
                    E: Faulting instruction address (r15/pc): 0x000004f6";
    assert_eq!(scan(cortex_m), ["0x4d3 link", "0x4f6 pc"]);
    let riscv = "E:    mepc: 80000794 [f+0x1e]
                 E: mstatus: 00021880
                 E: call trace:
                 E:       0: sp: 8000bb8c   ra: 800007c6 [g+0x24]";
    assert_eq!(scan(riscv), ["f+1e@0x80000794 pc", "g+24@0x800007c6 caller"]);
    assert_eq!(scan("<err> os: ELR_ELn: 0x0000000070022238"), ["0x70022238 pc"]);
}

#[test]
fn bpftrace() {
    let stacks = "@[\n    read+1\n    entry+118\n]: 3717\n@[\n    vcpu_run.part.0+50\n]: 2";
    assert_eq!(scan(stacks), ["read+1 pc?", "entry+76 caller", "vcpu_run.part.0+32 pc?"]);
}

#[test]
fn a_panic_with_bare_addresses() {
    let panic = "\x1b[31mPANIC\x1b[0m: fault 14, eip=10012a eax=00000000 lr=0x8000_1235\n\
                 backtrace:\n  #0 \x1b[1m0x10012a\n  [<00100200>]\n\n0x100300";
    let expected =
        ["0x10012a pc", "0x80001235 link", "0x10012a caller?", "0x100200 caller", "0x100300"];
    assert_eq!(scan(panic), expected);
}

#[test]
fn a_list_may_have_short_addresses_but_words_are_none() {
    assert_eq!(scan("1149\nbad\n0X20, 3f;0\nit took 1149 ms"), ["0x1149", "0x20", "0x3f", "0x0"]);
}

#[test]
fn each_oops_of_a_log_has_its_own_release_and_offset() {
    let log = "[<ffffffff83000010>]
               CPU: 0 PID: 1 Comm: sh Tainted: G        W  O       6.1.0-18-amd64 #1 Debian 6.1.76-1
               Kernel Offset: 0x2000000 from 0xffffffff81000000 (relocation range: 0xffffffff80000000)
               Linux version 6.2.0 (a@b)
               [<ffffffff81000010>]
               Kernel Offset: disabled";
    let kernel = |release: &str, shift, from| ReportedKernel {
        release: Some(release.into()),
        offset: Some(KernelOffset { shift: Shift(shift), from }),
    };
    let first = kernel("6.1.0-18-amd64", 0x200_0000, Some(LinkAddress(0xffff_ffff_8100_0000)));
    let kernels: Vec<_> = requests(log).into_iter().map(|it| it.kernel).collect();
    assert_eq!(kernels, [first, kernel("6.2.0", 0, None)]);
}

#[test]
fn with_a_preview_it_does_not_matter_where_a_text_is_divided() {
    let lines = [
        "[<ffffffff83000010>]",
        "Linux version 6.2.0 (a@b)",
        "Linux version unknown",
        "CPU: 0 PID: 1 Comm: sh Not tainted 6.1.7 #1",
        "Kernel Offset: 0x2000000 from 0xffffffff81000000",
        "Kernel Offset: disabled",
    ];
    let kernels =
        |mentions: Vec<Vec<Mention>>| mentions.into_iter().flatten().map(|it| it.request.kernel);
    for seed in 0..lines.len().pow(5) {
        let pick = |place| lines[seed / lines.len().pow(place) % lines.len()];
        let (text, mut preview) = ([0, 1, 2, 3, 4].map(pick), Preview::default());
        text.iter().for_each(|line| preview.add(line));
        let mut scanner = Scanner::with_preview(preview);
        let parts = text.chunks(1 + seed % 4).flat_map(|part| kernels(scanner.scan(part)));
        assert!(parts.eq(kernels(Scanner::default().scan(text))), "{text:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_mention_lies_inside_its_line(
        line in "(0x|\\+0x|/0x|\\+|#|:|::|0x400d1290|\\[|\\]|\x1b\\[|é|pc| |[0-9a-g._]{1,9}){0,12}",
    ) {
        for mention in Scanner::default().scan([&line]).remove(0) {
            prop_assert!(mention.column < line.chars().count());
        }
    }
}
