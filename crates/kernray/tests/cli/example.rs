//! The real recording that the README begins with. Its counts were worked out from the raw
//! addresses and the symbol lists, without perf or kernray.

use crate::support::*;

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/host-and-guests");
pub const SAMPLES: u64 = 2199;

pub fn lab() -> Lab {
    let lab = Lab::empty();
    std::os::unix::fs::symlink(FOLDER, lab.path("example")).unwrap();
    lab
}

#[test]
fn one_folder_names_the_host_and_both_guests() {
    let report = lab().report("example/perf.data --symbols-from example");
    assert_eq!(report.samples(), SAMPLES);
    let counts = report.counts("machine,dso,sym");
    for (function, samples) in [
        ("guest/102 [sha3_generic] crypto_sha3_update", 435),
        ("guest/102 [kernel.kallsyms] native_write_msr", 61),
        ("guest/105 [kernel.kallsyms] clear_user_erms", 384),
        ("guest/105 [kernel.kallsyms] native_write_msr", 88),
        ("host [kvm] start_sw_timer", 46),
        ("host [kernel.kallsyms] finish_task_switch.isra.0", 23),
    ] {
        assert_eq!(counts.get(function), Some(&samples), "{function}");
    }
    let named = report.rows().filter(|row| row["mode"] == "kernel" && !row["sym"].is_null());
    assert_eq!(named.map(|row| row["samples"].as_u64().unwrap()).sum::<u64>(), 2153);
}

#[test]
fn report_script_and_folded_stacks_agree_on_the_total() {
    let lab = lab();
    let in_rows: u64 = lab.report("example/perf.data").counts("machine").values().sum();
    let count = |stack: &String| stack.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    let in_stacks: u64 = lab.stacks("example/perf.data").iter().map(count).sum();
    let in_script = lab.output("script example/perf.data").matches("cpu-clock:").count() as u64;
    assert_eq!([in_rows, in_stacks, in_script], [SAMPLES; 3]);
}
