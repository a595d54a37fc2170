//! What `vm` measures exactly, and which part of the run it records.

use anyhow::Result;
use clap::Args;
use kernray_capture::vm::{QemuCommand, kvm};
use kernray_symbols::live::GuestFiles;

use super::machine::{Method, Subject};
use crate::exit::usage;

#[derive(Args)]
#[command(next_help_heading = "Calls")]
pub struct WatchOptions {
    /// Measure every call of the kernel's function in instructions; `kernray spans` shows them
    ///
    /// Repeat it for more functions. `*` stands for any text and `?` for one character. It takes the
    /// plugin.
    #[arg(long, value_name = "FUNCTION")]
    span: Vec<String>,

    /// Measure the stretches with interrupts off; `kernray spans` shows the longest
    #[arg(long)]
    interrupts_off: bool,

    /// Start recording at the function's first call, or at its Nth
    #[arg(long, value_name = "FUNCTION[:N]", value_parser = call)]
    start_at: Option<(String, u64)>,

    /// End the run at the function's first call after the start, or at its Nth
    #[arg(long, value_name = "FUNCTION[:N]", value_parser = call)]
    stop_at: Option<(String, u64)>,
}

impl WatchOptions {
    /// The method that these options take, given the one that was asked for.
    pub fn method(&self, asked: Method, subject: &Subject) -> Result<Method> {
        let measures = !self.span.is_empty() || self.interrupts_off;
        let has_marks = self.start_at.is_some() || self.stop_at.is_some();
        let is_kvm = |words| QemuCommand::new(words).is_ok_and(|command| kvm::suits(&command));
        match (subject, asked) {
            (Subject::Command(_), Method::Auto | Method::Plugin) if measures => Ok(Method::Plugin),
            _ if measures => Err(usage(
                "--span and --interrupts-off count instructions, which takes the plugin; let kernray \
                 start QEMU's emulator, with no other --method",
            )),
            (Subject::Processes(_) | Subject::AllGuests, _) | (_, Method::Kvm) if has_marks => {
                Err(usage(
                    "the KVM method sets no breakpoints; use `--method gdb` or --gdb, or leave out \
                 --start-at and --stop-at",
                ))
            }
            (Subject::Command(words), Method::Auto) if has_marks && is_kvm(words) => {
                Ok(Method::Gdb)
            }
            _ => Ok(asked),
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self { span, interrupts_off: false, start_at: None, stop_at: None } if span.is_empty())
    }

    pub fn apply(&self, guest: &mut GuestFiles) -> Result<()> {
        guest.watched.interrupts_off = self.interrupts_off;
        guest.watch(&self.span, [self.start_at.clone(), self.stop_at.clone()]).map_err(usage)
    }
}

fn call(text: &str) -> Result<(String, u64), &'static str> {
    match text.rsplit_once(':').map(|(function, number)| (function, number.parse())) {
        Some((_, Ok(0))) => Err("calls are counted from 1"),
        Some((function, Ok(number))) => Ok((function.into(), number)),
        _ => Ok((text.into(), 1)),
    }
}
