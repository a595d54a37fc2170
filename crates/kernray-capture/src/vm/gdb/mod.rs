//! The GDB method: stops the machine now and then through its debugging stub.

mod connection;
mod description;
mod layout;
mod memory;
mod packet;
mod prefetch;
mod quirk;
mod sampler;
mod stub;
mod target;
mod window;

use std::time::Duration;

use self::connection::Connection;
use super::{End, Error, Outcome, PrivateSocket, QemuCommand, Result, Session};

/// QEMU connects before it builds the machine, and replies only afterwards.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);
/// From closing the stub's connection to QEMU's exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Starts QEMU and samples it from its first instruction. It is gone when this returns. `note` is
/// for the user and the recording, once QEMU has started.
pub fn launch(command: &QemuCommand, session: Session, note: Option<&str>) -> Result<Outcome> {
    if let Some(option) = ["s", "gdb"].into_iter().find(|option| command.has(option)) {
        return Err(Error::Usage(format!(
            "QEMU has one GDB stub, which kernray needs; leave out -{option}, \
             or start QEMU yourself and attach with --gdb"
        )));
    }
    let listener = PrivateSocket::new()?;
    let socket = format!("socket,id=kernray,path={}", listener.address());
    let mut arguments = vec!["-S", "-chardev", &socket, "-gdb", "chardev:kernray"];
    if uses_semihosting(command) {
        // Left to itself, QEMU hands semihosting to a debugger if there is one.
        arguments.extend(["-semihosting-config", "target=native"]);
    }
    let mut qemu = command.start(&arguments)?;
    let mut connection = Connection::new(listener.accept(&mut qemu, session.limits.interrupted)?);
    connection.timeout = STARTUP_TIMEOUT;
    drop(listener);

    let mut exit = || qemu.exit_within(EXIT_TIMEOUT);
    match sampler::run(connection, session, true, note) {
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
    let mut outcome = sampler::run(Connection::connect(address)?, session, false, None)?;
    if matches!(outcome.end, End::Failed(Error::Disconnected)) {
        outcome.end = End::GuestEnded;
    }
    Ok(outcome)
}

fn uses_semihosting(command: &QemuCommand) -> bool {
    let mut settings = command.values("semihosting-config").map(|it| it.to_string_lossy());
    command.has("semihosting") || settings.any(|it| !it.contains("enable=off"))
}
