use std::io;
use std::process::ExitStatus;

use kernray_symbols::live::Mark;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was asked for cannot work. The text says why, and what to do instead.
    #[error("{0}")]
    Usage(String),
    #[error("cannot write the recording")]
    Output(#[source] io::Error),
    #[error("cannot make a private socket in the temporary folder; set TMPDIR to another")]
    Socket(#[source] io::Error),
    #[error("cannot run {program}")]
    Spawn { program: String, source: io::Error },
    #[error("{program} failed to start: it ended before the guest began ({status})")]
    EndedEarly { program: String, status: ExitStatus },
    #[error(
        "{0} did not connect to kernray; if it is a script, have it pass its arguments on to \
         QEMU, or start QEMU with `-gdb` and attach with `--gdb`"
    )]
    NeverConnected(String),
    #[error("interrupted before the guest began")]
    Interrupted,
    #[error("cannot connect to {address}; is the machine running, with its GDB stub there?")]
    Connect { address: String, source: io::Error },
    #[error("the GDB stub closed the connection")]
    Disconnected,
    #[error(
        "the GDB stub did not answer {request} within {seconds} seconds; check that the machine is \
         not suspended, and that no other debugger is attached"
    )]
    Stalled { request: String, seconds: u64 },
    #[error(
        "the GDB stub answered {request} with nonsense ({reply}); check that it is a GDB stub, \
         and not a console or a monitor"
    )]
    BadReply { request: String, reply: String },
    #[error("QEMU ended as its plugin started")]
    Plugin(#[source] io::Error),
    #[error("{program} ended ({status}) before a KVM guest of its could be sampled")]
    NoKvmGuest { program: String, status: ExitStatus },
    #[error("kernray's tracer process has failed; the guest runs on")]
    Tracer(#[source] io::Error),
    /// The machine is one that cannot be sampled.
    #[error("{0}")]
    Unsupported(String),
}

impl Error {
    /// The run is over, and the recording was to start at this call.
    pub(super) fn never_called(Mark { pattern, call, .. }: &Mark) -> Self {
        let what = if *call == 1 { "a call".into() } else { format!("call {call}") };
        Self::Unsupported(format!(
            "nothing was recorded: the run was over before {what} of {pattern}; choose another \
             --start-at, or let the guest run for longer"
        ))
    }
}
