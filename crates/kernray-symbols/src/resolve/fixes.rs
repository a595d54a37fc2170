//! What to run or fetch for samples that have no name. Commands and options stand in backquotes.

use kernray_model::words::shell_word;
use kernray_model::{
    Image, ImageKind, MachineId, Names, Object, ObjectKind, Outcome, Reason, Role,
};

use super::unnamed::Unnamed;
use crate::bind::Binder;
use crate::os::linux::LINUX;
use crate::search::{Class, GivenFile, Key};

pub fn fix(binder: &Binder, names: &Names, unnamed: &Unnamed) -> String {
    let object = unnamed.objects[0];
    let advisor = Advisor::new(binder, names, object);
    if binder.is_target(object.machine)
        && let Some(fix) = advisor.target(unnamed)
    {
        return fix;
    }
    match (object.kind, unnamed.reason) {
        (_, Reason::Unmapped) => {
            "record with `perf record --proc-map-timeout 5000`, and check that no records were lost"
                .into()
        }
        (ObjectKind::Kernel, reason) => advisor.kernel(reason),
        (ObjectKind::Module, Reason::ModuleChanged) => {
            "record again, and load or unload no module until it is done".into()
        }
        (ObjectKind::Module, Reason::OffsetUnknown) => format!(
            "{}; or save `sudo grep -r . /sys/module/{}/sections` there, and add `{}`",
            advisor.kallsyms(),
            shell_word(object.name.trim_matches(['[', ']'])),
            advisor.option("FILE")
        ),
        (ObjectKind::Module, _) if has_been_given(object, &module_file(object)) => format!(
            "{}; or give the module's file of the build that ran, unstripped",
            advisor.kallsyms()
        ),
        (ObjectKind::Module, _) => format!(
            "{}; or give the module's own file, `{}`",
            advisor.kallsyms(),
            advisor.option(&module_file(object))
        ),
        (ObjectKind::Unknown, Reason::Ambiguous) => "give only the program that was running".into(),
        (ObjectKind::Unknown, _) if advisor.role == Role::Host => advisor.kallsyms(),
        (ObjectKind::Unknown, _) if unnamed.is_stray_kernel && !advisor.may_be_linux() => format!(
            "give the ELF file of the firmware or module that ran there with `{}`, and @ADDRESS after it if it was moved",
            advisor.option("FILE")
        ),
        (ObjectKind::Unknown, _) if unnamed.is_stray_kernel => format!(
            "for Linux's modules, {}; for other code, give its ELF file with `{}`",
            advisor.kallsyms(),
            advisor.option("FILE")
        ),
        (ObjectKind::Unknown, _) => format!(
            "if one program ran there, give its ELF file with `{}`, and @ADDRESS after it if it was moved",
            advisor.option("PROGRAM")
        ),
        (ObjectKind::Generated, _) if object.name == "[anon]" => {
            format!(
                "have the runtime write its map (node --perf-basic-prof, python -X perf, java -XX:+DumpPerfMapAtExit), and on another machine add `{}`",
                advisor.option(file_name(object))
            )
        }
        (ObjectKind::Generated, _) => {
            "record with perf 5.1 or later, which saves the names of generated code".into()
        }
        (ObjectKind::Vdso, Reason::Stripped | Reason::OutsideSymbols) => {
            "install the kernel's debug symbols, which include the vdso's".into()
        }
        (ObjectKind::Vdso, _) => format!(
            "copy ~/.debug from {}, where `perf record` saved the vdso, and add `--buildid-dir .debug`",
            advisor.name()
        ),
        (ObjectKind::Program, reason) => advisor.program(object, reason),
    }
}

struct Advisor<'a> {
    binder: &'a Binder<'a>,
    role: Role,
    names: &'a Names,
    machine: MachineId,
}

impl<'a> Advisor<'a> {
    fn new(binder: &'a Binder, names: &'a Names, object: &Object) -> Self {
        Self { binder, role: binder.role(object.machine), names, machine: object.machine }
    }

    fn given(&self) -> Vec<&GivenFile> {
        self.binder.finder.inventory.find(self.role, [Key::Class(Class::Image)])
    }

    fn may_be_linux(&self) -> bool {
        let is_linux = |it: &&GivenFile| it.candidate.file().is_ok_and(|file| file.os().is_known());
        let is_kernel = |it: &&Object| it.machine == self.machine && it.kind == ObjectKind::Kernel;
        match self.names.objects.iter().find(is_kernel) {
            Some(kernel) if Some(&*kernel.name) == LINUX.kernel_name => true,
            Some(kernel) if kernel.source().is_some() => false,
            _ if self.role == Role::Host => true,
            _ => {
                let given = self.given();
                given.is_empty() || given.iter().any(is_linux)
            }
        }
    }

    /// Whether the user has said where some file lay.
    fn has_placement(&self) -> bool {
        self.given().iter().any(|it| it.candidate.given.placement.is_some())
    }

    fn or_kallsyms(&self) -> String {
        if self.may_be_linux() {
            format!("; or for Linux, {}", self.kallsyms())
        } else {
            String::new()
        }
    }

    fn name(&self) -> String {
        match (self.role, &self.binder.recording.header.hostname) {
            (Role::Host, _) if self.binder.finder.made_here() => "this machine".into(),
            (Role::Host, Some(name)) => name.replace('`', "'"),
            (Role::Host, None) => "the recorded machine".into(),
            (Role::Guest(_), _) => "the guest".into(),
            (Role::Target, _) => "the target".into(),
        }
    }

