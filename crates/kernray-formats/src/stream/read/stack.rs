//! Turns a record's addresses into frames, as they lay in its address space at its moment.

use kernray_model::unwind::{self, CopiedStack, Registers, StackEnd, Unwind};
use kernray_model::{Arch, Frame, ImageId, Location, Mode, PackedFrame, RuntimeAddress};

use super::boot::Boot;
use super::loads::Snapshot;
use crate::stream::clock::Moment;
use crate::stream::wire::{self, Caller, Link};

const ARM_PC: u16 = 15;

pub struct Locator<'a> {
    boot: &'a Boot,
    space: u64,
    snapshot: Snapshot<'a>,
}

impl<'a> Locator<'a> {
    #[inline]
    pub fn new(boot: &'a Boot, space: u64, moment: Moment) -> Self {
        Self { boot, space, snapshot: boot.spaces.snapshot(space, moment) }
    }

    pub fn program(&self) -> Option<ImageId> {
        self.snapshot.program()
    }

    #[inline(always)]
    pub fn frame(&self, address: u64, mode: Mode, is_return: bool) -> Frame {
        let address = RuntimeAddress(address);
        let location = self.location(address, mode).unwrap_or(Location::Absolute(address));
        Frame { machine: self.boot.machine, location, mode, is_return }
    }

    #[inline(always)]
    fn location(&self, address: RuntimeAddress, mode: Mode) -> Option<Location> {
        match self.snapshot.location(address, mode) {
            None if mode == Mode::User => {
                Some(Location::Loaded(*self.boot.space_images.get(&self.space)?, address))
            }
            location => location,
        }
    }

    pub fn add_callers(
        &self,
        sample: &wire::Sample,
        callers: &[Caller],
        frames: &mut Vec<PackedFrame>,
    ) {
        let (mut mode, mut interrupted) = (self.boot.mode_of(sample), sample.address);
        for &Caller { mut address, link } in callers {
            match link {
                Link::Call => address = unsigned(self.boot.arch, address, interrupted),
                Link::Interrupt => interrupted = address,
                Link::UserInterrupt => (mode, interrupted) = (Mode::User, address),
            }
            frames.push(self.frame(address, mode, link == Link::Call).into());
        }
    }

    /// Unwinds a copied stack, or else proves `chain`. Returns the callers, and why they end if the
    /// writer's reason no longer holds.
    pub fn unwind(
        &self,
        unwinder: &dyn Unwind,
        sample: &wire::Sample,
        chain: &[Caller],
    ) -> Option<(Vec<Caller>, Option<StackEnd>)> {
        let (registers, mode) = (&registers(self.boot.arch?, sample), self.boot.mode_of(sample));
        let location =
            &|at| self.location(at, mode).unwrap_or(Location::Loaded(self.boot.kernel, at));
        let (own, beyond) = chain.split_at(
            chain.iter().position(|it| it.link == Link::UserInterrupt).unwrap_or(chain.len()),
        );
        let mut callers = Vec::with_capacity(chain.len());
        let end = if sample.end == wire::StackEnd::Copied {
            let start = RuntimeAddress(sample.state.stack_address);
            let mut stack = CopiedStack { start, bytes: sample.state.stack };
            Some(unwinder.unwind(registers, &mut stack, location, &mut callers))
        } else {
            let link = |it: &Caller| unwind::Caller {
                address: RuntimeAddress(it.address),
                is_return: it.link == Link::Call,
            };
            unwinder.prove(registers, &Vec::from_iter(own.iter().map(link)), location, &mut callers)
        };
        let callers = callers.into_iter().map(|caller| Caller {
            address: caller.address.0,
            link: if caller.is_return { Link::Call } else { Link::Interrupt },
        });
        let callers = callers.chain(beyond.iter().copied().filter(|_| end.is_none()));
        Some((callers.collect(), end))
    }
}

/// A return address with its pointer-authentication bits stripped.
fn unsigned(arch: Option<Arch>, address: u64, near: u64) -> u64 {
    let strip =
        |arch: Arch| arch.strip_pointer_auth_near(RuntimeAddress(address), RuntimeAddress(near)).0;
    match arch {
        Some(arch) => strip(arch),
        // A log does not tell its architecture, and on any other this must not make junk an address.
        None => {
            Some(strip(Arch::ARM64)).filter(|&it| it as u32 == address as u32).unwrap_or(address)
        }
    }
}

fn registers(arch: Arch, sample: &wire::Sample) -> Registers {
    let mut registers = Registers::new(arch, RuntimeAddress(sample.address));
    registers.is_thumb = arch.has_thumb();
    for &(number, value) in sample.state.registers {
        match u8::try_from(number) {
            _ if arch.has_thumb() && number == ARM_PC => registers.is_thumb = value & 1 == 1,
            Ok(number) => registers.set(number, value),
            Err(_) => {}
        }
    }
    registers
}
