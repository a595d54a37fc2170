//! What QEMU's command line asks for.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};

use crate::vm::{Error, Result};

/// The command line that the user gave.
pub struct QemuCommand {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// Takes QEMU's output when the terminal is needed for something else. It then gets no input.
    pub log: Option<File>,
}

impl QemuCommand {
    pub fn new(words: &[OsString]) -> Result<Self> {
        let (program, arguments) = words
            .split_first()
            .ok_or_else(|| Error::Usage("give QEMU's command line after `--`".into()))?;
        let command = Self { program: program.clone(), arguments: arguments.into(), log: None };
        let name = command.name();
        if matches!(&*name, "make" | "ninja" | "cargo" | "just" | "zig") {
            return Err(Error::Usage(format!(
                "{name} would not pass kernray's options on to QEMU; give QEMU's own command line, \
                 or have {name} run kernray, as in `make qemu QEMU='kernray vm -- qemu-system-...'`"
            )));
        }
        if command.has("daemonize") {
            return Err(Error::Usage("kernray must stay with QEMU; leave out -daemonize".into()));
        }
        Ok(command)
    }

    /// The program without its folder, for messages.
    pub fn name(&self) -> String {
        Path::new(&self.program).file_name().unwrap_or(&self.program).display().to_string()
    }

    /// Whether there is an option of this name, which is given without its dash.
    pub fn has(&self, option: &str) -> bool {
        self.arguments.iter().any(|word| is_option(word, option))
    }

    /// The word after each option of this name.
    pub fn values(&self, option: &str) -> impl Iterator<Item = &OsStr> {
        let pairs = self.arguments.windows(2);
        pairs.filter(move |pair| is_option(&pair[0], option)).map(|pair| &*pair[1])
    }

    /// Whether QEMU takes Ctrl-C for the guest's console, and Ctrl-A X for itself.
    pub fn takes_ctrl_c(&self) -> bool {
        self.has("nographic") || self.values("serial").any(|device| device == "mon:stdio")
    }

    /// What the command asks for first in place of the emulator, if anything.
    pub fn accelerator(&self) -> Option<String> {
        let values = |option| self.values(option).filter_map(|value| value.to_str());
        let machines = values("machine").chain(values("M")).flat_map(|value| value.split(','));
        let in_machine = machines.filter_map(|setting| setting.strip_prefix("accel="));
        let given =
            values("accel").map(|value| value.trim_start_matches("accel=")).chain(in_machine);
        let mut names = given.filter_map(|value| value.split([',', ':']).next());
        let name = if self.has("enable-kvm") { "kvm" } else { names.next()? };
        (name != "tcg").then(|| name.into())
    }

    /// The files that QEMU itself puts into the guest's memory, the likeliest kernel first.
    pub fn loaded_files(&self) -> Vec<PathBuf> {
        let devices = self.values("device").filter_map(OsStr::to_str);
        let by_loader = devices.filter_map(|device| {
            let settings = device.strip_prefix("loader,")?.replace(",,", "\0");
            let file = settings.split(',').find_map(|setting| setting.strip_prefix("file="))?;
            Some(file.replace('\0', ",").into())
        });
        let last = |option| self.values(option).last().map(PathBuf::from);
        let files = last("kernel").into_iter().chain(by_loader).chain(last("bios"));
        files.filter(|path| path.is_file()).collect()
    }
}

/// QEMU takes one dash or two.
fn is_option(word: &OsStr, option: &str) -> bool {
    let name = word.to_str().and_then(|word| word.strip_prefix("--").or(word.strip_prefix('-')));
    name == Some(option)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(line: &str) -> Result<QemuCommand> {
        QemuCommand::new(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn finds_the_files_that_qemu_loads() {
        let line = "qemu -bios Cargo.toml -device loader,addr=0,file=src/lib.rs -device e1000 \
                    -kernel missing --kernel src/vm/mod.rs";
        let expected = ["src/vm/mod.rs", "src/lib.rs", "Cargo.toml"].map(PathBuf::from);
        assert_eq!(command(line).unwrap().loaded_files(), expected);
        assert!(command("qemu -bios none").unwrap().loaded_files().is_empty());
    }

    #[test]
    fn knows_when_there_is_no_emulator() {
        for (arguments, expected) in [
            ("-M virt -kernel kvm", None),
            ("-accel tcg,thread=single", None),
            ("-machine q35,accel=tcg:kvm", None),
            ("--enable-kvm", Some("kvm")),
            ("-accel hvf -accel tcg", Some("hvf")),
            ("-M q35,accel=kvm:tcg,smm=off", Some("kvm")),
        ] {
            let command = command(&format!("qemu {arguments}")).unwrap();
            assert_eq!(command.accelerator().as_deref(), expected, "{arguments}");
        }
    }

    #[test]
    fn refuses_what_would_leave_qemu_out_of_reach() {
        assert!(matches!(command("/usr/bin/make qemu"), Err(Error::Usage(_))));
        assert!(matches!(command("qemu -daemonize"), Err(Error::Usage(_))));
    }
}
