use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{SymbolOptions, path};
use crate::exit::usage;

/// What stands between `kvm` and its command.
#[derive(Args)]
#[command(mut_arg("vmlinux", |it| it.short(None)))]
pub struct KvmOptions {
    /// The host, in perf.data.host; with --guest both, in perf.data.kvm
    #[arg(long, global = true)]
    pub host: bool,

    /// The guests, in perf.data.guest (the default)
    #[arg(long, global = true)]
    pub guest: bool,

    /// Read this recording instead
    #[arg(short, long, value_name = "FILE", value_parser = path::parser())]
    input: Option<PathBuf>,

    /// Record to this file instead
    #[arg(short, long, value_name = "FILE", value_parser = path::parser())]
    output: Option<PathBuf>,

    #[command(flatten)]
    pub symbols: SymbolOptions,
}

impl KvmOptions {
    /// As in perf, the -o that a recording was made with also finds it again.
    pub fn input(&self) -> PathBuf {
        self.input.clone().or_else(|| self.output.clone()).unwrap_or_else(|| self.usual_file())
    }

    pub fn output(&self) -> Result<PathBuf> {
        match (&self.output, &self.input) {
            (None, Some(_)) => Err(usage("`record` reads no recording; name its file with -o")),
            (output, _) => Ok(output.clone().unwrap_or_else(|| self.usual_file())),
        }
    }

    pub fn refuse_files(&self) -> Result<()> {
        if self.input.is_some() || self.output.is_some() {
            return Err(usage(
                "`top` and `live` neither read nor write a recording; leave out -i and -o",
            ));
        }
        Ok(())
    }

    fn usual_file(&self) -> PathBuf {
        PathBuf::from(match (self.host, self.guest) {
            (true, true) => "perf.data.kvm",
            (true, false) => "perf.data.host",
            (false, _) => "perf.data.guest",
        })
    }
}
