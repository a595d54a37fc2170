//! Linux, read from its own memory with no file at hand.
//!
//! The registers give an [`anchor`] in its code. A [`search`] from there finds kallsyms, and through
//! that the rest of the [`kernel`]. Its BTF then tells how to follow the [`loadable`] code, the
//! [`tasks`] and their [`programs`].

mod anchor;
mod block;
mod bpf;
mod kernel;
mod list;
mod loadable;
mod module;
mod programs;
mod search;
mod seen;
mod shapes;
mod tasks;

use std::cell::RefCell;
use std::sync::Arc;

use kernray_model::unwind::{Caller, Memory, StackEnd};
use kernray_model::{LinkAddress, Mode, ObjectKind, RuntimeAddress, Shift};
use rustc_hash::FxHashSet;

use self::kernel::Kernel;
use self::search::Search;
pub use self::tasks::Tasks;
use super::{Change, GuestOs, GuestTask, SeenImage, Stop};
use crate::os::linux::LINUX;
use crate::os::{PAGE, UPPER_HALF};
use crate::unwind::{Code, walk_through};
use crate::{CodeImage, CodeMap};

/// How many images one stack may bring to light.
const MOST_DISCOVERIES: usize = 16;
const MOST_EARLY_ADDRESSES: usize = 1 << 16;
/// After a search has failed, so many stops go by before the next, and then twice as many.
const FIRST_PAUSE: u64 = 64;
/// The kernel is checked to be still there at one of so many stops, or at any if in doubt.
const CHECK_EVERY: u64 = 64;
/// Entry code cannot see all of the kernel, but no more stops in a row fall there.
const MOST_DOUBTS: u32 = 8;

const NO_TYPES: &str = "the guest's Linux has no BTF, so its tasks, programs, modules and BPF go \
    unnamed; record again with `--symbols-from VMLINUX`, or build it with CONFIG_DEBUG_INFO_BTF";
const NO_SYMBOLS: &str = "the guest seems to run Linux, but no kallsyms was found in its memory; \
    give `--symbols-from VMLINUX`, or build it with CONFIG_KALLSYMS";

pub struct Linux {
    given: Option<Arc<CodeImage>>,
    state: State,
    stops: u64,
    failed_searches: u32,
    /// Where samples fell before the symbols were read.
    early_addresses: FxHashSet<u64>,
}

enum State {
    /// Until this stop.
    Waiting(u64),
    Searching(Search),
    Running(Box<Running>),
}

struct Running {
    kernel: Kernel,
    code: CodeMap,
    /// For how many stops in the kernel it has been in doubt.
    doubts: u32,
    /// The pages of arm64's trampoline that the recording has been told of.
    trampoline: Vec<u64>,
}

impl Linux {
    /// `given` is the file that may be its kernel.
    pub fn new(given: Option<Arc<CodeImage>>) -> Self {
        let early_addresses = FxHashSet::default();
        Self { given, state: State::Waiting(0), stops: 0, failed_searches: 0, early_addresses }
    }

    fn start(&mut self, mut kernel: Kernel, stop: &mut Stop) {
        let start = RuntimeAddress(kernel.text.start);
        let is_start = |(file, at): (&CodeImage, _)| file.address_of("_stext") == Some(at);
        // A given file that lies there has been announced, with more than is known here.
        if !stop.files.find(start).is_some_and(is_start) {
            let name =
                kernel.release.as_ref().map_or("vmlinux".into(), |it| format!("vmlinux-{it}"));
            let (kind, extent) = (ObjectKind::Kernel, start..RuntimeAddress(kernel.text.end));
            let build_id = kernel.build_id();
            stop.changes.push(Change::Seen(SeenImage {
                kind,
                name,
                build_id,
                extent,
                since: None,
            }));
        }
        stop.changes.push(Change::Function(start..start, "_stext".into()));
        stop.changes.extend(kernel.loadables.is_none().then(|| Change::Note(NO_TYPES.into())));
        self.early_addresses.drain().for_each(|address| kernel.image.list(address, stop.changes));
        let mut code = CodeMap::default();
        code.add(kernel.image.code.clone(), Shift::NONE);
        self.state =
            State::Running(Running { kernel, code, doubts: 0, trampoline: Vec::new() }.into());
    }

