//! Every form and layout of perf.data gives the same samples.

use std::fs::File;

use crate::support::*;

const NAMES: [&str; 2] = ["schedule: 30", "vfs_read: 20"];

fn recording(linux: Linux) -> PerfData {
    let mut data = linux.recording();
    data.samples(30, in_kernel(linux.inside("schedule")));
    data.samples(
        20,
        in_kernel(linux.inside("vfs_read")).called_from(&[linux.inside("do_syscall")]),
    );
    data
}

#[track_caller]
fn assert_reads(linux: Linux, file: Vec<u8>) {
    let lab = Lab::empty().with("perf.data", file).with("kallsyms", linux.kallsyms());
    let report = lab.report("--kallsyms kallsyms");
    assert_eq!(report.names(), NAMES);
    assert_eq!(report.samples(), 50);
    assert!(report.warnings().is_empty(), "{:?}", report.warnings());
    assert_eq!(
        lab.stacks("--kallsyms kallsyms"),
        ["app;do_syscall;vfs_read 20", "app;schedule 30"]
    );
}

#[test]
fn files_and_pipes_of_any_byte_order_and_word_size() {
    let big_endian = Linux { target: PPC64, text: 0xc000_0000_0000_0000, ..LINUX };
    for linux in [LINUX, big_endian, Linux { target: ARM, text: 0xc000_8000, ..LINUX }] {
        assert_reads(linux, recording(linux).file());
        assert_reads(linux, recording(linux).pipe());
    }
}

#[test]
fn attributes_of_any_size() {
    for attr_size in [80, 96, 136, 144, 176, 200] {
        let data = PerfData { attr_size, events: vec![0, 9], ..recording(LINUX) };
        assert_reads(LINUX, data.file());
        assert_reads(LINUX, data.pipe());
    }
}

#[test]
fn unknown_records_and_features() {
    let mut data = recording(LINUX);
    for (kind, position) in [(50, 10), (200, 20)] {
        data.push(kind, 0, X86_64.bytes().u64s(&[1, 2, 3]));
        data.records[position..].rotate_right(1);
    }
    data.features = vec![(60, vec![0xff; 24]), (200, vec![0xff; 3])];
    assert_reads(LINUX, data.file());
    assert_reads(LINUX, data.pipe());
}

#[test]
fn samples_split_across_compressed_records() {
    for kind in PerfData::COMPRESSIONS {
        let data = recording(LINUX).compressed(kind, 100);
        assert_reads(LINUX, data.file());
        assert_reads(LINUX, data.pipe());
    }
}

#[test]
fn a_recording_compressed_as_a_whole() {
    for compress in [gzip, xz, zstd] {
        assert_reads(LINUX, compress(&recording(LINUX).file()));
    }
}

#[test]
fn standard_input() {
    let data = recording(LINUX);
    for file in [data.file(), data.pipe()] {
        let lab = Lab::empty().with("input", file).with("kallsyms", LINUX.kallsyms());
        let arguments = "report -i - --format json --kallsyms kallsyms --no-children";
        let redirected =
            Outcome::of(lab.kernray(arguments).stdin(File::open(lab.path("input")).unwrap()));
        let mut shell = lab.command("sh", "-c");
        shell.arg(format!("cat input | \"$0\" {arguments}")).arg(env!("CARGO_BIN_EXE_kernray"));
        for outcome in [redirected, Outcome::of(&mut shell)] {
            assert_eq!(Report::parse(&outcome.success()).names(), NAMES);
        }
    }
}

#[test]
fn a_directory_with_a_file_for_each_thread() {
    let mut data = recording(LINUX);
    let samples = data.records.split_off(2);
    data.features.push((24, X86_64.bytes().u64(1).data));
    let lab = Lab::empty()
        .with("perf.data/data", data.file())
        .with("perf.data/data.0", samples[..25].concat())
        .with("perf.data/data.1", samples[25..].concat())
        .with("kallsyms", LINUX.kallsyms());
    assert_eq!(lab.report("--kallsyms kallsyms").names(), NAMES);
}

fn reading_from_a_file() -> Sample {
    in_kernel(LINUX.inside("vfs_read")).called_from(&[LINUX.inside("do_syscall")])
}

/// The bits of `read_format` for both times, the id and the count of lost samples.
const TIMES_ID_AND_LOST: u64 = 0b10111;

#[test]
fn a_counter_before_the_chain() {
    let fields = field::USUAL | field::READ;
    let mut data = PerfData { fields, read_format: TIMES_ID_AND_LOST, ..LINUX.recording() };
    for value in [100, 250, 600] {
        data.sample(Sample { counters: vec![value, 77, 77, 1, 0], ..reading_from_a_file() });
    }
    let lab = Lab::new(&data).with("kallsyms", LINUX.kallsyms());
    assert_eq!(lab.stacks("--kallsyms kallsyms"), ["app;do_syscall;vfs_read 3"]);
    assert_eq!(lab.report("--kallsyms kallsyms").json["events"][0]["rows"][0]["period"], 600);
}

