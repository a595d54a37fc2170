//! The web report's size, and how soon Chromium has drawn it. It has no peer, only targets.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Bench, Row, measure, recording, table};
use crate::{process, web};

const MOST_MEGABYTES: f64 = 15.0;
const MOST_SECONDS: f64 = 2.0;

pub fn run(bench: &Bench) -> Result<Vec<Row>> {
    recording::make(bench)?;
    web::install()?;
    let export = format!("export --format html -o report.html -i {}", recording::FILE);
    let cost = measure::median(&mut bench.command(&bench.kernray, &export), bench.runs)?;
    let page = bench.folder.join("report.html");
    let megabytes = page.metadata()?.len() as f64 / 1e6;

    let mut visits = (0..bench.runs).map(|_| visit(&page)).collect::<Result<Vec<_>>>()?;
    visits.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let [opened, selected, samples] = visits[visits.len() / 2];
    ensure!(samples >= 1e6, "the page shows only {samples} samples");
    let verdict = table::verdict(megabytes < MOST_MEGABYTES && opened < MOST_SECONDS);
    println!(
        "The web report of {samples} samples is {megabytes:.1} MB and is written in {:.2} s. \
         Chromium draws it in {opened:.2} s, and a selection in {selected:.2} s. \
         Under {MOST_MEGABYTES} MB and {MOST_SECONDS} s: {verdict}\n",
        cost.seconds
    );
    Ok(Vec::new())
}

/// In a browser that has just started.
fn visit(page: &Path) -> Result<[f64; 3]> {
    let mut node = Command::new("node");
    let output =
        process::output(node.arg("test/time-to-use.js").arg(page).current_dir(web::FOLDER))?;
    let figures: Value = serde_json::from_str(&output)?;
    let figure =
        |name: &str| figures[name].as_f64().with_context(|| format!("no {name} in {output}"));
    Ok([figure("opened")?, figure("selected")?, figure("samples")?])
}
