//! The options that `vm` and `listen` share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use kernray_symbols::{Given, Scope, Search};

use super::destination::StreamOutput;
use crate::exit::usage;
use crate::options::{FileOptions, STREAM_FILE, given, path};

#[derive(Args)]
pub struct TargetOptions {
    /// Stop after this time
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub duration: Option<Duration>,

    /// Where to write the recording; an earlier one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = STREAM_FILE)]
    #[arg(value_parser = path::parser())]
    pub output: PathBuf,

    /// The kernel, one of its programs, or a folder of programs
    ///
    /// @+N and @-N shift the file's addresses, and @ADDRESS says where its first loaded byte lies.
    #[arg(long, value_name = "PATH[@PLACE]", value_parser = given(Scope::Any, false))]
    #[arg(help_heading = "Symbols")]
    symbols_from: Vec<Given>,

    /// Where to keep copies of those files [default: $PERF_BUILDID_DIR or ~/.debug]
    #[arg(long, value_name = "DIR", value_parser = path::parser(), help_heading = "Symbols")]
    buildid_dir: Option<PathBuf>,
}

impl TargetOptions {
    pub fn search(&self) -> Result<Search> {
        FileOptions::new(self.symbols_from.clone(), self.buildid_dir.clone()).search()
    }

    pub fn output_file(&self) -> Result<StreamOutput> {
        if self.output == Path::new("-") {
            return Err(usage("standard output is the target's console; give -o a file or a pipe"));
        }
        StreamOutput::open(&self.output)
    }
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a number of seconds above 0")
}
