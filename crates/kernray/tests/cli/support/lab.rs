//! Runs kernray in a folder of its own with an empty home, so that only a test's files can help.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use tempfile::TempDir;

use super::{PerfData, Report};

/// No test is about speed: this only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Lab {
    folder: TempDir,
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Lab {
    pub fn empty() -> Self {
        let mut folder = tempfile::tempdir().unwrap();
        // The fuzzers take their seeds from what the tests leave.
        folder.disable_cleanup(std::env::var_os("KERNRAY_KEEP_LABS").is_some());
        let lab = Self { folder };
        fs::create_dir(lab.path("home")).unwrap();
        lab
    }

    /// With the recording as `perf.data`.
    pub fn new(data: &PerfData) -> Self {
        Self::empty().with("perf.data", data.file())
    }

    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(name, content);
        self
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `arguments` are split at white space.
    pub fn command(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(arguments.split_whitespace()).current_dir(&self.folder).stdin(Stdio::null());
        command.env_clear().env("HOME", self.path("home"));
        command.env("PATH", std::env::var_os("PATH").unwrap());
        // The tests may run under `nohup` or in the background, and kernray would honour that.
        #[cfg(unix)]
        // SAFETY: between fork and exec this calls only `signal`, which is async-signal-safe.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, || {
                for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                Ok(())
            })
        };
        command
    }

    pub fn kernray(&self, arguments: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_kernray"), arguments)
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.kernray(arguments))
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn output(&self, arguments: &str) -> String {
        self.run(arguments).success()
    }

    #[track_caller]
    pub fn report(&self, options: &str) -> Report {
        const REPORT: &str = "report --format json --sort machine,mode,comm,dso,sym";
        Report::parse(&self.output(&format!("{REPORT} --no-children {options}")))
    }

    /// The folded stacks in order, each beginning with its command.
    #[track_caller]
    pub fn stacks(&self, options: &str) -> Vec<String> {
        sorted_lines(&self.output(&format!("export --format folded {options}")))
    }
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let read = |mut stream: Box<dyn Read + Send>| {
            let (sender, receiver) = mpsc::channel();
            std::thread::spawn(move || {
                let mut bytes = Vec::new();
                stream.read_to_end(&mut bytes).unwrap();
                sender.send(String::from_utf8_lossy(&bytes).into_owned())
            });
            receiver
        };
        let stdout = read(Box::new(child.stdout.take().unwrap()));
        let stderr = read(Box::new(child.stderr.take().unwrap()));
        let stdout = stdout.recv_timeout(PATIENCE).inspect_err(|_| child.kill().unwrap());
        let status = child.wait().unwrap().code();
        let stdout = stdout.unwrap_or_else(|_| panic!("{command:?} hangs"));
        Self { status, stdout, stderr: stderr.recv().unwrap() }
    }

    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }
}

pub fn sorted_lines(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    lines.sort();
    lines
}

/// Checks that one line of the text has all of the words.
#[track_caller]
pub fn assert_line(text: &str, words: &[&str]) {
    let found = text.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(found, "no line has all of {words:?} in:\n{text}");
}
