//! Real OpenOCD, on a Cortex-M3 that is simulated as ARM's ADIv5 and ARMv7-M manuals describe it.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use super::stubs::{PC, lab};
use crate::support::*;

const IDCODE: u64 = 0x4ba0_0477;
// The debug port's JTAG instructions.
const ABORT: u64 = 0x8;
const DPACC: u64 = 0xa;
const APACC: u64 = 0xb;
const READ_IDCODE: u64 = 0xe;
// The core's debug registers.
const CPUID: u32 = 0xe000_ed00;
const DFSR: u32 = 0xe000_ed30;
const DHCSR: u32 = 0xe000_edf0;
const DCRSR: u32 = 0xe000_edf4;
const DCRDR: u32 = 0xe000_edf8;

/// The states of a JTAG test access port. Those of both registers are alike from `Capture` on.
#[derive(Clone, Copy, Default, PartialEq)]
enum Tap {
    #[default]
    Reset,
    Idle,
    Select,
    Capture,
    Shift,
    Exit1,
    Pause,
    Exit2,
    Update,
}

/// It is always at `PC`, in unprivileged thread mode with interrupts off.
#[derive(Default)]
struct Chip {
    tap: Tap,
    is_at_instruction: bool,
    instruction: u64,
    /// The register that is being shifted, and its length.
    shifted: (u64, u32),
    /// Of the last access, which the next scan brings out.
    result: u32,
    control: u32,
    select: u32,
    csw: u32,
    tar: u32,
    memory: HashMap<u32, u32>,
}

impl Chip {
    /// Speaks OpenOCD's `remote_bitbang` protocol.
    fn serve(mut self, mut socket: UnixStream) -> Self {
        let (mut buffer, mut was_high) = ([0; 4096], false);
        while let Ok(len @ 1..) = socket.read(&mut buffer) {
            let mut bits = Vec::new();
            for &byte in &buffer[..len] {
                if let b'0'..=b'7' = byte {
                    if byte & 4 != 0 && !was_high {
                        self.clock(byte & 2 != 0, u64::from(byte & 1));
                    }
                    was_high = byte & 4 != 0;
                }
                bits.extend((byte == b'R').then_some(b'0' + (self.shifted.0 & 1) as u8));
            }
            socket.write_all(&bits).ok();
        }
        self
    }

    fn clock(&mut self, tms: bool, tdi: u64) {
        use Tap::*;
        let (value, len) = self.shifted;
        self.shifted = match (self.tap, self.instruction) {
            (Capture, _) if self.is_at_instruction => (1, 4),
            (Capture, READ_IDCODE) => (IDCODE, 32),
            (Capture, ABORT | DPACC | APACC) => (u64::from(self.result) << 3 | 0b010, 35),
            (Capture, _) => (0, 1),
            (Shift, _) => (value >> 1 | tdi << (len - 1), len),
            _ => self.shifted,
        };
        (self.tap, self.is_at_instruction) = match (self.tap, tms, self.is_at_instruction) {
            (Reset, true, _) | (Select, true, true) => (Reset, false),
            (Reset | Idle | Update, false, _) => (Idle, false),
            (Idle | Update, true, _) => (Select, false),
            (Select, true, false) => (Select, true),
            (Select, false, which) => (Capture, which),
            (Capture | Shift | Exit2, false, which) => (Shift, which),
            (Capture | Shift, true, which) => (Exit1, which),
            (Exit1 | Pause, false, which) => (Pause, which),
            (Pause, true, which) => (Exit2, which),
            (Exit1 | Exit2, true, which) => (Update, which),
        };
        let (is_read, register) = (value & 1 == 1, (value as u32 & 6) << 1);
        let written = (!is_read).then_some((value >> 3) as u32);
        match (self.tap, self.instruction) {
            (Reset, _) => self.instruction = READ_IDCODE,
            (Update, _) if self.is_at_instruction => self.instruction = value,
            (Update, DPACC) => self.result = self.debug_port(register, written),
            (Update, APACC) => self.result = self.access_port(register, written),
            _ => {}
        }
    }

