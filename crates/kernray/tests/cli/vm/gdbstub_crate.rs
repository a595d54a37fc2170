//! The gdbstub crate, on which Cloud Hypervisor, Firecracker and probe-rs build their stubs.

use std::net::TcpStream;

use gdbstub::common::{Signal, Tid};
use gdbstub::conn::ConnectionExt;
use gdbstub::stub::run_blocking::{BlockingEventLoop, Event, WaitForStopReasonError};
use gdbstub::stub::{GdbStub, MultiThreadStopReason};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::{
    MultiThreadBase, MultiThreadResume, MultiThreadResumeOps,
};
use gdbstub::target::ext::thread_extra_info::{ThreadExtraInfo, ThreadExtraInfoOps};
use gdbstub::target::{TargetError, TargetResult};
use gdbstub_arch::x86::X86_64_SSE;
use gdbstub_arch::x86::reg::X86_64CoreRegs;

use super::stubs::{PC, attach, lab};
use crate::support::*;

type Stop = MultiThreadStopReason<u64>;

/// Two CPUs, of which the second is in user mode.
struct Vmm {
    is_firecracker: bool,
    is_running: bool,
}

impl gdbstub::target::Target for Vmm {
    type Arch = X86_64_SSE;
    type Error = ();

    fn base_ops(&mut self) -> BaseOps<'_, X86_64_SSE, ()> {
        BaseOps::MultiThread(self)
    }

    fn guard_rail_implicit_sw_breakpoints(&self) -> bool {
        true
    }
}

impl MultiThreadBase for Vmm {
    fn read_registers(&mut self, all: &mut X86_64CoreRegs, cpu: Tid) -> TargetResult<(), Self> {
        (all.rip, all.segments.cs) = (PC, if cpu.get() == 1 { 0x10 } else { 0x33 });
        Ok(())
    }

    fn write_registers(&mut self, _: &X86_64CoreRegs, _: Tid) -> TargetResult<(), Self> {
        panic!("a profiler writes no registers")
    }

    fn read_addrs(&mut self, _: u64, _: &mut [u8], _: Tid) -> TargetResult<usize, Self> {
        Err(TargetError::NonFatal)
    }

    fn write_addrs(&mut self, _: u64, _: &[u8], _: Tid) -> TargetResult<(), Self> {
        panic!("a profiler writes no memory")
    }

    fn list_active_threads(&mut self, each: &mut dyn FnMut(Tid)) -> Result<(), ()> {
        [1, 2].into_iter().filter_map(Tid::new).for_each(each);
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }

    fn support_thread_extra_info(&mut self) -> Option<ThreadExtraInfoOps<'_, Self>> {
        if self.is_firecracker { Some(self) } else { None }
    }
}

impl ThreadExtraInfo for Vmm {
    fn thread_extra_info(&self, cpu: Tid, buffer: &mut [u8]) -> Result<usize, ()> {
        let name = format!("Vcpu ID: {}", cpu.get() - 1);
        buffer[..name.len()].copy_from_slice(name.as_bytes());
        Ok(name.len())
    }
}

impl MultiThreadResume for Vmm {
    fn resume(&mut self) -> Result<(), ()> {
        self.is_running = true;
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Result<(), ()> {
        Ok(())
    }

    fn set_resume_action_continue(&mut self, _: Tid, _: Option<Signal>) -> Result<(), ()> {
        Ok(())
    }
}

impl BlockingEventLoop for Vmm {
    type Target = Self;
    type Connection = TcpStream;
    type StopReason = Stop;

    fn wait_for_stop_reason(
        _: &mut Self,
        socket: &mut TcpStream,
    ) -> Result<Event<Stop>, WaitForStopReasonError<(), std::io::Error>> {
        socket.read().map(Event::IncomingData).map_err(WaitForStopReasonError::Connection)
    }

    fn on_interrupt(vmm: &mut Self) -> Result<Option<Stop>, ()> {
        vmm.is_running = false;
        Ok(Some(Stop::Signal(Signal::SIGINT)))
    }
}

/// Returns what kernray said, and the samples by CPU and mode.
fn sample(is_firecracker: bool) -> (String, Vec<(String, u64)>) {
    let lab = lab(X86_64);
    let (outcome, is_running) = attach(&lab, "--duration 1", |socket| {
        let mut vmm = Vmm { is_firecracker, is_running: false };
        GdbStub::new(socket).run_blocking::<Vmm>(&mut vmm).ok();
        vmm.is_running
    });
    assert!(outcome.status == Some(0) && is_running, "{}", outcome.stderr);
    let report = Report::parse(&lab.output("report --format json --sort cpu,mode"));
    (outcome.stderr, report.counts("cpu,mode").into_iter().collect())
}

#[test]
fn every_cpu_is_sampled_and_runs_on() {
    let (said, rows) = sample(false);
    let samples = rows[0].1;
    assert_eq!(rows, [("0 kernel".into(), samples), ("1 user".into(), samples)]);
    assert!(!said.contains("Firecracker"), "{said}");
}

#[test]
fn firecracker_gets_a_warning_first_and_only_its_stopped_cpu_is_read() {
    let (said, rows) = sample(true);
    assert_line(said.lines().next().unwrap(), &["Firecracker shuts its VM down", "first CPU"]);
    assert_eq!(rows, [("0 kernel".into(), rows[0].1)]);
}
