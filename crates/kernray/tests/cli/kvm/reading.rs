//! Recordings of several guests, and of stacks that go on into a VMM.

use kernray_formats::stream::{Exit, Guest, VmmFile, VmmFrame};

use crate::support::*;

const VMM_BASE: u64 = 0x5555_0000_0000;

/// From `work`'s write to a port, by way of the VMM's `main` into its `emulate`.
fn exit() -> Exit {
    let frame = |function: u64, is_return| {
        let address = VMM_BASE + TEXT_OFFSET + (in_function(function) - TEXT);
        VmmFrame { file: Some(0), address, is_return }
    };
    let build_id = kernray_formats::stream::build_id_of(wire::Identity::BuildId(&OTHER_BUILD));
    Exit {
        reason: "port 0x3f8 write".into(),
        files: vec![VmmFile { base: VMM_BASE, build_id, path: "/usr/bin/vmm".into() }],
        frames: vec![frame(1, false), frame(0, true)],
        end: wire::StackEnd::Complete,
    }
}

/// So many samples in the guest, and so many in its VMM.
fn guest(boot_id: u64, in_guest: u32, in_vmm: u32) -> Kray {
    let mut stream = Kray::new(wire::Header { boot_id, ..probe_header() });
    stream.samples(in_guest, kernel_at(WORK), &[KMAIN]);
    for _ in 0..in_vmm {
        stream.frame(|out| exit().encode(out)).samples(1, kernel_at(WORK), &[KMAIN]);
    }
    stream
}

fn with_vmm(stream: &Kray) -> Lab {
    stream.lab().with("vmm", program(&["main", "emulate"]).build_id(OTHER_BUILD).file())
}

/// Two guests whose streams take turns, and are cut anywhere.
fn two_guests(web: &Kray, db: &Kray) -> Kray {
    let (mut both, mut pieces) = (Kray::default(), [web, db].map(|it| it.bytes.chunks(37)));
    while pieces.iter().any(|pieces| pieces.len() > 0) {
        for ((pid, name), pieces) in [(70, "web"), (80, "db")].into_iter().zip(&mut pieces) {
            let bytes = pieces.next().unwrap_or_default();
            both.bytes.extend(Guest { pid, name, bytes }.frames());
        }
    }
    both
}

const FILES: &str = "--symbols-from kernel.elf --symbols-from vmm";

#[test]
fn a_stack_leads_from_a_guest_into_its_vmm_and_each_frame_keeps_its_machine() {
    let lab = with_vmm(&guest(1, 30, 10));
    assert_eq!(
        lab.stacks(FILES),
        ["kernel;kmain;work 30", "kernel;kmain;work;[exit: port 0x3f8 write];main;emulate 10"]
    );
    assert_eq!(
        lab.report(FILES).by("machine,mode,dso,sym"),
        ["host user vmm emulate: 10", "target kernel kernel.elf work: 30"]
    );
    let totals = lab.output(&format!("report --stdio --children -g none {FILES}"));
    assert_line(&totals, &["100.00%", "target", "kmain"]);
    assert_line(&totals, &["25.00%", "host", "[exit: port 0x3f8 write]"]);
    assert_eq!(lab.report(&format!("--machines host {FILES}")).names(), ["emulate: 10"]);
}

#[test]
fn several_guests_keep_their_own_names_boots_and_exits() {
    let mut db = guest(2, 5, 20);
    db.boot(wire::Header { boot_id: 3, ..probe_header() }).samples(7, kernel_at(HALT), &[KMAIN]);
    let both = two_guests(&guest(1, 30, 0), &db);
    let kept = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/kept/guests.kray");
    assert!(both.bytes == std::fs::read(kept).unwrap(), "the format has changed");
    let lab = with_vmm(&both);
    let expected = [
        "guest/70;kernel;kmain;work 30",
        "guest/80;kernel;kmain;halt 7",
        "guest/80;kernel;kmain;work 5",
        "guest/80;kernel;kmain;work;[exit: port 0x3f8 write];main;emulate 20",
    ];
    assert_eq!(lab.stacks(FILES), expected);
    let report = lab.report(FILES);
    assert_eq!(report.warnings(), Vec::<&serde_json::Value>::new());
    assert_line(report.note("rebooted")["message"].as_str().unwrap(), &["guest/80", "1 time"]);
    assert_line(&lab.output(&format!("report --stdio {FILES}")), &["guest/70 (web)", "work"]);

    let [script, svg] =
        ["script", "export --format svg -o -"].map(|it| lab.output(&format!("{it} {FILES}")));
    assert_line(&script, &["emulate", "(/usr/bin/vmm)"]);
    assert_line(&script, &["kmain", "([guest.kernel.elf.80])"]);
    ["host vmm", "guest/80 kernel.elf"].iter().for_each(|it| assert_line(&svg, &[it]));
    for format in ["html", "pprof", "firefox", "parquet"] {
        lab.output(&format!("export --format {format} -o exported {FILES}"));
    }
    assert_line(&lab.output(&format!("explain {FILES}")), &["host (x86-64)", "20 samples"]);

    let one = lab.report("--symbols-from 70=kernel.elf");
    assert_eq!((one.counts("sym")["work"], one.unnamed()), (30, 32));
    lab.output(&format!("bundle -o all.bundle {FILES}"));
    assert_eq!(lab.stacks("all.bundle"), expected);
}
