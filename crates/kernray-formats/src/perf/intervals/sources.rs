//! What each recorded event contributes to an interval, and where its fields lie.

use std::sync::Arc;

use kernray_model::IntervalKind::{self, *};
use rustc_hash::FxHashSet;

use super::Pairing;
use super::reasons::ExitFields;
use crate::perf::abi::{field, flag, kind};
use crate::perf::attr::Attr;
use crate::perf::event_name::{self, SOFTWARE};
use crate::perf::scan::Scan;
use crate::tracepoint::{Field, Format};

pub enum Source {
    /// The event that samples running time. A hybrid processor has one for each kind of core.
    Tick,
    /// The software event `context-switches`, which gives a stack without tracefs.
    ContextSwitch,
    Switch(SwitchFields),
    Wake {
        pid: Field,
        flags: Option<Field>,
    },
    Exit(ExitFields),
    Entry {
        vcpu: Option<Field>,
    },
    InExit(InExit),
    LockBegin {
        lock: Field,
        flags: Field,
    },
    LockEnd {
        lock: Field,
    },
    IrqEntry {
        irq: Field,
        name: Field,
    },
    IrqExit {
        irq: Field,
    },
    SoftirqEntry {
        vector: Field,
        format: Arc<Format>,
    },
    SoftirqExit {
        vector: Field,
    },
    /// x86's interrupts that have no handler of the usual kind, such as the local timer's.
    VectorEntry {
        vector: Field,
        name: String,
    },
    VectorExit {
        vector: Field,
    },
}

pub struct SwitchFields {
    pub format: Arc<Format>,
    pub prev: Field,
    pub prev_comm: Field,
    pub state: Field,
    pub next: Field,
}

/// What happens between an exit and the next entry.
#[derive(Clone, Copy)]
pub enum InExit {
    Port {
        port: Field,
        is_write: Field,
    },
    Msr {
        msr: Field,
        is_write: Field,
    },
    Mmio {
        gpa: Field,
        access: Field,
    },
    /// x86's page fault, whose address is physical only under nested paging.
    Fault {
        address: Field,
    },
    Address {
        gpa: Field,
    },
    ToVmm,
    /// The guest's registers are loaded when the VMM calls `KVM_RUN` again.
    Fpu {
        is_load: Field,
    },
    EndOfHalt,
    /// arm64 has one reason for WFI, which halts, and WFE, which yields.
    Wfx {
        is_wfe: Field,
    },
}

pub struct Sources {
    /// For each event.
    list: Vec<Option<Source>>,
    pub has_switch_records: bool,
    needs_tasks: bool,
}

impl Sources {
    pub fn of_recording(scan: &Scan) -> Self {
        let attrs = scan.attrs.list();
        let is_usable = scan.attrs.are_timed() && attrs.iter().all(|attr| attr.has(field::TID));
        let (mut names, mut tick, mut pmus) = (FxHashSet::default(), None, FxHashSet::default());
        let formats = || (0..attrs.len()).filter_map(|event| scan.format(event));
        let has_waking = formats().any(|format| format.name == "sched:sched_waking");
        let source = |(event, attr): (usize, &Attr)| {
            const CONTEXT_SWITCHES: u64 = 3;
            let has_every_hit = !attr.is(flag::FREQ) && attr.period_or_frequency == 1;
            match scan.format(event) {
                _ if !is_usable => None,
                // It comes later than `sched_waking`, and often on another CPU than the waker's.
                Some(format) if format.name == "sched:sched_wakeup" && has_waking => None,
                Some(format) if has_every_hit && attr.has(field::RAW) => {
                    names.insert(&format.name).then(|| Source::of_tracepoint(format))?
                }
                _ if (attr.kind, attr.config) == (SOFTWARE, CONTEXT_SWITCHES) => {
                    has_every_hit.then_some(Source::ContextSwitch)
                }
                _ if matches!(event_name::unit(attr), "nanoseconds" | "cycles") => {
                    let (counted, pmu) = ((attr.kind, attr.config as u32), attr.config >> 32);
                    (*tick.get_or_insert(counted) == counted && pmus.insert(pmu))
                        .then_some(Source::Tick)
                }
                _ => None,
            }
        };
        Self {
            list: attrs.iter().enumerate().map(source).collect(),
            has_switch_records: is_usable && attrs.iter().any(|it| it.is(flag::CONTEXT_SWITCH)),
            needs_tasks: true,
        }
    }

    /// Forgets what nothing in the pairing is made from.
    pub fn keep_for(&mut self, pairing: &Pairing) {
        let mut kinds = pairing.kinds.clone();
        // A vCPU's stretches are the phases of its exits.
        if pairing.has_stretches && kinds.iter().any(|kind| kind.is_of_exits()) {
            kinds.push(VmExit);
        }
        for source in &mut self.list {
            source.take_if(|source| !kinds.iter().any(|&kind| source.serves(kind)));
        }
        self.has_switch_records &= kinds.iter().any(|kind| matches!(kind, VmExit | OffCpu | Wall));
        self.needs_tasks = kinds.iter().any(|kind| matches!(kind, OffCpu | Wall));
    }

    #[inline]
    pub fn of(&self, event: usize) -> Option<&Source> {
        self.list[event].as_ref()
    }

