//! The unwinder: from registers and stack memory to callers.
//!
//! Each source of knowledge, be it a table or the code itself, is turned into the same kind of
//! [`rule`] for one address. [`rules`] ranks and caches them, and [`walk`] follows them.
//! A caller counts only once [`frame`] has proved it by its call.

mod calls;
mod cfi;
mod chain;
mod cortex_m;
mod exidx;
mod expression;
mod frame;
mod orc;
mod rule;
mod rules;
mod scan;
mod walk;

use std::sync::Arc;

use kernray_model::unwind::{Caller, Memory, Registers, StackEnd};
use kernray_model::{LinkAddress, RuntimeAddress, Shift};

pub(crate) use self::chain::prove;
pub(crate) use self::frame::Code;
pub(crate) use self::orc::Orc;
pub(crate) use self::rules::Rules;
pub(crate) use self::walk::{walk, walk_through};
use crate::CodeImage;
use crate::os::Os;

/// The images in one address space, each at its place. Clones share what the images have learnt.
#[derive(Clone, Default)]
pub struct CodeMap {
    images: Vec<(Arc<CodeImage>, Shift)>,
    /// The start of a kernel whose modules and generated code lie around it.
    kernel: Option<(&'static Os, RuntimeAddress)>,
}

impl CodeMap {
    /// Where images overlap, the first one added counts.
    pub fn add(&mut self, image: Arc<CodeImage>, shift: Shift) {
        let os = image.file().os();
        if os.has_modules {
            self.kernel = image.address_of("_stext").map(|start| (os, shift.apply(start)));
        }
        self.images.push((image, shift));
    }

    /// The image whose code holds an address.
    pub fn find(&self, address: RuntimeAddress) -> Option<(&CodeImage, LinkAddress)> {
        let mut places = self.images.iter().map(|(image, shift)| (&**image, shift.undo(address)));
        places.find(|(image, address)| image.contains(*address))
    }

    /// Each place at which an image lies.
    pub fn shifts_of(&self, image: &Arc<CodeImage>) -> impl Iterator<Item = Shift> {
        self.images.iter().filter(|it| Arc::ptr_eq(&it.0, image)).map(|it| it.1)
    }

    /// Appends the callers of `registers.pc`, innermost first. Without images it still follows
    /// frame pointers.
    pub fn unwind(
        &self,
        registers: &Registers,
        memory: &mut dyn Memory,
        callers: &mut Vec<Caller>,
    ) -> StackEnd {
        let may_be_module = |address| {
            self.kernel.is_some_and(|(os, text)| (os.may_be_module)(registers.arch, text, address))
        };
        let locate = |address| match self.find(address) {
            Some((image, address)) => Code::Known(image, address),
            None if may_be_module(address) => Code::WithoutFile,
            None => Code::Unmapped,
        };
        walk(registers, memory, &locate, callers)
    }
}
