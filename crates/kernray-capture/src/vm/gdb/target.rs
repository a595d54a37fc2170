//! The target behind a stub: its CPUs, its registers, and the requests that read them.

use std::collections::BTreeMap;

use kernray_model::Arch;
use kernray_symbols::live::GuestFiles;
use quick_xml::Reader;
use quick_xml::events::Event;

use super::connection::{TIMEOUT, bad_reply};
use super::description::Description;
use super::layout::Layout;
use super::packet::{from_hex, unescape};
use super::quirk::Quirk;
use super::stub::{Stub, signal};
use crate::vm::{Cpu, Error, Result};

const MAX_CPUS: usize = 4096;
const MAX_DESCRIPTION_LEN: usize = 1 << 20;

pub struct Target {
    pub layout: Layout,
    /// For each CPU, the request that selects it, unless it is the only one.
    pub selectors: Vec<Option<String>>,
    /// The most bytes of memory that fit into a reply.
    pub max_read: u64,
    /// It is QEMU, translating code and not running it on hardware.
    pub is_emulated: bool,
    /// All that a sample asks: for each CPU its selector, its registers, and whether it is halted.
    pub requests: Vec<String>,
    pub quirk: Option<Quirk>,
    reports_halted: bool,
}

impl Target {
    /// The guest's files tell what the stub does not say of its architecture.
    pub fn handshake(stub: &mut Stub, guest: &GuestFiles) -> Result<Self> {
        let features = text(stub.ask("qSupported:swbreak+;hwbreak+;xmlRegisters=i386")?);
        stub.connection.timeout = TIMEOUT;
        let feature = |name| features.split(';').find_map(|it| it.strip_prefix(name));
        let packet_size = feature("PacketSize=").and_then(|it| u64::from_str_radix(it, 16).ok());
        let max_read = packet_size.unwrap_or(0).clamp(256, 4096) / 2;

        stub.connection.queue("?");
        let state = stub.connection.reply("?", |packet| !packet.starts_with(b"O"))?;
        signal(&state).ok_or_else(|| bad_reply("?", &state))?;
        stub.is_qemu = stub.ask("qqemu.sstepbits")?.starts_with(b"ENABLE=");
        let is_emulated = stub.is_qemu && stub.monitor("info jit")?.contains("TB count");
        // pyOCD writes an acknowledgement by itself, and Nagle's algorithm then delays its reply.
        if !stub.is_qemu && feature("QStartNoAckMode+").is_some() {
            stub.connection.uses_acks = stub.ask("QStartNoAckMode")? != b"OK";
        }
        // To the gdbstub crate, a bare `c` resumes one thread, which most of its users cannot do.
        if !stub.is_qemu && text(stub.ask("vCont?")?).split(';').any(|action| action == "c") {
            stub.resume = "vCont;c";
        }

        let (mut threads, mut quirk) = threads(stub)?;
        if threads.is_empty() && feature("qXfer:threads:read+").is_some() {
            threads = cores(&fetch(stub, "threads:read:", &mut { MAX_DESCRIPTION_LEN })?);
        }
        if let Some(first) = threads.first().filter(|_| !stub.is_qemu) {
            let name = from_hex(&stub.ask(&format!("qThreadExtraInfo,{first}"))?);
            if name.is_some_and(|name| name.starts_with(b"Vcpu ID: ")) {
                quirk = Some(Quirk::Firecracker);
                threads.truncate(1);
            }
        }
        let process = threads.first().and_then(|id| id.strip_prefix('p')?.split('.').next());
        stub.process = process.map(String::from);
        let layout = layout(stub, feature("qXfer:features:read+").is_some(), guest)?;

        let reports_halted = stub.is_qemu && !threads.is_empty();
        let selector = |thread: &String| (threads.len() > 1).then(|| format!("Hg{thread}"));
        let mut selectors: Vec<_> = threads.iter().map(selector).collect();
        selectors.resize(threads.len().max(1), None);
        let mut requests = Vec::new();
        for (index, selector) in selectors.iter().enumerate() {
            requests.extend(selector.iter().chain(&layout.requests).cloned());
            requests.extend(reports_halted.then(|| format!("qThreadExtraInfo,{}", threads[index])));
        }
        Ok(Self { layout, selectors, max_read, is_emulated, requests, quirk, reports_halted })
    }

