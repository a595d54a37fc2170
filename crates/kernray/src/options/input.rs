use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};
use kernray_formats::stream::Dialect;

use super::{PERF_FILE, STREAM_FILE, path};
use crate::exit::usage;
use crate::input::Input;
use crate::output;

const DEFAULTS: [&str; 2] = [PERF_FILE, STREAM_FILE];

#[derive(Args)]
pub struct InputOptions {
    /// The recording, or - for standard input [default: the newer of perf.data and profile.kray;
    /// under `kvm`, see --guest]
    #[arg(value_parser = path::parser(), conflicts_with = "input")]
    file: Option<PathBuf>,

    /// The same as FILE
    #[arg(short, long, value_name = "FILE", value_parser = path::parser())]
    input: Option<PathBuf>,

    #[command(flatten)]
    opening: OpenOptions,
}

#[derive(Args)]
pub struct OpenOptions {
    /// The recording's format, for one that its content does not tell
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<InputFormat>,

    /// perf needs this to read another user's file.
    #[arg(short, long, hide = true)]
    force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum InputFormat {
    /// The Managarm kernel's own profile
    Managarm,
}

impl InputOptions {
    pub fn named(&self) -> Option<&Path> {
        self.file.as_deref().or(self.input.as_deref())
    }

    /// Names the input, unless the user did.
    pub fn default_to(&mut self, path: PathBuf) {
        self.input.get_or_insert(path);
    }

    pub fn open(&self) -> Result<Input> {
        self.opening.open(self.named().map_or_else(unnamed, Ok)?)
    }
}

impl OpenOptions {
    pub fn open(&self, path: &Path) -> Result<Input> {
        if path != Path::new("-") {
            path::require(
                path,
                "name a recording with -i, or make one with `kernray record`, `vm` or `listen`",
            )?;
        } else if io::stdin().is_terminal() {
            return Err(usage("standard input is a terminal; pipe a recording in, or name a file"));
        }
        match self.input_format {
            Some(InputFormat::Managarm) => Input::open_as(path, Dialect::Managarm),
            None => Input::open(path),
        }
    }
}

fn unnamed<'a>() -> Result<&'a Path> {
    let [perf, own] = DEFAULTS;
    let name = match DEFAULTS.map(|name| Path::new(name).metadata().ok()) {
        [Some(first), Some(second)] => {
            let own_is_newer = second.modified().ok() > first.modified().ok();
            let (newer, older) = if own_is_newer { (own, perf) } else { (perf, own) };
            output::say(&format!("reading {newer}, which is newer than {older}"));
            newer
        }
        [Some(_), None] => perf,
        [None, Some(_)] => own,
        [None, None] if stdin_is_fed() => "-",
        [None, None] => {
            let advice = "name a recording, or make one with `kernray record`, `vm` or `listen`";
            return Err(usage(format!("there is no {perf} or {own} here; {advice}")));
        }
    };
    Ok(Path::new(name))
}

#[cfg(unix)]
fn stdin_is_fed() -> bool {
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileTypeExt;
    let stdin = io::stdin().as_fd().try_clone_to_owned().map(std::fs::File::from);
    stdin.and_then(|file| file.metadata()).is_ok_and(|it| it.file_type().is_fifo() || it.is_file())
}

#[cfg(not(unix))]
fn stdin_is_fed() -> bool {
    !io::stdin().is_terminal()
}
