//! Symbols from a Linux kernel as it is booted: compressed, stripped, or not even ELF.
//!
//! Such a kernel still carries kallsyms, the table from which it prints its own backtraces. No
//! header points to it and its layout changes between versions, so each part is found by its
//! shape and believed only if the rest of the image agrees.

mod addresses;
mod container;
mod identity;
mod kallsyms;
mod layout;
mod pointers;
#[cfg(test)]
mod tests;
mod unpack;

use std::borrow::Cow;

use kernray_model::{BuildId, Family};
use object::{File, Object};

use self::addresses::Origin;
use self::container::Container;
pub use self::identity::{build_id, release};
pub use self::kallsyms::is_in as has_tokens;

pub struct KernelImage {
    pub family: Option<Family>,
    pub bits: u8,
    /// The kernel's own GNU note. `None` if it cannot be told from those of embedded programs.
    pub build_id: Option<BuildId>,
    /// As `uname -r` prints it.
    pub release: Option<String>,
    /// In order of address.
    pub symbols: Vec<KernelSymbol>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelSymbol {
    /// At link time, unless it was read from memory.
    pub address: u64,
    /// The letter that `nm` prints.
    pub kind: u8,
    pub name: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it holds no Linux kernel")]
    NoKernel,
    #[error("the kernel in it is compressed with {0}, and that data is damaged or cut short")]
    Damaged(&'static str),
    #[error("it decompresses to more than any kernel does")]
    TooLarge,
    #[error("the kernel has no symbol table; it was probably built without CONFIG_KALLSYMS")]
    NoTable,
    #[error(
        "the kernel's symbol table is damaged, or laid out in a way that kernray does not know"
    )]
    BadTable,
}

/// Whether a file's first 4 KiB are those of a bootable kernel. False for ELF.
pub fn looks_like(head: &[u8]) -> bool {
    Container::detect(head).is_some()
}

/// Reads a file that [`looks_like`] a kernel, or a stripped `vmlinux`.
pub fn read(image: &[u8]) -> Result<KernelImage, Error> {
    let outer = Container::detect(image);
    let unpacked = unpacked(image)?;

    let elf = File::parse(&*unpacked).ok();
    let (symbols, layout) = kallsyms::read(&unpacked, Origin::File(elf.as_ref()))?;
    let family = match &elf {
        // `e_machine` is at the same offset in both classes.
        Some(_) => {
            layout.number(&unpacked, 18, 2).and_then(|it| Family::from_elf_machine(it as u16))
        }
        None => [Container::detect(&unpacked), outer].into_iter().find_map(|it| it?.family()),
    };
    let build_id =
        elf.and_then(|elf| elf.build_id().ok()?).or_else(|| identity::build_id(&unpacked));
    let (build_id, release) = (build_id.and_then(BuildId::new), release(&unpacked));
    Ok(KernelImage { family, bits: layout.bits(), build_id, release, symbols })
}

/// The symbols of a running kernel, at their run-time addresses. `memory` lay at `start` and holds
/// the table, and `code` is any address in the kernel's code.
pub fn read_loaded(memory: &[u8], start: u64, code: u64) -> Result<Vec<KernelSymbol>, Error> {
    Ok(kallsyms::read(memory, Origin::Memory { start, code })?.0)
}

/// The kernel itself: an ELF file, or its memory from `_text` on.
pub fn unpacked(image: &[u8]) -> Result<Cow<'_, [u8]>, Error> {
    let body = Container::detect(image).map_or(image, |container| container.body(image));
    if is_unpacked(body) { Ok(body.into()) } else { unpack::kernel_in(body).map(Cow::Owned) }
}

/// A kernel must not be searched for compressed data: its initramfs may hold another kernel. The
/// banner alone proves nothing, as LZ4 and LZO leave text readable.
fn is_unpacked(bytes: &[u8]) -> bool {
    match Container::detect(bytes) {
        Some(Container::Arm64 | Container::RiscV) => true,
        Some(Container::BzImage | Container::ZImage | Container::EfiZboot) => false,
        _ => File::parse(bytes).is_ok() && release(bytes).is_some() || kallsyms::is_in(bytes),
    }
}
