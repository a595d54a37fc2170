//! The flat report of the same samples in a `.kray` stream or in text, beside that of perf.data.

mod perf_data;
mod rewrite;

use std::fs;

use anyhow::{Context, Result};

use self::perf_data::Record;
use self::rewrite::{BuildIds, KERNEL};
use super::race::Counter;
use super::{Aim, Bench, Row, counts, flat, race, recording};
use crate::process;

struct Form {
    file: &'static str,
    write: fn(&[Record], &BuildIds) -> Result<Vec<u8>>,
    counter: Counter,
    /// Times as long as perf.data takes.
    most: f64,
}

pub fn frames(bench: &Bench) -> Result<Vec<Row>> {
    let counter = Counter { arguments: "--format json", read: counts::of_json };
    Form { file: "large.kray", write: rewrite::as_stream, counter, most: 2.0 }.run(bench)
}

/// Lines have no maps, so only the kernel's functions get names.
pub fn lines(bench: &Bench) -> Result<Vec<Row>> {
    let counter = Counter { arguments: "--format json", read: counts::of_kernel_in_json };
    Form { file: "large.log", write: rewrite::as_lines, counter, most: 4.0 }.run(bench)
}

impl Form {
    fn run(&self, bench: &Bench) -> Result<Vec<Row>> {
        recording::make(bench)?;
        let build_ids = build_ids(bench)?;
        self.make(bench, &build_ids)?;
        let id = build_ids.get(KERNEL).context("the recording has no kernel; make it as root")?;
        let id: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        let report =
            |input: &str| bench.command(&bench.kernray, &format!("{} -i {input}", flat::REPORT));
        let ours =
            || report(&format!("{} --symbols-from .debug/{KERNEL}/{id}/kallsyms", self.file));
        let peer = || report(recording::FILE);
        self.counter.count(ours())?.check_against(&self.counter.count(peer())?)?;
        let peers = vec![("kernray on perf.data".into(), peer())];
        race::against(bench, ours(), peers, Aim::Slowdown(self.most))
    }

    fn make(&self, bench: &Bench, build_ids: &BuildIds) -> Result<()> {
        let original = fs::read(bench.folder.join(recording::FILE))?;
        let records = perf_data::records(&original).context(recording::FILE)?;
        Ok(fs::write(bench.folder.join(self.file), (self.write)(&records, build_ids)?)?)
    }
}

fn build_ids(bench: &Bench) -> Result<BuildIds> {
    let list = format!("buildid-list -i {}", recording::FILE);
    let list = process::output(&mut bench.command(&bench.perfs[0], &list))?;
    let entry = |(id, path): (&str, &str)| {
        let byte = |at| u8::from_str_radix(id.get(at..at + 2).unwrap_or_default(), 16);
        Ok((path.trim().into(), (0..id.len()).step_by(2).map(byte).collect::<Result<_, _>>()?))
    };
    list.lines().filter_map(|line| line.split_once(' ')).map(entry).collect()
}
