//! A stream's maps, by which a guest's processes are named afterwards.

use wire::{Map, Sample, Task, Unload};

use crate::support::*;

const SPACE: u64 = 0x5000;
const MAPPED_AT: u64 = 0x7f00_0000_0000;

fn map(stream: &mut Kray, path: &str, build_id: &[u8]) {
    let (time, start, offset) = (Some(stream.time), MAPPED_AT, TEXT_OFFSET);
    let map = Map { time, space: SPACE, process: 7, start, size: 0x1000, offset, build_id, path };
    stream.frame(|out| map.encode(out));
}

#[test]
fn each_sample_is_named_by_the_file_that_was_mapped_then() {
    let mut stream = Kray::new(probe_header());
    let task = Task { task: 8, process: 7, name: "server", ..Task::default() };
    let sample = Sample { task: 8, ..user_at(SPACE, MAPPED_AT + 0x110) };
    stream.frame(|out| task.encode(out));
    for (count, path, id) in
        [(1, "/lib/a.so", &BUILD[..]), (2, "/lib/b.so", &OTHER_BUILD), (3, "", &[])]
    {
        map(&mut stream, path, id);
        stream.samples(count, sample, &[]);
    }
    let unload = Unload { time: Some(stream.time), space: SPACE, start: MAPPED_AT };
    stream.frame(|out| unload.encode(out)).samples(4, sample, &[]);

    let lab = stream.lab().with("root/tmp/perf-7.map", format!("{MAPPED_AT:x} 200 compiled\n"));
    lab.write("root/lib/a.so", program(&["first", "of_a"]).build_id(BUILD).file());
    lab.write("root/lib/b.so", program(&["first", "of_b"]).build_id(BUILD).file());
    assert_eq!(
        lab.report("--symfs root").by("comm,dso,sym"),
        [
            "server [anon] compiled: 3",
            "server [unknown] (no-symbols): 4",
            "server a.so of_a: 1",
            "server b.so (wrong-build): 2"
        ]
    );
    assert_line(&lab.output("explain"), &["--symfs FOLDER"]);

    lab.write("elsewhere", program(&["first", "of_b"]).build_id(OTHER_BUILD).file());
    lab.output("buildid-cache --add elsewhere");
    assert_eq!(lab.report("").counts("sym")["of_b"], 2);
}

#[test]
fn a_task_may_be_numbered_zero() {
    let mut stream = Kray::new(probe_header());
    let task = Task { task: 1 << 32, name: "swapper", is_zero: true, ..Task::default() };
    stream.frame(|out| task.encode(out)).samples(
        2,
        Sample { task: 1 << 32, ..kernel_at(HALT) },
        &[],
    );
    let report = Report::parse(&stream.lab().output("report --format json --sort comm,pid,tid"));
    assert_eq!(report.by("comm,pid,tid"), ["swapper 0 0: 2"]);
}
