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
const RELEASE: &str = "6.1.0-59-cloud-amd64";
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
    use super::*;

    /// Every x86-64 kernel among the downloads but the example's own.
    fn other_builds() -> Vec<PathBuf> {
        let downloads = std::env::var_os("KERNRAY_DOWNLOADS").expect("`cargo xtask test` sets it");
        let inside = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
        let finder = inside(downloads.into()).flat_map(|package| {
            let releases = inside(package.path().join("usr/lib/modules")).map(|it| it.path());
            releases.chain([package.path().join("boot")])
        });
        let is_other = |path: &PathBuf| {
            let path = path.to_string_lossy();
            path.contains("/vmlinuz") && path.contains("amd64") && !path.contains(RELEASE)
        };
        finder.flat_map(inside).map(|it| it.path()).filter(is_other).collect()
    }

    /// The figures in docs/symbols.md; `--nocapture` shows them.
    #[test]
    #[ignore = "needs Debian's kernels"]
    fn rates_of_inference() {
        const ROUNDS: usize = if cfg!(debug_assertions) { 12 } else { 300 };
        let others = other_builds();
        assert!(!others.is_empty());
        let (mut wrong, mut all) = (0, 0);
        for file in std::iter::once(another_boot()).chain(others.into_iter().map(candidate)) {
            for samples in [10, 30, 100, 300, 1000] {
                let outcomes = trials(&file, samples, ROUNDS);
                let name = file.given.path.display();
                println!("{name}, {samples} samples: {outcomes:?}");
                (wrong, all) = (wrong + outcomes.wrong, all + ROUNDS);
            }
        }
        assert!(50 * wrong < all, "{wrong} of {all} gave wrong names");
    }
}