    fn tasks(&mut self) -> Option<&mut Tasks> {
        if let State::Running(running) = &mut self.state {
            running.kernel.tasks.as_mut()
        } else {
            None
        }
    }

    fn give_up(&mut self, stop: &mut Stop) {
        let is_news = self.failed_searches == 0 && self.given.is_none();
        stop.changes.extend(is_news.then(|| Change::Note(NO_SYMBOLS.into())));
        self.state = State::Waiting(self.stops + (FIRST_PAUSE << self.failed_searches.min(32)));
        self.failed_searches += 1;
    }
}

impl GuestOs for Linux {
    fn read_tables(&mut self, stop: &mut Stop) -> bool {
        self.stops += 1;
        if let State::Running(running) = &mut self.state {
            if !running.is_gone(stop, self.stops) {
                return running.read_tables(stop);
            }
            stop.changes.push(Change::Rebooted);
            return true;
        }
        if matches!(self.state, State::Waiting(until) if self.stops >= until)
            && let Some(anchor) = anchor::find(stop)
        {
            let arch = stop.cpu.registers.arch;
            self.state = State::Searching(Search::new(anchor, arch, self.given.clone()));
        }
        let State::Searching(search) = &mut self.state else { return false };
        match search.advance(stop) {
            Some(kernel) => self.start(kernel, stop),
            None if search.has_failed() => self.give_up(stop),
            None => return true,
        }
        false
    }

    fn task(&mut self, stop: &mut Stop) -> Option<GuestTask> {
        self.tasks()?.current(stop)
    }

    fn unwind(&mut self, stop: &mut Stop, callers: &mut Vec<Caller>) -> Option<StackEnd> {
        let pc = stop.cpu.registers.pc;
        if stop.cpu.mode == Mode::User {
            return self.tasks()?.unwind(stop, callers);
        }
        if pc < UPPER_HALF {
            return None;
        }
        let end = match &mut self.state {
            State::Running(running) => {
                let end = running.unwind(stop, callers);
                return self.tasks().and_then(|tasks| tasks.join(stop, callers, end)).or(Some(end));
            }
            State::Searching(_) if stop.files.find(pc).is_some() => {
                Some(stop.files.unwind(&stop.cpu.registers, stop.memory, callers))
            }
            State::Searching(_) => Some(StackEnd::NoFile),
            State::Waiting(_) => None,
        };
        let room = MOST_EARLY_ADDRESSES - self.early_addresses.len();
        self.early_addresses.extend(to_be_named(stop, callers).take(room));
        end
    }

    fn kernel(&self) -> Option<&CodeMap> {
        if let State::Running(running) = &self.state { Some(&running.code) } else { None }
    }

    fn reboot(&mut self) {
        *self = Self::new(self.given.take());
    }
}

impl Running {
    /// Whether another kernel runs now, or the same one elsewhere.
    fn is_gone(&mut self, stop: &mut Stop, stops: u64) -> bool {
        let (pc, notes) = (stop.cpu.registers.pc, &self.kernel.notes);
        if stop.cpu.mode == Mode::User {
            return false;
        }
        // Firmware and boot loaders run in the lower half.
        if pc < UPPER_HALF {
            self.doubts = self.doubts.max(1);
            return false;
        }
        let is_known = self.code.find(pc).is_some()
            || self.kernel.loadables.as_ref().is_some_and(|it| it.code_at(pc.0).is_some());
        if is_known && self.doubts == 0 && !stops.is_multiple_of(CHECK_EVERY) {
            return false;
        }
        let mut now = vec![0; notes.bytes.len()];
        let is_read = stop.memory.read(RuntimeAddress(notes.start), &mut now).is_ok();
        self.doubts = if is_read { 0 } else { self.doubts + 1 };
        is_read && now != notes.bytes || self.doubts > MOST_DOUBTS
    }

    fn read_tables(&mut self, stop: &mut Stop) -> bool {
        let Kernel { image, loadables, .. } = &mut self.kernel;
        // From user mode, a module's memory could be read through a translation that is stale.
        let loadables = loadables.as_mut().filter(|_| stop.cpu.mode != Mode::User);
        loadables.is_some_and(|loadables| loadables.read_tables(&image.code, stop))
    }

