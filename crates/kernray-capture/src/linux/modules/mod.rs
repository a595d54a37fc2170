//! Follows modules as they come and go.
//!
//! perf events say nothing of either, and the next module usually takes the same address. So
//! `/proc/modules` is polled, and read at once on a uevent. Where two polls leave it ambiguous
//! whose code ran between them, the recording says so, and those samples get no name.

mod symbols;
mod tracker;

use std::fs;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use kernray_formats::perf::write::{Batch, CodeMap};
use kernray_model::{BuildId, UNKNOWN_MODULE, module_name};
use rustc_hash::FxHashMap;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

use self::symbols::SymbolSaver;
use self::tracker::Tracker;
use super::kernel::{self, Kallsyms, ModuleSymbol};
use super::{Clock, procfs};

/// One range of a module's code. Its `.init.text` is another, which is soon freed.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Region {
    name: String,
    range: Range<u64>,
    build_id: Option<BuildId>,
    since: u64,
}

pub struct Modules {
    tracker: Tracker,
    clock: Clock,
    uevents: Option<OwnedFd>,
    /// Where JIT-compiled functions begin. No module extends past one.
    jit_starts: Vec<u64>,
    paths: FxHashMap<String, String>,
    saver: SymbolSaver,
}

impl Modules {
    /// Polls for the first time. It must come before the kernel's symbols are read.
    pub fn watch(release: &str, clock: Clock) -> Option<Self> {
        let uevents = open_uevents().ok();
        let polled = clock.now();
        let mut loaded = list(&procfs::text("/proc/modules")?, &[]);
        loaded.iter_mut().for_each(Region::identify);
        Some(Self {
            tracker: Tracker { loaded, polled: polled..clock.now() },
            clock,
            uevents,
            jit_starts: Vec::new(),
            paths: installed(release),
            saver: SymbolSaver::default(),
        })
    }

    /// Maps the modules of the first poll, and saves their symbols.
    pub fn describe(&mut self, kallsyms: &Kallsyms, batch: &mut Batch) {
        self.jit_starts =
            kallsyms.module_symbols().filter(ModuleSymbol::is_jit).map(|it| it.address).collect();
        clip(&mut self.tracker.loaded, &self.jit_starts);
        self.tracker.loaded.iter().for_each(|module| self.map(module, batch));
        self.saver.save_now(&self.tracker.loaded, kallsyms, batch);
    }

    /// Readable when a module may have changed.
    pub fn uevent_socket(&self) -> Option<BorrowedFd<'_>> {
        self.uevents.as_ref().map(AsFd::as_fd)
    }

    pub fn poll(&mut self, batch: &mut Batch) {
        let before = self.clock.now();
        let unloaded = self.unloaded();
        let Some(text) = procfs::text("/proc/modules") else { return };
        let listed = list(&text, &self.jit_starts);
        let changes =
            self.tracker.advance(listed, &unloaded, before..self.clock.now(), Region::identify);
        changes.iter().for_each(|module| self.map(module, batch));
        self.saver.save_soon(changes.into_iter().filter(|it| it.name != UNKNOWN_MODULE), batch);
    }

    /// Waits for the symbols that are still being read.
    pub fn finish(&mut self, batch: &mut Batch) {
        self.saver.finish(batch);
    }

    fn map(&self, Region { name, range, build_id, since }: &Region, batch: &mut Batch) {
        let bracketed = format!("[{}]", name.trim_matches(['[', ']']));
        let path = self.paths.get(name).unwrap_or(&bracketed);
        batch.map(&CodeMap { time: *since, ..CodeMap::in_kernel(path, range.clone(), *build_id) });
    }

    /// The modules whose unloading was announced since the last poll.
    fn unloaded(&self) -> Vec<String> {
        let (mut names, mut message) = (Vec::new(), [0; 128]);
        while let Some(socket) = &self.uevents
            && let Ok((len, _)) = net::recv(socket, &mut message, RecvFlags::DONTWAIT)
        {
            let subject = message[..len].split(|&byte| byte == 0).next().unwrap_or_default();
            let name = subject.strip_prefix(b"remove@/module/");
            names.extend(name.map(|name| String::from_utf8_lossy(name).into_owned()));
        }
        names
    }
}

impl Region {
    fn identify(&mut self) {
        self.build_id = build_id(&self.name);
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.range.start < other.range.end && other.range.start < self.range.end
    }
}

/// Of the module that is now loaded under this name.
fn build_id(name: &str) -> Option<BuildId> {
    kernel::build_id_in(&format!("/sys/module/{name}/notes/.note.gnu.build-id"))
}

/// Receiving them takes no privileges.
fn open_uevents() -> rustix::io::Result<OwnedFd> {
    let (family, kind) = (AddressFamily::NETLINK, SocketType::DGRAM);
    let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, Some(KOBJECT_UEVENT))?;
    net::bind(&socket, &SocketAddrNetlink::new(0, 1))?;
    Ok(socket)
}

/// Each module's file, for those who look for it or for its debug symbols.
fn installed(release: &str) -> FxHashMap<String, String> {
    let folder = Path::new("/lib/modules").join(release);
    let list = fs::read_to_string(folder.join("modules.dep")).unwrap_or_default();
    let files = list.lines().filter_map(|line| Some(line.split_once(':')?.0));
    files.map(|file| (module_name(file), folder.join(file).to_string_lossy().into())).collect()
}

/// Reads `/proc/modules`.
fn list(text: &str, jit_starts: &[u64]) -> Vec<Region> {
    let mut modules = Vec::new();
    for line in text.lines() {
        let [name, size, _, _, state, start, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        let in_sysfs = |file: &str| procfs::text(format!("/sys/module/{name}/{file}"));
        let region = |start: &str, size: &str| {
            let start = procfs::number(start).filter(|&start| start != 0)?;
            let range = start..start.checked_add(procfs::number(size)?)?;
            Some(Region { name: name.into(), range, build_id: None, since: 0 })
        };
        // None of a module's code runs before that folder is made, or after it is removed.
        if state != "Live" && !Path::new(&format!("/sys/module/{name}/notes")).exists() {
            continue;
        }
        if state != "Loading" {
            modules.extend(region(start, size));
        } else {
            let init = in_sysfs("sections/.init.text").zip(in_sysfs("initsize"));
            modules.extend(region(start, in_sysfs("coresize").as_deref().unwrap_or(size)));
            modules.extend(init.and_then(|(start, size)| region(&start, &size)));
        }
    }
    clip(&mut modules, jit_starts);
    modules
}

/// Since Linux 6.4 a module's size includes parts that lie elsewhere.
fn clip(modules: &mut [Region], jit_starts: &[u64]) {
    let mut starts: Vec<_> = modules.iter().map(|module| module.range.start).collect();
    starts.extend(jit_starts);
    starts.sort_unstable();
    for Region { range, .. } in modules {
        let next = starts.get(starts.partition_point(|&start| start <= range.start));
        range.end = next.map_or(range.end, |&next| range.end.min(next));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_ends_where_other_code_begins() {
        let modules = list("a 65536 0 - Live 0x10000\nb 65536 0 - Live 0x12000", &[0x15000]);
        let ranges: Vec<_> = modules.into_iter().map(|module| module.range).collect();
        assert_eq!(ranges, [0x10000..0x12000, 0x12000..0x15000]);
    }
}
