//! Finds the processes that run KVM guests, and refuses those that cannot or must not be sampled.

use std::fs::{self, File};
use std::io::{self, ErrorKind};

use super::process::{self, Mapping};
use super::tracer;
use crate::linux::{guests, procfs};
use crate::vm::{Error, Result};

const INSIDE: &str = "profile it from inside, with `kernray record`";
/// How QEMU, Cloud Hypervisor and crosvm are told to protect a guest.
const CONFIDENTIAL_OPTIONS: [&str; 8] = [
    "confidential-guest-support=",
    "memory-encryption=",
    "sev-guest",
    "sev-snp-guest",
    "tdx-guest",
    "sev_snp=on",
    "tdx=on",
    "--protected-vm",
];

/// A process with a KVM guest.
pub struct Vmm {
    pub pid: i32,
    /// What its command line calls the guest.
    pub(super) name: Option<String>,
    maps: File,
}

impl Vmm {
    /// A thread's id may be given for its process. The process is only looked at.
    pub fn open(id: i32) -> Result<Self> {
        let Some(pid) = procfs::process_of(id) else {
            return Err(Error::Usage(format!("there is no process {id}; give the VMM's id")));
        };
        let (vmm, page) = match Self::with_guest(pid) {
            Ok(Some(found)) => found,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(denied(pid)),
            _ => return Err(no_guest(pid)),
        };
        vmm.refuse_confidential()?;
        if let Some(debugger) = vmm.debugger() {
            return Err(Error::Unsupported(format!(
                "{debugger} is attached to process {pid}, and a thread can have only one tracer; \
                 detach it first"
            )));
        }
        // Reading takes the same permission as tracing.
        match process::read(pid, page, &mut [0]) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(denied(pid)),
            _ => Ok(vmm),
        }
    }

    /// Every guest's that may be sampled. `tell` is given the reason for each that may not.
    pub fn all(tell: &dyn Fn(&str)) -> Result<Vec<Self>> {
        let (mut all, mut refusals, mut hidden) = (Vec::new(), Vec::new(), 0);
        for pid in procfs::numbered("/proc") {
            match Self::with_guest(pid).map(|found| found.map(|_| Self::open(pid))) {
                Ok(Some(Ok(vmm))) => all.push(vmm),
                Ok(Some(Err(refusal))) => refusals.push(refusal),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => hidden += 1,
                _ => {}
            }
        }
        let fatal = if all.is_empty() { refusals.pop() } else { None };
        refusals.iter().for_each(|refusal| tell(&format!("left out: {refusal}")));
        let hint = "other users' processes are hidden; to see their guests, use sudo";
        let hint = (hidden > 0 && !rustix::process::geteuid().is_root()).then_some(hint);
        if all.is_empty() {
            let advice = hint.unwrap_or("start one, or for an emulated guest use --gdb");
            let none = || Error::Unsupported(format!("found no running KVM guest: {advice}"));
            return Err(fatal.unwrap_or_else(none));
        }
        hint.into_iter().for_each(tell);
        Ok(all)
    }

    /// Whether [`Self::open`] would find a guest, or be refused a look.
    pub(super) fn may_have_guest(pid: i32) -> bool {
        match Self::with_guest(pid) {
            Ok(found) => found.is_some(),
            // A wrapper such as sudo is hidden too, but has no thread for a vCPU.
            Err(error) => {
                error.kind() == ErrorKind::PermissionDenied
                    && procfs::status(pid, "Threads").is_some_and(|threads| threads > 1)
            }
        }
    }

    /// With the address of a run page.
    fn with_guest(pid: i32) -> io::Result<Option<(Self, u64)>> {
        let maps = File::open(format!("/proc/{pid}/maps"))?;
        let page = Mapping::read_all(&maps)?.into_iter().find(|it| it.vcpu().is_some());
        Ok(page.map(|page| (Self { pid, name: guests::name(pid), maps }, page.range.start)))
    }

    /// Empty once the process has ended.
    pub(super) fn mappings(&self) -> Vec<Mapping> {
        Mapping::read_all(&self.maps).unwrap_or_default()
    }

    pub(super) fn threads(&self) -> Vec<i32> {
        procfs::numbered(format!("/proc/{}/task", self.pid))
    }

    /// The descriptor by which it has a vCPU open.
    pub(super) fn fd_of(&self, vcpu: u32) -> Option<u32> {
        let folder = format!("/proc/{}/fd", self.pid);
        let is_its = |fd: &i32| process::vcpu_behind(&format!("{folder}/{fd}")) == Some(vcpu);
        procfs::numbered(&folder).into_iter().find(is_its)?.try_into().ok()
    }

    /// KVM fails the run of a protected guest whose registers are asked for. It tells no other
    /// process which guests those are, so any sign of one is enough.
    pub(super) fn refuse_confidential(&self) -> Result<()> {
        let is_sign = |file: &String| {
            // In a chroot the device has a longer path, and it may have been unlinked.
            let path = file.trim_end_matches(" (deleted)");
            path.ends_with("/dev/sev") || path.contains("[kvm-gmem]")
        };
        let by_file = open_files(self.pid).find(is_sign).map(|file| format!("it has {file} open"));
        let command = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        let by_option = confidential_option(&String::from_utf8_lossy(&command))
            .map(|option| format!("its command line has `{option}`"));
        let Some(sign) = by_file.or(by_option) else { return Ok(()) };
        Err(Error::Unsupported(format!(
            "process {} seems to run a confidential guest ({sign}), which KVM would stop if asked \
             for its registers; {INSIDE}",
            self.pid
        )))
    }

    /// The name and id of whatever traces one of its threads. Another kernray lets go at once.
    pub(super) fn debugger(&self) -> Option<String> {
        self.threads().into_iter().find_map(|thread| {
            let id = procfs::status(thread, "TracerPid").filter(|&id| id != 0)?;
            let text = |file| procfs::text(format!("/proc/{id}/{file}")).unwrap_or_default();
            let is_ours = text("cmdline").split('\0').any(|word| word == tracer::ARGUMENT);
            (!is_ours).then(|| format!("a debugger ({}, process {id})", text("comm")))
        })
    }
}

