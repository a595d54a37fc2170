//! Which registers a stub has, from its target description or else from GDB's conventions.

use kernray_model::{Arch, Family};

use crate::vm::{Cpu, Result};

/// Real descriptions have a dozen files at most, and a false one must not go on for ever.
const MOST_FILES: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Register {
    /// In lower case.
    pub name: String,
    pub number: u32,
    pub bytes: usize,
}

#[derive(Default)]
pub struct Description {
    /// As GDB names it, such as `i386:x86-64`.
    pub architecture: Option<String>,
    pub registers: Vec<Register>,
    files: usize,
}

impl Description {
    /// `fetch` gives the text of a file of the description.
    pub fn read(
        &mut self,
        file: &str,
        fetch: &mut dyn FnMut(&str) -> Result<String>,
    ) -> Result<()> {
        self.files += 1;
        let text = without_comments(&fetch(file)?);
        for (tag, after) in text.split('<').filter_map(|element| element.split_once('>')) {
            let number = |name| attribute(tag, name)?.parse::<u16>().ok();
            let named = attribute(tag, "name").zip(number("bitsize"));
            match (tag.split_whitespace().next(), named, attribute(tag, "href")) {
                (Some("architecture"), ..) => self.architecture = Some(after.trim().into()),
                (Some("reg"), Some((name, bits)), _) => self.add(name, bits, number("regnum")),
                (Some("xi:include"), _, Some(file)) if self.files < MOST_FILES => {
                    self.read(file, fetch)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, bits: u16, number: Option<u16>) {
        let next = self.registers.last().map_or(0, |last| last.number + 1);
        let (name, bytes) = (name.to_ascii_lowercase(), usize::from(bits / 8));
        self.registers.push(Register { name, number: number.map_or(next, u32::from), bytes });
    }

    /// What GDB takes a stub to have that does not say.
    pub fn assume(&mut self, arch: Arch) {
        let general = Cpu::general_registers(arch).unwrap_or_default();
        let word = u16::from(arch.bits);
        let mut add = |names: &[&str], bits| names.iter().for_each(|it| self.add(it, bits, None));
        match (arch.family, arch.bits) {
            (Family::X86, 64) => {
                add(&["rax", "rbx", "rcx", "rdx"], word);
                add(&general[4..], word);
                add(&["rip"], word);
                add(&["eflags", "cs"], 32);
            }
            (Family::X86, _) => add(&[general, &["eip", "eflags", "cs"]].concat(), word),
            (Family::Arm, _) => {
                add(&[general, &["pc"]].concat(), word);
                if arch.bits == 32 {
                    add(&["f0", "f1", "f2", "f3", "f4", "f5", "f6", "f7"], 96);
                    add(&["fps"], 32);
                }
                add(&["cpsr"], 32);
            }
            (Family::RiscV, _) => add(&[general, &["pc"]].concat(), word),
            _ => {}
        }
    }

    /// `None` for a machine that cannot be sampled, or is not described.
    pub fn arch(&self) -> Option<Arch> {
        let bits = |name| Some(self.registers.iter().find(|it| it.name == name)?.bytes * 8);
        let has = |name| bits(name).is_some();
        let riscv = |bits| Some(Arch { family: Family::RiscV, bits });
        match self.architecture.as_deref().unwrap_or_default() {
            _ if has("rip") => Some(Arch::X86_64),
            _ if has("eip") => Some(Arch::I386),
            _ if has("cpsr") && has("x30") => Some(Arch::ARM64),
            _ if has("cpsr") || has("xpsr") => Some(Arch::ARM),
            _ if has("zero") && has("tp") => riscv(if bits("pc")? == 64 { 64 } else { 32 }),
            _ if !self.registers.is_empty() => None,
            "i386:x86-64" => Some(Arch::X86_64),
            "aarch64" => Some(Arch::ARM64),
            name => Arch::from_uname(name).filter(|&arch| Cpu::general_registers(arch).is_some()),
        }
    }
}

fn without_comments(text: &str) -> String {
    let mut parts = text.split("<!--");
    let first = parts.next();
    first.into_iter().chain(parts.filter_map(|part| Some(part.split_once("-->")?.1))).collect()
}

fn attribute<'a>(tag: &'a str, name: &str) -> Option<&'a str> {
    let mut pieces = tag.split(['"', '\'']);
    let is_it = |before: &str| {
        before.trim_end_matches([' ', '=']).split_whitespace().next_back() == Some(name)
    };
    std::iter::from_fn(|| pieces.next().zip(pieces.next()))
        .find_map(|(before, value)| is_it(before).then_some(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_run_on_through_included_files_and_skip_comments() {
        let mut fetch = |file: &str| {
            Ok(String::from(match file {
                "target.xml" => r#"<target><xi:include href="a"/><reg name="z" bitsize="8"/>"#,
                _ => {
                    "<!-- <reg name='no' bitsize='8'/> --><reg bitsize='32'\nname='xPSR' regnum='25'/>"
                }
            }))
        };
        let mut description = Description::default();
        description.read("target.xml", &mut fetch).unwrap();
        let register = |name: &str, number, bytes| Register { name: name.into(), number, bytes };
        assert_eq!(description.registers, [register("xpsr", 25, 4), register("z", 26, 1)]);
        assert_eq!(description.arch(), Some(Arch::ARM));
    }

    #[test]
    fn a_file_that_includes_itself_ends() {
        let mut description = Description::default();
        let text = r#"<xi:include href="a"/><xi:include href="a"/>"#;
        description.read("a", &mut |_| Ok(text.into())).unwrap();
        assert_eq!(description.arch(), None);
    }
}
