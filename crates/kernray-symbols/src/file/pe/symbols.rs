//! The symbols of a PE file: from its PDB, its own COFF table, or its map.

use std::collections::BTreeMap;
use std::path::Path;

use kernray_files::Blob;
use object::{CodeView, File, LittleEndian, Object, ObjectSymbol, SymbolKind};
use pdb2::{FallibleIterator, PDB, SymbolData};

use crate::file::linker_map::msvc;
use crate::file::text;

pub struct Symbol {
    pub address: u64,
    /// 0 if unknown.
    pub size: u64,
    pub name: Vec<u8>,
}

/// A PDB or map is looked for beside `path`, and must be of the same build.
pub fn of(path: &Path, pe: &File) -> Vec<Symbol> {
    let own = || Some(of_coff(pe)).filter(|symbols| !symbols.is_empty());
    beside_in_pdb(path, pe).or_else(own).or_else(|| beside_in_map(path, pe)).unwrap_or_default()
}

fn of_coff(pe: &File) -> Vec<Symbol> {
    // Assembly leaves out a function's type. A name with a dot is a section's or a local label's.
    let symbols =
        pe.symbols().filter(|it| matches!(it.kind(), SymbolKind::Text | SymbolKind::Data));
    let symbol = |it: object::Symbol| {
        let name = it.name_bytes().ok().filter(|name| !name.starts_with(b"."))?;
        Some(Symbol { address: it.address(), size: 0, name: undecorated(pe, name) })
    };
    symbols.filter_map(symbol).collect()
}

/// On 32-bit x86 the name of every C function gets an underscore.
fn undecorated(pe: &File, name: &[u8]) -> Vec<u8> {
    name.strip_prefix(b"_").filter(|_| !pe.is_64()).unwrap_or(name).into()
}

fn beside_in_pdb(path: &Path, pe: &File) -> Option<Vec<Symbol>> {
    let link = pe.pdb_info().ok()??;
    let linked_as = str::from_utf8(link.path()).ok()?.rsplit(['/', '\\']).next()?;
    let read = |path: &Path| {
        of_pdb(&Blob::open_regular(path).ok()?, &link, pe.relative_address_base()).ok()?
    };
    read(&path.with_extension("pdb")).or_else(|| read(&path.with_file_name(linked_as)))
}

/// `None` if it is of another build.
fn of_pdb(blob: &Blob, link: &CodeView, base: u64) -> pdb2::Result<Option<Vec<Symbol>>> {
    let mut pdb = PDB::open(std::io::Cursor::new(blob.read(0, blob.len())?))?;
    if pdb.pdb_information()?.guid.to_bytes_le() != link.guid() {
        return Ok(None);
    }
    let (addresses, mut functions) = (pdb.address_map()?, BTreeMap::new());
    // A procedure has a size and a plain name, which a public symbol of its address lacks.
    let mut add = |symbol: pdb2::Symbol| {
        let (offset, size, name) = match symbol.parse() {
            Ok(SymbolData::Procedure(it)) => (it.offset, it.len.into(), it.name),
            Ok(SymbolData::Public(it)) => (it.offset, 0, it.name),
            _ => return Ok(()),
        };
        if let Some(address) = offset.to_rva(&addresses).map(|rva| base.wrapping_add(rva.0.into()))
        {
            functions.entry(address).or_insert(Symbol {
                address,
                size,
                name: name.as_bytes().into(),
            });
        }
        Ok(())
    };
    let debug = pdb.debug_information()?;
    let mut modules = debug.modules()?;
    while let Some(module) = modules.next()? {
        if let Some(module) = pdb.module_info(&module)? {
            module.symbols()?.for_each(&mut add)?;
        }
    }
    pdb.global_symbols()?.iter().for_each(&mut add)?;
    Ok(Some(functions.into_values().collect()))
}

fn beside_in_map(path: &Path, pe: &File) -> Option<Vec<Symbol>> {
    let header = match pe {
        File::Pe32(pe) => &pe.nt_headers().file_header,
        File::Pe64(pe) => &pe.nt_headers().file_header,
        _ => return None,
    };
    let map = Blob::open_regular(&path.with_extension("map")).ok()?.into_bytes().ok()?;
    let map = text::with_newlines(&text::decode(map));
    let symbols = msvc::parse(&map).into_iter();
    let symbols = symbols.map(|it| Symbol {
        address: it.address,
        size: it.size,
        name: undecorated(pe, it.name.as_bytes()),
    });
    (msvc::timestamp(&map)? == header.time_date_stamp.get(LittleEndian)).then(|| symbols.collect())
}
