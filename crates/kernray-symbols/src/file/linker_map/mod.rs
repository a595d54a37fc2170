//! Symbols from the map file of GNU ld or LLVM's lld (`-Map`), or of a linker for PE files.

mod gnu;
mod lld;
pub mod msvc;
#[cfg(test)]
mod tests;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MapSymbol {
    pub address: u64,
    /// Up to the next symbol or the end of the input section, where the map gives no size. Zero
    /// for what the linker script defines.
    pub size: u64,
    /// C++ names are as the linker printed them, or mangled if taken from a section's name.
    pub name: String,
    pub is_code: bool,
    /// False if the span may cover others: GNU ld does not list static functions.
    pub exact: bool,
}

/// Whether a file's first 4 KiB are those of a map.
pub fn looks_like(head: &str) -> bool {
    let first = first_line(head);
    gnu::is_heading(first) || lld::number_columns(first).is_some() || msvc::looks_like(head)
}

/// The symbols in order of address. Lines that cannot be understood are skipped.
pub fn parse(text: &str) -> Vec<MapSymbol> {
    let map = match lld::number_columns(first_line(text)) {
        Some(columns) => lld::parse(text, columns),
        None if msvc::looks_like(text) => return msvc::parse(text),
        None => gnu::parse(text),
    };
    map.into_symbols()
}

fn first_line(text: &str) -> &str {
    text.trim_start().lines().next().unwrap_or_default()
}

/// What both linkers tell.
#[derive(Default)]
struct Map<'a> {
    symbols: Vec<MapSymbol>,
    outputs: Vec<Section<'a>>,
    assignments: Vec<(u64, Assignment<'a>)>,
}

impl Map<'_> {
    fn into_symbols(mut self) -> Vec<MapSymbol> {
        self.outputs.retain(|output| output.is_code && output.size > 0);
        self.outputs.sort_by_key(|output| output.address);
        for (address, assignment) in self.assignments {
            let before = &self.outputs[..self.outputs.partition_point(|it| it.address <= address)];
            // The end of the code is often the start of the data, so there the name decides.
            let is_code = before.last().is_some_and(|code| {
                address < code.end() || address == code.end() && assignment.name.contains("text")
            });
            self.symbols.push(MapSymbol {
                address,
                size: 0,
                name: assignment.name.to_owned(),
                // A constant such as a stack size can equal an address in the code.
                is_code: is_code && assignment.is_here(),
                exact: true,
            });
        }
        self.symbols.sort_by_key(|symbol| symbol.address);
        self.symbols
    }
}

#[derive(Clone, Copy)]
struct Section<'a> {
    name: &'a str,
    address: u64,
    size: u64,
    is_code: bool,
}

impl<'a> Section<'a> {
    fn output(name: &'a str, address: u64, size: u64) -> Self {
        Self { name, address, size, is_code: holds_code(name).unwrap_or(false) }
    }

    /// An input section of `output`, which becomes code if any of its inputs is.
    fn input(name: &'a str, address: u64, size: u64, output: &mut Self) -> Self {
        let is_code = holds_code(name).or_else(|| holds_code(output.name)).unwrap_or(false);
        output.is_code |= is_code && size > 0;
        Self { name, address, size, is_code }
    }

    fn end(&self) -> u64 {
        self.address.saturating_add(self.size)
    }

    /// From `address` to the next of the sorted `starts`, or to the end of the section.
    fn span(&self, address: u64, starts: &[u64]) -> u64 {
        let next = starts.get(starts.partition_point(|&start| start <= address));
        next.map_or(self.end(), |&next| next.min(self.end())).saturating_sub(address)
    }
}

/// Maps show no section flags, so the name decides. `None` for a name that is not conventional.
fn holds_code(section: &str) -> Option<bool> {
    // To have code copied to RAM without a linker script of one's own, it is put among the data.
    if section.strip_prefix(".data.").and_then(|it| it.split('.').next()).is_some_and(is_ram_code) {
        return Some(true);
    }
    // The first conventional part counts: `.init.text`, `.text.data` and `.rodata.text` all occur.
    let by_part = section.split('.').find_map(|part| match part {
        "text" | "ltext" | "plt" | "iplt" => Some(true),
        "data" | "rodata" | "bss" | "sdata" | "srodata" | "sbss" | "tdata" | "tbss" | "COMMON" => {
            Some(false)
        }
        _ => is_ram_code(part).then_some(true),
    });
    by_part.or(matches!(section, ".init" | ".fini").then_some(true))
}

/// What vendors' SDKs call the sections of functions that run from RAM.
fn is_ram_code(part: &str) -> bool {
    const NAMES: &str = "ramfunc ramfuncs ramfunction ramfunctions ramcode ramtext coderam iram1 \
        itcmtext timecritical fastrun highcode codequickaccess";
    let letters = || part.bytes().filter(|&byte| byte != b'_').map(|it| it.to_ascii_lowercase());
    NAMES.split(' ').any(|name| name.bytes().eq(letters()))
}

/// A linker script's `name = value`, perhaps within `PROVIDE (…)` or the like.
struct Assignment<'a> {
    name: &'a str,
    value: &'a str,
}

impl<'a> Assignment<'a> {
    fn parse(statement: &'a str) -> Option<Self> {
        let wrapped = || {
            let (keyword, rest) = statement.split_once('(')?;
            matches!(keyword.trim(), "PROVIDE" | "PROVIDE_HIDDEN" | "HIDDEN")
                .then_some(rest.strip_suffix(')')?)
        };
        let (name, value) = wrapped().unwrap_or(statement).trim().split_once(" = ")?;
        (name != "." && !name.contains([' ', '(', '<'])).then_some(Self { name, value })
    }

    /// Whether the value is the location counter.
    fn is_here(&self) -> bool {
        matches!(self.value.replace(' ', "").as_str(), "." | "ABSOLUTE(.)")
    }
}

/// The first word, and what follows it with its leading spaces.
fn split_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find(' ').unwrap_or(text.len()))
}
