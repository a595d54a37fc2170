//! The GDB method on an example kernel: for how long a sample stops it, and how much slower it runs.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Aim, Bench, Row, measure, table};
use crate::process;

const QEMU: &str = "qemu-system-x86_64";
const OPTIONS: &str = "-accel tcg -nic none -display none -serial null -kernel vm/x86_64-cfi.elf";
/// Some ten seconds, so that startup and the summary weigh as they do in a real run.
const WORKLOAD: &str = "variant.cfi=$(CFI) -DROUNDS=6000 mixed.c";
const STACK: &str = "kernel_main;work;heavy;spin";
const PAUSES: usize = 200;
const GDB_SCRIPT: &str =
    "set pagination off\ntarget remote vm/stub\nwhile 1\ncontinue\nbacktrace\nend\n";

pub fn slowdown(bench: &Bench) -> Result<Vec<Row>> {
    make_guest(bench)?;
    let mut plain = bench.command(QEMU.as_ref(), OPTIONS);
    let sample = format!("vm --method gdb -o vm/profile.kray -- {QEMU} {OPTIONS}");
    let mut sampled = bench.command(&bench.kernray, &sample);
    let [theirs, ours] = measure::medians([&mut plain, &mut sampled], bench.runs)?;
    check_stacks(bench)?;
    Ok(vec![Row { peer: "QEMU alone".into(), ours, theirs, aim: Aim::Slowdown(1.05) }])
}

/// Pauses are no run times, so they get a table of their own.
pub fn pause(bench: &Bench) -> Result<Vec<Row>> {
    make_guest(bench)?;
    let attach = "vm --gdb vm/stub --symbols-from vm/x86_64-cfi.elf -o vm/profile.kray";
    let mut kernray = bench.command(&bench.kernray, attach);
    let (ours, _) = median_pause(bench, &mut kernray, false)?;
    check_stacks(bench)?;

    fs::write(bench.folder.join("vm/sample.gdb"), GDB_SCRIPT)?;
    let script = "-batch -nx -x vm/sample.gdb vm/x86_64-cfi.elf";
    let mut gdb = bench.command("gdb-multiarch".as_ref(), script);
    let (theirs, backtraces) = median_pause(bench, &mut gdb, true)?;
    ensure!(backtraces.contains(" in heavy ()"), "gdb found no stacks: {backtraces}");

    // kernray's own figure, taken without the monitor, includes the round trips to QEMU.
    let alone = format!("vm --method gdb --duration 5 -o vm/profile.kray -- {QEMU} {OPTIONS}");
    let own = told_pause(&mut bench.command(&bench.kernray, &alone))?;

    let verdict = |is_met| table::verdict(is_met);
    let (short, shorter) = (verdict(own <= 250.0), verdict(theirs / ours >= 5.0));
    println!(
        "| Median pause with a stack | kernray µs | gdb script µs | Target |\n|---|---|---|---|\n\
         | From kernray's interrupt to its continue | {own:.0} | | 250 µs: {short} |\n\
         | From QEMU's STOP event to its RESUME | {ours:.0} | {theirs:.0} | \
         {:.1} times less, of 5: {shorter} |\n",
        theirs / ours
    );
    Ok(Vec::new())
}

/// The median in microseconds, as a run of `vm` tells it.
pub fn told_pause(kernray: &mut Command) -> Result<f64> {
    let said = kernray.output()?.stderr;
    let said = String::from_utf8_lossy(&said);
    let own = said.split_once("median pause ").and_then(|(_, rest)| rest.split(' ').next());
    Ok(own.with_context(|| format!("kernray told no pause: {said}"))?.parse()?)
}

fn make_guest(bench: &Bench) -> Result<()> {
    let out = bench.folder.join("vm");
    let mut make = Command::new("make");
    make.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../guests"));
    make.args([WORKLOAD, &format!("OUT={}", out.display())]).arg(out.join("x86_64-cfi.elf"));
    process::output(&mut make).map(drop)
}

fn check_stacks(bench: &Bench) -> Result<()> {
    let export = "export --format folded vm/profile.kray";
    let stacks = process::output(&mut bench.command(&bench.kernray, export))?;
    ensure!(stacks.contains(STACK), "kernray did not find {STACK}");
    Ok(())
}

/// In microseconds, as QEMU sees it, and the sampler's output. A script has no timer, so for one the
/// guest is stopped from here.
fn median_pause(bench: &Bench, sampler: &mut Command, is_script: bool) -> Result<(f64, String)> {
    let (socket, log) = (bench.folder.join("vm/monitor"), bench.folder.join("vm/sampler.log"));
    fs::remove_file(&socket).ok();
    let sockets = "-gdb unix:vm/stub,server=on,wait=off -qmp unix:vm/monitor,server=on,wait=off";
    let mut qemu = bench.command(QEMU.as_ref(), &format!("{OPTIONS} -S {sockets}"));
    let qemu = KillOnDrop(qemu.spawn()?);
    let mut monitor = Monitor::connect(&socket)?;
    let mut sampler =
        KillOnDrop(sampler.stdout(File::create(&log)?).stderr(Stdio::null()).spawn()?);

    monitor.time_of("RESUME")?;
    let mut pauses = Vec::new();
    while pauses.len() < PAUSES {
        if is_script {
            thread::sleep(Duration::from_millis(10));
            monitor.send("stop")?;
        }
        let stopped = monitor.time_of("STOP")?;
        pauses.push(monitor.time_of("RESUME")? - stopped);
    }
    drop(qemu);
    sampler.0.wait()?;
    pauses.sort_unstable();
    Ok((pauses[PAUSES / 2] as f64, fs::read_to_string(log)?))
}

pub struct KillOnDrop(pub Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// QEMU's machine protocol.
pub struct Monitor(BufReader<UnixStream>);

impl Monitor {
    pub fn connect(socket: &Path) -> Result<Self> {
        let attempt = |_| {
            thread::sleep(Duration::from_millis(50));
            UnixStream::connect(socket).ok()
        };
        let stream = (0..600).find_map(attempt).context("QEMU did not start")?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        let mut monitor = Self(BufReader::new(stream));
        monitor.send("qmp_capabilities")?;
        monitor.next(|message| message.get("return").is_some()).map(|_| monitor)
    }

    fn send(&mut self, command: &str) -> Result<()> {
        Ok(self.0.get_mut().write_all(json!({"execute": command}).to_string().as_bytes())?)
    }

    fn next(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut messages = (&mut self.0).lines().map_while(|line| line.ok()?.parse().ok());
        messages.find(is_wanted).context("QEMU fell silent")
    }

    /// Of the next such event, in microseconds.
    pub fn time_of(&mut self, event: &str) -> Result<i64> {
        let time = &self.next(|message| message["event"] == event)?["timestamp"];
        let part = |name: &str| time[name].as_i64().context("an event has no time");
        Ok(part("seconds")? * 1_000_000 + part("microseconds")?)
    }
}
