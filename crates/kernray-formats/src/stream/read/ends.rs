//! Why stacks end before their outermost frame, and what would take them further.

use kernray_model::unwind::StackEnd;
use kernray_model::words::counted;
use kernray_model::{Note, Severity};

use crate::stream::{Exit, wire};
use crate::summing::Faults;

/// Up to this percentage, early ends are the normal price of sampling anywhere at all.
const USUAL_PERCENT: u64 = 10;

#[derive(Default)]
pub struct EarlyEnds {
    counts: [u64; StackEnd::ALL.len()],
    stacks: u64,
    in_vmm: u64,
}

impl Faults for EarlyEnds {
    fn absorb(&mut self, other: Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.stacks += other.stacks;
        self.in_vmm += other.in_vmm;
    }
}

impl EarlyEnds {
    /// An unwinder's reason takes the place of the writer's.
    #[inline]
    pub fn add(&mut self, sample: &wire::Sample, unwound: Option<StackEnd>, exit: Option<&Exit>) {
        // A CPU that the kernel never started waits in firmware, and nobody misses its stack.
        let end = unwound.or(of_wire(sample.end)).filter(|_| !sample.idle);
        self.stacks += 1;
        self.counts[end.unwrap_or(StackEnd::Complete) as usize] += 1;
        let in_vmm = exit.and_then(|exit| of_wire(exit.end));
        self.in_vmm += u64::from(in_vmm.is_some_and(|end| end != StackEnd::Complete));
    }

    pub fn notes(&self) -> impl Iterator<Item = Note> {
        let stacks = counted(self.in_vmm, "stack");
        let message = format!("the VMM's outermost functions are missing from {stacks}");
        let fix = "build the VMM with unwind tables, and give the host less to do";
        let in_vmm = Note::info("vmm-stack-incomplete", message).samples(self.in_vmm).fix(fix);
        self.of_target().chain((self.in_vmm > 0).then_some(in_vmm))
    }

    fn of_target(&self) -> impl Iterator<Item = Note> {
        let ends = StackEnd::ALL.into_iter().zip(self.counts).filter(|&(_, count)| count > 0);
        ends.filter_map(|(end, count)| {
            let cause = match end {
                StackEnd::TooDeep => "at the most frames that a sample holds",
                StackEnd::BadFrame => "at a frame that makes no sense",
                _ => end.cause(),
            };
            let verb = if count == 1 { "ends" } else { "end" };
            let message = format!("{} {verb} early, {cause}", counted(count, "stack"));
            let is_usual = 100 * count <= USUAL_PERCENT * self.stacks;
            let severity = if is_usual { Severity::Info } else { Severity::Warning };
            Some(Note { severity, ..Note::info(end.code(), message) }.samples(count).fix(fix(end)?))
        })
    }
}

/// `None` if the writer does not say.
#[inline]
fn of_wire(end: wire::StackEnd) -> Option<StackEnd> {
    Some(match end {
        wire::StackEnd::NotWalked | wire::StackEnd::Unknown | wire::StackEnd::Copied => {
            return None;
        }
        wire::StackEnd::Complete => StackEnd::Complete,
        wire::StackEnd::TooDeep => StackEnd::TooDeep,
        wire::StackEnd::Unreadable => StackEnd::Unreadable,
        wire::StackEnd::BadFrame => StackEnd::BadFrame,
        wire::StackEnd::NoRule => StackEnd::NoUnwindInfo,
        wire::StackEnd::NoFile => StackEnd::NoFile,
        wire::StackEnd::Truncated => StackEnd::Truncated,
        wire::StackEnd::Loop => StackEnd::Loop,
    })
}

fn fix(end: StackEnd) -> Option<&'static str> {
    Some(match end {
        StackEnd::Complete => return None,
        StackEnd::Truncated => {
            "have the probe copy more of the stack, or give a KVM host less to do"
        }
        StackEnd::TooDeep => "with the probe, give its samples room for more frames",
        StackEnd::NoFile => {
            "give that code's ELF file with `--symbols-from FILE`, when recording too"
        }
        StackEnd::NoUnwindInfo => {
            "build with `-g` or `-fno-omit-frame-pointer`, and give assembly code .cfi directives"
        }
        StackEnd::Unreadable | StackEnd::BadFrame | StackEnd::Loop => {
            "build all code with `-fno-omit-frame-pointer`, and start each stack with a frame \
             pointer and a return address of 0"
        }
    })
}
