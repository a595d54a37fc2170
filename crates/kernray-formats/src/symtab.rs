//! Writes the symbol table that a kernel embeds, which `docs/formats.md` specifies.

use std::ops::Range;

use kernray_probe::wire::symtab::{BLOCK, HEADER_BYTES, INDEX_ENTRY_BYTES, MAGIC, VERSION};

/// `functions` are in order of address and do not overlap. `None` if the table would pass 4 GiB.
pub fn encode(functions: &[(Range<u64>, String)]) -> Option<Vec<u8>> {
    let count = u32::try_from(functions.len()).ok()?;
    let mut table = [MAGIC, VERSION.to_le_bytes(), count.to_le_bytes()].concat();
    let first_entry = HEADER_BYTES + functions.len().div_ceil(BLOCK) * INDEX_ENTRY_BYTES;
    let mut entries = Vec::new();
    for block in functions.chunks(BLOCK) {
        let mut end = block[0].0.start;
        table.extend(end.to_le_bytes());
        table.extend(u32::try_from(first_entry + entries.len()).ok()?.to_le_bytes());
        for (range, name) in block {
            push_number(&mut entries, range.start - end);
            push_number(&mut entries, range.end - range.start);
            entries.extend(name.bytes().filter(|&byte| byte != 0).chain([0]));
            end = range.end;
        }
    }
    table.extend(entries);
    Some(table)
}

/// Unsigned LEB128.
fn push_number(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

#[cfg(test)]
mod tests {
    use kernray_probe::Symtab;

    use super::*;

    /// Worked out from the specification.
    const VERSION_1: &[u8] = b"KSYM\x01\0\0\0\x02\0\0\0\
        \0\0\x10\0\0\0\0\0\x18\0\0\0\
        \0\x20start\0\
        \x10\x80\x02net::rx\0";

    #[test]
    fn version_1_never_changes() {
        let functions = [(0x10_0000..0x10_0020, "start"), (0x10_0030..0x10_0130, "net::rx")];
        assert_eq!(
            encode(&functions.map(|(range, name)| (range, name.into()))).unwrap(),
            VERSION_1
        );

        let symtab = Symtab::new(VERSION_1).unwrap();
        let name = |address| symtab.function_at(address).map(|function| function.to_string());
        assert_eq!(name(0x10_001f).unwrap(), "start+0x1f");
        assert_eq!(name(0x10_012f).unwrap(), "net::rx+0xff");
        assert_eq!([0xf_ffff, 0x10_0020, 0x10_0130].map(name), [None, None, None]);
    }

    #[test]
    fn a_later_version_is_refused() {
        assert!(Symtab::new(&[b"KSYM\x02", &VERSION_1[5..]].concat()).is_none());
    }
}