    fn option(&self, file: &str) -> String {
        match self.role {
            Role::Host | Role::Target => format!("--symbols-from {}", shell_word(file)),
            Role::Guest(pid) => format!("--symbols-from {}", shell_word(&format!("{pid}={file}"))),
        }
    }

    fn kallsyms(&self) -> String {
        let file = format!("{}.kallsyms", self.role.to_string().replace('/', "-"));
        format!(
            "on {}, before it reboots, run `sudo cat /proc/kallsyms > {file}`, then add `{}`",
            self.name(),
            self.option(&file)
        )
    }

    fn kernel(&self, reason: Reason) -> String {
        let release =
            self.binder.recording.header.release.as_ref().filter(|_| self.role == Role::Host);
        let image =
            self.option(&release.map_or("KERNEL".into(), |release| format!("vmlinuz-{release}")));
        match (reason, self.role) {
            (Reason::OutsideSymbols, _) => format!(
                "give a file with all of the kernel's symbols, such as its unstripped ELF file: `{}`",
                self.option("KERNEL")
            ),
            (Reason::Ambiguous, Role::Host) => {
                "give only the file of the build that was recorded".into()
            }
            (Reason::Ambiguous, _) => {
                format!("say which file is this guest's, with `{}`", self.option("KERNEL"))
            }
            (Reason::OffsetUnknown, _) if self.has_placement() => format!(
                "check the place that you gave: @ADDRESS is where the first loaded byte lies, and @+N how far it moved{}",
                self.or_kallsyms()
            ),
            (Reason::OffsetUnknown, _) => format!(
                "say where the kernel was loaded, with `{}`{}",
                self.option("KERNEL@ADDRESS"),
                self.or_kallsyms()
            ),
            (Reason::AddressesHidden, _) => self.kallsyms(),
            (Reason::WrongBuild, Role::Guest(_)) => {
                format!(
                    "give the kernel of the build that ran, with `{image}`{}",
                    self.or_kallsyms()
                )
            }
            (_, Role::Host) => {
                format!("{}; or give the kernel from its /boot, `{image}`", self.kallsyms())
            }
            _ => format!(
                "give the guest's kernel (ELF, vmlinuz or nm output) with `{image}`{}",
                self.or_kallsyms()
            ),
        }
    }

    /// `None` where a target needs what any guest does.
    fn target(&self, unnamed: &Unnamed) -> Option<String> {
        let object = unnamed.objects[0];
        let build = object.build_id.map(|id| format!(" ({} {id})", id.kind())).unwrap_or_default();
        let is_mapped = |image: &Image| {
            matches!(image.kind, ImageKind::Program { .. }) && image.path == object.path
        };
        Some(match (object.kind, unnamed.reason) {
            // A process has mapped it from the guest's own files, or has generated it.
            (ObjectKind::Program, _) if self.binder.recording.images.iter().any(is_mapped) => return None,
            (ObjectKind::Generated, _) if object.path.ends_with(".map") => return None,
            (ObjectKind::Unknown, Reason::Ambiguous) => {
                "give the programs with `--symbols-from` to `kernray vm`, which compares their code; \
                 or have the kernel announce each one to the probe".into()
            }
            (ObjectKind::Unknown, _) if !unnamed.is_stray_kernel => format!(
                "give each program's ELF file with `{}`, and @ADDRESS after it if it was moved",
                self.option("PROGRAM")
            ),
            (ObjectKind::Unknown, _) => return None,
            (ObjectKind::Kernel, Reason::OffsetUnknown | Reason::AddressesHidden) => return None,
            (_, Reason::OutsideSymbols | Reason::Stripped) => {
                format!("give its unstripped ELF file with `{}`", self.option("FILE"))
            }
            (_, Reason::Ambiguous) => "give only the file of the build that was recorded".into(),
            (ObjectKind::Kernel, _) => format!(
                "give the kernel that ran{build} with `{}`: its ELF file, vmlinuz, nm output or linker map",
                self.option("KERNEL")
            ),
            _ => format!("give the file that ran{build} with `{}`", self.option(file_name(object))),
        })
    }

    fn program(&self, object: &Object, reason: Reason) -> String {
        let option = self.option(file_name(object));
        let build = object.build_id.map(|id| format!(" (build id {id})")).unwrap_or_default();
        let search = &self.binder.finder.search;
        match reason {
            Reason::Stripped | Reason::OutsideSymbols => {
                let server = ", set DEBUGINFOD_URLS to its distribution's server,";
                let server = if search.debuginfod.is_none() { server } else { "" };
                format!(
                    "install its debug symbols{server} or give an unstripped copy with `{option}`"
                )
            }
            _ if self.binder.finder.made_here() => format!(
                "give the file as it was when recorded{build} with `{option}`, or record again"
            ),
            _ if search.symfs.is_some() => {
                format!("copy it{build} from {} and add `{option}`", self.name())
            }
            _ => format!(
                "copy it{build} from {} and add `{option}`, or give a copy of that machine's files with `--symfs FOLDER`",
                self.name()
            ),
        }
    }
}

/// Whether the user gave a file of this name, and it was of no use.
fn has_been_given(object: &Object, name: &str) -> bool {
    let mut given = object.trials.iter().filter(|it| it.given && it.path.ends_with(name));
    given.any(|trial| !matches!(trial.outcome, Outcome::Missing))
}

fn file_name(object: &Object) -> &str {
    object.path.rsplit('/').next().unwrap_or(&object.path)
}

fn module_file(object: &Object) -> String {
    if object.path.starts_with('/') {
        file_name(object).into()
    } else {
        format!("{}.ko", object.name.trim_matches(['[', ']']))
    }
}
