//! kallsyms, System.map and the output of `nm`: `ADDRESS [SIZE] LETTER NAME [[MODULE]]`.

use kernray_model::Reason;

use super::text::{hex, hex_digits, lines, word};
use crate::rejection::{Rejection, reject};
use crate::table::{SymbolTable, TableBuilder};

struct SymbolLine<'a> {
    address: u64,
    digits: usize,
    size: u64,
    letter: u8,
    name: &'a [u8],
    module: Option<&'a [u8]>,
}

/// `None` for any other line: an undefined symbol, a heading, a shell's prompt.
fn parse_line(line: &[u8]) -> Option<SymbolLine<'_>> {
    if let Some((address, [b' ', letter, b' ', name @ ..])) = line.split_first_chunk::<16>()
        && letter.is_ascii_alphabetic()
        && address[1].is_ascii_hexdigit()
        && name.iter().fold(true, |all, &byte| all & (byte > b' '))
        && let Some(address) = hex(address)
    {
        // Nearly every line of a kernel's list, so it has a fast path.
        return Some(SymbolLine {
            address,
            digits: 16,
            size: 0,
            letter: *letter,
            name,
            module: None,
        });
    }
    let (address, rest) = word(line);
    let (size, (letter, rest)) = match word(rest) {
        (size, rest) if size.len() > 1 => (hex(size)?, word(rest)),
        without_size => (0, without_size),
    };
    let &[letter @ (b'A'..=b'Z' | b'a'..=b'z' | b'?')] = letter else { return None };
    let (name, module) = split_module(rest);
    // `nm -l` puts the source line after a tab.
    let name = name[..memchr::memchr(b'\t', name).unwrap_or(name.len())].trim_ascii_end();
    let (address, digits) = (hex(address)?, hex_digits(address).len());
    (!name.is_empty()).then_some(SymbolLine { address, digits, size, letter, name, module })
}

/// Brackets in a demangled name follow it with no space, or hold more than a module's name.
fn split_module(rest: &[u8]) -> (&[u8], Option<&[u8]>) {
    if let Some(inside) = rest.strip_suffix(b"]")
        && let Some(open) = memchr::memrchr(b'[', inside)
        && let (name @ [.., b' ' | b'\t'], [_, module @ ..]) = inside.split_at(open)
        && !module.is_empty()
        && module.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    {
        return (name, Some(module));
    }
    (rest, None)
}

pub fn looks_like(head: &[u8]) -> bool {
    2 * lines(head).filter_map(parse_line).count() >= lines(head).count().max(1)
}

/// Enough for a file that the user named, which may be mostly undefined symbols or a log.
pub fn has_entries(text: &[u8]) -> bool {
    lines(text).filter_map(parse_line).any(|symbol| symbol.digits >= 4)
}

/// The table, and the word size if the width of the addresses shows it.
pub fn parse(text: &[u8]) -> Result<(SymbolTable, Option<u8>), Rejection> {
    let mut builder = TableBuilder::for_list(text.len());
    let (mut count, mut highest, mut is_padded) = (0, 0, false);
    let (mut narrowest, mut widest) = (usize::MAX, 0);
    for SymbolLine { address, digits, size, letter, name, module } in
        lines(text).filter_map(parse_line)
    {
        (count, highest) = (count + 1, highest.max(address));
        (narrowest, widest) = (narrowest.min(digits), widest.max(digits));
        is_padded |= digits == 16;
        builder.set_module(module);
        builder.add_listed(address, size, letter, name);
    }
    if highest == 0 && count > 1 {
        return reject(
            Reason::AddressesHidden,
            "has zero for every address, as /proc/kallsyms does for a reader who is not root",
        );
    }
    let table = builder.finish();
    if table.is_empty() {
        let is_debians = memchr::memmem::find(text, b"The real System.map is in").is_some();
        let evidence = if is_debians {
            "is Debian's placeholder, with no symbols in it"
        } else {
            "lists no functions"
        };
        return reject(Reason::StubSymbols, evidence);
    }
    let bits = if is_padded {
        Some(64)
    } else {
        ((narrowest, widest) == (8, 8) && highest >= 1 << 31).then_some(32)
    };
    Ok((table, bits))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(line: &str) -> Option<(u64, u64, char, &str, Option<&str>)> {
        let text = |bytes| str::from_utf8(bytes).unwrap();
        parse_line(line.as_bytes())
            .map(|e| (e.address, e.size, e.letter.into(), text(e.name), e.module.map(text)))
    }

    #[test]
    fn reads_each_kind_of_line() {
        assert_eq!(
            fields("bf000a24 t probe\t[virtio_mmio]"),
            Some((0xbf00_0a24, 0, 't', "probe", Some("virtio_mmio")))
        );
        assert_eq!(
            fields("0x00AB 0000002e T operator new[]"),
            Some((0xab, 0x2e, 'T', "operator new[]", None))
        );
        assert_eq!(
            fields("1000 t f() [clone .cold]"),
            Some((0x1000, 0, 't', "f() [clone .cold]", None))
        );
        assert_eq!(fields("1000 d a b\t/src/a.c:3"), Some((0x1000, 0, 'd', "a b", None)));
        assert_eq!(fields("U memcpy"), None);
        assert_eq!(fields("root@board:~# cat /proc/kallsyms"), None);
    }
}
