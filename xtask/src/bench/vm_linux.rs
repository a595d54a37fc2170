//! Attaching to a running Linux with no files: how soon the first sample has a name, and how much
//! longer each pause is for reading tasks, programs and modules.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::vm::{KillOnDrop, Monitor, told_pause};
use super::{Bench, Row, table};
use crate::{debian, process};

const QEMU: &str = "-accel tcg -m 256 -no-reboot -nic none -display none -serial file:linux/console \
    -object memory-backend-file,id=ram,size=256M,mem-path=linux/ram,share=on -M memory-backend=ram \
    -gdb unix:linux/stub,server=on,wait=off -qmp unix:linux/monitor,server=on,wait=off \
    -kernel linux/vmlinuz -initrd linux/initrd -append";
const ATTACH: &str = "vm --gdb linux/stub --duration 8 -o linux/profile.kray";
const BTF_HEADER: &[u8] = b"\x9f\xeb\x01\x00\x18\x00\x00\x00";

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    println!(
        "| Attaching to Linux | First named sample, s | Of 3 s | Median pause, µs | \
         With only the kernel's stack, µs | Of 1.5 times |\n|---|---|---|---|---|---|"
    );
    for (name, kernel) in [("6.1", debian::CLOUD_KERNEL), ("Newest", debian::NEW_KERNEL)] {
        let folder = bench.folder.join("linux");
        fs::remove_dir_all(&folder).ok();
        fs::create_dir_all(&folder)?;
        let mut make =
            std::process::Command::new(process::workspace().join("guests/linux/make.sh"));
        process::output(make.arg(kernel.fetch()?).arg("cc").current_dir(&folder))?;
        let mut qemu = bench.command("qemu-system-x86_64".as_ref(), QEMU);
        let _qemu =
            KillOnDrop(qemu.arg("console=ttyS0 tsc=reliable no_timer_check quiet").spawn()?);
        let is_working = |_| {
            thread::sleep(Duration::from_millis(100));
            fs::read_to_string(folder.join("console")).is_ok_and(|it| it.contains("guest: working"))
        };
        ensure!((0..3000).any(is_working), "the guest did not boot");

        let first = first_named(bench)?;
        let pause = median_pause(bench, "md4_update")?;
        // Without BTF a sample is its registers and the kernel's stack, as it is with only a vmlinuz.
        let ram = File::options().write(true).open(folder.join("ram"))?;
        // Modules' files have a little BTF too, and could not be loaded without it.
        let is_kernels = |(_, head): &(_, &[u8])| head.starts_with(BTF_HEADER) && head[14] > 0;
        for (at, _) in fs::read(folder.join("ram"))?.windows(16).enumerate().filter(is_kernels) {
            ram.write_all_at(&[0; 2], at as u64)?;
        }
        let bare = median_pause(bench, "do_idle")?;
        let (soon, short) = (table::verdict(first <= 3.0), table::verdict(pause <= 1.5 * bare));
        let ratio = pause / bare;
        println!("| {name} | {first:.2} | {soon} | {pause:.0} | {bare:.0} | {ratio:.2}: {short} |");
    }
    println!();
    Ok(Vec::new())
}

/// Seconds from starting kernray. The recording's clock starts when it first resumes the guest.
fn first_named(bench: &Bench) -> Result<f64> {
    let mut monitor = Monitor::connect(&bench.folder.join("linux/monitor"))?;
    let started = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
    let mut kernray =
        KillOnDrop(bench.command(&bench.kernray, ATTACH).stderr(Stdio::null()).spawn()?);
    let resumed = monitor.time_of("RESUME")? as f64 / 1e6;
    drop(monitor);
    kernray.0.wait()?;
    let script = process::output(&mut bench.command(&bench.kernray, "script linux/profile.kray"))?;
    let is_named = |sample: &&str| sample.contains("+0x") && sample.contains("([kernel.kallsyms])");
    let sample = script.split("\n\n").find(is_named).context("no sample has a name")?;
    let time =
        sample.split_whitespace().find_map(|word| word.strip_suffix(':')?.parse::<f64>().ok());
    Ok(resumed - started + time.context("a sample has no time")?)
}

/// In microseconds. `function` must turn up in a stack.
fn median_pause(bench: &Bench, function: &str) -> Result<f64> {
    let pause = told_pause(&mut bench.command(&bench.kernray, ATTACH))?;
    let export = "export --format folded linux/profile.kray";
    let stacks = process::output(&mut bench.command(&bench.kernray, export))?;
    ensure!(stacks.contains(function), "kernray did not find {function}");
    Ok(pause)
}
