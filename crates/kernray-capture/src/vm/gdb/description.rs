//! Which registers a stub has, from its target description or else from GDB's conventions.

use kernray_model::{Arch, Family};
use quick_xml::Reader;
use quick_xml::events::Event;

use crate::vm::Result;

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
        let text = fetch(file)?;
        // A pull parser, as stubs use `xi:` without declaring it and do not always close their tags.
        let mut reader = Reader::from_str(&text);
        reader.config_mut().check_end_names = false;
        reader.config_mut().allow_unmatched_ends = true;
        reader.config_mut().allow_dangling_amp = true;
        let mut is_in_architecture = false;
        while let Some(event) = reader.read_event().ok().filter(|event| *event != Event::Eof) {
            if let (true, Event::Text(name)) = (is_in_architecture, &event) {
                self.architecture = Some(String::from_utf8_lossy(name).trim().into());
            }
            is_in_architecture =
                matches!(&event, Event::Start(tag) if tag.name().0 == b"architecture");
            let (Event::Start(tag) | Event::Empty(tag)) = event else { continue };
            let attribute =
                |name| String::from_utf8(tag.try_get_attribute(name).ok()??.value.into()).ok();
            let number = |name| attribute(name)?.parse::<u16>().ok();
            match (tag.name().0, attribute("name").zip(number("bitsize")), attribute("href")) {
                (b"reg", Some((name, bits)), _) => self.add(&name, bits, number("regnum")),
                (b"xi:include", _, Some(file)) if self.files < MOST_FILES => {
                    self.read(&file, fetch)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, bits: u16, number: Option<u16>) {
        let next = self.registers.last().map_or(0, |last| last.number + 1);
        let (name, bytes) = (name.to_ascii_lowercase(), usize::from(bits.div_ceil(8)));
        self.registers.push(Register { name, number: number.map_or(next, u32::from), bytes });
    }

    /// Takes the registers to be in GDB's default order, and returns whose they are. `general_len`
    /// is the number of bytes that `g` gives.
    pub fn assume(&mut self, arch: Arch, general_len: usize) -> Arch {
        // A 64-bit Bochs has 64-bit registers whatever it runs. In gdbsx the last seven are too.
        const BOCHS: usize = 17 * 8 + 7 * 4;
        const GDBSX: usize = 24 * 8;
        // QEMU's MIPS registers are as wide as the machine's, whatever the kernel.
        const MIPS64: usize = 73 * 8;
        let is_wide = (arch, general_len) == (Arch::I386, BOCHS)
            || (arch.family, general_len) == (Family::Mips, MIPS64);
        let arch = if is_wide { Arch { bits: 64, ..arch } } else { arch };
        for &(names, bits) in arch.cpu().map_or(&[][..], |cpu| cpu.gdb_order) {
            let bits = if (arch, general_len) == (Arch::X86_64, GDBSX) { 64 } else { bits };
            names.iter().for_each(|name| self.add(name, bits, None));
        }
        arch
    }

    /// probe-rs and Renode call RISC-V's registers `x0` to `x31`, and others go by the ABI's names.
    pub fn name_numbered_registers(&mut self, fallback: Option<Arch>) {
        let arch = self.architecture.as_deref().map_or(fallback, Arch::from_uname);
        let general = arch.and_then(Arch::cpu).map_or(&[][..], |cpu| cpu.general);
        for register in self.registers.iter_mut().filter(|_| general.first() == Some(&"zero")) {
            let number = register.name.strip_prefix('x').and_then(|it| it.parse::<usize>().ok());
            if let Some(&name) = number.and_then(|number| general.get(number)) {
                register.name = name.into();
            }
        }
    }

    /// `None` for a machine that cannot be sampled, or is not described.
    pub fn arch(&self) -> Option<Arch> {
        if self.registers.is_empty() {
            return Arch::from_uname(self.architecture.as_ref()?).filter(|it| it.cpu().is_some());
        }
        let register = |name: &str| self.registers.iter().find(|it| it.name == name);
        let bits = |name: &str| Some(8 * register(name)?.bytes as u64);
        let is_its = |arch: &Arch| arch.cpu().is_some_and(|cpu| (cpu.matches_description)(&bits));
        // QEMU 7.2 describes AVR's program counter as one byte, which it is not.
        Arch::all().find(is_its).or_else(|| (bits("pc")? >= 16).then_some(Arch::UNKNOWN))
    }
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
    fn a_bare_architecture_behind_a_doctype_is_enough() {
        let text = "<?xml version='1.0'?><!DOCTYPE target SYSTEM 'gdb-target.dtd'>\n\
                    <target><architecture> i386:x86-64 </architecture></target>\0";
        let mut description = Description::default();
        description.read("target.xml", &mut |_| Ok(text.into())).unwrap();
        assert_eq!(description.arch(), Some(Arch::X86_64));
    }

    #[test]
    fn a_file_that_includes_itself_ends() {
        let mut description = Description::default();
        let text = r#"<xi:include href="a"/><xi:include href="a"/>"#;
        description.read("a", &mut |_| Ok(text.into())).unwrap();
        assert_eq!(description.arch(), None);
    }
}
