//! The GDB method: stops the machine now and then through its debugging stub.

mod description;
mod layout;
mod link;
mod machine;
mod memory;
mod pace;
mod packet;
mod sampler;
mod stub;

use std::time::Duration;

use self::link::Link;
use super::{End, Error, Outcome, QemuCommand, Rendezvous, Result, Session};

/// QEMU connects before it builds the machine, and answers only after.
const TIME_TO_BUILD: Duration = Duration::from_secs(60);
/// From closing the stub's connection to QEMU's exit.
const TIME_TO_EXIT: Duration = Duration::from_secs(5);

/// Starts QEMU and samples it from its first instruction. It is gone when this returns.
pub fn launch(command: &QemuCommand, session: Session) -> Result<Outcome> {
    if let Some(option) = ["s", "gdb"].into_iter().find(|option| command.has(option)) {
        return Err(Error::Usage(format!(
            "QEMU has one GDB stub, which kernray needs; leave out -{option}, \
             or start QEMU yourself and attach with --gdb"
        )));
    }
    let rendezvous = Rendezvous::new()?;
    let socket = format!("socket,id=kernray,path={}", rendezvous.address());
    let mut arguments = vec!["-S", "-chardev", &socket, "-gdb", "chardev:kernray"];
    if uses_semihosting(command) {
        // Left to itself, QEMU hands semihosting to a debugger if there is one.
        arguments.extend(["-semihosting-config", "target=native"]);
    }
    let mut qemu = command.start(&arguments)?;
    let mut link = Link::new(rendezvous.accept(&mut qemu, session.limits.interrupted)?);
    link.patience = TIME_TO_BUILD;
    drop(rendezvous);

    let mut exit = || qemu.exit_within(TIME_TO_EXIT);
    match sampler::run(link, session) {
        Ok(outcome @ Outcome { end: End::Failed(Error::Disconnected), .. }) => {
            Ok(Outcome { end: exit().map_or(outcome.end, End::Exited), ..outcome })
        }
        Err(Error::Disconnected) => Err(exit().map_or(Error::Disconnected, |status| {
            Error::EndedEarly { program: command.name(), status }
        })),
        other => other,
    }
}

/// Samples the machine behind a stub at `HOST:PORT` or a socket's path, and leaves it running.
pub fn attach(address: &str, session: Session) -> Result<Outcome> {
    let mut outcome = sampler::run(Link::connect(address)?, session)?;
    if matches!(outcome.end, End::Failed(Error::Disconnected)) {
        outcome.end = End::GuestEnded;
    }
    Ok(outcome)
}

fn uses_semihosting(command: &QemuCommand) -> bool {
    let mut settings = command.values("semihosting-config").map(|it| it.to_string_lossy());
    command.has("semihosting") || settings.any(|it| !it.contains("enable=off"))
}