    fn debug_port(&mut self, register: u32, written: Option<u32>) -> u32 {
        const POWER_REQUESTS: u32 = 0x5000_0000;
        match (register, written) {
            (4, Some(value)) => self.control = value & POWER_REQUESTS,
            (4, None) => return self.control | self.control << 1,
            (8, Some(value)) => self.select = value,
            _ => {}
        }
        0
    }

    /// The one access port is to memory, without packed transfers.
    fn access_port(&mut self, register: u32, written: Option<u32>) -> u32 {
        const INCREMENT: u32 = 0x10;
        match (self.select & 0xff00_00f0 | register, written) {
            (0x00, Some(value)) => self.csw = value & !0x20,
            (0x00, None) => return self.csw,
            (0x04, Some(value)) => self.tar = value,
            (0x04, None) => return self.tar,
            (0x0c, _) => {
                let address = self.tar;
                self.tar += if self.csw & INCREMENT != 0 { 1 << (self.csw & 7) } else { 0 };
                return self.access(address & !3, written);
            }
            (0x10..0x20, _) => return self.access(self.tar & !0xf | register, written),
            (0xfc, None) => return 0x2477_0011,
            _ => {}
        }
        0
    }

    fn access(&mut self, address: u32, written: Option<u32>) -> u32 {
        const REGISTER_READY: u32 = 1 << 16;
        let stored = self.memory.get(&address).copied().unwrap_or(0);
        match (address, written) {
            (CPUID, _) => return 0x412f_c231,
            (DFSR, _) => return 1,
            (DHCSR, None) => {
                return stored & 0xf | REGISTER_READY | u32::from(self.is_halted()) << 17;
            }
            (DCRSR, Some(number)) => {
                let value = match number {
                    13 | 17 | 18 => 0x2000_1000,
                    15 => PC as u32,
                    16 => 1 << 24,
                    // CONTROL and PRIMASK.
                    20 => 3 << 24 | 1,
                    _ => 0,
                };
                self.memory.insert(DCRDR, value);
            }
            _ => self.memory.extend(written.map(|value| (address, value))),
        }
        stored
    }

    fn is_halted(&self) -> bool {
        self.memory.get(&DHCSR).is_some_and(|control| control & 3 == 3)
    }
}

#[test]
#[ignore = "needs OpenOCD"]
fn a_board_is_sampled_in_its_mode_and_left_running() {
    let script = format!(
        "bindto 127.0.0.1; gdb_port 0; tcl_port disabled; telnet_port disabled
         adapter driver remote_bitbang; remote_bitbang host jtag; remote_bitbang port 0
         transport select jtag; jtag newtap chip cpu -irlen 4 -expected-id {IDCODE}
         dap create chip.dap -chain-position chip.cpu
         target create chip.cpu cortex_m -dap chip.dap"
    );
    let lab = lab(ARM).with("openocd.cfg", script);
    let jtag = UnixListener::bind(lab.path("jtag")).unwrap();
    let chip = thread::spawn(move || Chip::default().serve(jtag.accept().unwrap().0));
    let openocd = Running::start(&lab, "openocd", &mut lab.command("openocd", ""));
    let port: u16 = wait_for("OpenOCD", || {
        let log = openocd.stderr();
        assert!(!log.contains("Error"), "{log}");
        log.split_once(" for gdb connections")?.0.rsplit(' ').next()?.parse().ok()
    });

    let options = "-F 1000 --duration 2 --symbols-from kernel.elf@+0";
    let outcome = lab.run(&format!("vm --gdb 127.0.0.1:{port} {options}"));
    wait_for("the disconnection", || openocd.stderr().find("dropped 'gdb' connection"));
    drop(openocd);
    assert!(!chip.join().unwrap().is_halted());
    assert_line(&outcome.stderr, &["wrote", "stopped", "% of the time"]);

    let report = lab.report("");
    assert_eq!(report.by("mode"), [format!("user: {}", report.samples())]);
    assert_eq!(report.note("interrupts-off")["samples"], report.samples());
    assert_line(&lab.output("explain"), &["kept the target stopped for", "lower -F"]);
}