    /// `replies` are those to the requests.
    pub fn cpus(&self, replies: &[Vec<u8>]) -> Result<Vec<Cpu>> {
        let read = |(index, replies): (u32, &[Vec<u8>])| {
            let replies = match replies {
                _ if self.selectors.len() == 1 => replies,
                [selected, rest @ ..] if selected == b"OK" => rest,
                _ => return Err(bad_reply("Hg", &replies[0])),
            };
            let cpu = self.layout.cpu(index, replies).ok_or_else(|| bad_reply("g", &replies[0]))?;
            let state = replies.last().filter(|_| self.reports_halted).and_then(|it| from_hex(it));
            Ok(Cpu { idle: state.is_some_and(|state| text(state).contains("halted")), ..cpu })
        };
        (0..).zip(replies.chunks(self.requests.len() / self.selectors.len())).map(read).collect()
    }
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into()
}

/// A stub for a whole machine calls its CPUs threads.
fn threads(stub: &mut Stub) -> Result<(Vec<String>, Option<Quirk>)> {
    let (mut threads, mut request) = (Vec::new(), "qfThreadInfo");
    loop {
        let reply = text(stub.ask(request)?);
        let Some(ids) = reply.strip_prefix('m') else { return Ok((threads, None)) };
        // gdbsx ends its list within the first reply.
        let (ids, is_gdbsx) = ids.strip_suffix('l').map_or((ids, false), |ids| (ids, true));
        threads.extend(ids.split(',').map(String::from));
        if !ids.split(',').all(is_id) || threads.len() > MAX_CPUS {
            return Err(bad_reply(request, reply.as_bytes()));
        }
        if is_gdbsx {
            return Ok((threads, Some(Quirk::Gdbsx)));
        }
        request = "qsThreadInfo";
    }
}

fn is_id(id: &str) -> bool {
    (1..40).contains(&id.len()) && id.chars().all(|c| c.is_ascii_hexdigit() || "p.".contains(c))
}

/// One thread of each core in a thread list, which is all that Renode has. pyOCD lists an RTOS's
/// tasks there, on one core or none.
fn cores(list: &str) -> Vec<String> {
    let (mut reader, mut cores) = (Reader::from_str(list), BTreeMap::new());
    while let Some(event) = reader.read_event().ok().filter(|event| *event != Event::Eof) {
        let (Event::Start(tag) | Event::Empty(tag)) = event else { continue };
        let attribute = |name| Some(text(tag.try_get_attribute(name).ok()??.value.into()));
        let core = attribute("core").and_then(|core| core.parse::<u32>().ok());
        cores.extend(core.zip(attribute("id").filter(|id| is_id(id))));
    }
    cores.into_values().take(MAX_CPUS).collect()
}

fn layout(stub: &mut Stub, is_described: bool, guest: &GuestFiles) -> Result<Layout> {
    let fallback = guest.arch();
    let mut description = Description::default();
    if is_described {
        let mut budget = MAX_DESCRIPTION_LEN;
        description.read("target.xml", &mut |file| {
            fetch(stub, &format!("features:read:{file}"), &mut budget)
        })?;
    }
    description.name_numbered_registers(fallback);
    let is_undescribed = description.registers.is_empty() && description.architecture.is_none();
    let arch = description.arch().or(fallback.filter(|_| is_undescribed));
    let is_readable = |arch: &Arch| match arch.cpu() {
        Some(cpu) => !description.registers.is_empty() || !cpu.gdb_order.is_empty(),
        // Without a file there is no telling the byte order.
        None => *arch == Arch::UNKNOWN && !guest.all.is_empty(),
    };
    let Some(mut arch) = arch.filter(is_readable) else {
        let machine = description.architecture.as_deref().unwrap_or("its machine");
        let fix = if guest.all.is_empty() {
            "give the kernel's ELF file with --symbols-from, or "
        } else {
            ""
        };
        return Err(Error::Unsupported(format!(
            "the GDB stub does not say enough of {machine} to sample it; {fix}let kernray start \
             QEMU with `--method plugin`"
        )));
    };
    let general_len = stub.ask("g")?.len();
    if description.registers.is_empty() {
        arch = description.assume(arch, general_len / 2);
    }
    let mut layout = Layout::new(arch, description, general_len);
    layout.has_32_bit_kernel = fallback == Some(Arch::I386);
    layout.has_big_endian_kernel = guest.is_big_endian();
    Ok(layout)
}

/// An XML file by `qXfer`. One that the stub lacks is empty.
fn fetch(stub: &mut Stub, object: &str, budget: &mut usize) -> Result<String> {
    let mut contents = Vec::new();
    loop {
        let request = format!("qXfer:{object}:{:x},fff", contents.len());
        let reply = stub.ask(&request)?;
        // Short replies cost a minimum, so that an endless description is refused within seconds.
        let left = budget.checked_sub(reply.len().max(256));
        *budget = left.ok_or_else(|| bad_reply(&request, &reply))?;
        let [kind @ (b'm' | b'l'), data @ ..] = &reply[..] else { break };
        contents.extend(unescape(data));
        if *kind == b'l' {
            break;
        }
    }
    Ok(text(contents))
}
