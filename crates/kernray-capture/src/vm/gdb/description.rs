//! Which registers a stub has, from its target description or else from GDB's conventions.

use kernray_model::Arch;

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
        for &(names, bits) in arch.cpu().map_or(&[][..], |cpu| cpu.gdb_order) {
            names.iter().for_each(|name| self.add(name, bits, None));
        }
    }

    /// `None` for a machine that cannot be sampled, or is not described.
    pub fn arch(&self) -> Option<Arch> {
        if self.registers.is_empty() {
            return Arch::from_uname(self.architecture.as_ref()?).filter(|it| it.cpu().is_some());
        }
        let register = |name: &str| self.registers.iter().find(|it| it.name == name);
        let bits = |name: &str| Some(8 * register(name)?.bytes as u64);
        Arch::all().find(|arch| arch.cpu().is_some_and(|cpu| (cpu.matches_description)(&bits)))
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
