//! Which task a CPU runs, and where its program stands.

mod current;
mod entry;
mod threads;

use kernray_model::unwind::{Caller, Memory, Registers, StackEnd};
use kernray_model::{Arch, Mode, RuntimeAddress};

use self::current::CurrentTask;
use self::entry::EntryFrame;
use self::threads::Threads;
use super::programs::{Process, Programs};
use crate::bind::live::{Change, GuestTask, Stop};
use crate::os::UPPER_HALF;
use crate::types::{Field, Types};

/// Linux's `PID_MAX_LIMIT`.
const MOST_PIDS: u64 = 1 << 22;
const MOST_HIDDEN: u64 = 20;
const HIDDEN: &str = "the guest's kernel cannot be read while a program runs, so a thread has no \
    name and no files until it is sampled in the kernel; record with `--method gdb`, or QEMU 10.1 or later";

/// The address of one of the kernel's functions, or of a variable if it lists those.
pub type Symbols<'a> = &'a dyn Fn(&str) -> Option<RuntimeAddress>;

pub struct Tasks {
    current: CurrentTask,
    mm: Field,
    tid: Field,
    pid: Field,
    name: Field,
    /// It is held while the name changes. A kernel for one CPU has none.
    name_lock: Option<Field>,
    entry: Option<EntryFrame>,
    programs: Option<Programs>,
    threads: Option<Threads>,
    /// At how many samples in user mode in a row the kernel could not be read. `None` before any.
    hidden: Option<u64>,
}

impl Tasks {
    /// `None` if the types are not Linux's.
    pub fn new(types: &Types, symbols: Symbols, arch: Arch) -> Option<Self> {
        let field = |member| types.field(&format!("task_struct.{member}"));
        Some(Self {
            current: CurrentTask::new(symbols, arch)?,
            mm: field("mm")?,
            tid: field("pid")?,
            pid: field("tgid")?,
            name: field("comm")?,
            name_lock: field("alloc_lock").filter(|lock| lock.size >= 4),
            entry: EntryFrame::new(types, symbols, arch),
            programs: Programs::new(types),
            threads: Threads::new(types),
            hidden: None,
        })
    }

    pub fn current(&mut self, stop: &mut Stop) -> Option<GuestTask> {
        let found = self.process(stop);
        if stop.cpu.mode == Mode::User {
            self.hidden = Some(if found.is_some() { 0 } else { self.hidden.unwrap_or(0) + 1 });
            stop.changes
                .extend((self.hidden == Some(MOST_HIDDEN)).then(|| Change::Note(HIDDEN.into())));
        }
        let Some((address, Process { pid, mm })) = found else {
            return self.threads.as_ref().filter(|_| stop.cpu.mode == Mode::User)?.recognise(stop);
        };
        let tid = self.tid.read(stop.memory, address).filter(|&tid| tid < MOST_PIDS)?;
        let name = match self.name.text(stop.memory, address) {
            // The idle tasks share one id, and so go by one name, as in perf.
            _ if tid == 0 => "swapper".into(),
            name => name.filter(|_| !self.is_renaming(stop.memory, address)).unwrap_or_default(),
        };
        let task = GuestTask { tid, pid, name };
        if let Some((threads, programs)) = self.threads.as_mut().zip(self.programs.as_ref())
            && mm != 0
            && self.hidden != Some(0)
        {
            let space = stop.space;
            threads.remember(&mut programs.memory(stop), space, address, &task);
        }
        Some(task)
    }

    /// Appends the callers of a sample in user mode.
    pub fn unwind(&mut self, stop: &mut Stop, callers: &mut Vec<Caller>) -> Option<StackEnd> {
        let process = self.process(stop).map(|(_, process)| process);
        self.programs.as_mut()?.unwind(stop, process, &stop.cpu.registers, callers)
    }

    /// Adds the program's frames to those of the kernel, if these reach its entry. Returns the new
    /// `end` of the stack.
    pub fn join(
        &mut self,
        stop: &mut Stop,
        callers: &mut Vec<Caller>,
        end: StackEnd,
    ) -> Option<StackEnd> {
        let in_kernel = callers.iter().take_while(|it| it.address >= UPPER_HALF).count();
        if in_kernel == 0 || in_kernel == callers.len() && end != StackEnd::Complete {
            return None;
        }
        let (task, process) = self.process(stop).filter(|(_, process)| process.mm != 0)?;
        let registers = self.entry.as_mut()?.registers(stop, task, &callers[..in_kernel])?;
        let mut frames = vec![Caller { address: registers.pc, is_return: false }];
        let end = self.programs.as_mut()?.unwind(stop, Some(process), &registers, &mut frames)?;
        callers.splice(in_kernel.., frames);
        Some(end)
    }

    /// See [`EntryFrame::trapped`].
    pub(super) fn trapped(
        &self,
        frame: &Registers,
        memory: &mut dyn Memory,
    ) -> Option<Result<Registers, StackEnd>> {
        self.entry.as_ref()?.trapped(frame, memory)
    }

    /// The current task's address, and its process.
    fn process(&mut self, stop: &mut Stop) -> Option<(u64, Process)> {
        let task = self.current.find(stop)?;
        let mm = self.mm.read(stop.memory, task)?;
        let pid = self.pid.read(stop.memory, task).filter(|&pid| pid < MOST_PIDS)?;
        Some((task, Process { pid, mm }))
    }

    /// A free queued lock is zero, and a free ticket lock has equal halves.
    fn is_renaming(&self, memory: &mut dyn Memory, task: u64) -> bool {
        let mut word = [0; 4];
        self.name_lock.is_some_and(|lock| {
            memory.read(RuntimeAddress(lock.at(task)), &mut word).is_ok() && word[..2] != word[2..]
        })
    }
}
