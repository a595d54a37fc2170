//! A stub that is not QEMU: it takes one request at a time, describes no registers, and can go
//! wrong. It also plays the stubs whose source was read, but which the tests cannot run.

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crate::support::*;

pub const PC: u64 = 0x10_0010;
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
    /// Takes a millisecond to read each CPU's registers.
    SlowThenExit,
}

struct Stub {
    line: TcpStream,
    fault: Fault,
    /// Replies by how their requests begin, in place of the usual ones.
    dialect: Vec<(&'static str, String)>,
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
        if let Some((_, reply)) = self.dialect.iter().find(|it| request.starts_with(it.0)) {
            return self.send(&reply.clone());
        }
        match (request, self.fault) {
            ("?", _) => self.send("S05"),
            ("g", Fault::Silence) if self.samples > GOOD_SAMPLES => {}
            ("g", Fault::Bytes(bytes)) if self.samples > GOOD_SAMPLES => {
                self.line.write_all(bytes.as_bytes()).unwrap();
            }
            ("g", fault) => {
                thread::sleep(Duration::from_millis((fault == Fault::SlowThenExit).into()));
                self.send(&format!("{}0202000008000000", x86_64_registers()));
            }
            ("c", Fault::Breakpoint) if self.samples == GOOD_SAMPLES => self.send("T05swbreak:;"),
            ("c", Fault::Exit | Fault::SlowThenExit) if self.samples == GOOD_SAMPLES => {
                self.send("W00")
            }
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

fn words(words: &[u64]) -> String {
    words.iter().map(|it| hex(&it.to_le_bytes())).collect()
}

pub fn lab(target: Target) -> Lab {
    let kernel =
        Elf::executable(target).code(".text", 0x10_0000, 0x100).function("busy", 0x10_0000, 0x100);
    Lab::empty().with("kernel.elf", kernel.file())
}

/// Attaches to whatever `serve` makes of a connection.
pub fn attach<T: Send>(
    lab: &Lab,
    options: &str,
    serve: impl FnOnce(TcpStream) -> T + Send,
) -> (Outcome, T) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::scope(|scope| {
        let server = scope.spawn(|| serve(listener.accept().unwrap().0));
        let outcome =
            lab.run(&format!("vm --gdb {address} --symbols-from kernel.elf@+0 {options}"));
        // The server must not wait for a kernray that never came.
        TcpStream::connect(address).unwrap();
        (outcome, server.join().unwrap())
    })
}

/// Checks that the fault is told, the samples before it are kept, and the machine is let go.
#[track_caller]
fn assert_survived(fault: Fault, told: &[&str]) {
    let lab = lab(X86_64);
    let (outcome, is_running) = attach(&lab, "", |line| {
        line.set_nodelay(true).unwrap();
        let mut stub = Stub { line, fault, dialect: Vec::new(), samples: 0, is_running: false };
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
    let lab = lab(X86_64);
    let (outcome, _) = attach(&lab, "", |mut line| {
        line.write_all(b"QEMU monitor - type 'help'\r\n(qemu) ").unwrap();
        line.read_to_end(&mut Vec::new())
    });
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["nonsense", "QEMU monitor", "check that it is a GDB stub"]);
    assert!(!lab.path("profile.kray").exists());
}

/// Samples a stub of this dialect until it exits, or as `options` say. Returns what kernray said.
#[track_caller]
fn speak(lab: &Lab, options: &str, dialect: &[(&'static str, &str)]) -> String {
    let dialect = dialect.iter().map(|&(request, reply)| (request, reply.into())).collect();
    let (outcome, ()) = attach(lab, options, |line| {
        line.set_nodelay(true).unwrap();
        Stub { line, fault: Fault::Exit, dialect, samples: 0, is_running: false }.serve();
    });
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    outcome.stderr
}

/// x86-64's general registers and instruction pointer.
fn x86_64_registers() -> String {
    words(&[0, 0, 0, 0, 0, 0, 0, STACK, 0, 0, 0, 0, 0, 0, 0, 0, PC])
}

#[test]
fn renode_numbers_risc_v_registers_and_lists_its_cpus_in_xml() {
    let names = (0..32).map(|number| format!("x{number}")).chain(["pc".into()]);
    let registers: String =
        names.map(|name| format!("<reg name='{name}' bitsize='64'/>")).collect();
    let description =
        format!("l<target><architecture>riscv:rv64</architecture>{registers}</target>");
    let values = words(&[&[0, 0, STACK], &[0; 29][..], &[PC]].concat());
    let threads = "l<threads><thread id='1' core='0'></thread><thread id='2' core='1'></thread>";
    let lab = lab(Target { uname: "riscv64", elf_machine: 243, ..X86_64 });
    let dialect = [
        ("qSupported", "PacketSize=1024;qXfer:features:read+;qXfer:threads:read+"),
        ("qXfer:features", &description),
        ("qXfer:threads", threads),
        ("Hg", "OK"),
        ("g", &values),
    ];
    speak(&lab, "", &dialect);
    for cpu in ["--cpu 0", "--cpu 1"] {
        assert_eq!(lab.report(cpu).by("sym"), [format!("busy: {GOOD_SAMPLES}")]);
    }
}

#[test]
fn a_64_bit_bochs_has_wide_registers_for_a_32_bit_kernel() {
    let (lab, segments) = (lab(I386), "10000000".repeat(5));
    speak(&lab, "", &[("g", &format!("{}0202000008000000{segments}", x86_64_registers()))]);
    assert_eq!(lab.report("").by("mode,sym"), [format!("kernel busy: {GOOD_SAMPLES}")]);
}

#[test]
fn xens_gdbsx_is_sampled_whenever_its_domain_is_paused() {
    let values = x86_64_registers() + &words(&[0x202, 0x33, 0x2b, 0, 0, 0, 0]);
    let lab = lab(X86_64);
    let dialect = [("qfThreadInfo", "m0,1l"), ("Hg", "OK"), ("g", &values), ("c", "T02thread:0;")];
    assert_line(&speak(&lab, "--duration 1", &dialect), &["gdbsx", "xl pause"]);
    let samples = lab.report("").samples();
    assert!(samples > 2);
    assert_eq!(lab.report("--cpu 1").by("mode"), [format!("user: {}", samples / 2)]);
}

#[test]
fn falling_behind_is_reported_though_many_cpus_allow_few_samples() {
    let ids: Vec<_> = (1..=256).map(|id| format!("{id:x}")).collect();
    let threads = format!("m{}", ids.join(","));
    let lab = lab(X86_64);
    let dialect = vec![("qfThreadInfo", threads), ("Hg", "OK".into())];
    let (outcome, ()) = attach(&lab, "", |line| {
        line.set_nodelay(true).unwrap();
        Stub { line, fault: Fault::SlowThenExit, dialect, samples: 0, is_running: false }.serve();
    });
    assert_line(&outcome.stderr, &["of 101 samples a second could be taken"]);
    assert_eq!(lab.report("").samples(), 256 * u64::from(GOOD_SAMPLES));
}
