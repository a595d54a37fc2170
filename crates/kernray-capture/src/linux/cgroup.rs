//! Finds a control group's folder, by which the kernel knows it.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::{Error, procfs};

#[derive(Debug)]
pub struct Cgroup {
    pub path: PathBuf,
    pub folder: File,
}

/// `name` is relative to the hierarchy's root, or the folder's whole path.
pub fn open(name: &str) -> Result<Cgroup, Error> {
    let root = root(&procfs::text("/proc/mounts").unwrap_or_default()).ok_or_else(|| {
        let advice = "no cgroups are mounted; run `sudo mount -t cgroup2 none /sys/fs/cgroup`";
        Error::Refused(advice.into())
    })?;
    let relative =
        Path::new(name).strip_prefix(&root).unwrap_or(name.trim_start_matches('/').as_ref());
    let path = root.join(relative);
    File::open(&path).map(|folder| Cgroup { path, folder }).map_err(|error| {
        Error::Usage(format!(
            "cannot open the cgroup {name} in {}: {error}; /proc/PID/cgroup names a process's",
            root.display()
        ))
    })
}

/// The `perf_event` controller is in version 2's hierarchy unless one of version 1 has taken it.
fn root(mounts: &str) -> Option<PathBuf> {
    let ranked = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, path, "cgroup", options, ..] if options.split(',').any(|it| it == "perf_event") => {
            Some((1, path.into()))
        }
        [_, path, "cgroup2", ..] => Some((2, path.into())),
        _ => None,
    };
    Some(mounts.lines().filter_map(ranked).min_by_key(|(version, _)| *version)?.1)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hierarchy_is_the_one_with_the_controller() {
        let unified = "cgroup /c/cpu cgroup rw,cpu 0 0\ncgroup2 /c/unified cgroup2 rw 0 0\n";
        let own = format!("{unified}cgroup /c/perf cgroup rw,perf_event 0 0\n");
        assert_eq!(super::root(unified), Some("/c/unified".into()));
        assert_eq!(super::root(&own), Some("/c/perf".into()));
    }
}
