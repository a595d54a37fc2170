//! A block together with what it does.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use super::machine::Machine;
use crate::block::Block;
use crate::wire::{BlockCode, Flow, Plan, Report, Request};
use crate::{lock, socket};

/// A translation may serve all mappings of its page, and then only such offsets are sure.
const SMALLEST_PAGE: u64 = 1024;

/// How closely a CPU is watched. A block calls the follower from some level on.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u64)]
pub enum Attention {
    /// No call is being measured.
    #[default]
    Resting = 0,
    /// The stack pointer is followed, and returns.
    InCall = 1,
    /// What the last block did shows only now.
    Next = 2,
}

pub struct Step {
    addresses: &'static [u64],
    /// The address after its last instruction.
    pub end: u64,
    pub plan: Plan,
    pub matters: Attention,
    /// A branch or a return was known to lead here before it first ran.
    pub is_expected: bool,
    /// A trap has been seen to lead here.
    pub is_vector: AtomicBool,
}

#[derive(Default)]
pub struct Steps(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// By their start, their instruction set and their bytes.
    steps: HashMap<(u64, bool, Vec<u8>), &'static Step>,
    targets: HashSet<u64>,
    return_addresses: HashSet<u64>,
}

impl Steps {
    /// `None` once kernray has disconnected.
    pub fn of(
        &self,
        block: &'static Block,
        instructions: Vec<Vec<u8>>,
        machine: &mut Machine,
    ) -> Option<&'static Step> {
        let (start, is_thumb) = (block.addresses[0], machine.is_thumb());
        let key = (start, is_thumb, instructions.concat());
        if let Some(step) = lock(&self.0).steps.get(&key) {
            return Some(step);
        }
        let plan = ask(BlockCode { start, is_thumb, instructions }, machine)?;
        let (end, mut known) = (start.wrapping_add(key.2.len() as u64), lock(&self.0));
        let is_expected = known.targets.contains(&start) || known.return_addresses.contains(&start);
        known.targets.extend(plan.target.into_iter().chain(plan.falls_through.then_some(end)));
        known.return_addresses.extend((plan.flow == Flow::Call).then_some(end));
        let step = Step {
            addresses: block.addresses,
            end,
            matters: if is_expected { matters(&plan) } else { Attention::Resting },
            plan,
            is_expected,
            is_vector: AtomicBool::new(false),
        };
        Some(known.steps.entry(key).or_insert_with(|| Box::leak(Box::new(step))))
    }

    /// Whether a call that has run ends at an address.
    pub fn is_return_address(&self, address: u64) -> bool {
        lock(&self.0).return_addresses.contains(&address)
    }
}

fn ask(code: BlockCode, machine: &mut Machine) -> Option<Plan> {
    let mut answer = None;
    socket::with_channel(|channel| {
        channel.send(&Report::Translated { code })?;
        while answer.is_none() {
            match channel.receive()? {
                Request::Read { address, length } => {
                    let bytes = machine.memory(address, length as usize);
                    channel.send(&Report::Memory { bytes })?;
                }
                Request::Plan { plan } => answer = Some(plan),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
        Ok(())
    });
    answer
}

fn matters(plan: &Plan) -> Attention {
    let masks = plan.masks_after.is_some() || plan.may_mask || plan.may_unmask;
    if !plan.entries.is_empty() || plan.flow == Flow::TrapReturn || plan.may_switch() || masks {
        Attention::Resting
    } else if plan.moves != 0 || plan.lowest != 0 || plan.reload.is_some() || plan.may_return() {
        Attention::InCall
    } else {
        Attention::Next
    }
}

impl Plan {
    pub fn may_switch(&self) -> bool {
        self.reload.is_some_and(|reload| !reload.is_from_frame)
    }

    /// Hand-written code also returns by a jump through a register.
    pub fn may_return(&self) -> bool {
        self.target.is_none() && matches!(self.flow, Flow::Jump | Flow::Return)
    }
}

impl Step {
    pub fn start(&self) -> u64 {
        self.addresses[0]
    }

    pub fn length(&self) -> u64 {
        self.addresses.len() as u64
    }

    pub fn address(&self, index: u64) -> u64 {
        self.addresses.get(index as usize).copied().unwrap_or(self.end)
    }

    pub fn last_address(&self) -> u64 {
        self.address(self.length() - 1)
    }

    /// How many of its instructions lie from an address on, if one starts there.
    pub fn instructions_from(&self, address: u64) -> Option<u64> {
        Some(self.length() - self.addresses.binary_search(&address).ok()? as u64)
    }

    /// Whether its code says that it leads to an address.
    pub fn leads_to(&self, address: u64) -> bool {
        self.plan.target == Some(address) || self.plan.falls_through && self.end == address
    }

    /// Whether it must have made a call, if it goes on at an address.
    pub fn has_called(&self, address: u64) -> bool {
        self.plan.flow == Flow::Call && !(self.start()..=self.end).contains(&address)
    }

    /// Whether it can lead there without a trap, for all that is known. Thumb's condition may stand in
    /// an earlier block, so it may always fall through.
    pub fn may_lead_to(&self, address: u64) -> bool {
        let is_alike = |other: u64| (other ^ address).is_multiple_of(SMALLEST_PAGE);
        self.plan.target.is_none_or(is_alike) || is_alike(self.end)
    }
}
