//! How often the samples find a kernel's offset, and how often they accept a wrong one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernray_files::{Allowance, Blob};
use kernray_formats::{Progress, perf::PerfData};
use kernray_model::{Arch, Detail, Location, Mode, RuntimeAddress, Shift};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::Identity;
use super::image::Observed;
use super::samples::{Sampled, Samples};
use crate::search::{Candidate, Origin, Scope};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/host-and-guests");
const LINKED: u64 = 0xffff_ffff_8100_0000;

fn candidate(path: PathBuf) -> Arc<Candidate> {
    Arc::new(Candidate::at(path, Scope::Any, Origin::Named))
}

/// For each machine of the example, its samples in the core kernel as distances from `_text`.
fn workloads() -> Vec<Vec<u64>> {
    let (file, progress) = (Path::new(EXAMPLE).join("perf.data"), Progress::default());
    let data = PerfData::open(Blob::open(&file).unwrap(), Vec::new(), Allowance::of(0), &progress)
        .unwrap();
    let recording = data.read(&Detail::default(), &progress).unwrap();
    let of_machine = |machine: usize| {
        let text = recording.kernel(machine.into()).unwrap().range.start.0;
        let frames = recording.frames.iter().zip(recording.samples_by_frame());
        frames
            .filter(|(frame, _)| frame.machine.index() == machine && frame.mode != Mode::Unknown)
            .filter_map(|(frame, count)| match frame.location {
                Location::Absolute(address) => Some((address.0.checked_sub(text)?, count)),
                _ => None,
            })
            .filter(|&(distance, _)| distance < 64 << 20)
            .flat_map(|(distance, count)| std::iter::repeat_n(distance, count as usize))
            .collect()
    };
    (0..recording.machines.len()).map(of_machine).collect()
}

#[derive(Debug, Default)]
struct Outcomes {
    /// The file was used, and gave at least 95% of the samples their true names.
    right: usize,
    wrong: usize,
    refused: usize,
}

/// Offers `file` for guests that run the example's kernel at random offsets, with no map or id.
fn trials(file: &Arc<Candidate>, samples: usize, rounds: usize) -> Outcomes {
    let truth = candidate(Path::new(EXAMPLE).join("host.kallsyms.xz"));
    let truth = truth.file().unwrap().table();
    let text = truth.landmarks.get("_text").unwrap();
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut outcomes = Outcomes::default();
    for workload in workloads().iter().cycle().take(rounds) {
        let start = LINKED + (random.next_u64() % 480) * (2 << 20);
        let draw =
            |_| RuntimeAddress(start + workload[random.next_u64() as usize % workload.len()]);
        let addresses: Vec<_> = (0..samples).map(draw).collect();
        let sampled = Samples::new(addresses.iter().map(|&address| Sampled {
            address,
            samples: 1,
            in_kernel: 1,
            is_hook: false,
        }));
        let identity = Identity { arch: Some(Arch::X86_64), ..Identity::default() };
        let observed = Observed { may_infer: true, ..Observed::new(identity, &sampled) };
        let Ok(fit) = observed.fit(file) else {
            outcomes.refused += 1;
            continue;
        };
        let shift = Shift::between(text, RuntimeAddress(start));
        let is_right = |&&address: &&RuntimeAddress| {
            let names = fit.function_at(address).zip(truth.find(shift.undo(address)));
            names.is_some_and(|(given, real)| real.names().contains(&given.names()[0]))
        };
        let is_right = 100 * addresses.iter().filter(is_right).count() >= 95 * samples;
        *(if is_right { &mut outcomes.right } else { &mut outcomes.wrong }) += 1;
    }
    outcomes
}

fn another_boot() -> Arc<Candidate> {
    candidate(Path::new(EXAMPLE).join("guest-105.kallsyms.xz"))
}

#[test]
fn many_samples_find_the_offset_and_few_never_guess() {
    let file = another_boot();
    assert_eq!(trials(&file, 1000, 6).right, 6);
    assert_eq!(trials(&file, 10, 6).wrong, 0);
}

