//! Addresses to inlined functions and lines, in Debian's debug kernel and in its largest module.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::measure::{self, Cost};
use super::{Aim, Bench, Row};
use crate::{debian, downloads, process};

const ADDRESSES: usize = 20_000;
const LEAST_AGREEMENT: f64 = 0.999;
const BLAZECLI: &str = "0.1.14";
const MODULE_TEXT: u64 = 0x100_0000;

/// A file with random addresses in its functions.
struct Subject<'a> {
    bench: &'a Bench,
    /// What kernray is given, and what the peers are.
    ours: String,
    theirs: PathBuf,
    addresses: Vec<String>,
    /// Where each name starts. Aliases are equally right.
    starts: HashMap<String, Vec<u64>>,
}

pub fn many(bench: &Bench) -> Result<Vec<Row>> {
    let kernel = Subject::kernel(bench)?;
    kernel.check_agreement()?;
    let ours = kernel.cost(kernel.kernray(), ADDRESSES)?;
    let mut blazecli = bench.command(&blazecli()?, "symbolize elf --path");
    let mut addr2line = bench.command("addr2line".as_ref(), "--functions --inlines --exe");
    blazecli.arg(&kernel.theirs);
    addr2line.arg(&kernel.theirs);
    let peers =
        [("blazecli", blazecli), ("llvm-symbolizer", kernel.llvm()), ("GNU addr2line", addr2line)];
    let row = |(peer, command): (&str, _)| {
        let theirs = kernel.cost(command, ADDRESSES)?;
        Ok(Row { peer: peer.into(), ours, theirs, aim: Aim::Faster { times: 2.0, leaner: 1.0 } })
    };
    peers.into_iter().map(row).collect()
}

pub fn one(bench: &Bench) -> Result<Vec<Row>> {
    Subject::kernel(bench)?.against_llvm(1, Aim::NO_WORSE)
}

/// llvm-symbolizer confuses a module's sections, so it gets the module as a linker relocates it.
pub fn module(bench: &Bench) -> Result<Vec<Row>> {
    let module = debug_file("lib/modules", "")?.join("kernel/fs/xfs/xfs.ko");
    let script = format!("SECTIONS {{ .text {MODULE_TEXT:#x} : {{ *(.text) }} }}");
    fs::write(bench.folder.join("xfs.ld"), script)?;
    let link = "--script xfs.ld --unresolved-symbols=ignore-all --noinhibit-exec -o xfs.elf";
    process::output(bench.command("ld.lld".as_ref(), link).arg(&module))?;
    let ours = format!("{}@{MODULE_TEXT:#x}", module.display());
    let subject = Subject::new(bench, ours, bench.folder.join("xfs.elf"))?;
    subject.check_agreement()?;
    subject.against_llvm(ADDRESSES, Aim::None)
}

impl<'a> Subject<'a> {
    fn kernel(bench: &'a Bench) -> Result<Self> {
        let kernel = debug_file("boot", "vmlinux-")?;
        Self::new(bench, kernel.display().to_string(), kernel)
    }

