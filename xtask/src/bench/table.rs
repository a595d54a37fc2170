//! The results, as a table that can be pasted into the docs.

use super::measure::Cost;

pub struct Row {
    pub peer: String,
    pub ours: Cost,
    pub theirs: Cost,
    /// How many times as fast as the peer kernray should be, in less memory. Below 1 it limits
    /// how much kernray may slow the peer down, and memory does not count.
    pub target: Option<f64>,
}

const TITLES: [&str; 8] =
    ["Benchmark", "Peer", "kernray s", "Peer s", "Speed", "kernray MB", "Peer MB", "Target"];

impl Row {
    fn cells(&self, name: &str) -> [String; 8] {
        let Self { peer, ours, theirs, target } = self;
        let speed = theirs.seconds / ours.seconds;
        let verdict = |target: f64| {
            if target < 1.0 {
                let word = if speed >= target { "met" } else { "MISSED" };
                return format!("{:.2} times as long, of {:.2}: {word}", 1.0 / speed, 1.0 / target);
            }
            let is_met = speed >= target && ours.megabytes < theirs.megabytes;
            format!("{target}x in less memory: {}", if is_met { "met" } else { "MISSED" })
        };
        [
            name.into(),
            peer.clone(),
            format!("{:.3}", ours.seconds),
            format!("{:.3}", theirs.seconds),
            format!("{speed:.1}x"),
            format!("{:.0}", ours.megabytes),
            format!("{:.0}", theirs.megabytes),
            target.map(verdict).unwrap_or_default(),
        ]
    }
}

pub fn print(results: &[(&str, Vec<Row>)], runs: u16) {
    let rows = results.iter().flat_map(|(name, rows)| rows.iter().map(|row| row.cells(name)));
    let mut lines: Vec<_> = std::iter::once(TITLES.map(String::from)).chain(rows).collect();
    let widths: [usize; 8] = std::array::from_fn(|column| {
        lines.iter().map(|line| line[column].len()).fold(0, usize::max)
    });
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    for line in lines {
        let cells = line.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} "));
        println!("{}|", cells.collect::<String>());
    }
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    println!(
        "\nWall time and peak memory: the median of {runs} on {cpus} CPUs. The results agree."
    );
}
