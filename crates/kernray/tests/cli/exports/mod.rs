//! Each export, as its real reader sees it.

pub mod firefox;
mod parquet;
mod pprof;
mod trace;

use std::collections::BTreeMap;
use std::process::Command;

use crate::example;
use crate::support::*;

type Counts = BTreeMap<String, u64>;

const EXAMPLE: &str = "example/perf.data --symbols-from example";

/// What `report` counts in the example by some keys and then by function, spelled as in an export.
fn reported(lab: &Lab, options: &str, keys: &[&str]) -> Counts {
    let mut counts = Counts::new();
    for row in lab.report(&format!("{EXAMPLE} {options}")).rows() {
        let text = |key: &str| row[key].as_str().map(String::from);
        let unnamed =
            || format!("[unnamed: {}] in {}", text("reason").unwrap(), text("dso").unwrap());
        let cells = keys.iter().map(|key| text(key).unwrap());
        let cells: Vec<_> = cells.chain([text("sym").unwrap_or_else(unnamed)]).collect();
        *counts.entry(cells.join(" ")).or_default() += row["samples"].as_u64().unwrap();
    }
    assert!(counts.len() > 20, "{counts:?}");
    counts
}

/// Markup, a formula, separators, quotes, escapes and a byte that is no UTF-8, for which `~` stands.
const HOSTILE: &str = "=1+<b>a;b\n\"c\\\x1b[2J\u{9b}~z";
const HOSTILE_ESCAPED: &str = "=1+<b>a;b\\n\"c\\\\u{1b}[2J\\u{9b}\u{fffd}z";

/// Three samples of a function and a command that are both called [`HOSTILE`].
fn hostile_lab() -> Lab {
    let spoiled = |mut bytes: Vec<u8>| {
        for at in 0..bytes.len() {
            if bytes[at..].starts_with("\u{9b}~z".as_bytes()) {
                bytes[at + 2] = 0xff;
            }
        }
        bytes
    };
    let mut data = PerfData::new(X86_64);
    let path = format!("/bin/{HOSTILE}");
    data.start(10, &path).build_id(HOST, mode::USER, &path, BUILD);
    data.samples(3, in_user(in_function(0)).of(10));
    let program = program(&[HOSTILE]).build_id(BUILD).file();
    Lab::empty().with("perf.data", spoiled(data.file())).with("program", spoiled(program))
}

const INLINING: &str = r#"static inline __attribute__((always_inline)) void inner(void) {
    __asm__ volatile("sampled: nop");
}
void outer(void) {
    inner();
}
void _start(void) {
    __asm__ volatile("nop; returned_to: nop");
}
"#;

/// `log` has two samples at line 2 in `inner`, inlined at line 5 of `outer`, called from line 8.
fn inlining_lab() -> Lab {
    let lab = Lab::empty().with("code.c", INLINING);
    let run = |program, arguments| Outcome::of(&mut lab.command(program, arguments)).success();
    run("cc", "-g -static -nostdlib -o kernel.elf code.c");
    let symbols = run("nm", "kernel.elf");
    let address = |name| &symbols.lines().find(|line| line.ends_with(name)).unwrap()[..16];
    let line = format!("KRAY 0 {} {}\n", address("sampled"), address("returned_to"));
    run("objcopy", "-N sampled -N returned_to kernel.elf");
    lab.with("log", line.repeat(2))
}

fn output_of(command: &mut Command) -> String {
    Outcome::of(command).success()
}

#[test]
fn an_export_is_the_same_however_many_threads_make_it() {
    let lab = example::lab();
    for format in ["pprof", "firefox", "parquet"] {
        let export = |threads| {
            let mut command = lab.kernray(&format!("export --format {format} -o out {EXAMPLE}"));
            output_of(command.env("RAYON_NUM_THREADS", threads));
            std::fs::read(lab.path("out")).unwrap()
        };
        assert!(export("1") == export("4"), "{format}");
    }
}
