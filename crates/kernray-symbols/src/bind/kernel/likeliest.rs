//! Which of several files is the kernel. Reports and recorders differ only in the signs they have.

use crate::file::SymbolFile;

/// What speaks for a file, the strongest first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signs {
    /// It has the build id of the kernel that runs.
    pub is_running: bool,
    /// An option or a command line says so.
    pub is_stated: bool,
    pub is_of_known_os: bool,
    /// It needs no operating system under it.
    pub is_freestanding: bool,
    /// It has samples in the upper half of the address space.
    pub is_high: bool,
    /// The percentage of its samples that were recorded in kernel mode.
    pub kernel_share: u64,
}

impl Signs {
    /// Those that the file shows by itself.
    pub fn of(file: &SymbolFile) -> Self {
        let (is_of_known_os, is_freestanding) = (file.os().is_known(), !file.is_hosted());
        Self { is_of_known_os, is_freestanding, ..Self::default() }
    }
}

/// The index of the first among the best, if anything speaks for it.
pub fn likeliest(files: impl IntoIterator<Item = Signs>) -> Option<usize> {
    // Nothing adds to a build id.
    let running = Signs { is_running: true, ..Signs::default() };
    let files = files.into_iter().map(|signs| if signs.is_running { running } else { signs });
    let best = files.enumerate().min_by_key(|&(_, signs)| std::cmp::Reverse(signs))?;
    (best.1 != Signs::default()).then_some(best.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_id_beats_an_option_which_beats_the_samples() {
        let none = Signs::default();
        let sampled = Signs { is_freestanding: true, is_high: true, kernel_share: 100, ..none };
        let (stated, running) =
            (Signs { is_stated: true, ..none }, Signs { is_running: true, ..none });
        assert_eq!(
            likeliest([sampled, stated, running, Signs { is_stated: true, ..running }]),
            Some(2)
        );
        assert_eq!(likeliest([sampled, stated, stated]), Some(1));
        assert_eq!(likeliest([none]), None);
    }
}
