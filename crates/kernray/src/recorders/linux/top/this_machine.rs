//! This Linux machine as a source.

use std::process::Stdio;

use anyhow::Result;
use kernray_capture::linux::LiveSampler;
use kernray_capture::process::Supervised;
use kernray_model::Note;

use super::watch::Source;
use crate::input::Input;
use crate::recorders::linux::sampling::SamplingOptions;

/// Samples until it is dropped, which also ends the command.
pub struct ThisMachine {
    /// Where the configuration could not be honoured.
    notes: Vec<Note>,
    pub live: LiveSampler,
    command: Option<Supervised>,
}

impl ThisMachine {
    /// The command gets no terminal, since a live view has that.
    pub fn start(options: &SamplingOptions) -> Result<Self> {
        let (mut sampler, supervisor) = options.open()?;
        let kernel = sampler.describe_kernel();
        let notes = std::mem::take(&mut sampler.notes);
        let live = LiveSampler::start(sampler, kernel)?;
        let command = options.start_command(supervisor, |command| {
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        })?;
        Ok(Self { notes, live, command })
    }
}

impl Source for ThisMachine {
    fn take(&mut self) -> Result<Option<Input>> {
        Input::in_memory("this machine", self.live.take()).map(Some)
    }

    fn amend(&self, notes: &mut Vec<Note>) {
        notes.extend(self.notes.iter().cloned());
    }

    fn end(&mut self) -> Result<Option<String>> {
        Ok(match self.command.as_mut().and_then(Supervised::status) {
            Some(status) => Some(format!("the command ended ({status})")),
            None => self.live.has_ended().then(|| "the processes have ended".into()),
        })
    }
}
