//! Interrupts the probe at each of its instructions, as an NMI may, by the processor's trap flag.

use std::arch::asm;
use std::cell::Cell;
use std::ffi::c_void;
use std::io::Write;

use kernray_formats::stream::Record;

use super::script::{DRAIN, Stack, Step, decoded, only, play};
use super::twins::{RawSample, TWINS, Twin, alone};

const TRAP_FLAG: i64 = 0x100;

/// Called after each instruction, until it returns `false`.
type Handler<'a> = &'a mut dyn FnMut() -> bool;

thread_local!(static HANDLER: Cell<*mut c_void> = const { Cell::new(std::ptr::null_mut()) });

extern "C" fn on_trap(_: i32, _: *mut libc::siginfo_t, context: &mut libc::ucontext_t) {
    // SAFETY: only `stepping` sets the flag, and its handler lives until it has cleared it.
    if !unsafe { (*HANDLER.get().cast::<Handler>())() } {
        context.uc_mcontext.gregs[libc::REG_EFL as usize] &= !TRAP_FLAG;
    }
}

fn stepping(work: impl FnOnce(), mut handler: Handler) {
    HANDLER.set((&raw mut handler).cast());
    // SAFETY: this installs the handler, and sets the flag only while `handler` lives.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_trap as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut());
        asm!("pushfq", "or qword ptr [rsp], {}", "popfq", const TRAP_FLAG);
        work();
        asm!("pushfq", "and qword ptr [rsp], {}", "popfq", const !TRAP_FLAG);
    }
}

/// Runs `work` with an NMI after so many instructions. `false` if it had fewer.
fn interrupt_after(mut instructions: usize, work: impl FnOnce(), mut nmi: impl FnMut()) -> bool {
    stepping(work, &mut || {
        instructions -= 1;
        if instructions == 0 {
            nmi();
        }
        instructions > 0
    });
    instructions == 0
}

/// Samples at two addresses, with the callers 7, 8 and 9.
fn samples() -> [RawSample; 2] {
    [0xaaaa, 0xbbbb].map(|address| Stack::Chain(vec![7, 8, 9], None).sample(address))
}

fn take(twin: &dyn Twin, sample: &RawSample) {
    // SAFETY: the stack is mapped for ever.
    unsafe { twin.sample(sample) }
}

/// The addresses of the samples, all of which must be whole.
fn addresses(records: &[Record]) -> Vec<u64> {
    let mut addresses = only!(records, Record::Sample(sample, callers) => {
        assert!(callers.iter().map(|caller| caller.address).eq([7, 8, 9]), "{callers:?}");
        sample.address
    });
    addresses.sort();
    addresses
}

/// Tries each instruction in turn. The records are of differing lengths, so the ring's end, too,
/// comes at each point of the work.
fn for_each_instruction(mut trial: impl FnMut(&dyn Twin, usize) -> bool) {
    let _alone = alone();
    for twin in TWINS {
        let twin = twin();
        twin.start(1);
        let count = (1..).take_while(|&instructions| trial(&*twin, instructions)).count();
        assert!(count > 20, "only {count} instructions were stepped through");
    }
}

fn drained(twin: &dyn Twin) -> Vec<Record<'static>> {
    decoded(&play(twin, &[DRAIN]).0)
}

#[test]
fn a_sample_inside_a_sample_loses_neither() {
    for_each_instruction(|twin, instructions| {
        let [outer, inner] = samples();
        let came = interrupt_after(instructions, || take(twin, &outer), || take(twin, &inner));
        assert_eq!(addresses(&drained(twin)), [0xaaaa, 0xbbbb][..1 + usize::from(came)]);
        came
    });
}

#[test]
fn a_drain_inside_a_sample_sees_all_of_it_or_none() {
    for_each_instruction(|twin, instructions| {
        let ([outer, inner], mut sent) = (samples(), Vec::with_capacity(1 << 12));
        let nmi = || {
            take(twin, &inner);
            twin.drain(&mut |bytes| sent.write(bytes).unwrap());
        };
        let came = interrupt_after(instructions, || take(twin, &outer), nmi);
        let records = [decoded(&sent), drained(twin)].concat();
        assert_eq!(addresses(&records), [0xaaaa, 0xbbbb][..1 + usize::from(came)]);
        came
    });
}

#[test]
fn a_sample_inside_the_end_of_a_span_loses_neither() {
    for_each_instruction(|twin, instructions| {
        let ([_, inner], end) = (samples(), twin.begin(c"region"));
        let came = interrupt_after(instructions, end, || take(twin, &inner));
        let records = drained(twin);
        assert_eq!(addresses(&records).len(), usize::from(came));
        assert_eq!(only!(records, Record::Span(span) => (span.depth, span.inner)), [(0, 0)]);
        came
    });
}

#[test]
fn a_call_inside_a_call_is_counted_in_the_same_slot() {
    let _alone = alone();
    for twin in TWINS {
        for instructions in 1.. {
            let twin = twin();
            twin.start(0);
            let call = || twin.count_call(0x100, 0x200);
            let came = interrupt_after(instructions, call, call);
            let records = decoded(&play(&*twin, &[Step::Stop, DRAIN]).0);
            assert_eq!(only!(records, Record::Calls(calls) => calls.count), [1 + u64::from(came)]);
            if !came {
                break;
            }
        }
    }
}

/// A drain is too long to try each instruction alone, so each run has an NMI at every 13th.
/// They fill the ring, so the next one takes the very words that the drain frees.
#[test]
fn samples_all_through_a_drain_arrive_or_are_counted() {
    const PERIOD: usize = 13;
    let _alone = alone();
    for (twin, phase) in
        TWINS.into_iter().flat_map(|twin| (0..PERIOD).map(move |phase| (twin, phase)))
    {
        let ([outer, inner], twin) = (samples(), twin());
        twin.start(1);
        let mut sent = play(&*twin, &[DRAIN]).0;
        sent.reserve(1 << 16);
        take(&*twin, &outer);
        let (mut instructions, mut taken, mut was_let_in) = (phase, 1, false);
        let is_inside = Cell::new(false);
        let mut sink = |bytes: &[u8]| {
            is_inside.set(true);
            sent.extend(bytes);
            is_inside.set(false);
            bytes.len()
        };
        stepping(|| _ = twin.drain(&mut sink), &mut || {
            instructions += 1;
            if instructions.is_multiple_of(PERIOD) {
                take(&*twin, &inner);
                taken += 1;
                was_let_in |= is_inside.get() && twin.drain(&mut |bytes| bytes.len());
            }
            taken < 200
        });
        assert!(!was_let_in, "two drains ran at once");
        sent.extend(play(&*twin, &[Step::Stop, DRAIN]).0);
        let records = decoded(&sent);
        let dropped = only!(records, Record::Loss(loss) => loss.dropped).pop().unwrap();
        assert_eq!(addresses(&records).len() as u64 + dropped, taken);
    }
}
