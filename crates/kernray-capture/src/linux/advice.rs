//! Why the kernel refused something, and the command that fixes it.

use kernray_model::Note;
use rustix::io::Errno;

use super::{Error, Event, Target, procfs};

fn paranoid() -> Option<i64> {
    procfs::setting("perf_event_paranoid")
}

fn sysctl_fix(level: i64) -> String {
    format!("run `sudo sysctl kernel.perf_event_paranoid={level}`, or record with `sudo`")
}

/// The setting that stands in the way, for a sentence that says what may not be done.
fn because() -> String {
    paranoid().map(|it| format!(", as kernel.perf_event_paranoid is {it}")).unwrap_or_default()
}

/// Whether the setting keeps those without privileges from sampling it.
pub fn forbids(target: &Target) -> bool {
    *target == Target::Everything && paranoid().is_some_and(|level| level > 0)
}

pub fn kernel_left_out() -> Note {
    let message = format!("only user mode is sampled, and not the kernel{}", because());
    Note::warning("kernel-not-sampled", message).fix(sysctl_fix(1))
}

pub fn others_left_out() -> Note {
    let message = format!("only the command is sampled, and not whole CPUs{}", because());
    Note::warning("machine-not-sampled", message).fix(sysctl_fix(0))
}

pub fn no_counters() -> Note {
    let message = "this machine cannot sample cycles, so the timer `cpu-clock` is used; it \
                   cannot see code that runs with interrupts off";
    let fix =
        "in a KVM guest, get counters with `-cpu host`; to quiet this note, add `-e cpu-clock`";
    Note::info("no-counters", message).fix(fix)
}

pub fn waits_unexplained(has_stacks: bool) -> Note {
    let (lacking, fix) = match has_stacks {
        true => ("who wakes them", "record with `sudo`, with tracefs mounted".into()),
        false => ("where they wait or who wakes them", sysctl_fix(1)),
    };
    let message = format!("how long threads wait is recorded, but not {lacking}");
    Note { fix: Some(fix), ..Note::info("waits-unexplained", message) }
}

pub fn bad_filter(event: &Event, filter: &str, errno: Errno) -> Error {
    let fields = event.tracepoint.iter().flat_map(|it| it.fields()).collect::<Vec<_>>().join(", ");
    Error::Usage(format!(
        "the kernel rejects the filter `{filter}` for {}: {errno}; compare its fields ({fields}) \
         by ==, !=, <, >, & or ~, and join tests by && or ||",
        event.name()
    ))
}

pub fn addresses_hidden() -> Note {
    let restriction = procfs::setting("kptr_restrict").unwrap_or(0);
    let (cause, fix) = match restriction {
        0 => (because(), sysctl_fix(1)),
        _ => (
            format!(", as kernel.kptr_restrict is {restriction}"),
            format!(
                "run `sudo sysctl kernel.kptr_restrict=0`{}",
                if restriction == 1 { ", or record with `sudo`" } else { "" }
            ),
        ),
    };
    let message = format!("the kernel hides its addresses{cause}, so its symbols are not saved");
    Note::warning("addresses-hidden", message).fix(fix)
}

const MORE_LOCKED_MEMORY: &str = "raise the locked-memory limit with `ulimit -l` or \
    `sudo sysctl kernel.perf_event_mlock_kb=8196`, or stop this user's other recordings";

pub fn small_buffers(bytes: usize, wanted: usize) -> Note {
    let (got, wanted) = (bytes >> 10, wanted >> 10);
    let message =
        format!("each CPU's buffer holds {got} KiB and not {wanted}, so samples may be lost");
    Note::info("small-buffers", message).fix(MORE_LOCKED_MEMORY)
}

pub fn no_buffers(errno: Errno) -> Error {
    Error::Refused(format!(
        "cannot map a ring buffer for the samples: {errno}; {MORE_LOCKED_MEMORY}"
    ))
}

/// The event exists, but nothing here can count it.
pub fn is_unsupported(errno: Errno) -> bool {
    [Errno::NOENT, Errno::NODEV, Errno::NXIO, Errno::OPNOTSUPP].contains(&errno)
}

/// `in_kernel` says that the event was to be sampled in the kernel too.
pub fn of_event(event: &Event, errno: Errno, target: &Target, in_kernel: bool) -> Error {
    let is_filtered = procfs::status("self", "Seccomp") == Some(2);
    let needed = match target {
        Target::Everything => 0,
        _ if in_kernel => 1,
        _ => 2,
    };
    let cause = match errno {
        Errno::PERM | Errno::NOSYS if is_filtered => {
            "a seccomp filter, such as a container's, forbids perf_event_open; start the \
             container with `--cap-add PERFMON` (on older engines, `--cap-add SYS_ADMIN`)"
                .into()
        }
        Errno::NOSYS => "this kernel was built without CONFIG_PERF_EVENTS".into(),
        Errno::ACCESS | Errno::PERM if paranoid().is_some_and(|level| level > needed) => {
            format!("it is not allowed{}; {}", because(), sysctl_fix(needed))
        }
        Errno::ACCESS if target.is_running() => {
            "the process is another user's, or privileged; record with `sudo`".into()
        }
        Errno::ACCESS | Errno::PERM => {
            "it takes privileges, or a security module forbids it; record with `sudo`".into()
        }
        Errno::MFILE => "it takes a file for each thread on each CPU; raise the limit with \
                         `ulimit -n`, or record whole CPUs with `-a`"
            .into(),
        Errno::BUSY => "another program has the counters; stop it, or use `-e cpu-clock`".into(),
        Errno::OVERFLOW => "its stacks would be too deep; ask for fewer frames, or raise \
                            kernel.perf_event_max_stack"
            .into(),
        Errno::BADF | Errno::NOENT if event.cgroup.is_some() && !event.needs_counter() => {
            "that is no cgroup's folder, or it lacks the perf_event controller".into()
        }
        Errno::INVAL if event.reads_counters() && *target != Target::Everything => {
            "before Linux 6.12, :S needs `-a`, `-t`, or `-p` with `-i`".into()
        }
        Errno::INVAL if event.is_member => {
            "it does not fit into its group; take fewer events, all of one PMU and cgroup".into()
        }
        Errno::INVAL => "the kernel rejects it with these options; try it without modifiers, or \
                         use `-e cpu-clock` (Linux 4.1 or later is needed)"
            .into(),
        _ if is_unsupported(errno) => {
            "this machine has no counter that can sample it; use `-e cpu-clock`".into()
        }
        _ => errno.to_string(),
    };
    Error::Refused(format!("cannot record {}: {cause}", event.base))
}
