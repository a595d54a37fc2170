//! The tasks of any kernel, by an expression for the current one's name or number.

use std::sync::Arc;

use kernray_model::{Interner, LinkAddress, Mode, RuntimeAddress, Shift};
use object::elf::STT_OBJECT;

use super::file::GuestFile;
use super::os::pages;
use super::{GuestOs, GuestTask, Stop};
use crate::CodeImage;
use crate::types::{Context, Expression, Scope, Types, printable};

/// A kernel, one of its variables, and the expression. The first that compiles is taken.
const BUILT_IN: [(&str, &str, &str); 4] = [
    ("FreeRTOS", "pxCurrentTCB", "pxCurrentTCB->pcTaskName"),
    ("FreeRTOS", "pxCurrentTCBs", "pxCurrentTCBs[$cpu]->pcTaskName"),
    ("Zephyr", "_kernel", "_kernel.cpus[$cpu].current->name"),
    ("Zephyr", "_kernel", "_kernel.cpus[$cpu].current"),
];

const LONGEST_NAME: u64 = 64;
const MOST_TASKS: usize = 1 << 18;
/// A greater one, such as -1, stands for no task.
const GREATEST_ID: u64 = i32::MAX as u64;

pub struct TaskExpression {
    kernel: Arc<CodeImage>,
    given_shift: Option<Shift>,
    expression: Expression,
    /// Each variable's start, size and name. A task without a name goes by the one that holds it.
    variables: Vec<(LinkAddress, u64, String)>,
    /// Tasks without a number get one for each address and name.
    seen: Interner<(u64, String)>,
    /// Until then its variables hold whatever the firmware left there.
    has_kernel_run: bool,
}

impl TaskExpression {
    /// The error says what is wrong with the expression or the file.
    pub(super) fn new(kernel: &GuestFile, text: &str) -> Result<Self, String> {
        let (code, path) = (&kernel.code, kernel.code.path().display());
        let (types, arch) = (Types::from_dwarf(code).zip(code.arch()))
            .ok_or(format!("{path} has no DWARF; compile it with -g"))?;
        let address_of = |name: &str| code.elves().find_map(|it| it.data_symbol(name.as_bytes()));
        let scope = Scope { types: &types, arch, address_of: &address_of };
        Ok(Self {
            expression: Expression::compile(text, &scope)?,
            kernel: code.clone(),
            given_shift: kernel.given_shift,
            variables: variables(code),
            seen: Interner::default(),
            has_kernel_run: false,
        })
    }

    /// The error is a note on a kernel that is recognised, but lacks its types.
    pub(super) fn built_in(kernel: &GuestFile) -> Result<Option<Self>, String> {
        let variables = if kernel.os.is_known() { Vec::new() } else { variables(&kernel.code) };
        let likely =
            BUILT_IN.iter().filter(|(_, name, _)| variables.iter().any(|it| it.2 == *name));
        match likely.clone().next() {
            Some((system, ..)) if !kernel.code.file().has_dwarf() => Err(format!(
                "{} seems to be {system}, but has no DWARF to find its tasks by; compile it with -g",
                kernel.code.path().display()
            )),
            _ => Ok(likely.clone().find_map(|(.., text)| Self::new(kernel, text).ok())),
        }
    }

    /// A kernel may be mapped twice, as while it boots. Its variables lie where it was linked for.
    fn shift(&self, stop: &Stop) -> Option<Shift> {
        let expected = self.given_shift.unwrap_or_default();
        stop.files.shifts_of(&self.kernel).min_by_key(|&shift| shift != expected)
    }

    fn at(&mut self, address: u64, name: String, shift: Shift) -> Option<GuestTask> {
        let linked = shift.undo(RuntimeAddress(address));
        let holds =
            |(start, size, _): &&(LinkAddress, u64, _)| linked.0.wrapping_sub(start.0) < *size;
        let name = match name.is_empty().then(|| self.variables.iter().find(holds)) {
            None => name,
            Some(Some((.., variable))) => variable.clone(),
            Some(None) => format!("task-{address:x}"),
        };
        let key = (address, name.clone());
        let has_room = self.seen.len() < MOST_TASKS || self.seen.contains(&key);
        let tid = has_room.then(|| self.seen.intern(key) as u64 + 1)?;
        Some(GuestTask { tid, pid: tid, name })
    }
}

impl GuestOs for TaskExpression {
    fn task(&mut self, stop: &mut Stop) -> Option<GuestTask> {
        let (shift, mode) = (self.shift(stop)?, stop.cpu.mode);
        let running = stop.files.find(stop.cpu.registers.pc).map(|(image, _)| image);
        let is_in_kernel = running.is_some_and(|it| std::ptr::eq(it, &*self.kernel));
        self.has_kernel_run |= is_in_kernel || mode == Mode::User;
        if !self.has_kernel_run || mode == Mode::Firmware && !is_in_kernel {
            return None;
        }
        let registers = Some(&stop.cpu.registers).filter(|_| is_in_kernel || mode != Mode::User);
        let context = &mut Context { cpu: stop.index, registers, shift, memory: stop.memory };
        let (address, name) = match &self.expression {
            Expression::Number(number) => {
                let tid = number.evaluate(context).filter(|&id| id <= GREATEST_ID)?;
                return Some(GuestTask { tid, pid: tid, name: format!("task-{tid}") });
            }
            Expression::Pointer(task) => {
                (task.evaluate(context).filter(|&it| it != 0)?, String::new())
            }
            Expression::Text { address, len } => {
                let address = address.evaluate(context).filter(|&it| it != 0)?;
                let mut bytes = vec![0; len.evaluate(context)?.min(LONGEST_NAME) as usize];
                // The string may end just before a page that is not mapped.
                let read = |(at, piece): (_, &mut [u8])| {
                    stop.memory.read(at, piece).ok().map(|()| piece.len())
                };
                let read = pages(RuntimeAddress(address), &mut bytes).map_while(read).sum();
                let end =
                    memchr::memchr(0, &bytes[..read]).or((read == bytes.len()).then_some(read))?;
                (address, printable(&bytes[..end])?)
            }
        };
        self.at(address, name, shift)
    }
}

fn variables(code: &CodeImage) -> Vec<(LinkAddress, u64, String)> {
    let all = code.elves().filter_map(|elf| {
        elf.map_symbols(elf.symbol_table()?, |it| {
            let name = || String::from_utf8_lossy(it.name).into();
            (it.kind == STT_OBJECT).then(|| (LinkAddress(it.value), it.size, name()))
        })
    });
    all.flatten().flatten().collect()
}
