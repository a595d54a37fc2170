//! A kernel of small functions, from start to end: alone, with exact totals, and with spans too.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Aim, Bench, Row, measure};
use crate::{debian, process};

const OPTIONS: &str = "-accel tcg -nic none -display none -serial null -no-reboot -kernel";
/// As in `guests/calls.c`.
const ROUNDS: u64 = 400_000;

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let out = bench.folder.join("guests");
    let kernel = out.join("x86_64-calls.elf");
    let mut make = Command::new("make");
    make.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../guests"));
    process::output(make.arg(format!("OUT={}", out.display())).arg(&kernel))?;

    let program = "qemu-system-x86_64";
    let emulators = [
        ("7.2", PathBuf::from(program)),
        ("10", debian::QEMU_10.fetch()?.join("run").join(program)),
    ];
    let mut rows = Vec::new();
    for (version, qemu) in emulators {
        let mut plain = bench.command(&qemu, OPTIONS);
        plain.arg(&kernel);
        let [mut totals, mut spans] =
            ["-o totals.kray", "-o spans.kray --span allocate"].map(|options| {
                let mut command =
                    bench.command(&bench.kernray, &format!("vm --method plugin {options} --"));
                command.arg(&qemu).args(plain.get_args());
                command
            });
        let [theirs, totals, spans] =
            measure::medians([&mut plain, &mut totals, &mut spans], bench.runs)?;
        check(bench)?;
        let (peer, rate) = (format!("QEMU {version} alone"), ROUNDS as f64 / theirs.seconds);
        let row = |what, ours| Row {
            peer: format!("{peer}, {what}"),
            ours,
            theirs,
            aim: Aim::Slowdown(1.5),
        };
        rows.extend([
            row("totals".into(), totals),
            row(format!("{rate:.0} spans a second"), spans),
        ]);
    }
    Ok(rows)
}

/// Both recordings have every call.
fn check(bench: &Bench) -> Result<()> {
    let number = |arguments: &str, pointer: &str| {
        let json: Value =
            process::output(&mut bench.command(&bench.kernray, arguments))?.parse()?;
        json.pointer(pointer).and_then(Value::as_u64).context("a figure is missing")
    };
    let calls = number("spans --format json spans.kray", "/regions/0/count")?;
    let own =
        number("report --exact -S allocate --format json totals.kray", "/events/0/rows/0/period")?;
    ensure!(calls == ROUNDS && own.is_multiple_of(ROUNDS), "{calls} calls, of {own} instructions");
    Ok(())
}
