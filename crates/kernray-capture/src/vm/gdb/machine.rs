//! What a stub tells of its machine, and how to read all its CPUs.

use kernray_model::Arch;

use super::description::Description;
use super::layout::Layout;
use super::link::{PATIENCE, nonsense};
use super::packet::{from_hex, unescape};
use super::stub::{Stub, signal};
use crate::vm::{Cpu, Error, Result};

const MOST_CPUS: usize = 4096;
const LONGEST_DESCRIPTION: usize = 1 << 20;

pub struct Machine {
    pub layout: Layout,
    /// For each CPU, the request that selects it, unless it is the only one.
    pub selectors: Vec<Option<String>>,
    /// The most bytes of memory that fit into an answer.
    pub longest_read: u64,
    /// It is QEMU, translating code and not running it on hardware.
    pub is_emulated: bool,
    /// All that a sample asks: for each CPU its selector, its registers, and whether it is halted.
    pub requests: Vec<String>,
    tells_halted: bool,
}

impl Machine {
    /// `likely` is the architecture to assume if the stub does not say.
    pub fn meet(stub: &mut Stub, likely: Option<Arch>) -> Result<Self> {
        let features = text(stub.ask("qSupported:swbreak+;hwbreak+;xmlRegisters=i386")?);
        stub.link.patience = PATIENCE;
        let feature = |name| features.split(';').find_map(|it| it.strip_prefix(name));
        let packet_size = feature("PacketSize=").and_then(|it| u64::from_str_radix(it, 16).ok());
        let longest_read = packet_size.unwrap_or(0).clamp(256, 4096) / 2;

        stub.link.queue("?");
        let state = stub.link.answer("?", |packet| !packet.starts_with(b"O"))?;
        signal(&state).ok_or_else(|| nonsense("?", &state))?;
        stub.is_qemu = stub.ask("qqemu.sstepbits")?.starts_with(b"ENABLE=");
        let is_emulated = stub.is_qemu && stub.monitor("info jit")?.contains("TB count");

        let threads = threads(stub)?;
        let process = threads.first().and_then(|id| id.strip_prefix('p')?.split('.').next());
        stub.process = process.map(String::from);
        let layout = layout(stub, feature("qXfer:features:read+").is_some(), likely)?;

        let tells_halted = stub.is_qemu && !threads.is_empty();
        let selector = |thread: &String| (threads.len() > 1).then(|| format!("Hg{thread}"));
        let mut selectors: Vec<_> = threads.iter().map(selector).collect();
        selectors.resize(threads.len().max(1), None);
        let mut requests = Vec::new();
        for (index, selector) in selectors.iter().enumerate() {
            requests.extend(selector.iter().chain(&layout.requests).cloned());
            requests.extend(tells_halted.then(|| format!("qThreadExtraInfo,{}", threads[index])));
        }
        Ok(Self { layout, selectors, longest_read, is_emulated, requests, tells_halted })
    }

    /// `answers` are those to the requests.
    pub fn cpus(&self, answers: &[Vec<u8>]) -> Result<Vec<Cpu>> {
        let read = |(index, answers): (u32, &[Vec<u8>])| {
            let answers = match answers {
                _ if self.selectors.len() == 1 => answers,
                [selected, rest @ ..] if selected == b"OK" => rest,
                _ => return Err(nonsense("Hg", &answers[0])),
            };
            let cpu = self.layout.cpu(index, answers).ok_or_else(|| nonsense("g", &answers[0]))?;
            let state = answers.last().filter(|_| self.tells_halted).and_then(|it| from_hex(it));
            Ok(Cpu { idle: state.is_some_and(|state| text(state).contains("halted")), ..cpu })
        };
        (0..).zip(answers.chunks(self.requests.len() / self.selectors.len())).map(read).collect()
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
        let answer = text(stub.ask(request)?);
        let Some(ids) = answer.strip_prefix('m') else { return Ok(threads) };
        threads.extend(ids.split(',').map(String::from));
        if !ids.split(',').all(is_id) || threads.len() > MOST_CPUS {
            return Err(nonsense(request, answer.as_bytes()));
        }
        request = "qsThreadInfo";
    }
}

fn layout(stub: &mut Stub, is_described: bool, likely: Option<Arch>) -> Result<Layout> {
    let mut description = Description::default();
    if is_described {
        let mut budget = LONGEST_DESCRIPTION;
        description.read("target.xml", &mut |file| fetch(stub, file, &mut budget))?;
    }
    let is_silent = description.registers.is_empty() && description.architecture.is_none();
    let arch = description.arch().or(likely.filter(|_| is_silent));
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
        let answer = stub.ask(&request)?;
        // Even the shortest answers are to use the budget up within seconds.
        let left = budget.checked_sub(answer.len().max(256));
        *budget = left.ok_or_else(|| nonsense(&request, &answer))?;
        let [kind @ (b'm' | b'l'), data @ ..] = &answer[..] else { break };
        contents.extend(unescape(data));
        if *kind == b'l' {
            break;
        }
    }
    Ok(text(contents))
}
