//! What a GDB stub answers, a line for each request. A line is the data of a packet. One that
//! begins with `!` is sent unasked, and one that begins with `=` is sent unasked and as it is.
//! Then the kernel's file.

#![no_main]

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use kernray_capture::vm::{Limits, Session, gdb};

const INTERRUPT: u8 = 3;
/// The client would wait for seconds for an answer that it can use.
const PATIENCE: Duration = Duration::from_millis(4);

libfuzzer_sys::fuzz_target!(init: kernray_fuzz::start(), |input: &[u8]| {
    let files = kernray_fuzz::files(input);
    let Some(guest) = kernray_fuzz::guest::with_kernel(&files[1..]) else { return };
    let socket = kernray_fuzz::scratch("stub");
    let listener = UnixListener::bind(&socket).unwrap();
    let session = Session {
        guest,
        out: Box::new(io::sink()),
        limits: Limits { frequency: u32::MAX, duration: None, interrupted: &AtomicBool::new(false) },
        tell: &|_| {},
    };
    std::thread::scope(|scope| {
        scope.spawn(|| serve(&listener.accept()?.0, files[0]));
        _ = gdb::attach(socket.to_str().unwrap(), session);
    });
});

fn serve(mut client: &UnixStream, script: &[u8]) -> io::Result<()> {
    client.set_read_timeout(Some(PATIENCE))?;
    client.set_write_timeout(Some(PATIENCE))?;
    let mut requests = BufReader::new(client);
    for line in script.split(|&byte| byte == b'\n') {
        match line {
            [b'=', bytes @ ..] => client.write_all(bytes)?,
            [b'!', data @ ..] => client.write_all(&packet(data))?,
            data => {
                let is_detach = next_request(&mut requests)?.starts_with(b"$D");
                client.write_all(&packet(data))?;
                if is_detach {
                    return Ok(());
                }
            }
        }
    }
    next_request(&mut requests).map(drop)
}

fn packet(data: &[u8]) -> Vec<u8> {
    let sum = data.iter().copied().fold(0, u8::wrapping_add);
    [b"+$", data, format!("#{sum:02x}").as_bytes()].concat()
}

/// Passes over `c`, which has no answer. A lone `+` means that the client wants another packet.
fn next_request(requests: &mut BufReader<&UnixStream>) -> io::Result<Vec<u8>> {
    let (mut request, mut byte) = (Vec::new(), [0]);
    loop {
        requests.read_exact(&mut byte)?;
        match byte {
            [INTERRUPT] => return Ok(Vec::new()),
            [b'+'] if requests.buffer().is_empty() => return Ok(Vec::new()),
            [b'#'] if request != b"$c" => return Ok(request),
            [b'$'] => request = byte.into(),
            _ => request.extend(byte),
        }
    }
}
