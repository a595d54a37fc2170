//! Guests under QEMU 10 and the newest, from start to end, with the plugin at its default rate and
//! without it.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::measure::{self, Cost};
use super::{Aim, Bench, Row, counts};
use crate::{debian, process};

const OPTIONS: &str = "-accel tcg -nic none -display none -serial null -no-reboot";
/// Without a root file system it panics when it has booted, and that ends QEMU.
const LINUX_OPTIONS: [&str; 4] =
    ["-m", "256", "-append", "panic=-1 cryptomgr.notests tsc=reliable no_timer_check"];

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    let mut boot = debian::CLOUD_KERNEL.fetch()?.join("boot").read_dir()?.flatten();
    let linux = boot.find(|file| file.file_name().to_string_lossy().starts_with("vmlinuz"));
    let linux = linux.context("the package holds no kernel")?.path();

    let out = bench.folder.join("guests");
    let [leaf, mixed] = ["x86_64-leaf.elf", "x86_64-cfi.elf"].map(|name| out.join(name));
    let mut make = Command::new("make");
    make.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../guests"));
    process::output(make.arg(format!("OUT={}", out.display())).args([&leaf, &mixed]))?;

    let guests: [(_, _, &[_], _); 3] = [
        ("Linux booting", linux, &LINUX_OPTIONS, 1.2),
        ("straight-line code", leaf, &[], 1.3),
        ("a tight loop", mixed, &[], 1.3),
    ];
    let mut rows = Vec::new();
    for (version, download) in [("QEMU 10", debian::QEMU_10), ("Newest QEMU", debian::NEW_QEMU)] {
        let qemu = download.fetch()?.join("run/qemu-system-x86_64");
        for (name, kernel, options, most) in &guests {
            let mut plain = bench.command(&qemu, OPTIONS);
            plain.arg("-kernel").arg(kernel).args(*options);
            let [theirs, ours] =
                race(bench, &mut plain).with_context(|| format!("{version}, {name}"))?;
            let (peer, aim) = (format!("{version} alone, {name}"), Aim::Slowdown(*most));
            rows.push(Row { peer, ours, theirs, aim });
        }
    }
    Ok(rows)
}

fn race(bench: &Bench, plain: &mut Command) -> Result<[Cost; 2]> {
    let mut sampled = bench.command(&bench.kernray, "vm --method plugin -o plugin.kray --");
    sampled.arg(plain.get_program()).args(plain.get_args());
    let costs = measure::medians([plain, &mut sampled], bench.runs)?;

    let mut export = bench.command(&bench.kernray, "export --format folded plugin.kray");
    let samples = counts::of_folded(&mut process::output(&mut export)?.as_bytes())?.total();
    ensure!(samples >= 100, "it gave only {samples} samples");
    Ok(costs)
}
