//! Tracepoints' fields: as `script` prints them, and as labels.

mod arithmetic;
#[cfg(target_os = "linux")]
mod peers;

use serde_json::json;

use crate::support::*;

const FIELDS: &str =
    "char comm[8]:8, short delta:2, u16 port:2, unsigned int state:4, __data_loc char[] path:4";
const PRINT: &str = r#""%s delta=%d port=%#x state=%s%s path=%s site=%pS (%ps) %lx", REC->comm, REC->delta, REC->port, REC->state & 0xff ? __print_flags(REC->state & 0xff, "|", { 1, "S" }, { (1 << 1), "D" }) : "R", REC->state & 0x100 ? "+" : "", __get_str(path), (void *)REC->site, REC->site, -1L"#;

/// A recording of the tracepoint `lab:hit` in `schedule`, whose hits are a microsecond apart.
/// The payloads lack the common fields.
fn hits(linux: Linux, fields: &str, print: &str, payloads: &[Vec<u8>]) -> PerfData {
    let mut traced =
        Traced::new(linux.recording(), &[Tracepoint { name: "lab:hit", fields, print }]);
    traced.by(PID, PID).within(&[linux.inside("schedule")]);
    for (time, payload) in (0..).zip(payloads) {
        traced.at(time).hit_with(0, [&[0; 8], &payload[..]].concat());
    }
    traced.data
}

fn recording(linux: Linux) -> PerfData {
    let word = if linux.target.is_64_bit { 8 } else { 4 };
    let payload = |comm, port, state, site| {
        let start = linux.target.bytes().text(comm, 8).u16(-2_i16 as u16).u16(port).u32(state);
        start.u32(5 << 16 | 40).align(word).words(&[site]).pad_to(32).text("/etc", 1).data
    };
    let payloads = [
        vec![payload("sh", 0x3f8, 0x100, linux.inside("vfs_read")); 3],
        vec![payload("dd", 0x3f8, 3, linux.inside("vfs_read") + 8); 2],
        vec![payload("a\x1b[2J\n", 0, 5, 0x10)],
    ];
    hits(linux, &format!("{FIELDS}, unsigned long site:{word}"), PRINT, &payloads.concat())
}

pub fn lab() -> Lab {
    Lab::new(&recording(LINUX)).with("kallsyms", LINUX.kallsyms())
}

fn traces(lab: &Lab, options: &str) -> Vec<String> {
    let mut lines =
        Vec::from_iter(lab.output(&format!("script -F trace {options}")).lines().map(String::from));
    lines.dedup();
    lines
}

#[test]
fn fields_are_printed_for_any_byte_order_and_word_size() {
    let ppc = Target { uname: "ppc", elf_machine: 20, is_64_bit: false, ..PPC64 };
    for (target, text) in
        [(X86_64, LINUX.text), (PPC64, 0xc << 60), (ARM, 0xc000_8000), (ppc, 0xc000_0000)]
    {
        let linux = Linux { target, text, ..LINUX };
        let lab = Lab::new(&recording(linux)).with("kallsyms", linux.kallsyms());
        let ones = if target.is_64_bit { "ffffffffffffffff" } else { "ffffffff" };
        let expected = [
            "sh delta=-2 port=0x3f8 state=R+ path=/etc site=vfs_read+0x24 (vfs_read)",
            "dd delta=-2 port=0x3f8 state=S|D path=/etc site=vfs_read+0x2c (vfs_read)",
            r"a\u{1b}[2J\n delta=-2 port=0 state=S|0x4 path=/etc site=0x10 (0x10)",
        ];
        let expected = expected.map(|line| format!("{line} {ones}"));
        assert_eq!(traces(&lab, "--kallsyms kallsyms"), expected, "{target:?}");
    }
}

