//! Turns stopped CPUs into the `.kray` stream, whichever method stopped them.

use std::io::Write;
use std::ops::Range;

use kernray_formats::stream::wire::{self, Header, Link, Load, NoteKind, Sample};
use kernray_formats::stream::{Writer, arch_of, header_for};
use kernray_model::unwind::{Memory, StackEnd};
use kernray_model::{RuntimeAddress, Shift};
use kernray_symbols::CodeMap;

use super::{Cpu, Error, Result, Session};

pub struct Recorder<'a> {
    writer: Writer<Box<dyn Write + Send + 'a>>,
    tell: &'a (dyn Fn(&str) + Sync),
    code: CodeMap,
}

impl<'a> Recorder<'a> {
    /// `header` is [`header_for`] the machine, with the method's own fields filled in.
    pub fn new(session: Session<'a>, header: Header<'static>) -> Result<Self> {
        let Session { guest, out, tell, .. } = session;
        // A 64-bit machine runs 32-bit kernels too.
        let machine = arch_of(&header).map(|arch| arch.family);
        let arch = guest.arch().filter(|arch| Some(arch.family) == machine);
        let Header { machine, word_bits, .. } = arch.map_or(header, header_for);
        let header = Header { machine, word_bits, boot_id: fastrand::u32(1..).into(), ..header };
        let mut writer = Writer::new(out, &header).map_err(Error::Output)?;
        let mut code = CodeMap::default();
        if let Some(kernel) = guest.kernel {
            let path = std::path::absolute(kernel.path()).unwrap_or_default();
            let start = kernel.first_loaded().unwrap_or_default().0;
            let load = Load { start, name: &path.to_string_lossy(), ..Load::default() };
            writer.load(&load).map_err(Error::Output)?;
            code.add(kernel, Shift::NONE);
        }
        Ok(Self { writer, tell, code })
    }

    /// `memory` is the guest's as this CPU sees it, both stack and code, and is read only during
    /// this call. Without it there is no stack. `time` is on the header's clock.
    pub fn sample(&mut self, cpu: &Cpu, time: u64, memory: Option<&mut dyn Memory>) -> Result<()> {
        let mut callers = Vec::new();
        let end = memory.map(|memory| self.code.unwind(&cpu.registers, memory, &mut callers));
        let callers = callers.iter().map(|caller| wire::Caller {
            address: caller.address.0,
            link: if caller.is_return { Link::Call } else { Link::Interrupt },
        });
        let Cpu { index, registers, mode, space, interrupts_off, idle, ahead, weight } = *cpu;
        let sample = Sample {
            cpu: index,
            time,
            mode,
            idle,
            interrupts_off,
            space,
            address: registers.pc.wrapping_add(ahead),
            weight,
            end: end.map_or(wire::StackEnd::NotWalked, on_the_wire),
            ..Sample::default()
        };
        self.writer.sample(&sample, &callers.collect::<Vec<_>>()).map_err(Error::Output)
    }

    /// The run-time extent of the kernel's function at an address.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let (image, linked) = self.code.find(RuntimeAddress(address))?;
        let (extent, shift) = (image.function_at(linked)?.1, address.wrapping_sub(linked.0));
        Some(extent.start.0.wrapping_add(shift)..extent.end.0.wrapping_add(shift))
    }

    /// Tells the user now, and whoever reads the recording later.
    pub fn note(&mut self, kind: NoteKind, text: &str) -> Result<()> {
        (self.tell)(text);
        self.writer.note(kind, text).map_err(Error::Output)
    }

    /// Samples do this every so often. Call it when none come for a while.
    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush().map_err(Error::Output)
    }

    /// Returns the number of samples.
    pub fn finish(mut self) -> Result<u64> {
        self.flush().map(|()| self.writer.samples())
    }
}

fn on_the_wire(end: StackEnd) -> wire::StackEnd {
    match end {
        StackEnd::Complete => wire::StackEnd::Complete,
        StackEnd::Truncated => wire::StackEnd::Truncated,
        StackEnd::Unreadable => wire::StackEnd::Unreadable,
        StackEnd::NoFile => wire::StackEnd::NoFile,
        StackEnd::NoUnwindInfo => wire::StackEnd::NoRule,
        StackEnd::BadFrame => wire::StackEnd::BadFrame,
        StackEnd::Loop => wire::StackEnd::Loop,
        StackEnd::TooDeep => wire::StackEnd::TooDeep,
    }
}
