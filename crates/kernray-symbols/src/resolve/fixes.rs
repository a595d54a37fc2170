//! What to run or fetch for samples that have no name. Commands and options stand in backquotes.

use kernray_model::words::shell_word;
use kernray_model::{Object, ObjectKind, Reason, Role};

use super::findings::Unnamed;
use crate::bind::Binder;

pub fn fix(binder: &Binder, unnamed: &Unnamed) -> String {
    let object = unnamed.objects[0];
    let advisor = Advisor { binder, role: binder.role(object.machine) };
    if advisor.role == Role::Target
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
        (ObjectKind::Module, _) => format!(
            "{}; or give the module's own file, `{}`",
            advisor.kallsyms(),
            advisor.option(&module_file(object))
        ),
        (ObjectKind::Unknown, Reason::Ambiguous) => "give only the program that was running".into(),
        (ObjectKind::Unknown, _) if advisor.role == Role::Host => advisor.kallsyms(),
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
}

impl Advisor<'_> {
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
            (Reason::OffsetUnknown, _) => format!(
                "say where the kernel was loaded, with `{}`; for Linux, {}",
                self.option("KERNEL@ADDRESS"),
                self.kallsyms()
            ),
            (Reason::AddressesHidden, _) => self.kallsyms(),
            (_, Role::Host) => {
                format!("{}; or give the kernel from its /boot, `{image}`", self.kallsyms())
            }
            _ => format!(
                "give the guest's kernel (ELF, vmlinuz or nm output) with `{image}`; or for Linux, {}",
                self.kallsyms()
            ),
        }
    }

    /// `None` where a target needs what any guest does.
    fn target(&self, unnamed: &Unnamed) -> Option<String> {
        let object = unnamed.objects[0];
        let build = object.build_id.map(|id| format!(" ({} {id})", id.kind())).unwrap_or_default();
        Some(match (object.kind, unnamed.reason) {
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
        match reason {
            Reason::Stripped | Reason::OutsideSymbols => {
                format!(
                    "install its debug symbols, set DEBUGINFOD_URLS to its distribution's server, or give an unstripped copy with `{option}`"
                )
            }
            _ if self.binder.finder.made_here() => format!(
                "give the file as it was when recorded{build} with `{option}`, or record again"
            ),
            _ => format!(
                "copy it{build} from {} and add `{option}`, or give a copy of that machine's files with `--symfs FOLDER`",
                self.name()
            ),
        }
    }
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
