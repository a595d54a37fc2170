//! The tracer's own side.

use std::collections::hash_map::Entry;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustc_hash::FxHashMap;

use super::hold::{self, Hold};
use super::sync_regs::SyncRegs;
use super::{ARGUMENT, MAX_HOLD, Reply, Request, Status, now, receive};
use crate::process::helper;

/// By process and address.
type Pages = FxHashMap<(i32, u64), SyncRegs>;

/// Call this first in `main`. If the program was started as the tracer, it does not return.
pub fn run_if_requested() {
    if !helper::is_requested(ARGUMENT) {
        return;
    }
    // Whoever ends or stops every kernray means the recorder, whose end is ours too.
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGTSTP] {
        // SAFETY: an ignored signal runs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    hold::prepare();
    let socket = io::stdin().as_fd().try_clone_to_owned();
    socket.and_then(|socket| serve(&socket.into())).ok();
    std::process::exit(0);
}

/// Until the recorder closes its end.
fn serve(mut socket: &UnixStream) -> io::Result<()> {
    socket.set_read_timeout(Some(MAX_HOLD))?;
    let mut pages = Pages::default();
    loop {
        hold::reap();
        let Some(request) = receive::<{ Request::LEN }>(socket)? else { continue };
        let (reply, hold) = answer(Request::decode(&request), &mut pages).unwrap_or_else(|error| {
            let status = match error.kind() {
                io::ErrorKind::PermissionDenied => Status::Denied,
                io::ErrorKind::ResourceBusy => Status::Staged,
                _ => Status::Gone,
            };
            (Reply { status, ..Reply::EMPTY }, None)
        });
        socket.write_all(&reply.encode())?;

        let mut release = receive::<1>(socket)?;
        let pause = hold.map(|hold| now().saturating_sub(hold.interrupted_at));
        while release.is_none() {
            release = receive(socket)?;
        }
        socket.write_all(&(pause.unwrap_or_default().as_nanos() as u64).to_ne_bytes())?;
    }
}

fn answer(request: Request, pages: &mut Pages) -> io::Result<(Reply, Option<Hold>)> {
    let Request { pid, thread, run_page } = request;
    let mut sync_regs = None;
    if let Some(mapping) = run_page {
        let page = match pages.entry((pid, mapping.start)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(SyncRegs::new(pid, mapping)?),
        };
        page.request()?;
        sync_regs = Some(page);
    }
    let (mut reply, mut held) = (Reply::EMPTY, None);
    if let Some(thread) = thread {
        let (hold, state) = Hold::new(thread)?;
        let status = if hold.is_suspended { Status::Suspended } else { Status::Done };
        (reply.status, reply.stopped_at, reply.thread, held) = (status, now(), state, Some(hold));
    }
    if let Some(sync_regs) = sync_regs {
        reply.page = sync_regs.read()?;
        reply.current = sync_regs.current(&reply.page, reply.thread.was_in_guest());
    }
    Ok((reply, held))
}