/// An option begins a word or a setting, or is a string in JSON.
pub fn confidential_option(command: &str) -> Option<&'static str> {
    let mut settings = command.split(['\0', ',', '"']);
    settings.find_map(|setting| {
        let value = setting.strip_prefix("qom-type=").unwrap_or(setting);
        CONFIDENTIAL_OPTIONS.into_iter().find(|option| value.starts_with(option))
    })
}

fn open_files(pid: i32) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some(fs::read_link(entry.path()).ok()?.display().to_string()))
}

fn no_guest(pid: i32) -> Error {
    let name = procfs::text(format!("/proc/{pid}/comm")).unwrap_or_default();
    let advice = if open_files(pid).any(|file| file.starts_with("anon_inode:kvm-v")) {
        "has mapped no vCPU; try again once its guest has started"
    } else {
        "runs no KVM guest; give the VMM's own id, or for an emulated guest use --gdb"
    };
    Error::Usage(format!("process {pid} ({name}) {advice}"))
}

/// Why we may not trace a process, and what to do about it.
pub fn denied(pid: i32) -> Error {
    let us = rustix::process::geteuid();
    let owner = procfs::status(pid, "Uid").filter(|&uid| uid != i64::from(us.as_raw()));
    let advice = match (owner, procfs::setting("yama/ptrace_scope")) {
        (_, Some(3)) => {
            "kernel.yama.ptrace_scope is 3, which forbids it until a reboot; use --gdb".into()
        }
        _ if us.is_root() => "kernray lacks CAP_SYS_PTRACE, or a security module forbids it; in a \
                              container, add `--cap-add SYS_PTRACE`"
            .into(),
        (Some(uid), _) => format!("it belongs to user {uid}; run kernray with sudo"),
        (_, Some(scope @ 1..)) => format!(
            "kernel.yama.ptrace_scope is {scope}; run kernray with sudo, or run \
             `sudo sysctl kernel.yama.ptrace_scope=0`"
        ),
        _ => "it has, or had, privileges that kernray lacks; run kernray with sudo".into(),
    };
    Error::Unsupported(format!("may not trace process {pid}: {advice}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_confidential_guest_is_known_by_its_options_and_not_by_a_file_name() {
        for (command, is_confidential) in [
            ("qemu -machine q35,confidential-guest-support=sev0", true),
            ("qemu -object sev-snp-guest,id=sev0,cbitpos=51", true),
            (r#"qemu -object {"qom-type":"tdx-guest","id":"tdx"}"#, true),
            ("cloud-hypervisor --platform tdx=on", true),
            ("qemu -drive file=/images/tdx-guest.qcow2 -name guest=sev-guest", false),
        ] {
            let option = super::confidential_option(&command.replace(' ', "\0"));
            assert_eq!(option.is_some(), is_confidential, "{command}");
        }
    }
}