#[test]
fn fields_are_sort_keys_as_the_format_shows_them() {
    let report = lab().report("--kallsyms kallsyms --sort hit.comm,delta,port,state,site");
    let row = |comm, port, state, site, samples: u64| {
        json!({
            "hit.comm": comm, "delta": -2, "port": port, "state": state, "site": site,
            "samples": samples, "period": samples,
        })
    };
    let expected = [
        row("sh", "0x3f8", "R+", "vfs_read", 3),
        row("dd", "0x3f8", "S|D", "vfs_read", 2),
        row("a\x1b[2J\n", "0x0", "S|0x4", "0x10", 1),
    ];
    assert_eq!(report.rows().cloned().collect::<Vec<_>>(), expected);

    let lab = lab();
    let by = |key: &str| lab.report(&format!("--kallsyms kallsyms --sort {key}")).by(key);
    assert_eq!(by("lab:hit.site"), ["0x10: 1", "vfs_read: 5"]);
    assert_eq!(by("comm"), ["app: 6"]);
    assert_line(&by("trace").join("\n"), &["sh delta=-2", "vfs_read+0x24", ": 3"]);
    assert!(!lab.output("report --sort hit.comm,trace").contains('\x1b'));
}

#[test]
fn fields_are_filters() {
    let lab = lab();
    let samples = |filter: &str| {
        let report = lab.report(&format!("--kallsyms kallsyms {filter}"));
        report.counts("sym").values().sum::<u64>()
    };
    assert_eq!(samples("--label port=1016"), 5);
    assert_eq!(samples("--label port=0x3f8 --label state=R+"), 3);
    assert_eq!(samples("--label hit.comm=sh --label hit.comm=dd"), 5);
    assert_eq!(samples("--label site=vfs_read"), 5);
    assert_eq!(traces(&lab, "--label state=S|D").len(), 1);

    assert_line(&lab.run("report --label state=Z").stderr, &["state=Z", "R+", "S|D"]);
    for option in ["--label stat=Z", "--sort stat"] {
        let outcome = lab.run(&format!("report {option}"));
        assert_eq!(outcome.status, Some(2));
        assert_line(&outcome.stderr, &["`stat`", "labels are state,"]);
    }
}

fn printed(fields: &str, print: &str, payload: Bytes) -> String {
    traces(&Lab::new(&hits(LINUX, fields, print, &[payload.data])), "").concat()
}

