//! Plays what a kernel does to both probes, and decodes what they send.

use std::ffi::CStr;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use kernray_formats::stream::{Decoder, Record, Splitter, Token};

use super::twins::{AnImage, RawSample, TWINS, Twin, WORLD, alone};

const WORD: usize = size_of::<usize>();
const BELOW: usize = if cfg!(target_arch = "riscv64") { 2 * WORD } else { 0 };
pub const STACK_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub enum Step {
    /// The clock's rate, and the index of a sampling in `twin.c`.
    Start(usize, usize),
    Stop,
    /// The CPU and the task.
    Switch(usize, usize),
    /// Moves the clock and the meter.
    Wait(usize),
    MeterCosts(usize),
    AnnounceAgain,
    Sample(usize, [bool; 3], Stack),
    Begin(&'static CStr),
    /// Ends the open span that is so many from the innermost.
    End(usize),
    Call(usize, usize),
    Image(AnImage, bool),
    Name(usize, usize, &'static CStr),
    /// Into a sink that has room for so many bytes, and takes them in portions of this size.
    Drain(usize, usize),
}

pub const DRAIN: Step = Step::Drain(usize::MAX, usize::MAX);

#[derive(Clone, Debug)]
pub enum Stack {
    None,
    /// Return addresses, and the frame pointer after them as an offset from the stack's start.
    Chain(Vec<usize>, Option<isize>),
    /// The last so many bytes of the stack, which count up.
    Copy(usize),
}

/// The start of a stack with unmapped memory on both sides, so that a stray read is a crash.
pub fn guarded_stack() -> usize {
    // SAFETY: this maps new memory, and opens up the middle of it.
    static START: LazyLock<usize> = LazyLock::new(|| unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let all = libc::mmap(std::ptr::null_mut(), 3 * STACK_BYTES, libc::PROT_NONE, flags, -1, 0);
        let middle = all.byte_add(STACK_BYTES);
        assert_eq!(libc::mprotect(middle, STACK_BYTES, libc::PROT_READ | libc::PROT_WRITE), 0);
        middle as usize
    });
    *START
}

impl Stack {
    /// Lays it out in the guarded stack, which the caller must have to itself.
    pub fn sample(&self, address: usize) -> RawSample {
        let start = guarded_stack();
        // SAFETY: this is the mapping, and `alone` keeps other tests out.
        let memory = unsafe { std::slice::from_raw_parts_mut(start as *mut u8, STACK_BYTES) };
        let sample =
            RawSample { address, stack: [start, start + STACK_BYTES], ..RawSample::default() };
        match *self {
            Self::None => RawSample { address, ..RawSample::default() },
            Self::Chain(ref callers, last) => {
                let mut next = last.map_or(0, |offset| start.wrapping_add_signed(offset) + BELOW);
                for (depth, caller) in callers.iter().enumerate().rev() {
                    let at = 64 + depth * 4 * WORD;
                    memory[at..][..2 * WORD]
                        .copy_from_slice([next, *caller].map(usize::to_ne_bytes).as_flattened());
                    next = start + at + BELOW;
                }
                RawSample { frame_pointer: next, ..sample }
            }
            Self::Copy(bytes) => {
                let at = STACK_BYTES - bytes;
                memory[at..].iter_mut().enumerate().for_each(|(index, byte)| *byte = index as u8);
                let stack = [start + at, start + STACK_BYTES];
                RawSample { frame_pointer: 0xf0, link: 0x11, stack, copy: true, ..sample }
            }
        }
    }
}

/// The bytes that were sent, and the answers that were given on the way.
pub fn play(twin: &dyn Twin, steps: &[Step]) -> (Vec<u8>, Vec<bool>) {
    let (mut sent, mut answers, mut open) = (Vec::new(), Vec::new(), Vec::new());
    for step in steps {
        match *step {
            Step::Start(hz, choice) => {
                WORLD.clock_hz.store(hz, Relaxed);
                twin.start(choice);
            }
            Step::Stop => twin.stop(),
            Step::Switch(cpu, task) => {
                WORLD.cpu.store(cpu, Relaxed);
                WORLD.task.store(task, Relaxed);
            }
            Step::Wait(ticks) => {
                WORLD.now.fetch_add(ticks, Relaxed);
                WORLD.meter.fetch_add(ticks, Relaxed);
            }
            Step::MeterCosts(step) => WORLD.meter_step.store(step, Relaxed),
            Step::AnnounceAgain => WORLD.announces.store(1, Relaxed),
            // SAFETY: the stack is mapped for ever.
            Step::Sample(address, flags, ref stack) => unsafe {
                twin.sample(&RawSample { flags, ..stack.sample(address) })
            },
            Step::Begin(name) => open.push(twin.begin(name)),
            Step::End(outward) => {
                if let Some(index) = open.len().checked_sub(outward + 1) {
                    open.remove(index)();
                }
            }
            Step::Call(function, caller) => twin.count_call(function, caller),
            Step::Image(ref image, is_loaded) => answers.push(twin.announce(image, is_loaded)),
            Step::Name(task, process, name) => answers.push(twin.name_task(task, process, name)),
            Step::Drain(mut room, portion) => answers.push(twin.drain(&mut |bytes| {
                let count = bytes.len().min(room).min(portion);
                sent.extend(&bytes[..count]);
                room -= count;
                count
            })),
        }
    }
    (sent, answers)
}

/// What both probes send for these steps and a last drain.
#[track_caller]
pub fn records(steps: &[Step]) -> Vec<Record<'static>> {
    let _alone = alone();
    let steps = [steps, &[Step::Stop, DRAIN]].concat();
    let [rust, c] = TWINS.map(|twin| play(&*twin(), &steps));
    assert_eq!(decoded(&rust.0), decoded(&c.0), "Rust and C differ");
    assert_eq!(rust, c, "Rust and C differ");
    assert_eq!(rust.1.last(), Some(&true), "the last drain left something");
    decoded(&rust.0)
}

#[track_caller]
pub fn decoded(bytes: &[u8]) -> Vec<Record<'static>> {
    let (mut splitter, mut records) = (Splitter::default(), Vec::new());
    splitter.push(bytes, |token| match token {
        Token::Frame(frame) => {
            records.push(Box::leak(Box::<Decoder>::default()).decode(frame).unwrap())
        }
        other => panic!("not a frame: {other:?}"),
    });
    assert!(!splitter.is_inside_frame());
    records
}

/// The records that match a pattern, mapped.
macro_rules! only {
    ($records:expr, $pattern:pat $(if $guard:expr)? => $value:expr) => {
        $records.iter().filter_map(|record| match *record {
            $pattern $(if $guard)? => Some($value),
            _ => None,
        }).collect::<Vec<_>>()
    };
}
pub(super) use only;
