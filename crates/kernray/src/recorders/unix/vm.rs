use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::Args;
use kernray_capture::vm::{End, Limits, Outcome, Pauses};
use kernray_model::words::counted;
use kernray_symbols::Search;

use super::machine::{MAX_FREQUENCY, Method, Subject, VirtualMachine};
use super::target::TargetOptions;
use super::watch::WatchOptions;
use super::{interrupt, summary};
use crate::output;

/// Sample a virtual machine from outside, with call stacks
///
/// Attaches to a KVM guest under any VMM or to a GDB stub, or starts QEMU with your arguments and
/// console, and samples until the guest exits, Ctrl-C or --duration. The guest needs no changes. Its
/// kernel's symbols come from QEMU's -kernel, or else from the first file that --symbols-from gives.
/// Linux needs no file: its symbols are read from its memory.
#[derive(Args)]
#[command(override_usage = "kernray vm [OPTIONS] --pid PID[,PID...] | --all\n       \
                            kernray vm [OPTIONS] -- qemu-system-... ARGUMENTS\n       \
                            kernray vm [OPTIONS] --method kvm -- VMM ARGUMENTS\n       \
                            kernray vm [OPTIONS] --gdb HOST:PORT|SOCKET")]
pub struct Vm {
    /// How to take samples
    #[arg(long, default_value = "auto")]
    method: Method,

    /// Sample the KVM guests of these processes, and leave them running afterwards
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(i32).range(1..), conflicts_with_all = ["gdb", "qemu"])]
    pid: Vec<i32>,

    /// Sample every KVM guest on this host
    #[arg(short, long, conflicts_with_all = ["pid", "gdb", "qemu"])]
    all: bool,

    /// Attach to this GDB stub, and leave its machine running afterwards
    #[arg(long, value_name = "HOST:PORT|SOCKET", conflicts_with = "qemu")]
    gdb: Option<String>,

    /// Samples a second for each CPU [default: 101]; with the plugin, samples in a billion
    /// instructions [default: 1000]
    #[arg(short = 'F', long, value_name = "HZ")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_FREQUENCY)))]
    freq: Option<u32>,

    /// The current task's name or number, in C, such as 'cpus[$cpu].proc->name'
    ///
    /// The kernel's ELF file needs DWARF. Linux, FreeRTOS and Zephyr need no expression.
    #[arg(long, value_name = "EXPRESSION")]
    task: Option<String>,

    /// QEMU's command line, or with --method kvm any VMM's
    #[arg(value_name = "QEMU", trailing_var_arg = true)]
    qemu: Vec<OsString>,

    #[command(flatten)]
    target: TargetOptions,

    #[command(flatten)]
    watch: WatchOptions,
}

impl Vm {
    pub fn run(self) -> Result<()> {
        let TargetOptions { duration, output: ref path, .. } = self.target;
        // The summary needs the same kernel as the recorder.
        let search = Search { kept: Some(Arc::default()), ..self.target.search()? };
        let journal = self.target.output_file()?;
        let subject = Subject::of(self.gdb.as_deref(), &self.pid, self.all, &self.qemu);
        let method = self.watch.method(self.method, &subject)?;
        let machine = VirtualMachine::new(method, subject, &search)?;
        let program = machine.program();
        let machine = machine.with_tasks(self.task.as_deref())?.watching(&self.watch)?;

        let interrupted = &*interrupt::catch()?;
        let frequency = self.freq.unwrap_or(machine.default_frequency());
        let limits = Limits { frequency, duration, interrupted };
        if duration.is_none() && io::stdin().is_terminal() {
            output::say(&format!(
                "sampling until the guest exits or you press {}",
                machine.quit_keys()
            ));
        }
        let Outcome { end, samples, instructions, elapsed, pauses } =
            machine.sample(journal, limits, None, &output::say)?;
        match end {
            End::TimeUp | End::Interrupted => {}
            End::Exited(status) => output::say(&format!("{program} ended ({status})")),
            End::Stopped => output::say("the guest has come to --stop-at"),
            End::GuestEnded => output::say("the guest has ended"),
            End::Failed(error) if samples == 0 => return Err(error.into()),
            End::Failed(error) => output::say(&format!("{:#}", anyhow::Error::from(error))),
        }
        if samples == 0 && instructions == 0 {
            bail!(
                "the run was over before the first sample; give the guest more work, or raise -F"
            );
        }
        let (mut samples, seconds) = (counted(samples, "sample"), elapsed.as_secs_f64());
        if instructions > 0 {
            samples += &format!(" and the totals of {}", counted(instructions, "instruction"));
        }
        let pause = pauses.map(|Pauses { median, percent }| {
            format!(" (median pause {} µs, stopped {percent:.1}% of the time)", median.as_micros())
        });
        let pause = pause.unwrap_or_default();
        output::say(&format!("wrote {samples} from {seconds:.1} s to {}{pause}", path.display()));
        output::say_who_can_read(path);
        // A pipe cannot be read back.
        if path.is_file() { summary::show(path, &search) } else { Ok(()) }
    }
}
