//! Debug sections, which are often compressed.

use std::io::Read;

use kernray_files::Compression;
use object::{Endian, elf};

use super::{Elf, Section};

impl Section {
    pub fn is_compressed(&self) -> bool {
        self.flags.contains(elf::SHF_COMPRESSED) || self.name.starts_with(".zdebug_")
    }
}

impl Elf {
    /// A section such as `.debug_frame`, also under the name that old tools compress it to.
    pub fn debug_section(&self, name: &str) -> Option<&Section> {
        let section = self.section(name).or_else(|| self.section(&name.replacen('.', ".z", 1)))?;
        (section.kind != elf::SHT_NOBITS).then_some(section)
    }

    /// Like [`Self::data`], for a section that may be compressed. `None` if it is damaged.
    pub fn uncompressed(&self, section: &Section) -> Option<Vec<u8>> {
        let data = self.data(section)?;
        if !section.is_compressed() {
            return Some(data);
        }
        let (kind, size, packed) = self.compression_header(section, &data)?;
        if size > Compression::limit(section.size) {
            return None;
        }
        let decoder: Box<dyn Read> = match kind {
            elf::ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            elf::ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::with_buffer(packed).ok()?),
            _ => return None,
        };
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size.try_into().ok()?).ok()?;
        (decoder.take(size).read_to_end(&mut bytes).ok()? as u64 == size).then_some(bytes)
    }

    /// The method, the size when uncompressed, and the compressed bytes.
    fn compression_header<'a>(
        &self,
        section: &Section,
        data: &'a [u8],
    ) -> Option<(elf::CompressionType, u64, &'a [u8])> {
        if !section.flags.contains(elf::SHF_COMPRESSED) {
            let (size, packed) = data.strip_prefix(b"ZLIB")?.split_first_chunk()?;
            return Some((elf::ELFCOMPRESS_ZLIB, u64::from_be_bytes(*size), packed));
        }
        let kind = elf::CompressionType(self.endian.read_u32(*data.first_chunk()?));
        Some(if self.bits == 64 {
            (kind, self.endian.read_u64(*data.get(8..)?.first_chunk()?), data.get(24..)?)
        } else {
            (kind, self.endian.read_u32(*data.get(4..)?.first_chunk()?).into(), data.get(12..)?)
        })
    }
}
