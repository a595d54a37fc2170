//! What `kvm stat report` and `kvm stat live` show.

use std::cmp::Reverse;
use std::io::{self, Write};

use clap::{Args, ValueEnum};
use kernray_model::query::{Filter, Key, Lengths};
use kernray_model::{Detail, EventId, IntervalKind, Profile};
use kernray_views::exits::Exits;

use super::Format;
use crate::output;

const FEW_FUNCTIONS: usize = 3;

#[derive(Args)]
pub struct ExitOptions {
    /// What to show
    #[arg(long, default_value = "vmexit")]
    event: ExitEvent,

    /// Only this vCPU
    #[arg(long, value_name = "NUMBER")]
    vcpu: Option<u32>,

    /// What to order the rows by
    #[arg(short, long, default_value = "sample")]
    key: Order,

    /// Show every function under each row, and every note
    #[arg(short, long)]
    pub verbose: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ExitEvent {
    /// Exits, by their reason
    Vmexit,
    /// Accesses to emulated memory, by guest-physical address
    Mmio,
    /// Accesses to x86's ports
    Ioport,
    /// Accesses to x86's model-specific registers
    Msr,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Order {
    #[value(alias = "percent_sample")]
    Sample,
    #[value(alias = "percent_time")]
    Time,
    MeanT,
    MaxT,
    MinT,
}

impl ExitOptions {
    pub fn kind(&self) -> IntervalKind {
        match self.event {
            ExitEvent::Vmexit => IntervalKind::VmExit,
            ExitEvent::Mmio => IntervalKind::Mmio,
            ExitEvent::Ioport => IntervalKind::Ioport,
            ExitEvent::Msr => IntervalKind::Msr,
        }
    }

    /// Functions stand under the rows, and so are no key of them.
    fn keys(&self) -> Vec<Key> {
        self.kind().keys().iter().copied().filter(|&key| key != Key::Sym).collect()
    }

    pub fn detail(&self) -> Detail {
        let mut detail = Detail { timeline: true, unordered: true, ..Detail::default() };
        self.keys().into_iter().for_each(|key| key.require(&mut detail));
        self.narrow(Filter::default()).require(&mut detail);
        detail
    }

    /// Adds --vcpu to a filter.
    pub fn narrow(&self, mut filter: Filter) -> Filter {
        filter.labels.extend(self.vcpu.map(|vcpu| ("vcpu".into(), vcpu.to_string())));
        filter
    }

    /// The profile must have been read with [`Self::kind`] as its only event.
    pub fn write(
        &self,
        out: &mut dyn Write,
        profile: &Profile,
        filter: Filter,
        format: Format,
    ) -> io::Result<()> {
        let (filter, keys) = (self.narrow(filter), &self.keys());
        let mut rows = Lengths::all(&filter.select(profile), EventId(0), keys)?;
        rows.sort_by_key(|Lengths { weight, min, max, .. }| {
            Reverse(match self.key {
                Order::Sample => weight.samples,
                Order::Time => weight.period,
                Order::MeanT => weight.period / weight.samples.max(1),
                Order::MaxT => *max,
                Order::MinT => *min,
            })
        });
        let exits = Exits {
            profile,
            event: self.kind().name(),
            noun: if self.kind() == IntervalKind::VmExit { "exit" } else { "access" },
            keys,
            rows: &rows,
            most_functions: if self.verbose { usize::MAX } else { FEW_FUNCTIONS },
        };
        match format {
            Format::Text => exits.write_text(out, output::look()),
            Format::Json => exits.write_json(out),
        }
    }
}