    /// Each image that comes to light may lead further, so the stack is then walked again.
    fn unwind(&mut self, stop: &mut Stop, callers: &mut Vec<Caller>) -> StackEnd {
        if self.is_in_trampoline(stop) {
            return StackEnd::Complete;
        }
        let mut end = StackEnd::TooDeep;
        let mut checked = Vec::new();
        for _ in 0..MOST_DISCOVERIES {
            let outside;
            (end, outside) = self.walk(stop, callers);
            let Kernel { image, loadables: Some(loadables), .. } = &mut self.kernel else { break };
            let mut has_changed = |address: u64| {
                let is_new = !checked.contains(&address);
                checked.extend(is_new.then_some(address));
                is_new && loadables.refresh(address, &image.code, stop)
            };
            if !outside.into_iter().any(&mut has_changed) {
                break;
            }
        }
        for address in to_be_named(stop, callers).collect::<Vec<_>>() {
            self.kernel.image.list(address, stop.changes);
            self.kernel.loadables.iter_mut().for_each(|it| it.list(address, stop.changes));
        }
        end
    }

    /// Under isolation, arm64 enters and leaves through a few pages of vectors outside the image.
    /// No symbol lies there, so they get a name in brackets.
    fn is_in_trampoline(&mut self, stop: &mut Stop) -> bool {
        const MOST_PAGES: u64 = 4;
        let pc = stop.cpu.registers.pc.0;
        let is_near = |vectors: u64| {
            !self.kernel.text.contains(&vectors) && vectors.abs_diff(pc) < MOST_PAGES * PAGE
        };
        let page = pc - pc % PAGE;
        if anchor::vectors(stop.cpu).is_some_and(is_near)
            && !self.trampoline.contains(&page)
            && self.trampoline.len() < MOST_PAGES as usize
        {
            self.trampoline.push(page);
            let extent = RuntimeAddress(page)..RuntimeAddress(page.saturating_add(PAGE));
            stop.changes.push(Change::Function(extent, "[kpti-trampoline]".into()));
        }
        self.trampoline.contains(&page)
    }

    /// Also returns the addresses outside the kernel's image that the stack leads to, or may.
    fn walk(&self, stop: &mut Stop, callers: &mut Vec<Caller>) -> (StackEnd, Vec<u64>) {
        let (registers, kernel, files) = (&stop.cpu.registers, &self.kernel, stop.files);
        let last_miss = RefCell::new(None);
        let is_trusted =
            |file: &CodeImage| file.build_id().is_some_and(|id| kernel.build_id() == Some(id));
        let locate = |address: RuntimeAddress| {
            // A given vmlinux may have call-frame information, which memory has not.
            let given = files.find(address).filter(|it| address < UPPER_HALF || is_trusted(it.0));
            if let Some((image, address)) = given.or_else(|| self.code.find(address)) {
                return Code::Known(image, address);
            }
            if address >= UPPER_HALF {
                last_miss.replace(Some(address.0));
            }
            match kernel.loadables.as_ref().and_then(|it| it.code_at(address.0)) {
                Some(Some(image)) => Code::Known(image, LinkAddress(address.0)),
                Some(None) => Code::WithoutFile,
                None if (LINUX.may_be_module)(
                    registers.arch,
                    RuntimeAddress(kernel.text.start),
                    address,
                ) =>
                {
                    Code::WithoutFile
                }
                None => Code::Unmapped,
            }
        };
        callers.clear();
        let traps =
            |frame: &_, memory: &mut dyn Memory| kernel.tasks.as_ref()?.trapped(frame, memory);
        let end = walk_through(&traps, registers, stop.memory, &locate, callers);
        let inside = callers.iter().map(|it| it.address.0.wrapping_sub(it.is_return.into()));
        let frames = [registers.pc.0].into_iter().chain(inside).map(RuntimeAddress);
        let outside = frames.filter(|&it| it >= UPPER_HALF && self.code.find(it).is_none());
        let refused = last_miss.take().filter(|_| end != StackEnd::Complete);
        (end, outside.map(|it| it.0).chain(refused).collect())
    }
}

/// The addresses that a reader will look up. A return address may be a function's first byte, and
/// then either that function or the one before it is the frame's.
fn to_be_named<'a>(stop: &Stop, callers: &'a [Caller]) -> impl Iterator<Item = u64> + use<'a> {
    let both = |it: &Caller| [it.address.0.wrapping_sub(it.is_return.into()), it.address.0];
    [stop.cpu.registers.pc.0].into_iter().chain(callers.iter().flat_map(both))
}