#[test]
fn a_format_that_cannot_be_evaluated_gives_the_plain_fields() {
    let fields = "int n:4, char s[4]:4, void * p:8, u16 a[2]:4";
    let payload = || X86_64.bytes().u32(-7_i32 as u32).text("ab", 4).u64(0xbeef).u16(1).u16(0x20);
    let deep = format!("\"%d\", {}1{}", "(".repeat(20_000), ")".repeat(20_000));
    let long = format!("\"%d\", REC->n{}", " + 1".repeat(20_000));
    for print in [
        r#""n=%u", jiffies_to_msecs(REC->n)"#,
        r#""%s", ({ char *x = "a"; x; })"#,
        r#""%d", REC->n / 0"#,
        r#""%d", REC->absent"#,
        r#""%d %d", REC->n"#,
        r#""%d", REC->a[2]"#,
        r#""%d", ((some_t *)REC->a)[1]"#,
        r#""%d", ((u8 *)&REC->n)[0]"#,
        r#""open"#,
        "",
        &deep,
        &long,
    ] {
        assert_eq!(printed(fields, print, payload()), "n=-7 s=ab p=0xbeef a={0x1,0x20}");
    }
    assert_eq!(printed(fields, r#""%d", REC->n < 0 ? 1 : UNKNOWN"#, payload()), "1");
    assert_eq!(printed(fields, &format!("\"{}\"", "a".repeat(99_999)), payload()).len(), 8192);
    assert_eq!(printed(fields, r#""%p", REC->p"#, X86_64.bytes().u32(1)), "n=1 s=? p=? a=?");
}

/// The expected text is as the kernel's manual of `printk` formats has it.
#[test]
fn addresses_arrays_and_masks_have_the_kernels_spellings() {
    let fields = "u8 b[16]:16, const char * s:8, __rel_loc unsigned long[] m:4";
    for (print, expected) in [
        (r#""%pM %pMR", REC->b, REC->b"#, "02:00:00:50:04:05 05:04:50:00:00:02"),
        (r#""%pI4 %pISpc", REC->b, REC->b"#, "2.0.0.80 4.5.6.7:80"),
        (r#""%pI6", REC->b"#, "0200:0050:0405:0607:0000:0000:0000:000f"),
        (r#""%pI6c", REC->b"#, "200:50:405:607::f"),
        (r#""%pUb", REC->b"#, "02000050-0405-0607-0000-00000000000f"),
        (r#""%pUL", REC->b"#, "50000002-0504-0706-0000-00000000000F"),
        (r#""%*phC %s", 2, REC->b, __print_hex(REC->b, 3)"#, "02:00 02 00 00"),
        (r#""%s", __print_array(REC->b, 2, sizeof(u16))"#, "{0x2,0x5000}"),
        (r#""%x %d", ((u32 *)REC->b)[1], ((s8 *)REC->b)[3]"#, "7060504 80"),
        (r#""%s", __get_rel_bitmask(m)"#, "00000001,0000000b"),
        (r#""%s", __get_rel_cpumask(m)"#, "0-1,3,32"),
        (r#""a\t%*pbl", 64, __get_rel_dynamic_array(m)"#, "a 0-1,3,32"),
        (r#""[%-12s] [%5.2s]\n", REC->s, REC->s"#, "[Start \"it\"  ] [   St]"),
        (
            r#""%s %s", __print_symbolic(2, { X, "x" }, { 2, "a" "b" }), __print_symbolic(3, { })"#,
            "ab 0x3",
        ),
    ] {
        let bytes = X86_64.bytes().raw(&[2, 0, 0, 80, 4, 5, 6, 7]).pad_to(15).raw(&[15]);
        let payload = bytes.u64(0x1234).u32(8 << 16).u64(1 << 32 | 0b1011);
        assert_eq!(printed(fields, print, payload), expected);
    }
}

#[test]
fn each_sample_keeps_its_own_payload_however_threads_share_the_work() {
    let numbers = (0..20_000).map(|index| index * 7 % 1001);
    let payloads = Vec::from_iter(numbers.clone().map(|n| X86_64.bytes().u32(n).data));
    let mut data = hits(LINUX, "u32 n:4", r#""%u", REC->n"#, &payloads);
    data.records[2..].reverse();
    let lab = Lab::new(&data);
    let run =
        |arguments| Outcome::of(lab.kernray(arguments).env("RAYON_NUM_THREADS", "4")).success();
    assert!(run("script -F trace").lines().eq(numbers.clone().map(|n| n.to_string())));
    let report = Report::parse(&run("report --format json --sort n,trace"));
    assert_eq!(report.rows().count(), 143);
    assert!(report.rows().all(|row| row["trace"] == row["n"].to_string().as_str()));
}

#[test]
fn hits_at_one_time_stay_in_the_order_of_the_file() {
    let tracepoints =
        ["lab:exit", "lab:entry"].map(|name| Tracepoint { name, fields: "u32 n:4", print: "" });
    let mut traced = Traced::new(LINUX.recording(), &tracepoints);
    let lines = Vec::from_iter((0..100).map(|index| format!("n={}", index * 37 % 100)));
    for (line, event) in lines.iter().zip(["entry", "exit"].into_iter().cycle()) {
        traced.at(1).hit(event, line);
    }
    assert_eq!(traces(&Lab::new(&traced.data), ""), lines);
}

#[test]
fn no_damage_to_a_format_or_payload_costs_a_sample() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = [
        "(",
        ")",
        "{",
        "}",
        "\"",
        "%",
        "*",
        "[",
        "-",
        ",",
        "?",
        "\\",
        "é",
        "9999999999",
        "%*pISpc",
    ];
    let mut damaged = || {
        let mut print = Vec::from_iter(PRINT.split_inclusive(|c: char| !c.is_alphanumeric()));
        for _ in 0..random.u8(..3) {
            let at = random.usize(..print.len());
            print[at] = random.choice([&pieces[..], &print].concat()).unwrap();
        }
        print.concat()
    };
    let prints = [(); 500].map(|()| damaged());
    let fields = &format!("{FIELDS}, unsigned long site:8");
    let tracepoints = prints.each_ref().map(|print| Tracepoint { name: "lab:hit", fields, print });
    let mut traced = Traced::new(LINUX.recording(), &tracepoints);
    for index in (0..500).cycle().take(2000) {
        let payload = (0..random.u8(..60)).map(|_| [0, 8, random.u8(..)][random.usize(..3)]);
        traced.hit_with(index, payload.collect());
    }
    let lab = Lab::new(&traced.data);
    assert_eq!(lab.output("script -F trace").lines().count(), 2000);
    assert_eq!(lab.report("--sort state,site,path,trace").samples(), 2000);
}

/// Timers hit the starts of functions most, which tells the right build. Tracepoints do not.
#[test]
fn tracepoints_deep_inside_functions_do_not_refute_the_right_symbols() {
    let (start, size) = (LINUX.text, 0x1000);
    let tracepoint = Tracepoint { name: "lab:hit", fields: "int n:4", print: "" };
    let mut traced = Traced::new(PerfData::new(X86_64), &[tracepoint]);
    traced.data.kernel_map(HOST, "_text", start..start + 400 * size);
    for index in 0..200 {
        traced.at(index).within(&[start + 2 * index * size + 0x7f0]).hit("hit", "");
    }
    let functions = (0..400).map(|index| format!("{:x} T f{index}\n", start + index * size));
    let ends = format!("{start:x} T _text\n{:x} T _etext\n", start + 400 * size);
    let lab = Lab::new(&traced.data).with("kallsyms", functions.collect::<String>() + &ends);
    assert_eq!(lab.report("--kallsyms kallsyms").unnamed(), 0);
}

#[test]
fn script_refuses_fields_that_it_cannot_print() {
    let lab = lab();
    for (fields, words) in [
        ("brstack", ["brstack", "perf script"]),
        ("comm,-dso", ["+ or -", "each"]),
        ("+addr", ["addr", "-d"]),
    ] {
        let outcome = lab.run(&format!("script -F {fields}"));
        assert_eq!(outcome.status, Some(2));
        assert_line(&outcome.stderr, &words);
    }
}

#[test]
fn an_array_of_unsigned_char_is_text_only_if_it_is_printed_as_such() {
    let fields = "unsigned char mac[4]:4, unsigned char name[4]:4";
    let payload = X86_64.bytes().raw(&[2, 0, 0xff, 7]).text("br0", 4).data;
    let lab = Lab::new(&hits(LINUX, fields, r#""%02x %s", REC->mac[0], REC->name"#, &[payload]));
    assert_eq!(lab.report("--sort mac,name").by("mac,name"), ["{0x2,0x0,0xff,0x7} br0: 1"]);
}

#[test]
fn a_long_array_makes_no_longer_label_than_a_text() {
    let lab = Lab::new(&hits(LINUX, "u8 blob[9000]:9000", "", &[vec![0xff; 9000]]));
    let report = lab.report("--sort blob");
    assert_eq!(report.rows().next().unwrap()["blob"].as_str().unwrap().len(), 8192);
}

#[test]
fn a_bundle_has_a_module_that_only_a_field_points_into() {
    let payload = X86_64.bytes().u64(MODULES + 0x10).data;
    let mut data = hits(LINUX, "void * work:8", r#""%ps", REC->work"#, &[payload]);
    data.time = 0;
    data.module_map("[disk]", MODULES..MODULES + 0x4000);
    let module = Elf::relocatable(X86_64).code(".text", 0, 0x100).function("flush", 0, 0x100);
    let lab = Lab::new(&data).with("ko/disk.ko", module.file());
    assert_eq!(traces(&lab, "--symbols-from ko"), ["flush"]);
    lab.output("bundle --symbols-from ko -o all");
    assert_eq!(traces(&lab, "all"), ["flush"]);
}
