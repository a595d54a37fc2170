//! A stub that is not QEMU: it takes one request at a time, describes no registers, and can go wrong.

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use crate::support::*;

const PC: u64 = 0x10_0010;
const STACK: u64 = 0x20_0000;
/// It works as it should for so many samples.
const GOOD_SAMPLES: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Silence,
    /// Sends this in place of the packet with the registers.
    Bytes(&'static str),
    Breakpoint,
    Exit,
}

struct Stub {
    line: TcpStream,
    fault: Fault,
    samples: u32,
    is_running: bool,
}

impl Stub {
    fn send(&mut self, data: &str) {
        let sum = data.bytes().fold(0, u8::wrapping_add);
        write!(self.line, "${data}#{sum:02x}").ok();
    }

    fn serve(&mut self) {
        let mut bytes =
            BufReader::new(self.line.try_clone().unwrap()).bytes().map_while(Result::ok);
        while let Some(byte) = bytes.next() {
            if byte == 3 && std::mem::take(&mut self.is_running) {
                self.samples += 1;
                self.send("S02");
            } else if byte == b'$' {
                let request: String =
                    (&mut bytes).take_while(|&it| it != b'#').map(char::from).collect();
                bytes.nth(1);
                self.line.write_all(b"+").ok();
                self.answer(&request);
            }
        }
    }

    fn answer(&mut self, request: &str) {
        let words =
            |words: &[u64]| words.iter().map(|it| hex(&it.to_le_bytes())).collect::<String>();
        match (request, self.fault) {
            ("?", _) => self.send("S05"),
            ("g", Fault::Silence) if self.samples > GOOD_SAMPLES => {}
            ("g", Fault::Bytes(bytes)) if self.samples > GOOD_SAMPLES => {
                self.line.write_all(bytes.as_bytes()).unwrap();
            }
            ("g", _) => {
                let general = words(&[0, 0, 0, 0, 0, 0, 0, STACK, 0, 0, 0, 0, 0, 0, 0, 0, PC]);
                self.send(&format!("{general}0202000008000000"));
            }
            ("c", Fault::Breakpoint) if self.samples == GOOD_SAMPLES => self.send("T05swbreak:;"),
            ("c", Fault::Exit) if self.samples == GOOD_SAMPLES => self.send("W00"),
            ("c", _) => {
                self.is_running = true;
                self.send(&format!("O{}", hex(b"a line for the console\n")));
            }
            ("D", _) => {
                self.is_running = true;
                self.send("OK");
            }
            _ if request.starts_with('m') => self.send("E14"),
            _ => self.send(""),
        }
    }
}

fn lab() -> Lab {
    let kernel =
        Elf::executable(X86_64).code(".text", 0x10_0000, 0x100).function("busy", 0x10_0000, 0x100);
    Lab::empty().with("kernel.elf", kernel.file())
}

/// Attaches to whatever `serve` makes of a connection.
fn attach<T: Send>(lab: &Lab, serve: impl FnOnce(TcpStream) -> T + Send) -> (Outcome, T) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::scope(|scope| {
        let server = scope.spawn(|| serve(listener.accept().unwrap().0));
        let outcome = lab.run(&format!("vm --gdb {address} --symbols-from kernel.elf@+0"));
        // The server must not wait for a kernray that never came.
        TcpStream::connect(address).unwrap();
        (outcome, server.join().unwrap())
    })
}

/// Checks that the fault is told, the samples before it are kept, and the machine is let go.
#[track_caller]
fn assert_survived(fault: Fault, told: &[&str]) {
    let lab = lab();
    let (outcome, is_running) = attach(&lab, |line| {
        line.set_nodelay(true).unwrap();
        let mut stub = Stub { line, fault, samples: 0, is_running: false };
        stub.serve();
        stub.is_running
    });
    assert_line(&outcome.stderr, told);
    outcome.success();
    assert_eq!(lab.report("").by("mode,sym"), [format!("kernel busy: {GOOD_SAMPLES}")]);
    assert!(is_running || fault == Fault::Exit);
}

#[test]
fn a_stub_that_stalls() {
    assert_survived(Fault::Silence, &["did not answer g within 5 seconds"]);
}

#[test]
fn a_stub_that_answers_nonsense() {
    assert_survived(Fault::Bytes("$hello#14"), &["nonsense", "hello"]);
    assert_survived(Fault::Bytes("$00#ff"), &["nonsense", "$00#ff"]);
    assert_survived(Fault::Bytes("$E01#a6"), &["nonsense", "E01"]);
}

#[test]
fn a_machine_that_stops_at_a_breakpoint() {
    assert_survived(Fault::Breakpoint, &["stopped at a breakpoint", "busy", "0x100010"]);
}

#[test]
fn a_machine_that_exits() {
    assert_survived(Fault::Exit, &["the guest has ended"]);
}

#[test]
fn something_else_at_that_address_gives_no_recording() {
    let lab = lab();
    let (outcome, _) = attach(&lab, |mut line| {
        line.write_all(b"QEMU monitor - type 'help'\r\n(qemu) ").unwrap();
        line.read_to_end(&mut Vec::new())
    });
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["nonsense", "QEMU monitor", "check that it is a GDB stub"]);
    assert!(!lab.path("profile.kray").exists());
}
