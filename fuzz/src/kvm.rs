//! Searches a VMM for its guest's memory, as the KVM method does.

use kernray_capture::vm::kvm::{Context, Doubt, Host, Mapping, Ram, RunPage};

const START: u64 = 0x7f00_0000_0000;

struct Vmm<'a>(&'a [u8]);

impl Host for Vmm<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        crate::guest::copy(self.0, address.wrapping_sub(START), buffer).ok()
    }

    fn is_populated(&self, _: u64) -> bool {
        true
    }
}

/// The memory begins with a vCPU's run page.
pub fn search(memory: &[u8]) -> Option<()> {
    let page = RunPage(*memory.first_chunk()?);
    page.exit_reason();
    let (tables, descriptor) = (page.page_tables(), page.code_descriptor());
    let context = &Context { registers: page.cpu(0)?.registers, tables, descriptor };
    let mut ram = Ram::new(Vmm(memory));
    let range = START..START + memory.len().next_multiple_of(4096) as u64;
    ram.update(&[Mapping { range, is_writable: true, ..Mapping::default() }]);
    // It takes two samples to prove a place.
    for doubt in [Doubt::Incomplete, Doubt::Incomplete, Doubt::Contradicted] {
        ram.learn(context, doubt);
    }
    context
        .translate(context.registers.pc.0, &mut |guest, buffer| ram.read(guest, buffer))
        .map(drop)
}
