//! Makes web reports and flame graphs of known content. The tests that drive a browser through
//! them are in `crates/kernray-views/web/test`.

use crate::support::wire::{Calls, Sample as TargetSample};
use crate::support::*;
use crate::{example, intervals};

const WEB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernray-views/web");
const SYMBOLS: &str = "--kallsyms kallsyms --guestkallsyms kallsyms --symfs root";

/// `app` recurses on CPU 0, and a second later it reads. After one more second, 20 samples of
/// `tool` and 10 of a guest fall on CPU 1.
fn known(visits: u64, reads: u64) -> Vec<u8> {
    let [main, walk, visit] = [0, 1, 2].map(in_function);
    let reading = in_kernel(LINUX.inside("vfs_read")).called_from(&[LINUX.inside("do_syscall")]);
    let mut data = LINUX.recording();
    data.start(10, "/bin/app").start(20, "/bin/tool").exec(102, "qemu");
    data.kernel_map(102, "_text", LINUX.range());
    data.samples(visits, in_user(visit).called_from(&[walk, walk, main]).of(10));
    data.time = 2000 * MILLISECOND;
    data.samples(reads, reading.then(&[marker::USER, walk, main]).of(10));
    data.time = 3000 * MILLISECOND;
    data.samples(20, Sample { cpu: 1, ..in_user(main).called_from(&[]).of(20) });
    data.samples(10, Sample { cpu: 1, ..in_guest(102, LINUX.inside("schedule")) }).file()
}

/// Samples of unequal periods, in a recording so long that they share the timeline's slots.
fn uneven() -> Vec<u8> {
    let mut data = LINUX.recording();
    data.start(10, "/bin/app");
    for period in (1..200).map(|number| Some(number % 10 * 1000 + 1)) {
        data.sample(Sample { period, ..in_user(in_function(2)).of(10) });
    }
    data.time = 1_000_000 * MILLISECOND;
    data.samples(50, Sample { period: Some(5000), ..in_user(in_function(1)).of(10) }).file()
}

/// Names that would end a script, an attribute, CDATA or a line, and bytes that are no UTF-8.
fn add_hostile(lab: &Lab) {
    const MARKUP: &str = "</script>]]><!--@style--><img src=x onerror=\"throw 1\">&lt;'=1+1;";
    let name = format!("{MARKUP}\x1b[2J\n\u{202e}~~");
    let spoil = |mut bytes: Vec<u8>, end: &[u8]| {
        while let Some(at) = bytes.windows(end.len()).position(|it| it == end) {
            bytes[at + end.len() - 1] = 0xff;
        }
        bytes
    };
    let mut data = PerfData { hostname: name.clone(), ..PerfData::new(X86_64) };
    data.start(10, "/bin/<marquee>").start(20, &format!("/lost/{name}"));
    data.samples(3, in_user(in_function(0)).of(10)).sample(in_user(in_function(0)).of(20));
    lab.write("<marquee>&amp;", spoil(data.file(), b"~~"));
    lab.write("root/bin/<marquee>", spoil(program(&[&name]).file(), b"~~"));
    lab.write("hostile.txt", format!(r"{MARKUP}\u{{1b}}[2J\n\u{{202e}}~�"));
}

fn lab(format: &str) -> Lab {
    let lab = (Lab::empty().with("known.data", known(40, 30)))
        .with("kallsyms", LINUX.kallsyms())
        .with("root/bin/app", program(&["main", "walk", "visit"]).file())
        .with("root/bin/tool", program(&["tool_main"]).file());
    add_hostile(&lab);
    std::os::unix::fs::symlink(example::FOLDER, lab.path("example")).unwrap();
    for (name, input) in [
        ("known", &*format!("known.data {SYMBOLS}")),
        ("filtered", &format!("known.data --comms app --time 1.5,4 {SYMBOLS}")),
        ("hostile", "<marquee>&amp; --symfs root"),
        ("example", "example/perf.data --symbols-from example"),
    ] {
        lab.output(&format!("export --format {format} -o {name}.{format} {input}"));
    }
    lab
}

fn browse(lab: &Lab, specs: &[&str]) {
    let mut node = lab.command("node", "node_modules/@playwright/test/cli.js test");
    // Playwright has its own time limits.
    node.env("KERNRAY_LAB", lab.path("")).env("KERNRAY", env!("CARGO_BIN_EXE_kernray"));
    let output = node.args(specs).current_dir(WEB).output().unwrap();
    let text = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&text));
}

