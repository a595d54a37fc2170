//! Writes the large recording's samples, with their whole stacks, as a target would have sent them.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;
use kernray_probe::wire::{Header, Map, Method, Mode, Out, Sample, StackEnd, Task};

use super::perf_data::{Event, Record};

/// The recording does not say which CPU a sample fell on, so its process decides.
const CPUS: u64 = 4;
const SAMPLES_PER_HEADER: u32 = 1024;

/// By path.
pub type BuildIds = HashMap<String, Vec<u8>>;
pub const KERNEL: &str = "[kernel.kallsyms]";

#[derive(Clone, Default)]
struct Process<'a> {
    space: u64,
    name: &'a str,
    maps: Vec<Map<'a>>,
}

pub fn as_lines(records: &[Record], _: &BuildIds) -> Result<Vec<u8>> {
    let mut log = Vec::new();
    for record in records {
        if let Event::Sample { address, callers } = record.event() {
            let (seconds, cpu) = (record.time() as f64 / 1e9, record.ids().0 % CPUS);
            write!(log, "[{seconds:12.6}] KRAY {cpu} {address:x}")?;
            callers.iter().try_for_each(|caller| write!(log, " {:x}", caller.address))?;
            writeln!(log)?;
        }
    }
    Ok(log)
}

pub fn as_stream(records: &[Record], build_ids: &BuildIds) -> Result<Vec<u8>> {
    let build_id = |path: &str| build_ids.get(path).map_or(&[][..], Vec::as_slice);
    let mut stream = Vec::new();
    let out: Out = &mut |byte| stream.push(byte);
    let (mut processes, mut sent) = (HashMap::<u64, Process>::new(), [0; CPUS as usize]);
    // A new space gets a number as long as a page table's address.
    let mut spaces = (0x1_0000_0000..).step_by(4096);
    for record in records {
        let ((pid, task), time) = (record.ids(), record.time());
        let named = |name| Task { time: Some(time), task, process: pid, name, is_zero: false };
        match record.event() {
            Event::Sample { address, callers } => {
                let (cpu, all) = ((pid % CPUS) as u32, sent.iter().sum::<u32>());
                if all.is_multiple_of(SAMPLES_PER_HEADER) {
                    header(all / SAMPLES_PER_HEADER, build_id(KERNEL)).encode(out);
                }
                let sequence = sent[cpu as usize];
                sent[cpu as usize] += 1;
                let mode = if address >> 63 == 1 { Mode::Kernel } else { Mode::User };
                let (space, end) = (processes.entry(pid).or_default().space, StackEnd::Complete);
                Sample {
                    cpu,
                    sequence,
                    time,
                    mode,
                    task,
                    space,
                    address,
                    end,
                    ..Sample::default()
                }
                .encode(callers.iter().copied(), out);
            }
            Event::Map { start, size, offset, path } => {
                let Process { space, maps, .. } = processes.entry(pid).or_default();
                let (time, space, build_id) = (Some(time), *space, build_id(path));
                let map = Map { time, space, process: pid, start, size, offset, build_id, path };
                map.encode(out);
                maps.push(map);
            }
            Event::Name { name, is_exec } => {
                if is_exec {
                    let space = spaces.next().unwrap_or_default();
                    processes.insert(pid, Process { space, name, maps: Vec::new() });
                }
                named(name).encode(out);
            }
            Event::Fork { parent } => {
                let mut child = processes.entry(parent).or_default().clone();
                named(child.name).encode(out);
                if pid != parent {
                    child.space = spaces.next().unwrap_or_default();
                    for &map in &child.maps {
                        Map { time: Some(time), space: child.space, process: pid, ..map }
                            .encode(out);
                    }
                    processes.insert(pid, child);
                }
            }
        }
    }
    Ok(stream)
}

fn header(serial: u32, build_id: &[u8]) -> Header<'_> {
    let machine = match std::env::consts::ARCH {
        "x86_64" => 62,
        "aarch64" => 183,
        _ => 0,
    };
    Header {
        machine,
        word_bits: 64,
        serial,
        build_id,
        clock_hz: 1_000_000_000,
        clock_bits: 64,
        method: Method::Timer,
        ..Header::default()
    }
}
