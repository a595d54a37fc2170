//! The target behind a stub: its CPUs, its registers, and the requests that read them.

use kernray_model::Arch;

use super::connection::{TIMEOUT, bad_reply};
use super::description::Description;
use super::layout::Layout;
use super::packet::{from_hex, unescape};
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
    reports_halted: bool,
}

impl Target {
    /// `fallback` is the architecture to assume if the stub does not say.
    pub fn handshake(stub: &mut Stub, fallback: Option<Arch>) -> Result<Self> {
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

        let threads = threads(stub)?;
        let process = threads.first().and_then(|id| id.strip_prefix('p')?.split('.').next());
        stub.process = process.map(String::from);
        let layout = layout(stub, feature("qXfer:features:read+").is_some(), fallback)?;

        let reports_halted = stub.is_qemu && !threads.is_empty();
        let selector = |thread: &String| (threads.len() > 1).then(|| format!("Hg{thread}"));
        let mut selectors: Vec<_> = threads.iter().map(selector).collect();
        selectors.resize(threads.len().max(1), None);
        let mut requests = Vec::new();
        for (index, selector) in selectors.iter().enumerate() {
            requests.extend(selector.iter().chain(&layout.requests).cloned());
            requests.extend(reports_halted.then(|| format!("qThreadExtraInfo,{}", threads[index])));
        }
        Ok(Self { layout, selectors, max_read, is_emulated, requests, reports_halted })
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
fn threads(stub: &mut Stub) -> Result<Vec<String>> {
    let is_id = |id: &str| {
        (1..40).contains(&id.len()) && id.chars().all(|c| c.is_ascii_hexdigit() || "p.".contains(c))
    };
    let (mut threads, mut request) = (Vec::new(), "qfThreadInfo");
    loop {
        let reply = text(stub.ask(request)?);
        let Some(ids) = reply.strip_prefix('m') else { return Ok(threads) };
        threads.extend(ids.split(',').map(String::from));
        if !ids.split(',').all(is_id) || threads.len() > MAX_CPUS {
            return Err(bad_reply(request, reply.as_bytes()));
        }
        request = "qsThreadInfo";
    }
}

fn layout(stub: &mut Stub, is_described: bool, fallback: Option<Arch>) -> Result<Layout> {
    let mut description = Description::default();
    if is_described {
        let mut budget = MAX_DESCRIPTION_LEN;
        description.read("target.xml", &mut |file| fetch(stub, file, &mut budget))?;
    }
    let is_undescribed = description.registers.is_empty() && description.architecture.is_none();
    let arch = description.arch().or(fallback.filter(|_| is_undescribed));
    let Some(arch) = arch.filter(|arch| arch.cpu().is_some()) else {
        return Err(Error::Unsupported(match description.architecture {
            Some(name) => format!("the machine is {name}; kernray samples x86, ARM and RISC-V"),
            None => "the GDB stub does not say that its machine is x86, ARM or RISC-V; \
                     if it is, give the kernel's ELF file with --symbols-from"
                .into(),
        }));
    };
    if description.registers.is_empty() {
        description.assume(arch);
    }
    Ok(Layout::new(arch, description, stub.ask("g")?.len()))
}

/// A file of the target description. One that the stub lacks is empty.
fn fetch(stub: &mut Stub, file: &str, budget: &mut usize) -> Result<String> {
    let mut contents = Vec::new();
    loop {
        let request = format!("qXfer:features:read:{file}:{:x},fff", contents.len());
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