    /// Of records that are no samples.
    pub fn needs_records(&self, record_kind: u32) -> bool {
        match record_kind {
            kind::SWITCH | kind::SWITCH_CPU_WIDE => self.has_switch_records,
            kind::FORK | kind::EXIT => self.needs_tasks,
            _ => false,
        }
    }

    /// The first event that is such a source.
    pub fn find(&self, is_it: impl Fn(&Source) -> bool) -> Option<usize> {
        self.list.iter().position(|source| source.as_ref().is_some_and(&is_it))
    }

    pub fn support(&self, kind: IntervalKind) -> bool {
        macro_rules! has {
            ($($source:pat),+) => { $(self.find(|it| matches!(it, $source)).is_some())&&+ };
        }
        use Source::*;
        match kind {
            VmExit => has!(Exit(_), Entry { .. }),
            VmExitHost => self.support(VmExit) && has!(Tick),
            Mmio => self.support(VmExit) && has!(InExit(self::InExit::Mmio { .. })),
            Ioport => self.support(VmExit) && has!(InExit(self::InExit::Port { .. })),
            Msr => self.support(VmExit) && has!(InExit(self::InExit::Msr { .. })),
            OffCpu | Wall => self.has_switch_records || has!(Switch(_)),
            LockWait => has!(LockBegin { .. }, LockEnd { .. }),
            Irq => {
                has!(IrqEntry { .. }, IrqExit { .. })
                    || has!(SoftirqEntry { .. }, SoftirqExit { .. })
                    || has!(VectorEntry { .. }, VectorExit { .. })
            }
        }
    }
}

impl Source {
    fn of_tracepoint(format: &Arc<Format>) -> Option<Self> {
        let field = |name| format.field(name);
        Some(match format.name.split_once(':')? {
            ("sched", "sched_switch") => Self::Switch(SwitchFields {
                format: format.clone(),
                prev: field("prev_pid")?,
                prev_comm: field("prev_comm")?,
                state: field("prev_state")?,
                next: field("next_pid")?,
            }),
            ("sched", "sched_waking" | "sched_wakeup") => {
                Self::Wake { pid: field("pid")?, flags: field("common_flags") }
            }
            ("kvm", "kvm_exit") => Self::Exit(ExitFields::of(format)?),
            ("kvm", "kvm_entry") => Self::Entry { vcpu: field("vcpu_id") },
            ("kvm", name) => Self::InExit(InExit::of_tracepoint(name, format)?),
            ("lock", "contention_begin") => {
                Self::LockBegin { lock: field("lock_addr")?, flags: field("flags")? }
            }
            ("lock", "contention_end") => Self::LockEnd { lock: field("lock_addr")? },
            ("irq", "irq_handler_entry") => {
                Self::IrqEntry { irq: field("irq")?, name: field("name")? }
            }
            ("irq", "irq_handler_exit") => Self::IrqExit { irq: field("irq")? },
            ("irq", "softirq_entry") => {
                Self::SoftirqEntry { vector: field("vec")?, format: format.clone() }
            }
            ("irq", "softirq_exit") => Self::SoftirqExit { vector: field("vec")? },
            ("irq_vectors", name) => match name.rsplit_once('_')? {
                (name, "entry") => {
                    Self::VectorEntry { vector: field("vector")?, name: name.into() }
                }
                (_, "exit") => Self::VectorExit { vector: field("vector")? },
                _ => return None,
            },
            _ => return None,
        })
    }

    /// Whether its fields name the threads that it is about.
    #[inline]
    pub fn is_about_others(&self) -> bool {
        matches!(self, Self::Switch(_) | Self::Wake { .. })
    }

    fn serves(&self, kind: IntervalKind) -> bool {
        match self {
            Self::Tick => matches!(kind, Wall | VmExitHost),
            Self::ContextSwitch => matches!(kind, OffCpu | Wall),
            Self::Switch(_) | Self::Wake { .. } => matches!(kind, OffCpu | Wall | VmExit),
            Self::Exit(_) | Self::Entry { .. } | Self::InExit(_) => kind.is_of_exits(),
            Self::LockBegin { .. } | Self::LockEnd { .. } => kind == LockWait,
            Self::IrqEntry { .. }
            | Self::IrqExit { .. }
            | Self::SoftirqEntry { .. }
            | Self::SoftirqExit { .. }
            | Self::VectorEntry { .. }
            | Self::VectorExit { .. } => kind == Irq,
        }
    }
}

impl InExit {
    fn of_tracepoint(name: &str, format: &Format) -> Option<Self> {
        let field = |name| format.field(name);
        Some(match name {
            "kvm_pio" => Self::Port { port: field("port")?, is_write: field("rw")? },
            "kvm_msr" => Self::Msr { msr: field("ecx")?, is_write: field("write")? },
            "kvm_mmio" => Self::Mmio { gpa: field("gpa")?, access: field("type")? },
            "kvm_page_fault" => Self::Fault { address: field("fault_address")? },
            "kvm_fast_mmio" => Self::Address { gpa: field("gpa")? },
            "kvm_guest_fault" => Self::Address { gpa: field("ipa")? },
            "kvm_userspace_exit" => Self::ToVmm,
            "kvm_fpu" => Self::Fpu { is_load: field("load")? },
            "kvm_vcpu_wakeup" => Self::EndOfHalt,
            "kvm_wfx_arm64" => Self::Wfx { is_wfe: field("is_wfe")? },
            _ => return None,
        })
    }
}
