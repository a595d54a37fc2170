//! Which build a kernel is, where no ELF header says so.

use memchr::memmem;

const NT_GNU_BUILD_ID: u32 = 3;
/// An embedded program, such as the vDSO, has its notes at most this far behind its header.
const PROGRAM_HEAD: usize = 16 << 10;

pub fn release(kernel: &[u8]) -> Option<String> {
    const BANNER: &[u8] = b"Linux version ";
    memmem::find_iter(kernel, BANNER).find_map(|at| {
        let rest = &kernel[at + BANNER.len()..];
        let len = rest.iter().take(65).position(|byte| !byte.is_ascii_graphic())?;
        let is_banner = rest[0].is_ascii_digit() && rest[len..].starts_with(b" (");
        is_banner.then(|| String::from_utf8_lossy(&rest[..len]).into_owned())
    })
}

/// The build id that belongs to no embedded program, if there is just one.
pub fn build_id(kernel: &[u8]) -> Option<&[u8]> {
    let mut programs = memmem::find_iter(kernel, b"\x7fELF").peekable();
    let mut ids = memmem::find_iter(kernel, b"GNU\0").filter_map(|at| {
        while programs.next_if(|program| program + PROGRAM_HEAD < at).is_some() {}
        let is_embedded = programs.peek().is_some_and(|&program| program < at);
        if is_embedded { None } else { note(kernel.get(at.checked_sub(12)?..)?) }
    });
    ids.next().filter(|_| ids.next().is_none())
}

fn note(bytes: &[u8]) -> Option<&[u8]> {
    let ([name_len, len, kind, _name, ..], _) = bytes.as_chunks() else { return None };
    let read = if name_len[0] == 0 { u32::from_be_bytes } else { u32::from_le_bytes };
    match [name_len, len, kind].map(|&word| read(word)) {
        [4, len @ 8..=32, NT_GNU_BUILD_ID] => bytes.get(16..16 + len as usize),
        _ => None,
    }
}
