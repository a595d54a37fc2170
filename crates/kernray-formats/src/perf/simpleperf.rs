//! What Android's simpleperf adds to perf.data: records of its own, and the sampled functions of
//! each file. `record.h`, `record_file_format.h` and `record_file.proto` in its source define them.

use kernray_model::{Image, ImageKind, ListedFunction, ListedFunctions, Mapping, RuntimeAddress};
use rustc_hash::FxHashMap;

use super::cursor::{Cursor, Endian};
use super::history::{HOST, History};
use super::images;

pub mod kind {
    pub const KALLSYMS: u32 = 32769;
    /// The next part of a record that is too long for perf to pass over.
    pub const SPLIT: u32 = 32772;
    pub const SPLIT_END: u32 = 32773;
    pub const EVENT_IDS: u32 = 32774;
    pub const TRACING_DATA: u32 = 32777;
    pub const LAST: u32 = 32778;
}

pub const FILES: u64 = 128;
/// The same as [`FILES`], in Protocol Buffers.
pub const FILES_2: u64 = 132;
/// Among a map's protection bits: its symbols are at run-time addresses.
pub const JIT_SYMFILE: u32 = 0x4000;

const KERNEL: u64 = 0;
const MODULE: u64 = 1;
const ELF: u64 = 2;
const DEX: u64 = 3;

#[derive(Default)]
pub struct File {
    path: String,
    kind: u64,
    /// The link-time address of its first code, and how far that is into the file or module.
    min_vaddr: u64,
    offset_of_min_vaddr: Option<u64>,
    functions: Vec<ListedFunction>,
}

/// Up to the first that is malformed.
pub fn files(feature: u64, mut section: Cursor) -> impl Iterator<Item = File> {
    std::iter::from_fn(move || {
        let len = section.u32()?;
        let body = section.endian().cursor(section.take(len.into())?);
        if feature == FILES { File::parse(body) } else { Some(File::parse_protobuf(body.rest())) }
    })
}

pub fn functions(files: Vec<File>, history: &History) -> ListedFunctions {
    let mut by_path = FxHashMap::<&str, Vec<&Mapping>>::default();
    for mapping in history.mappings.iter().filter(|_| !files.is_empty()) {
        by_path.entry(&history.images[mapping.image].path).or_default().push(mapping);
    }
    let mut listed = FxHashMap::<String, Vec<ListedFunction>>::default();
    for mut file in files {
        if file.kind == KERNEL {
            // This is from kallsyms, so it has the functions of modules too.
            for function in file.functions {
                let module = history.in_kernel(HOST, RuntimeAddress(function.start), u64::MAX);
                let path = module.map_or(images::KERNEL, |it| &history.images[it.image].path);
                listed.entry(path.into()).or_default().push(function);
            }
        } else if let Some(mappings) = by_path.get(&*file.path)
            && let Some(bias) = file.bias(&history.images[mappings[0].image], mappings)
        {
            file.functions.iter_mut().for_each(|it| it.start = it.start.wrapping_add(bias));
            listed.entry(file.path).or_default().extend(file.functions);
        }
    }
    listed.retain(|_, functions| !functions.is_empty());
    listed.into()
}

impl File {
    fn parse(mut body: Cursor) -> Option<Self> {
        let (path, kind, min_vaddr) = (body.c_string(), body.u32()?.into(), body.u64()?);
        let function = |body: &mut Cursor| {
            Some(ListedFunction {
                start: body.u64()?,
                size: body.u32()?.into(),
                name: body.c_string(),
            })
        };
        let functions = (0..body.u32()?).map(|_| function(&mut body)).collect::<Option<_>>()?;
        Some(Self {
            path,
            kind,
            min_vaddr,
            offset_of_min_vaddr: body.u64().filter(|&it| it != u64::MAX),
            functions,
        })
    }

    fn parse_protobuf(message: &[u8]) -> Self {
        let mut file = Self::default();
        for (number, value, bytes) in fields(message) {
            match number {
                1 => file.path = String::from_utf8_lossy(bytes).into(),
                2 => file.kind = value,
                3 => file.min_vaddr = value,
                4 => {
                    let mut function = ListedFunction::default();
                    for (number, value, bytes) in fields(bytes) {
                        match number {
                            1 => function.start = value,
                            2 => function.size = value,
                            3 => function.name = String::from_utf8_lossy(bytes).into(),
                            _ => {}
                        }
                    }
                    file.functions.push(function);
                }
                6 | 7 => {
                    let offset = fields(bytes).find(|&(number, ..)| number == 1);
                    file.offset_of_min_vaddr = Some(offset.map_or(0, |(_, value, _)| value));
                }
                _ => {}
            }
        }
        file
    }

    /// What turns its functions' addresses into those that an image's frames have.
    fn bias(&self, image: &Image, mappings: &[&Mapping]) -> Option<u64> {
        let first_code = match (self.kind, &image.kind) {
            (DEX, ImageKind::Program { .. }) => return Some(0),
            // A map with `JIT_SYMFILE` is given its address as its offset.
            (ELF, ImageKind::Program { offset, .. }) if offset.0 == image.range.start.0 => {
                return Some(0);
            }
            // Early versions leave the offset out, and count from the start of the code's map.
            (ELF, ImageKind::Program { .. } | ImageKind::Vdso) => {
                self.offset_of_min_vaddr.or_else(|| {
                    let offsets = mappings.iter().filter_map(|it| Some(it.offset?.0));
                    offsets.min_by_key(|&offset| (offset != self.min_vaddr, offset))
                })?
            }
            (MODULE, ImageKind::Module) => {
                image.range.start.0.checked_add(self.offset_of_min_vaddr?)?
            }
            _ => return None,
        };
        Some(first_code.wrapping_sub(self.min_vaddr))
    }
}

/// Each field's number, with its varint or its bytes. These messages have no other wire types.
fn fields(message: &[u8]) -> impl Iterator<Item = (u64, u64, &[u8])> {
    let mut cursor = Endian::Little.cursor(message);
    let varint = |cursor: &mut Cursor| {
        let len = cursor.rest().iter().take(10).position(|&byte| byte < 0x80)?;
        let bytes = cursor.take(len as u64 + 1)?.iter().rev();
        Some(bytes.fold(0, |value: u64, &byte| value << 7 | u64::from(byte & 0x7f)))
    };
    std::iter::from_fn(move || {
        let (key, value) = (varint(&mut cursor)?, varint(&mut cursor)?);
        match key & 7 {
            0 => Some((key >> 3, value, &[][..])),
            2 => Some((key >> 3, 0, cursor.take(value)?)),
            _ => None,
        }
    })
}
