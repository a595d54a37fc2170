//! DWARF call-frame information, from `.eh_frame` or `.debug_frame`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, RegisterRule,
    RunTimeEndian, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};
use kernray_model::LinkAddress;
use kernray_model::arch::CpuSpec;
use kernray_model::unwind::Registers;

use super::rule::{Base, Rule, Value};
use crate::elf::Elf;

type Slice<'a> = EndianSlice<'a, RunTimeEndian>;

pub struct Cfi {
    bytes: Vec<u8>,
    is_eh_frame: bool,
    endian: RunTimeEndian,
    cpu: &'static CpuSpec,
    word: u8,
    vendor: Vendor,
    bases: BaseAddresses,
    /// Each function's addresses and the offset of its entry, in order of address.
    functions: Vec<(Range<u64>, usize)>,
}

impl Cfi {
    pub fn all_in(elf: &Elf) -> impl Iterator<Item = Self> {
        [".eh_frame", ".debug_frame"].into_iter().filter_map(|name| {
            let (section, cpu) = (elf.debug_section(name)?, elf.arch()?.cpu()?);
            let mut cfi = Self {
                bytes: elf.uncompressed(section)?,
                is_eh_frame: name == ".eh_frame",
                endian: elf.dwarf_endian(),
                cpu,
                word: elf.bits / 8,
                // Only arm64 has pointer authentication, and the opcode that goes with it.
                vendor: if cpu.has_pointer_auth { Vendor::AArch64 } else { Vendor::Default },
                bases: BaseAddresses::default().set_eh_frame(section.address.0),
                functions: Vec::new(),
            };
            cfi.functions = match cfi.is_eh_frame {
                true => cfi.index(&cfi.eh_frame()),
                false => cfi.index(&cfi.debug_frame()),
            };
            Some(cfi)
        })
    }

    /// The extent of the entry that covers an address.
    pub fn function(&self, address: LinkAddress) -> Option<Range<LinkAddress>> {
        let (range, _) = self.entry(address.0)?;
        Some(LinkAddress(range.start)..LinkAddress(range.end))
    }

    pub fn rule(&self, address: LinkAddress) -> Option<Rule> {
        let &(_, offset) = self.entry(address.0)?;
        match self.is_eh_frame {
            true => self.rule_in(&self.eh_frame(), offset, address.0),
            false => self.rule_in(&self.debug_frame(), offset, address.0),
        }
    }

    fn entry(&self, address: u64) -> Option<&(Range<u64>, usize)> {
        let after = self.functions.partition_point(|(range, _)| range.start <= address);
        self.functions[..after].last().filter(|(range, _)| range.contains(&address))
    }

    fn eh_frame(&self) -> EhFrame<Slice<'_>> {
        let mut section = EhFrame::new(&self.bytes, self.endian);
        section.set_address_size(self.word);
        section.set_vendor(self.vendor);
        section
    }

    fn debug_frame(&self) -> DebugFrame<Slice<'_>> {
        let mut section = DebugFrame::new(&self.bytes, self.endian);
        section.set_address_size(self.word);
        section.set_vendor(self.vendor);
        section
    }

    fn index<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S) -> Vec<(Range<u64>, usize)> {
        let mut functions = Vec::new();
        let mut entries = section.entries(&self.bases);
        while let Ok(Some(entry)) = entries.next() {
            // A linker leaves the entries of the functions that it discarded at address 0.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(S::cie_from_offset)
                && fde.initial_address() != 0
                && fde.len() > 0
            {
                functions.push((fde.initial_address()..fde.end_address(), fde.offset()));
            }
        }
        functions.sort_by_key(|(range, _)| range.start);
        functions
    }

    fn rule_in<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        offset: usize,
        address: u64,
    ) -> Option<Rule> {
        let fde = section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row = fde.unwind_info_for_address(section, &self.bases, &mut context, address).ok()?;

        let code = |code: &UnwindExpression<usize>| Some(code.get(section).ok()?.0.slice().into());
        let base = |register: gimli::Register| Some(Base::Register(self.number(register.0)?));
        let value = |register, rule: &RegisterRule<usize>| {
            Some(match rule {
                RegisterRule::SameValue => Value::Sum(base(register)?, 0),
                RegisterRule::Offset(offset) => Value::At(Base::Cfa, *offset),
                RegisterRule::ValOffset(offset) => Value::Sum(Base::Cfa, *offset),
                RegisterRule::Register(other) => Value::Sum(base(*other)?, 0),
                RegisterRule::Expression(address) => Value::AtExpression(code(address)?),
                RegisterRule::ValExpression(value) => Value::Expression(code(value)?),
                _ => Value::Unknown,
            })
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Value::Sum(base(*register)?, *offset)
            }
            CfaRule::Expression(value) => Value::Expression(code(value)?),
        };
        // In `.debug_frame`, LLVM gives all functions of a file the return column of the first.
        let column = (self.cpu.roles.link.map(|_| gimli::Register(self.cpu.pc.into())))
            .filter(|&pc| row.register(pc).is_some())
            .unwrap_or(fde.cie().return_address_register());
        let pc = value(column, &row.register(column).unwrap_or(RegisterRule::SameValue))?;
        let restored = row.registers().filter_map(|(register, rule)| {
            let number = self.number(register.0).filter(|&it| it < Registers::COUNT)?;
            let is_kept = *rule == RegisterRule::SameValue;
            Some((number, value(*register, rule).filter(|_| !is_kept)?))
        });
        let is_interrupt = fde.is_signal_trampoline() || !self.could_be_call(column.0, &pc);
        let above = self.cpu.cfa_above_stack;
        let stack = (above != 0).then_some((self.cpu.roles.stack, Value::Sum(Base::Cfa, -above)));
        Some(Rule { cfa, pc, restored: stack.into_iter().chain(restored).collect(), is_interrupt })
    }

    /// Our number for a column's register.
    fn number(&self, column: u16) -> Option<u8> {
        if self.cpu.link_columns.contains(&column) {
            self.cpu.roles.link
        } else {
            column.try_into().ok()
        }
    }

    /// LLVM leaves `.cfi_signal_frame` out of `.debug_frame`, but an interrupt's frame also shows in
    /// where it has the program counter.
    fn could_be_call(&self, column: u16, pc: &Value) -> bool {
        match (self.cpu.roles.link, pc) {
            (Some(_), _) => {
                self.number(column).is_some_and(|it| usize::from(it) < self.cpu.general.len())
            }
            (None, &Value::At(Base::Cfa, at)) => at == -i64::from(self.word),
            (None, _) => true,
        }
    }
}