mod slow {
    use std::{env, fs};

    use rayon::prelude::*;

    use super::*;
    use crate::search::files_under;

    const ROUNDS: usize = 300;

    fn kernels(folders: &[&str]) -> Vec<PathBuf> {
        let downloads = PathBuf::from(env::var_os("KERNRAY_DOWNLOADS").expect("xtask sets it"));
        let files = folders.iter().flat_map(|it| files_under(&downloads.join(it)));
        let is_kernel =
            |path: &PathBuf| path.to_string_lossy().contains("/vmlinuz") && !path.is_symlink();
        files.filter(is_kernel).collect()
    }

    /// The percentages in a row of the manual's table.
    fn published(row: &str) -> Vec<f64> {
        let manual = fs::read_to_string(Path::new(EXAMPLE).join("../../docs/symbols.md")).unwrap();
        let cells =
            manual.lines().find_map(|line| line.strip_prefix(&format!("| {row} |"))).unwrap();
        cells.split('|').filter_map(|cell| cell.trim().strip_suffix('%')?.parse().ok()).collect()
    }

    /// For each column of that table.
    fn measure(file: &Arc<Candidate>) -> Vec<Outcomes> {
        // A file that cannot be read would be refused every time.
        assert!(file.file().unwrap().table().len() > 10_000);
        let row = [10, 30, 100, 300, 1000].par_iter().map(|&samples| trials(file, samples, ROUNDS));
        let row = row.collect();
        println!("{}: {row:?}", file.given.path.display());
        row
    }

    /// The same kernel without its code.
    fn as_list(image: PathBuf) -> Arc<Candidate> {
        let (file, mut list) = (candidate(image.clone()), Vec::new());
        let table = file.file().unwrap().table();
        let landmarks = ["_text", "_stext", "_etext"]
            .map(|name| (table.landmarks.get(name).unwrap(), name.as_bytes()));
        for (address, name) in table.functions().map(|it| (it.0, it.1)).chain(landmarks) {
            list.extend([format!("{:x} T ", address.0).as_bytes(), name, b"\n"].concat());
        }
        Arc::new(Candidate::at(image, Scope::Any, Origin::Named).holding(Blob::Memory(list)))
    }

    #[test]
    #[ignore = "needs Debian's kernels"]
    fn the_right_build_is_found_as_often_as_the_manual_says() {
        let images = kernels(&["kernel-example"]);
        [another_boot(), candidate(images[0].clone())].iter().for_each(assert_found);
    }

    fn assert_found(file: &Arc<Candidate>) {
        let outcomes = measure(file);
        let percent = |count: usize| (100.0 * count as f64 / ROUNDS as f64).round();
        let (found, wrong): (Vec<_>, Vec<_>) =
            outcomes.iter().map(|it| (percent(it.right), it.wrong as f64)).unzip();
        assert_eq!(found, published("Right build: offset found"));
        assert_eq!(wrong, published("Right build: wrong offset taken"));
    }

    #[test]
    #[ignore = "needs Debian's kernels"]
    fn a_wrong_build_is_accepted_as_seldom_as_the_manual_says() {
        assert_seldom_accepted(candidate, "Wrong build's vmlinuz: accepted");
        assert_seldom_accepted(as_list, "Wrong build's list: accepted");
    }

    fn assert_seldom_accepted(offer: fn(PathBuf) -> Arc<Candidate>, row: &str) {
        let files = kernels(&["kernels-other-amd64", "kernel-new-amd64"]);
        let rows: Vec<_> = files.into_iter().map(|it| measure(&offer(it))).collect();
        let most = published(row);
        assert_eq!((rows.len(), most.len()), (4, 5));
        for (column, most) in most.into_iter().enumerate() {
            let wrong: usize = rows.iter().map(|row| row[column].wrong).sum();
            let percent = 100.0 * wrong as f64 / (rows.len() * ROUNDS) as f64;
            assert!((10.0 * percent).round() <= 10.0 * most, "column {column}: {percent}%");
        }
    }
}
