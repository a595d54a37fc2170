//! What a recording holds besides what a live view needs.

use std::time::Duration;

use clap::Args;
use kernray_capture::linux::{Clock, Config};
use kernray_model::Note;

#[derive(Args)]
#[command(next_help_heading = "Contents")]
pub struct ContentOptions {
    /// Also record where threads wait, and for how long; see `report --event off-cpu`
    #[arg(long, conflicts_with_all = ["all_user", "guest_only"])]
    off_cpu: bool,

    /// Record when each thread gets and loses its CPU
    #[arg(long)]
    switch_events: bool,

    /// Record the address of the data that a sample is about, such as a page fault's
    #[arg(short, long)]
    data: bool,

    /// Record each event's raw data, as is always done for tracepoints
    #[arg(short = 'R', long)]
    raw_samples: bool,

    /// Record each sample's time, as is always done
    #[arg(short = 'T', long)]
    timestamp: bool,

    /// Record each sample's CPU, as is always done
    #[arg(long)]
    sample_cpu: bool,

    /// The clock for those times: mono, raw, real, boot or tai
    #[arg(short = 'k', long, value_name = "CLOCK", default_value = "mono")]
    clockid: Clock,

    /// Leave out this much time at the start
    #[arg(short = 'D', long, value_name = "MILLISECONDS", default_value_t = 0)]
    delay: u32,

    /// Leave out the threads and processes that the command or -p goes on to start
    #[arg(short = 'i', long)]
    no_inherit: bool,
}

impl ContentOptions {
    pub fn apply(&self, config: &mut Config) -> Option<Note> {
        config.switch_events |= self.switch_events;
        config.inherit &= !self.no_inherit;
        (config.data_addresses, config.raw_data) = (self.data, self.raw_samples);
        (config.clock, config.delay) = (self.clockid, Duration::from_millis(self.delay.into()));
        self.off_cpu.then(|| config.add_off_cpu()).flatten()
    }
}
