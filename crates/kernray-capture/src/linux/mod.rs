//! Samples this Linux machine and its KVM guests, through `perf_event_open`.
//!
//! A [`Sampler`] turns a [`Config`] into batches of perf.data records. `record` writes those to a
//! file, and [`LiveSampler`] makes a small recording of them each time that it is asked.

mod advice;
mod cgroup;
mod clock;
mod config;
mod counters;
mod event;
mod filter;
pub(crate) mod guests;
mod kernel;
mod list;
mod live;
mod modules;
mod off_cpu;
mod opener;
mod pmu;
pub(crate) mod procfs;
mod programs;
mod ring;
mod sampler;
mod samples;
mod sys;
mod tasks;
mod terms;
mod tracepoint;

pub use rustix::param::page_size;

pub use self::clock::Clock;
pub use self::config::{Config, Exclusions, Rate, Stacks, Target};
pub use self::event::Event;
pub use self::filter::Totals;
pub use self::list::{EventKind, ListedEvent, list_events};
pub use self::live::LiveSampler;
pub use self::sampler::Sampler;

/// Each message ends in what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was asked for makes no sense, or names something that does not exist.
    #[error("{0}")]
    Usage(String),
    /// The machine cannot or may not do it.
    #[error("{0}")]
    Refused(String),
    #[error("cannot sample: {0}")]
    Io(#[from] std::io::Error),
}
