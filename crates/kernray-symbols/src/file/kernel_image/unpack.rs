//! Finds and decompresses the kernel inside a self-extracting image.
//!
//! Few formats say where their payload is, so it is found by its magic number. The decompressor's
//! own code holds such numbers too; those fail within a few bytes. Every decoder here stops at the
//! end of one stream, as more of the image follows it.

use std::io::Read;

use kernray_files::Compression;

use super::{Error, identity};

const LARGEST_KERNEL: u64 = 1 << 30;
const MOST_ATTEMPTS: usize = 256;
/// Twice the largest dictionary that a kernel is built with.
const MOST_DICTIONARY_KIB: u32 = 256 << 10;
/// A stream that fails after giving this much was no chance match.
const CONVINCING: usize = 4096;

pub fn kernel_in(image: &[u8]) -> Result<Vec<u8>, Error> {
    let mut allowance = Compression::limit(image.len() as u64).min(LARGEST_KERNEL) as usize;
    let mut error = Error::NoKernel;
    let streams = (0..image.len()).filter_map(|at| Some((Codec::detect(&image[at..])?, at)));
    for (codec, at) in streams.take(MOST_ATTEMPTS) {
        let mut output = Vec::new();
        let result = codec.decode(&image[at..], &mut output, allowance);
        allowance = allowance.checked_sub(output.len()).ok_or(Error::TooLarge)?;
        match result {
            Some(()) if identity::release(&output).is_some() => return Ok(output),
            None if output.len() >= CONVINCING && error == Error::NoKernel => {
                error = Error::Damaged(codec.name());
            }
            _ => {}
        }
    }
    Err(error)
}

#[derive(Clone, Copy)]
enum Codec {
    Gzip,
    Xz,
    Zstd,
    Lz4,
    Lzma,
    Bzip2,
    Lzo,
}

impl Codec {
    fn detect(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0x02, 0x21, 0x4c, 0x18, ..] => Some(Self::Lz4),
            // No magic, but the usual properties, a round dictionary, and an unknown or sane size.
            [0x5d | 0x6d, 0, 0, _, _, _, _, _, _, 0xff, 0xff, 0xff, 0xff, 0, ..]
            | [0x5d | 0x6d, 0, 0, _, _, _, _, _, _, 0, 0, 0, 0, 0, ..] => Some(Self::Lzma),
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => Some(Self::Bzip2),
            [0x89, b'L', b'Z', b'O', 0, b'\r', b'\n', 0x1a, b'\n', ..] => Some(Self::Lzo),
            _ => Compression::detect(bytes).map(|compression| match compression {
                Compression::Gzip => Self::Gzip,
                Compression::Xz => Self::Xz,
                Compression::Zstd => Self::Zstd,
            }),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Xz => "xz",
            Self::Zstd => "zstd",
            Self::Lz4 => "LZ4",
            Self::Lzma => "LZMA",
            Self::Bzip2 => "bzip2",
            Self::Lzo => "LZO",
        }
    }

    /// Stops early once `output` is longer than `limit`.
    fn decode(self, input: &[u8], output: &mut Vec<u8>, limit: usize) -> Option<()> {
        use lzma_rust2::{LzmaReader, XzReader};
        let decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::GzDecoder::new(input)),
            Self::Xz => Box::new(XzReader::new_mem_limit(input, false, MOST_DICTIONARY_KIB)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input).ok()?.single_frame()),
            Self::Lzma => {
                Box::new(LzmaReader::new_mem_limit(input, MOST_DICTIONARY_KIB, None).ok()?)
            }
            Self::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(input)),
            Self::Lz4 => return lz4(input, output, limit),
            Self::Lzo => return lzop(input, output, limit),
        };
        decoder.take(limit as u64 + 1).read_to_end(output).ok().map(drop)
    }
}

/// LZ4's legacy frame: blocks of 8 MiB, with no end mark.
fn lz4(mut input: &[u8], output: &mut Vec<u8>, limit: usize) -> Option<()> {
    const BLOCK: usize = 8 << 20;
    let _magic = take::<4>(&mut input)?;
    while output.len() <= limit && !input.is_empty() {
        let packed = u32::from_le_bytes(take(&mut input)?) as usize;
        // Linux appends the total size, which is all that ends a stream of full blocks.
        if packed == output.len() {
            break;
        }
        let (packed, start) = (input.split_off(..packed)?, output.len());
        output.resize(start + BLOCK, 0);
        let len = lz4_flex::block::decompress_into(packed, &mut output[start..]).ok();
        output.truncate(start + len.unwrap_or(0));
        if len? < BLOCK {
            break;
        }
    }
    Some(())
}

/// The file format of `lzop` 1.0 and later.
fn lzop(mut input: &[u8], output: &mut Vec<u8>, limit: usize) -> Option<()> {
    const UNPACKED_CHECKSUMS: u32 = 0x101;
    const PACKED_CHECKSUMS: u32 = 0x202;
    let number = |input: &mut &[u8]| take(input).map(u32::from_be_bytes);

    let _magic_versions_and_method = take::<17>(&mut input)?;
    let flags = number(&mut input)?;
    let [_mode_and_time @ .., name_len] = take::<13>(&mut input)?;
    let _name_and_checksum = input.split_off(..usize::from(name_len) + 4)?;

    let mut buffer = vec![0; 256 << 10];
    while output.len() <= limit {
        let block = buffer.get_mut(..number(&mut input)? as usize)?;
        if block.is_empty() {
            break;
        }
        let packed = number(&mut input)? as usize;
        let is_stored = packed == block.len();
        let checksums = flags & (UNPACKED_CHECKSUMS | if is_stored { 0 } else { PACKED_CHECKSUMS });
        input.split_off(..4 * checksums.count_ones() as usize)?;
        let packed = input.split_off(..packed)?;
        if is_stored {
            block.copy_from_slice(packed);
        } else if lzo::decompress_into(packed, block).ok()? != block.len() {
            return None;
        }
        output.extend_from_slice(block);
    }
    Some(())
}

fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}
