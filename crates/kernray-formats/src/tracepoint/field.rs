//! Where a field lies in a payload, and how to read it.

use super::Kernel;
use crate::perf::cursor::Endian;

/// A C integer type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Int {
    pub size: u8,
    pub signed: bool,
}

impl Int {
    pub const INT: Self = Self { size: 4, signed: true };

    pub const fn unsigned(size: u8) -> Self {
        Self { size, signed: false }
    }

    /// Converts to this type. A signed number has its sign extended to 64 bits.
    #[inline]
    pub fn wrap(self, number: u64) -> u64 {
        let unused = 64 - 8 * u32::from(self.size);
        if self.signed {
            ((number << unused) as i64 >> unused) as u64
        } else {
            number << unused >> unused
        }
    }

    /// The type that C converts both operands to.
    pub fn common(self, other: Self) -> Self {
        let promoted = [self, other].map(|it| if it.size < 4 { Self::INT } else { it });
        let rank = |it: &Self| (it.size, !it.signed);
        std::cmp::max_by_key(promoted[0], promoted[1], rank)
    }

    /// From the words of a type's name. Of typedefs, only the kernel's commonest are known.
    pub fn named<'a>(words: impl IntoIterator<Item = &'a str>, word: u8) -> Option<Self> {
        let (mut size, mut signed, mut longs) = (None, true, 0);
        for name in words {
            match name.trim_start_matches("__") {
                "*" => return Some(Self::unsigned(word)),
                "unsigned" => (size, signed) = (size.or(Some(4)), false),
                "signed" | "int" | "enum" | "pid_t" => size = size.or(Some(4)),
                "char" => size = Some(1),
                "short" => size = Some(2),
                "long" | "ssize_t" => longs += 1,
                "loff_t" | "ktime_t" => size = Some(8),
                "size_t" | "uintptr_t" => (longs, signed) = (1, false),
                "bool" | "_Bool" => (size, signed) = (Some(1), false),
                "gfp_t" | "dev_t" | "uint" => (size, signed) = (Some(4), false),
                other => {
                    if let Some(int) = Self::of_fixed_width(other) {
                        (size, signed) = (Some(int.size), int.signed);
                    }
                }
            }
        }
        let size = [size, Some(word), Some(8)][longs.min(2)]?;
        Some(Self { size, signed })
    }

    /// `u8`, `be16`, `int64_t`
    fn of_fixed_width(name: &str) -> Option<Self> {
        let (kind, bits) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
        let bits = bits.trim_end_matches("_t").parse().ok();
        let size = bits.filter(|bits| matches!(bits, 8u8 | 16 | 32 | 64))? / 8;
        let signed = ["s", "int"].contains(&kind);
        (signed || ["u", "uint", "be", "le"].contains(&kind)).then_some(Self { size, signed })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Storage {
    Scalar,
    /// With a size of 0, it takes the rest of the payload.
    Array,
    /// The field holds the array's length and its offset from the payload's start.
    Dynamic,
    /// The same, with the offset from the field's end.
    Relative,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    offset: u16,
    size: u16,
    storage: Storage,
    endian: Endian,
    /// Its own type, or that of its elements.
    pub(super) int: Int,
    /// An array of plain `char`. One of `unsigned char` often holds binary data.
    pub(super) is_text: bool,
    pub(super) is_pointer: bool,
}

/// The number after `key` in a field's line.
pub(super) fn property(line: &str, key: &str) -> Option<u16> {
    line.split(';').find_map(|part| part.trim().strip_prefix(key))?.trim().parse().ok()
}

impl Field {
    /// `field:char comm[16]; offset:8; size:16; signed:1;` gives `comm` and its field.
    pub(super) fn parse<'a>(line: &'a str, kernel: &Kernel) -> Option<(&'a str, Self)> {
        let declaration =
            line.trim().strip_prefix("field")?.split_once(':')?.1.split(';').next()?;
        let (offset, size) = (property(line, "offset:")?, property(line, "size:")?);
        let (declaration, len) = match declaration.trim().strip_suffix(']') {
            Some(array) => array.split_once('[').map(|(before, len)| (before, Some(len)))?,
            None => (declaration.trim(), None),
        };
        let (kind, name) = declaration.split_at(declaration.rfind([' ', '*'])? + 1);
        let is_pointer = kind.contains('*');
        let words = || kind.split([' ', '[', ']']).chain(is_pointer.then_some("*"));
        let declared = Int::named(words(), kernel.word);
        let storage = match words().next() {
            Some("__data_loc") => Storage::Dynamic,
            Some("__rel_loc") => Storage::Relative,
            _ if len.is_none() && matches!(size, 1 | 2 | 4 | 8) => Storage::Scalar,
            _ => Storage::Array,
        };
        let each = match storage {
            Storage::Scalar => Some(size),
            _ => len.and_then(|len| size.checked_div(len.parse().ok()?)),
        };
        let each = each.filter(|size| matches!(size, 1 | 2 | 4 | 8)).map(|size| size as u8);
        let int = Int {
            size: each.or(declared.map(|it| it.size)).unwrap_or(1),
            signed: property(line, "signed:") == Some(1),
        };
        let is_char = words().any(|it| it == "char") && words().all(|it| it != "unsigned");
        let is_text = storage != Storage::Scalar && !is_pointer && is_char;
        let endian = kernel.endian;
        Some((name, Self { offset, size, storage, endian, int, is_text, is_pointer }))
    }

    pub(super) fn is_array(&self) -> bool {
        self.storage != Storage::Scalar
    }

    /// A signed one has its sign extended. `None` for an array, or if the payload is too short.
    #[inline]
    pub fn number(&self, payload: &[u8]) -> Option<u64> {
        if self.is_array() { None } else { self.read(payload, self.offset.into(), self.int) }
    }

    /// An array of characters, up to its first zero.
    pub fn text<'a>(&self, payload: &'a [u8]) -> Option<&'a [u8]> {
        self.bytes(payload).filter(|_| self.is_array())?.split(|&byte| byte == 0).next()
    }

    pub(super) fn bytes<'a>(&self, payload: &'a [u8]) -> Option<&'a [u8]> {
        let (offset, size) = (usize::from(self.offset), usize::from(self.size));
        let origin = match self.storage {
            Storage::Array if size == 0 => return payload.get(offset..),
            Storage::Scalar | Storage::Array => return payload.get(offset..offset + size),
            Storage::Dynamic => 0,
            Storage::Relative => offset + size,
        };
        let place = self.read(payload, offset, Int::unsigned(4))? as usize;
        payload.get(origin + (place & 0xffff)..)?.get(..place >> 16)
    }

    pub(super) fn element(&self, payload: &[u8], index: u64, int: Int) -> Option<u64> {
        let offset = usize::try_from(index).ok()?.checked_mul(int.size.into())?;
        self.read(self.bytes(payload)?, offset, int)
    }

    #[inline]
    fn read(&self, bytes: &[u8], offset: usize, int: Int) -> Option<u64> {
        let mut bytes = self.endian.cursor(bytes.get(offset..)?);
        Some(int.wrap(match int.size {
            1 => (*bytes.rest().first()?).into(),
            2 => bytes.u16()?.into(),
            4 => bytes.u32()?.into(),
            _ => bytes.u64()?,
        }))
    }
}
