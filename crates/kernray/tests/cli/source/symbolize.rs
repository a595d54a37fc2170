//! `kernray symbolize`

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use super::*;

const MAP: &str =
    "00100000 T start\n00100040 t helper\n00100080 t helper\n001000a0 T last\n00100100 T _etext\n";

pub fn fed(lab: &Lab, arguments: &str, input: impl AsRef<[u8]>) -> Outcome {
    lab.write("input", input);
    let input = std::fs::File::open(lab.path("input")).unwrap();
    Outcome::of(lab.kernray(&format!("symbolize {arguments}")).stdin(input))
}

pub fn parsed(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn addresses_in_arguments_or_a_stream() {
    let lab = Lab::empty().with("map", MAP);
    let expected = "0x100004  start+0x4\n1000A1  last+0x1\n0x5  [unnamed: outside-symbols]\n";
    assert_eq!(lab.output("symbolize --symbols-from map 0x100004 1000A1 0x5"), expected);
    assert_eq!(fed(&lab, "--symbols-from map", "0x100004\n1000A1\n0x5").success(), expected);

    let moved = lab.output("symbolize --symbols-from map@+0x1000 --format json 101004 100004");
    let frames = json!([{ "sym": "start", "file": null, "line": null }]);
    let found = json!({ "address": "0x101004", "frames": frames, "offset": 4 });
    let lost = json!({ "address": "0x100004", "frames": [], "reason": "outside-symbols" });
    assert_eq!(parsed(&moved), [found, lost]);
}

#[test]
fn a_panic_keeps_its_text_however_it_was_saved() {
    let lab = Lab::empty().with("map", MAP);
    let panic = "größe: fault at eip=001000a0 cr2=deadbeef\nbacktrace:\n #1 0x100040\n";
    let expected = "größe: fault at eip=001000a0 cr2=deadbeef\n                      0x1000a0  last+0x0\n\
                    backtrace:\n #1 0x100040\n      start+0x40\n";
    assert_eq!(fed(&lab, "--symbols-from map", panic).success(), expected);
    let from_windows = format!("\u{feff}{}", panic.replace('\n', "\r\n"));
    let utf16: Vec<u8> = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(fed(&lab, "--symbols-from map", utf16).success(), expected.replace('\n', "\r\n"));
}

#[test]
fn each_line_is_answered_before_the_next_is_asked() {
    let lab = Lab::empty().with("map", MAP);
    let mut command = lab.kernray("symbolize --symbols-from map");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for (address, name) in [("100001", "start+0x1"), ("1000a2", "last+0x2")] {
        writeln!(child.stdin.as_ref().unwrap(), "{address}").unwrap();
        assert_eq!(answers.next().unwrap().unwrap(), format!("{address}  {name}"));
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_size_picks_among_namesakes_and_shows_up_another_build() {
    let lab = Lab::empty().with("map", MAP);
    let oops = " helper+0x4/0x20\n helper+0x4/0x40\n helper+0x4\n start+0x4/0x48\n f+0x4/0x8 [m]\n";
    let outcome = fed(&lab, "--symbols-from map --format json", oops);
    let answer = |it: &Value| it["address"].as_str().or(it["reason"].as_str()).unwrap().to_owned();
    let answers: Vec<_> = parsed(&outcome.stdout).iter().map(answer).collect();
    assert_eq!(answers, ["0x100084", "0x100044", "ambiguous", "wrong-build", "no-symbols"]);
    assert_line(&outcome.stderr, &["fix:", "--symbols-from m.ko"]);
}

#[test]
fn two_files_that_disagree_give_no_name() {
    let lab = Lab::empty().with("map", MAP).with("other", "000ffff0 T f\n00100100 T _etext\n");
    let outcome = lab.run("symbolize --symbols-from map --symbols-from other 100004");
    assert_eq!((outcome.status, &*outcome.stdout), (Some(1), "100004  [unnamed: ambiguous]\n"));
}

#[test]
fn wrong_usage_is_explained() {
    let lab = Lab::empty().with("map", MAP);
    for (arguments, word) in
        [("100004", "--symbols-from"), ("--symbols-from map oops.txt", "< oops.txt")]
    {
        let outcome = lab.run(&format!("symbolize {arguments}"));
        assert_eq!(outcome.status, Some(2));
        assert_line(&outcome.stderr, &[word]);
    }
}

#[test]
#[ignore = "needs clang"]
fn inlined_functions_come_innermost_first() {
    for machine in [ON_X86_64, ON_THUMB] {
        let Built { lab, symbols, .. } = Built::program(machine, "-g");
        lab.write("list", tool(&lab, "llvm-nm", "program"));
        let frames = [("inner", "deep"), ("middle", "calls inner"), ("host", "calls middle")].map(
            |(sym, mark)| json!({ "sym": sym, "file": "/build/tree/marked.c", "line": line(mark) }),
        );
        let ask = |options| {
            let text =
                lab.output(&format!("symbolize --format json {options} {:x}", symbols["deep"]));
            parsed(&text)[0]["frames"].take()
        };
        assert_eq!(ask("--symbols-from program"), json!(frames));
        assert_eq!(ask("--symbols-from program --no-inline"), json!(frames[2..]));
        tool(&lab, "llvm-objcopy", "--only-keep-debug program program.debug");
        tool(&lab, "llvm-objcopy", "--strip-all --add-gnu-debuglink=program.debug program");
        assert_eq!(ask("--symbols-from program"), json!(frames));
    }
}

#[test]
#[ignore = "needs clang"]
fn an_oops_gives_a_return_address_the_line_of_its_call() {
    let built = Built::module(ON_X86_64, "-g");
    let (pc, caller) = (built.spelled("host", "shallow"), built.spelled("fail", "returned"));
    let oops = format!("[ 1.5] RIP: 0010:{pc} [m]\n[ 1.6] Call Trace:\n[ 1.7]  {caller} [m]\n");
    let text = fed(&built.lab, "--symbols-from .", &oops).success();
    let at = |place, mark| format!("{place} [m] at /build/tree/marked.c:{}", line(mark));
    let (kept, added): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.starts_with('['));
    assert_eq!(kept, oops.lines().collect::<Vec<_>>());
    assert_eq!(
        added.iter().map(|it| it.trim()).collect::<Vec<_>>(),
        [at(&pc, "shallow"), at(&caller, "calls host")]
    );
}

#[test]
#[ignore = "needs clang"]
fn a_module_is_placed_by_hand_or_by_a_list() {
    let Built { lab, symbols, .. } = Built::module(ON_X86_64, "-g");
    let (host, fail) = (LOADED + symbols["host"], LOADED + symbols["fail"]);
    lab.write("modules", format!("m 4096 0 - Live {LOADED:#x}\n"));
    lab.write("kallsyms", format!("{MAP}{host:x} t host\t[m]\n{fail:x} t fail\t[m]\n"));
    let placed = format!("m.ko@{LOADED:#x}");
    for (files, base) in [
        ("m.ko", 0),
        (&placed, LOADED),
        ("modules --symbols-from m.ko", LOADED),
        ("kallsyms --symbols-from m.ko", LOADED),
    ] {
        let text =
            lab.output(&format!("symbolize --symbols-from {files} {:#x}", base + symbols["deep"]));
        assert_line(&text, &["inner (inlined)", &format!("marked.c:{}", line("deep"))]);
        assert_line(&text, &["host+", "[m]"]);
    }
}
