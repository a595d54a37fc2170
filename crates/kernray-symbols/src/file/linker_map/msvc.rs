//! The map of Microsoft's linker and of lld-link (`/map`).

use super::MapSymbol;

pub fn looks_like(head: &str) -> bool {
    head.contains("Preferred load address is ")
}

/// When the program was linked, as its PE header has it too.
pub fn timestamp(text: &str) -> Option<u32> {
    let digits = text.split_once("Timestamp is ")?.1.split_whitespace().next()?;
    u32::from_str_radix(digits, 16).ok()
}

/// The functions, in order of address. Each reaches to the next, or to the end of its section.
pub fn parse(text: &str) -> Vec<MapSymbol> {
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    // Each is a section's number and a range of offsets in it.
    let (mut code, mut symbols) = (Vec::new(), Vec::new());
    let mut read = |line: &str| {
        let mut words = line.split_whitespace();
        let (section, offset) = words.next()?.split_once(':')?;
        let (section, offset, second, third) =
            (hex(section)?, hex(offset)?, words.next()?, words.next()?);
        if words.next() == Some("CODE") {
            code.push((section, offset..offset.checked_add(hex(second.strip_suffix('H')?)?)?));
        } else {
            let (_, range) = code.iter().find(|it| it.0 == section && it.1.contains(&offset))?;
            let (address, size) = (hex(third)?, range.end - offset);
            symbols.push(MapSymbol {
                address,
                size,
                name: second.into(),
                is_code: true,
                exact: true,
            });
        }
        Some(())
    };
    text.lines().for_each(|line| _ = read(line));
    symbols.sort_by_key(|symbol| symbol.address);
    let starts: Vec<_> = symbols.iter().map(|symbol| symbol.address).collect();
    for symbol in &mut symbols {
        let next = starts.get(starts.partition_point(|&start| start <= symbol.address));
        symbol.size = next.map_or(symbol.size, |next| symbol.size.min(next - symbol.address));
    }
    symbols
}