    /// Every byte of the functions in `.text` is equally likely.
    fn new(bench: &'a Bench, ours: String, theirs: PathBuf) -> Result<Self> {
        let symbols =
            process::output(bench.command("llvm-nm".as_ref(), "--format=sysv").arg(&theirs))?;
        let (mut starts, mut functions, mut bytes) = (HashMap::<_, Vec<_>>::new(), Vec::new(), 0);
        for line in symbols.lines() {
            let fields: Vec<_> = line.split('|').map(str::trim).collect();
            let [name, start, _, kind, size, _, section] = fields[..] else { continue };
            let [start, size] = [start, size].map(|it| u64::from_str_radix(it, 16).unwrap_or(0));
            starts.entry(name.to_owned()).or_default().push(start);
            if (kind, section) == ("FUNC", ".text") {
                functions.push((bytes, start));
                bytes += size;
            }
        }
        ensure!(bytes > 0, "{} has no functions", theirs.display());
        let mut state = 1_u64;
        let random = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let byte = (state >> 32) % bytes;
            let (before, start) = functions[functions.partition_point(|it| it.0 <= byte) - 1];
            format!("{:#x}", start + byte - before)
        };
        let addresses = std::iter::repeat_with(random).take(ADDRESSES).collect();
        Ok(Self { bench, ours, theirs, addresses, starts })
    }

    fn kernray(&self) -> Command {
        let mut command = self.bench.command(&self.bench.kernray, "symbolize --symbols-from");
        command.arg(&self.ours);
        command
    }

    fn llvm(&self) -> Command {
        let mut command = self.bench.command("llvm-symbolizer".as_ref(), "--obj");
        command.arg(&self.theirs);
        command
    }

    fn cost(&self, mut command: Command, count: usize) -> Result<Cost> {
        // The first run warms the page cache.
        measure::median(command.args(&self.addresses[..count]), 1)?;
        measure::median(&mut command, self.bench.runs)
    }

    fn against_llvm(&self, count: usize, aim: Aim) -> Result<Vec<Row>> {
        let (ours, theirs) = (self.cost(self.kernray(), count)?, self.cost(self.llvm(), count)?);
        Ok(vec![Row { peer: "llvm-symbolizer".into(), ours, theirs, aim }])
    }

    /// Compares every frame's function and line, and prints the addresses that differ.
    fn check_agreement(&self) -> Result<()> {
        let list = self.bench.folder.join("addresses");
        fs::write(&list, self.addresses.join("\n"))?;
        let frames = |command: &mut Command, [frames, function, line]: [&str; 3]| {
            let frame = |it: &Value| {
                (
                    it[function].as_str().unwrap_or_default().to_owned(),
                    it[line].as_u64().unwrap_or(0),
                )
            };
            let chain = |line: &str| {
                let answer: Value = serde_json::from_str(line)?;
                anyhow::Ok(
                    answer[frames].as_array().context("no frames")?.iter().map(frame).collect(),
                )
            };
            let text = process::output(command.stdin(File::open(&list)?))?;
            text.lines().map(chain).collect::<Result<Vec<Vec<_>>>>()
        };
        let ours = frames(self.kernray().arg("--format=json"), ["frames", "sym", "line"])?;
        let theirs =
            frames(self.llvm().arg("--output-style=JSON"), ["Symbol", "FunctionName", "Line"])?;

        let starts = |name: &String| self.starts.get(name).into_iter().flatten();
        let is_same = |(a, b): (&(String, u64), &(String, u64))| {
            a.1 == b.1
                && (a.0 == b.0 || starts(&a.0).any(|start| starts(&b.0).any(|it| it == start)))
        };
        let mut agreed = 0;
        for ((address, ours), theirs) in self.addresses.iter().zip(&ours).zip(&theirs) {
            if ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_same) {
                agreed += 1;
            } else {
                eprintln!("{address}: kernray has {ours:?}, and llvm-symbolizer {theirs:?}");
            }
        }
        eprintln!("{agreed} of {ADDRESSES} addresses agree with llvm-symbolizer in every frame");
        ensure!(f64::from(agreed) >= LEAST_AGREEMENT * ADDRESSES as f64, "too few addresses agree");
        Ok(())
    }
}

/// The entry of a folder of the debug package that starts so, and ends with the kernel's release.
fn debug_file(folder: &str, start: &str) -> Result<PathBuf> {
    let folder = debian::DEBUG_KERNEL.fetch()?.join("usr/lib/debug").join(folder);
    let mut entries = folder.read_dir()?.flatten();
    let found = entries.find(|entry| entry.file_name().to_string_lossy().starts_with(start));
    Ok(found.with_context(|| format!("{} has no {start}*", folder.display()))?.path())
}

fn blazecli() -> Result<PathBuf> {
    let root = downloads::folder()?.join("blazecli");
    let program = root.join("bin/blazecli");
    if !program.exists() {
        let install = format!("install blazecli --version {BLAZECLI} --locked --root");
        process::run(process::cargo(&install).arg(&root))?;
    }
    Ok(program)
}
