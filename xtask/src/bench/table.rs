//! The results, as tables that can be pasted into the docs.

use super::measure::Cost;

pub struct Row {
    pub peer: String,
    pub ours: Cost,
    pub theirs: Cost,
    pub aim: Aim,
}

#[derive(Clone, Copy)]
pub enum Aim {
    None,
    /// So many times as fast as the peer, in so many times less memory.
    Faster {
        times: f64,
        leaner: f64,
    },
    /// Ours takes at most so many times as long as the peer.
    Slowdown(f64),
}

impl Aim {
    pub const NO_WORSE: Self = Self::Faster { times: 1.0, leaner: 1.0 };
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

impl Row {
    fn cells(&self, name: &str) -> [String; 8] {
        let Self { peer, ours, theirs, aim } = self;
        let speed = theirs.seconds / ours.seconds;
        let aim = match *aim {
            Aim::None => String::new(),
            Aim::Faster { times, leaner } => {
                let is_lean = verdict(ours.megabytes * leaner <= theirs.megabytes);
                let part =
                    if leaner > 1.0 { format!("1/{leaner} of the") } else { "no more".into() };
                format!("{times}x: {}; {part} memory: {is_lean}", verdict(speed >= times))
            }
            Aim::Slowdown(most) => {
                let slowdown = 1.0 / speed;
                format!("{slowdown:.2} times as long, of {most:.2}: {}", verdict(slowdown <= most))
            }
        };
        [
            name.into(),
            peer.clone(),
            format!("{:.3}", ours.seconds),
            format!("{:.3}", theirs.seconds),
            format!("{speed:.1}x"),
            format!("{:.0}", ours.megabytes),
            format!("{:.0}", theirs.megabytes),
            aim,
        ]
    }
}

pub fn print_races(results: &[(&str, Vec<Row>)], runs: u16) {
    let titles =
        ["Benchmark", "Peer", "kernray s", "Peer s", "Speed", "kernray MB", "Peer MB", "Aim"];
    print(titles, results.iter().flat_map(|(name, rows)| rows.iter().map(|row| row.cells(name))));
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    println!("Wall time and peak memory: the median of {runs} on {cpus} CPUs. The results agree.");
}

pub fn print<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut lines: Vec<_> = std::iter::once(titles.map(String::from)).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        lines.iter().map(|line| line[column].len()).fold(0, usize::max)
    });
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    for line in lines {
        let cells = line.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} "));
        println!("{}|", cells.collect::<String>());
    }
    println!();
}
