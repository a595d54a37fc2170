//! What a GDB stub answers, a line for each request. A line is sent as the data of a packet, but
//! one that begins with `=` is sent as it is, and one that begins with `!` is sent unasked.

#![no_main]

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use kernray_capture::vm::{Guest, Limits, Session, gdb};

const INTERRUPT: u8 = 3;
/// The client would wait for seconds for an answer that it can use.
const PATIENCE: Duration = Duration::from_millis(4);

libfuzzer_sys::fuzz_target!(init: kernray_fuzz::start(), |input: &[u8]| {
    let socket = kernray_fuzz::scratch("stub");
    let listener = UnixListener::bind(&socket).unwrap();
    let session = Session {
        guest: Guest::open(None, &[], None).unwrap(),
        out: Box::new(io::sink()),
        limits: Limits { frequency: u32::MAX, duration: None, interrupted: &AtomicBool::new(false) },
        tell: &|_| {},
    };
    std::thread::scope(|scope| {
        scope.spawn(|| serve(&listener.accept()?.0, input));
        _ = gdb::attach(socket.to_str().unwrap(), session);
    });
});

fn serve(mut client: &UnixStream, script: &[u8]) -> io::Result<()> {
    client.set_read_timeout(Some(PATIENCE))?;
    client.set_write_timeout(Some(PATIENCE))?;
    let mut requests = BufReader::new(client).bytes();
    for line in script.split(|&byte| byte == b'\n') {
        let unasked = line.strip_prefix(b"!");
        if unasked.is_none() {
            next_request(&mut requests)?;
        }
        match unasked.unwrap_or(line) {
            [b'=', bytes @ ..] => client.write_all(bytes)?,
            data => {
                let sum = data.iter().copied().fold(0, u8::wrapping_add);
                client.write_all(&[b"+$", data, format!("#{sum:02x}").as_bytes()].concat())?;
            }
        }
    }
    next_request(&mut requests)
}

/// Passes over `c`, which has no answer.
fn next_request(bytes: &mut impl Iterator<Item = io::Result<u8>>) -> io::Result<()> {
    let mut last = [0; 2];
    loop {
        match bytes.next().ok_or(io::ErrorKind::UnexpectedEof)?? {
            INTERRUPT => return Ok(()),
            b'#' if last != *b"$c" => return Ok(()),
            byte => last = [last[1], byte],
        }
    }
}