/// `lock` takes 1 to 100 µs on CPU 0, once a millisecond, and `irq` 7 µs on CPU 1.
/// `work` is called 70 times from `kmain` and 3 times from `halt`.
fn add_regions(lab: &Lab) {
    let mut stream = Kray::new(probe_header());
    stream.region(1, "lock").region(2, "<b>irq</b>");
    for length in 1..=100 {
        stream.time = 1000 * length;
        stream.span(0, 1, length);
    }
    stream.span(1, 2, 7).span(1, 2, 7).span(1, 2, 7);
    lab.write("regions.kray", &stream.bytes);
    for cpu in [0, 1] {
        stream.samples(1, TargetSample { cpu, ..kernel_at(WORK) }, &[KMAIN]);
    }
    for (caller, count) in [(KMAIN, 70), (HALT, 3)] {
        stream.frame(|out| Calls { cpu: 0, space: 0, function: WORK, caller, count }.encode(out));
    }
    lab.write("regions-and-samples.kray", &stream.bytes);
    lab.write("kernel.elf", hobby_kernel().build_id(BUILD).file());
    lab.write("measured.kray", &Kray::new(probe_header()).measured().bytes);
    for name in ["regions", "regions-and-samples", "measured"] {
        lab.output(&format!(
            "export --format html -o {name}.html {name}.kray --symbols-from kernel.elf"
        ));
    }
}

/// `f1` has 1 sample, and so on up to `f100`. Their caller lies in no map.
fn add_many(lab: &Lab) {
    const SIZE: u64 = 0x100 * 100;
    let (mut elf, mut data) =
        (Elf::executable(X86_64).code(".text", TEXT, SIZE), PerfData::new(X86_64));
    data.exec(10, "many").map(10, "/bin/many", TEXT..TEXT + SIZE, TEXT_OFFSET);
    for index in 0..100 {
        elf = elf.function(&format!("f{}", index + 1), TEXT + 0x100 * index, 0x80);
        data.samples(index + 1, in_user(in_function(index)).called_from(&[0x2000]).of(10));
    }
    lab.write("root/bin/many", elf.file());
    lab.write("many.data", data.file());
    for format in ["html", "svg"] {
        lab.output(&format!("export --format {format} -o many.{format} many.data --symfs root"));
    }
}

/// A real recording of two events, with stacks, inlined functions and lines.
fn add_workload(lab: &Lab) {
    lab.write("workload.c", include_str!("workload.c"));
    let run = |program, arguments| Outcome::of(&mut lab.command(program, arguments)).success();
    run("cc", "-g -O2 -fno-omit-frame-pointer -o workload workload.c");
    run("perf", "record -g -e cpu-clock,task-clock -F 2000 -o perf.data ./workload");
    lab.output("export --format html -o workload.html --source-from .");
    lab.output("export --format html -o private.html");
    lab.write("lines.json", lab.output("report --format json --sort srcline,sym"));
    lab.write("heavy.json", lab.output("annotate heavy --format json"));
}

#[test]
#[ignore = "needs Chromium, Node and perf"]
fn the_report_in_a_browser() {
    let lab = lab("html");
    add_regions(&lab);
    add_many(&lab);
    add_workload(&lab);
    for (name, other) in [("waits", intervals::pipe(0)), ("exits", intervals::intel_lab())] {
        lab.write(&format!("{name}.html"), other.output("export --format html"));
    }
    for (name, input) in [("workload", ""), ("example", "example/perf.data --symbols-from example")]
    {
        let report = format!("report --format json --children --sort mode,dso,sym {input}");
        lab.write(&format!("{name}.json"), lab.output(&report));
    }
    browse(&lab, &["report.spec.js", "selection.spec.js", "source.spec.js", "phases.spec.js"]);
}

#[test]
#[ignore = "needs Chromium and Node"]
fn flame_graphs_in_a_browser() {
    let lab = lab("svg").with("later.data", known(70, 0));
    let graph = lab.output(&format!("diff known.data later.data --format svg {SYMBOLS}"));
    std::fs::write(lab.path("diff.svg"), graph).unwrap();
    add_many(&lab);
    lab.output("export --format html -o example.html example/perf.data --symbols-from example");
    browse(&lab, &["svg.spec.js"]);
}

#[test]
#[ignore = "needs Chromium and Node"]
fn comparisons_in_a_browser() {
    let lab = lab("html").with("later.data", known(150, 0));
    for (name, options) in
        [("self", ""), ("children", "--children"), ("absolute", "--absolute"), ("app", "-C app")]
    {
        for format in ["html", "json"] {
            let command =
                format!("diff known.data later.data --format {format} {SYMBOLS} {options}");
            lab.write(&format!("{name}.{format}"), lab.output(&command));
        }
    }
    lab.write("uneven.data", uneven());
    for format in ["html", "json"] {
        let command = format!("diff known.data uneven.data --format {format} {SYMBOLS}");
        lab.write(&format!("uneven.{format}"), lab.output(&command));
    }
    browse(&lab, &["comparison.spec.js"]);
}

#[test]
#[ignore = "needs Firefox and Node"]
fn the_report_in_firefox() {
    let lab = lab("html");
    lab.output(&format!("export --format svg -o known.svg known.data {SYMBOLS}"));
    browse(&lab, &["firefox.spec.js"]);
}

#[test]
fn the_same_recording_makes_the_same_file() {
    let lab = Lab::empty().with("perf.data", known(40, 30));
    for command in ["export --format html", "export --format svg"] {
        assert!(lab.output(command) == lab.output(command), "{command}");
    }
}
