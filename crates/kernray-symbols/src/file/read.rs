//! Reads a symbol file with the parser for its kind.

use std::path::Path;

use kernray_files::Blob;
use kernray_model::{Arch, BuildId, Reason};

use super::load_addresses::LoadAddresses;
use super::{HEAD, Kind, SymbolFile, kernel_image, linker_map, list, pe, perf_map, text};
use crate::code::BootImage;
use crate::elf::Elf;
use crate::rejection::{Rejection, reject};
use crate::table::{SymbolBinding, SymbolTable, TableBuilder};

impl SymbolFile {
    pub fn listing(path: &Path, table: SymbolTable) -> Self {
        Self { path: path.into(), table: table.into(), ..Self::default() }
    }

    /// The symbols of a running Linux or one of its modules.
    pub fn in_memory(arch: Arch, build_id: Option<BuildId>, table: SymbolTable) -> Self {
        let (kind, bits, family) = (Kind::KernelImage, Some(arch.bits), Some(arch.family));
        Self { kind, bits, family, build_id, table: table.into(), ..Self::default() }
    }

    /// Like [`Self::read`], but a boot image can later be unpacked for its code.
    pub fn read_keeping_code(path: &Path, blob: Blob) -> Result<Self, Rejection> {
        let file = Self::read(path, blob.clone())?;
        let is_packed = file.kind == Kind::KernelImage && file.elf.is_none();
        Ok(Self { boot_image: is_packed.then(|| BootImage::new(blob)), ..file })
    }

    /// `blob` is what `path` holds.
    pub fn read(path: &Path, blob: Blob) -> Result<Self, Rejection> {
        let blob = pe::as_elf(path, blob.decompressed()?)?;
        let mut file = Self { path: path.into(), ..Self::default() };
        let head = blob.head(HEAD)?;
        match Kind::of(&head) {
            Some(Kind::Elf) => file.read_elf(Elf::parse(blob)?)?,
            Some(Kind::KernelImage) => file.read_kernel_image(&blob.into_bytes()?)?,
            _ if head.is_empty() => {
                return reject(
                    Reason::StubSymbols,
                    "is empty (`scp` copies /proc/kallsyms as empty; `cat` does not)",
                );
            }
            _ if head.starts_with(b"PERFILE2") => {
                return reject(Reason::Unreadable, "is a recording, not a symbol file");
            }
            _ if pe::looks_like(&head) => {
                let evidence = "has no symbols, and no PDB or map of its build is beside it";
                file.read_kernel_image(&blob.into_bytes()?)
                    .or(reject(Reason::Stripped, evidence))?
            }
            // A raw kernel has no signature on some architectures.
            None if text::decode(head).contains(&0) => {
                file.read_kernel_image(&blob.into_bytes()?).or(unknown_kind())?
            }
            _ => file.read_text(&text::decode(blob.into_bytes()?))?,
        }
        Ok(file)
    }

    fn read_elf(&mut self, elf: Elf) -> Result<(), Rejection> {
        if elf.looks_like_linux() && !elf.has_full_symbols() {
            self.read_kernel_image(&elf.bytes()?)?;
        } else {
            self.kind = Kind::Elf;
            self.release =
                elf.module_info("vermagic").and_then(|magic| Some(magic.split(' ').next()?.into()));
        }
        (self.bits, self.family, self.build_id) = (Some(elf.bits), elf.family, elf.build_id);
        self.elf = Some(elf);
        Ok(())
    }

    fn read_kernel_image(&mut self, bytes: &[u8]) -> Result<(), Rejection> {
        let image = kernel_image::read(bytes)
            .or_else(|error| reject(Reason::Stripped, format!("gives no symbols: {error}")))?;
        let mut builder = TableBuilder::default();
        for symbol in &image.symbols {
            builder.add_listed(symbol.address, 0, symbol.kind, symbol.name.as_bytes());
        }
        self.kind = Kind::KernelImage;
        self.family = image.family;
        (self.bits, self.release) = (Some(image.bits), image.release);
        self.build_id = image.build_id;
        self.table = builder.finish().into();
        Ok(())
    }

    fn read_text(&mut self, text: &[u8]) -> Result<(), Rejection> {
        let kind = Kind::of_text(text).or_else(|| list::has_entries(text).then_some(Kind::List));
        self.kind = kind.map_or_else(unknown_kind, Ok)?;
        let table = match self.kind {
            Kind::PerfMap => perf_map::parse(text),
            Kind::LinkerMap => {
                let mut builder = TableBuilder::default();
                for symbol in linker_map::parse(&text::with_newlines(text)) {
                    if symbol.is_code && symbol.size > 0 {
                        self.omits_statics |= !symbol.exact;
                        builder.add_code(
                            symbol.address,
                            symbol.size,
                            symbol.name.as_bytes(),
                            SymbolBinding::Global,
                        );
                    } else {
                        builder.add_absolute(symbol.address, symbol.name.as_bytes());
                    }
                }
                builder.finish()
            }
            Kind::LoadAddresses => {
                self.load_addresses = LoadAddresses::parse(text);
                SymbolTable::default()
            }
            _ => {
                let (table, bits) = list::parse(text)?;
                (self.bits, self.family) = (bits, table.landmarks.family);
                table
            }
        };
        self.table = table.into();
        Ok(())
    }
}

fn unknown_kind<T>() -> Result<T, Rejection> {
    reject(
        Reason::Unreadable,
        "is no ELF file, kernel image, kallsyms, System.map, nm output or linker map",
    )
}
