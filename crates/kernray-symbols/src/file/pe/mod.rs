//! PE/COFF images, such as UEFI programs. Each is turned into the ELF file that says the same, with
//! the symbols of its PDB or map inside. So it is placed, unwound, cached and bundled like any other.

mod symbols;

use std::path::Path;

use kernray_files::Blob;
use kernray_model::Reason;
use object::build::elf::{Builder, SectionData, SectionId};
use object::{Architecture, Endianness, File, Object, ObjectSection, SectionKind, elf};

use super::{HEAD, kernel_image};
use crate::os::PAGE;
use crate::rejection::{Rejection, reject};

/// Past the headers of the ELF file.
const FIRST_SECTION: u64 = PAGE;

/// Linux's boot images are PE files too.
pub fn looks_like(head: &[u8]) -> bool {
    head.starts_with(b"MZ") && !kernel_image::looks_like(head)
}

/// `blob` is what `path` holds. It is returned as it is, unless it is a PE file with symbols, or
/// the PDB of one.
pub fn as_elf(path: &Path, blob: Blob) -> Result<Blob, Rejection> {
    let head = blob.head(HEAD)?;
    if head.starts_with(b"Microsoft C/C++ MSF") {
        let beside = ["efi", "EFI", "exe", "dll", "sys"].map(|it| path.with_extension(it));
        let converted = |path: &Path| convert(path, &Blob::open_regular(path).ok()?);
        return beside.iter().find_map(|it| converted(it)).map_or_else(
            || {
                reject(
                    Reason::Unreadable,
                    "is a PDB, and the program of its build is not beside it",
                )
            },
            Ok,
        );
    }
    Ok(looks_like(&head).then(|| convert(path, &blob)).flatten().unwrap_or(blob))
}

fn convert(path: &Path, blob: &Blob) -> Option<Blob> {
    let bytes = blob.read(0, blob.len()).ok()?;
    // A unified kernel image is read for the Linux inside it.
    let pe = File::parse(&*bytes).ok().filter(|pe| pe.section_by_name(".linux").is_none())?;
    let symbols = Some(symbols::of(path, &pe)).filter(|symbols| !symbols.is_empty())?;

    let mut elf = Builder::new(Endianness::Little, pe.is_64());
    (elf.header.e_type, elf.header.e_entry) = (elf::ET_EXEC, pe.entry());
    elf.header.e_machine = match pe.architecture() {
        Architecture::X86_64 => elf::EM_X86_64,
        Architecture::I386 => elf::EM_386,
        Architecture::Aarch64 => elf::EM_AARCH64,
        Architecture::Arm => elf::EM_ARM,
        _ => elf::EM_NONE,
    };
    // `@ADDRESS` places the image's base, which is what firmware prints.
    elf.header.e_phoff = elf.file_header_size();
    let base = elf.segments.add();
    (base.p_type, base.p_vaddr) = (elf::PT_LOAD, pe.relative_address_base());

    let (mut code, mut offset) = (Vec::new(), FIRST_SECTION);
    for section in pe.sections() {
        let (name, data) = (section.name_bytes().ok()?, section.data().ok()?);
        let id = add_section(&mut elf, name, elf::SHT_PROGBITS, SectionData::Data(data.into()));
        if !name.starts_with(b".debug") {
            let added = elf.sections.get_mut(id);
            (added.sh_addr, added.sh_offset) = (section.address(), offset);
            added.sh_flags = elf::SHF_ALLOC;
            if section.kind() == SectionKind::Text {
                added.sh_flags |= elf::SHF_EXECINSTR;
                code.push((
                    section.address()..section.address().checked_add(data.len() as u64)?,
                    id,
                ));
            }
        }
        // Any number of sections may claim the same bytes.
        offset =
            Some(offset + data.len() as u64).filter(|&end| end <= FIRST_SECTION + blob.len())?;
    }
    for symbol in symbols {
        if let Some(&(_, section)) = code.iter().find(|(range, _)| range.contains(&symbol.address))
        {
            // A name from a damaged map or PDB can hold a NUL, and one in ELF cannot.
            let name = String::from_utf8_lossy(&symbol.name).replace('\0', "\u{fffd}");
            let added = elf.symbols.add();
            (added.name, added.section) = (name.into_bytes().into(), Some(section));
            (added.st_value, added.st_size) = (symbol.address, symbol.size);
            added.set_st_info(elf::STB_GLOBAL, elf::STT_FUNC);
        }
    }
    if let Ok(Some(pdb)) = pe.pdb_info() {
        let header = [4, 20, 3].map(u32::to_le_bytes).concat();
        let note = [&header[..], b"GNU\0", &pdb.guid(), &pdb.age().to_le_bytes()].concat();
        add_section(&mut elf, b".note.gnu.build-id", elf::SHT_NOTE, SectionData::Note(note.into()));
    }
    add_section(&mut elf, b".symtab", elf::SHT_SYMTAB, SectionData::Symbol);
    add_section(&mut elf, b".strtab", elf::SHT_STRTAB, SectionData::String);
    add_section(&mut elf, b".shstrtab", elf::SHT_STRTAB, SectionData::SectionString);
    elf.set_section_sizes();
    let mut converted = Vec::new();
    elf.write(&mut converted).ok().map(|()| Blob::Memory(converted))
}

fn add_section<'a>(
    elf: &mut Builder<'a>,
    name: &'a [u8],
    kind: elf::SectionType,
    data: SectionData<'a>,
) -> SectionId {
    let section = elf.sections.add();
    (section.name, section.sh_type, section.data) = (name.into(), kind, data);
    section.sh_addralign = if kind == elf::SHT_NOTE { 4 } else { 1 };
    section.id()
}