#[test]
fn a_group_gives_a_sample_for_each_member_whose_count_rose() {
    let (fields, read_format) = (field::USUAL | field::READ, TIMES_ID_AND_LOST | 0b1000);
    let mut data = PerfData { fields, read_format, events: vec![0, 2], ..LINUX.recording() };
    for (clock, faults) in [(100, 4), (200, 4), (300, 9)] {
        let counters = vec![2, 77, 77, clock, 1, 0, faults, 2, 0];
        data.sample(Sample { counters, ..reading_from_a_file() });
    }
    let report = Lab::new(&data).with("kallsyms", LINUX.kallsyms()).report("--kallsyms kallsyms");
    for (index, name, samples, period) in [(0, "cpu-clock", 3, 300), (1, "page-faults", 2, 9)] {
        let event = &report.json["events"][index];
        assert!(event["name"].as_str().unwrap().starts_with(name), "{event}");
        assert_eq!(event["rows"][0]["sym"], "vfs_read");
        assert_eq!(event["rows"][0]["samples"], samples);
        assert_eq!(event["rows"][0]["period"], period);
    }
}

#[test]
fn branch_stacks_with_counters_and_weights() {
    const INDEX_AND_COUNTERS: u64 = 1 << 17 | 1 << 19;
    let fields = field::USUAL | field::BRANCH_STACK | field::WEIGHT;
    let mut data = PerfData { fields, branch_format: INDEX_AND_COUNTERS, ..LINUX.recording() };
    let branch = [LINUX.inside("schedule"), LINUX.inside("do_exit"), 0];
    let tail = [&[2, 0][..], &branch, &branch, &[5, 6], &[1234]].concat();
    data.samples(3, Sample { tail, ..reading_from_a_file() });
    let lab = Lab::new(&data).with("kallsyms", LINUX.kallsyms());
    assert_eq!(lab.stacks("--kallsyms kallsyms"), ["app;do_syscall;vfs_read 3"]);
}

#[test]
fn a_build_id_entry_whose_size_disagrees_with_its_name() {
    let mut data = recording(LINUX);
    data.build_id(HOST, mode::USER, "/bin/app", OTHER_BUILD).kernel_build_id(HOST, BUILD);
    let unpadded = 36 + "/bin/app\0".len() as u16;
    data.build_ids[0][6..8].copy_from_slice(&unpadded.to_le_bytes());
    let report = Lab::new(&data).with("kallsyms", LINUX.kallsyms()).report("--kallsyms kallsyms");
    assert_eq!(report.names(), NAMES);
    report.note("bad-build-ids");
}

#[test]
fn a_sample_with_an_empty_chain_counts_at_its_own_address() {
    let mut data = LINUX.recording();
    data.sample(in_kernel(LINUX.inside("schedule")));
    data.sample(in_kernel(LINUX.inside("schedule")).then(&[marker::KERNEL, marker::USER]));
    let lab = Lab::new(&data).with("kallsyms", LINUX.kallsyms());
    assert_eq!(lab.stacks("--kallsyms kallsyms"), ["app;schedule 2"]);
}

#[test]
fn deferred_chains() {
    let deferring = |function, cookie| {
        in_kernel(LINUX.inside(function)).called_from(&[marker::USER_DEFERRED, cookie])
    };
    let mut data = LINUX.recording();
    data.start(PID, "/bin/app").sample(deferring("vfs_read", 7)).sample(deferring("schedule", 7));
    data.complete_chain(PID, 7, &[in_function(1), in_function(0)]).sample(deferring("do_exit", 8));
    let lab = Lab::new(&data)
        .with("kallsyms", LINUX.kallsyms())
        .with("root/bin/app", program(&["main", "read"]).file());
    assert_eq!(
        lab.stacks("--kallsyms kallsyms --symfs root"),
        ["app;do_exit 1", "app;main;read;schedule 1", "app;main;read;vfs_read 1"]
    );
}

#[test]
fn a_loss_is_counted_once() {
    let report = Lab::new(recording(LINUX).lose(12)).report("");
    assert_eq!(report.note("lost-samples")["samples"], 12);
    assert_eq!(report.samples(), 50);
}

#[test]
fn a_recording_of_nothing_but_a_hardware_trace_says_how_to_decode_it() {
    const AUXTRACE: u32 = 71;
    let mut data = PerfData::new(ARM64);
    data.push(AUXTRACE, 0, ARM64.bytes().u64s(&[64, 0, 0, 0, 0]));
    data.records.push(vec![0; 64]);
    let outcome = Lab::new(&data).run("report");
    assert_eq!(outcome.status, Some(1));
    assert_line(
        &outcome.stderr,
        &["no samples", "64 bytes of hardware trace", "perf inject --itrace"],
    );
}
