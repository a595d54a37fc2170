use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use kernray_model::words::counted;
use kernray_symbols::{BuildIdCache, CacheEntry};
use kernray_views::escaped;

use crate::exit::usage;
use crate::options::{cache, path};
use crate::output;

/// Add to, list or remove from the cache of symbol files that perf shares
#[derive(Args)]
#[command(group(clap::ArgGroup::new("action").required(true).multiple(true)))]
pub struct BuildidCache {
    /// Add ELF files, kernel images or /proc/kallsyms
    #[arg(short, long, group = "action", value_name = "FILE,...", value_delimiter = ',', value_parser = path::parser())]
    add: Vec<PathBuf>,

    /// Remove entries, named by their file or their build id
    #[arg(short, long, group = "action", value_name = "FILE|ID,...", value_delimiter = ',', value_parser = path::parser())]
    remove: Vec<PathBuf>,

    /// Remove every build that was added from these paths
    #[arg(short, long, group = "action", value_name = "FILE,...", value_delimiter = ',', value_parser = path::parser())]
    purge: Vec<PathBuf>,

    /// Remove every entry
    #[arg(short = 'P', long, group = "action")]
    purge_all: bool,

    /// List every entry
    #[arg(short, long, group = "action")]
    list: bool,

    /// The cache [default: $PERF_BUILDID_DIR or ~/.debug]
    #[arg(long, value_name = "DIR", value_parser = path::parser())]
    buildid_dir: Option<PathBuf>,
}

impl BuildidCache {
    pub fn run(self) -> Result<()> {
        let folder = cache::build_ids(self.buildid_dir.as_deref());
        let folder = folder
            .ok_or_else(|| usage("there is no home folder; name the cache with --buildid-dir"))?;
        let cache = BuildIdCache(&folder);
        let line = |entry: &CacheEntry| format!("{} {}", entry.build_id, entry.path.display());
        self.add.iter().try_for_each(|file| path::require(file, "name a file to add"))?;
        for file in &self.add {
            let entry =
                cache.add(file).with_context(|| format!("cannot add {}", file.display()))?;
            output::say(&format!("added {}", line(&entry)));
        }
        let removals = self.remove.iter().map(|wanted| (wanted, cache.remove(wanted)));
        let purges = self.purge.iter().map(|path| (path, cache.purge(Some(path))));
        for (wanted, removed) in removals.chain(purges) {
            let removed = removed.with_context(|| format!("cannot remove {}", wanted.display()))?;
            if removed.is_empty() {
                bail!(
                    "{} is not in {}; `--list` shows what is",
                    wanted.display(),
                    folder.display()
                );
            }
            removed.iter().for_each(|entry| output::say(&format!("removed {}", line(entry))));
        }
        if self.purge_all {
            let removed =
                cache.purge(None).with_context(|| format!("cannot empty {}", folder.display()))?;
            let builds = counted(removed.len() as u64, "build");
            output::say(&format!("removed {builds} from {}", folder.display()));
        }
        let entries = if self.list { cache.list() } else { Vec::new() };
        output::to_stdout(|out| {
            entries.iter().try_for_each(|entry| writeln!(out, "{}", escaped(&line(entry))))
        })
    }
}
