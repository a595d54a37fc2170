//! GNU ld's map, in which indentation tells what a line is:
//!
//! ```text
//! .text           0x00100000       0x54                 an output section
//!  *(.text .text.*)                                     a pattern from the script
//!  .text          0x00100000       0x20 main.o          an input section
//!                 0x00100000                main        a global symbol
//!  .text.a_long_name
//!                 0x00100020       0x34 main.o          an input section, wrapped
//!                 0x00100054                _etext = .  an assignment
//! ```

use rustc_hash::FxHashSet;

use super::{Assignment, Map, MapSymbol, Section, split_word};

const BODY: &str = "Linker script and memory map";
const HEADINGS: [&str; 8] = [
    "Archive member included",
    "As-needed library included",
    "Allocating common symbols",
    "Merging program properties",
    "Discarded input sections",
    "There are no discarded input sections",
    "Memory Configuration",
    BODY,
];

pub fn is_heading(line: &str) -> bool {
    HEADINGS.iter().any(|heading| line.starts_with(heading))
}

pub fn parse(text: &str) -> Map<'_> {
    let mut map = Map::default();
    let mut inputs: Vec<Input> = Vec::new();
    let mut wrapped = None;
    let lines = text.lines().skip_while(|line| !line.starts_with(BODY));
    for line in lines.take_while(|line| !line.starts_with("Cross Reference Table")) {
        let indent = line.len() - line.trim_start().len();
        let (mut heading, mut rest) = (wrapped.take(), line);
        if indent <= 1 {
            let name;
            (name, rest) = split_word(line);
            heading = (!name.is_empty() && !name.contains(['(', '*'])).then_some((indent, name));
            if rest.trim().is_empty() {
                wrapped = heading;
            }
        }
        let Some((address, rest)) = number(rest) else { continue };

        match (heading, number(rest)) {
            (Some((0, name)), Some((size, _))) => {
                map.outputs.push(Section::output(name, address, size));
            }
            (Some((_, name)), Some((size, file))) => {
                let Some(output) = map.outputs.last_mut() else { continue };
                let section = Section::input(name, address, size, output);
                inputs.push(Input { section, file, globals: Vec::new() });
            }
            // Padding, or data written by the script.
            (None, Some(_)) => {}
            (_, None) => {
                if let Some(assignment) = Assignment::parse(rest) {
                    map.assignments.push((address, assignment));
                } else if let Some(input) = inputs.last_mut()
                    && is_symbol(rest)
                    && (input.section.address..=input.section.end()).contains(&address)
                {
                    input.globals.push((address, rest));
                }
            }
        }
    }

    let functions = Functions::of(&inputs);
    map.symbols = inputs.iter().flat_map(|input| input.symbols(&functions)).collect();
    map
}

fn number(text: &str) -> Option<(u64, &str)> {
    let (word, rest) = split_word(text);
    Some((u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()?, rest.trim()))
}

fn is_symbol(text: &str) -> bool {
    let others = [". = ", "ASSERT (", "(size before relaxing)"];
    !text.is_empty() && !others.iter().any(|other| text.starts_with(other))
}

struct Input<'a> {
    section: Section<'a>,
    file: &'a str,
    globals: Vec<(u64, &'a str)>,
}

impl<'a> Input<'a> {
    fn symbols(&self, functions: &Functions) -> Vec<MapSymbol> {
        let Section { address, size, is_code, .. } = self.section;
        if self.globals.is_empty() {
            let Some(name) = self.function().filter(|_| size > 0) else { return Vec::new() };
            // GCC moves a function's rare paths to a second section of the same name.
            let is_part = self.is_cold() && functions.warm.contains(&(self.file, name));
            let name = if is_part { format!("{name}.cold") } else { name.to_owned() };
            let exact = functions.split_files.contains(self.file);
            return vec![MapSymbol { address, size, name, is_code, exact }];
        }

        let mut starts: Vec<u64> = self.globals.iter().map(|&(address, _)| address).collect();
        starts.sort_unstable();
        let exact = self.holds_one_function();
        let symbol = |&(address, name): &(u64, &str)| {
            let size = self.section.span(address, &starts);
            MapSymbol { address, size, name: name.to_owned(), is_code, exact }
        };
        self.globals.iter().map(symbol).collect()
    }

    /// The function that `-ffunction-sections` would give this section's name.
    fn function(&self) -> Option<&'a str> {
        let name = self.section.name.strip_prefix(".text.")?;
        let (group, rest) = name.split_once('.').unwrap_or((name, ""));
        let is_group = matches!(group, "unlikely" | "startup" | "hot" | "exit" | "split");
        Some(if is_group { rest } else { name }).filter(|it| !it.is_empty() && !it.starts_with('.'))
    }

    fn is_cold(&self) -> bool {
        [".text.unlikely.", ".text.split."].iter().any(|group| self.section.name.starts_with(group))
    }

    /// A section's name alone is no proof: people write `.text.boot` by hand.
    fn holds_one_function(&self) -> bool {
        self.function().is_some_and(|function| {
            let is_mangled = function.starts_with("_Z") || function.starts_with("_R");
            (is_mangled || self.globals.iter().any(|&(_, name)| name == function))
                && self.globals.iter().all(|&(address, _)| address == self.section.address)
        })
    }
}

/// What the input sections say about each other.
struct Functions<'a> {
    /// The object files that were compiled with a section for each function.
    split_files: FxHashSet<&'a str>,
    /// The file and name of each function that is not in a section of cold code.
    warm: FxHashSet<(&'a str, &'a str)>,
}

impl<'a> Functions<'a> {
    fn of(inputs: &[Input<'a>]) -> Self {
        let split = inputs.iter().filter(|input| input.holds_one_function());
        let warm = inputs.iter().filter(|input| !input.is_cold());
        Self {
            split_files: split.map(|input| input.file).collect(),
            warm: warm.filter_map(|input| Some((input.file, input.function()?))).collect(),
        }
    }
}
