//! Follows modules as they come and go.
//!
//! perf events say nothing of either, and the next module usually takes the same address. So the
//! list is looked at often, and at once when the kernel announces a change. Where two looks leave
//! open whose code ran between them, the recording says so, and those samples get no name.

mod symbols;
mod timeline;

use std::fs;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use kernray_formats::perf::write::{Batch, CodeMap};
use kernray_model::{BuildId, UNKNOWN_MODULE, module_name};
use rustc_hash::FxHashMap;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

use self::symbols::Saver;
use self::timeline::Timeline;
use super::kernel::{self, Kallsyms, Owned};
use super::sys;

/// A module's code at one place. That for its initialisation lies apart, and is soon freed.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Loaded {
    name: String,
    range: Range<u64>,
    build_id: Option<BuildId>,
    since: u64,
}

pub struct Modules {
    timeline: Timeline,
    announcements: Option<OwnedFd>,
    /// Where generated code begins, which no module reaches over.
    fences: Vec<u64>,
    paths: FxHashMap<String, String>,
    saver: Saver,
}

impl Modules {
    /// Takes the first look. It must come before the kernel's symbols are read.
    pub fn watch(release: &str) -> Option<Self> {
        let announcements = listen().ok();
        let looked = sys::now();
        let mut loaded = list(&sys::text("/proc/modules")?, &[]);
        loaded.iter_mut().for_each(Loaded::identify);
        Some(Self {
            timeline: Timeline { loaded, looked: looked..sys::now() },
            announcements,
            fences: Vec::new(),
            paths: installed(release),
            saver: Saver::default(),
        })
    }

    /// Maps the modules of the first look, and saves their symbols.
    pub fn describe(&mut self, kallsyms: &Kallsyms, batch: &mut Batch) {
        self.fences = kallsyms.owned().filter(Owned::is_generated).map(|it| it.address).collect();
        clip(&mut self.timeline.loaded, &self.fences);
        self.timeline.loaded.iter().for_each(|module| self.map(module, batch));
        self.saver.save_now(&self.timeline.loaded, kallsyms, batch);
    }

    /// Readable when a look is due.
    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        self.announcements.as_ref().map(AsFd::as_fd)
    }

    pub fn look(&mut self, batch: &mut Batch) {
        let before = sys::now();
        let unloaded = self.unloaded();
        let Some(text) = sys::text("/proc/modules") else { return };
        let listed = list(&text, &self.fences);
        let changes =
            self.timeline.advance(listed, &unloaded, before..sys::now(), Loaded::identify);
        changes.iter().for_each(|module| self.map(module, batch));
        self.saver.save_soon(changes.into_iter().filter(|it| it.name != UNKNOWN_MODULE), batch);
    }

    /// Waits for the symbols that are still being read.
    pub fn finish(&mut self, batch: &mut Batch) {
        self.saver.finish(batch);
    }

    fn map(&self, Loaded { name, range, build_id, since }: &Loaded, batch: &mut Batch) {
        let bracketed = format!("[{}]", name.trim_matches(['[', ']']));
        let path = self.paths.get(name).unwrap_or(&bracketed);
        batch.map(&CodeMap { time: *since, ..CodeMap::in_kernel(path, range.clone(), *build_id) });
    }

    /// The modules whose unloading was announced since the last look.
    fn unloaded(&self) -> Vec<String> {
        let (mut names, mut message) = (Vec::new(), [0; 128]);
        while let Some(socket) = &self.announcements
            && let Ok((len, _)) = net::recv(socket, &mut message, RecvFlags::DONTWAIT)
        {
            let subject = message[..len].split(|&byte| byte == 0).next().unwrap_or_default();
            let name = subject.strip_prefix(b"remove@/module/");
            names.extend(name.map(|name| String::from_utf8_lossy(name).into_owned()));
        }
        names
    }
}

impl Loaded {
    fn identify(&mut self) {
        self.build_id = build_id(&self.name);
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.range.start < other.range.end && other.range.start < self.range.end
    }
}

/// That of the module that has this name now.
fn build_id(name: &str) -> Option<BuildId> {
    kernel::build_id_in(&format!("/sys/module/{name}/notes/.note.gnu.build-id"))
}

/// The kernel's broadcast of changes to devices and modules, which anyone may hear.
fn listen() -> rustix::io::Result<OwnedFd> {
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
fn list(text: &str, fences: &[u64]) -> Vec<Loaded> {
    let mut modules = Vec::new();
    for line in text.lines() {
        let [name, size, _, _, state, start, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        let in_sysfs = |file: &str| sys::text(format!("/sys/module/{name}/{file}"));
        let piece = |start: &str, size: &str| {
            let start = sys::number(start).filter(|&start| start != 0)?;
            let range = start..start.checked_add(sys::number(size)?)?;
            Some(Loaded { name: name.into(), range, build_id: None, since: 0 })
        };
        // None of a module's code runs before that folder is made, or after it is removed.
        if state != "Live" && !Path::new(&format!("/sys/module/{name}/notes")).exists() {
            continue;
        }
        if state != "Loading" {
            modules.extend(piece(start, size));
        } else {
            let init = in_sysfs("sections/.init.text").zip(in_sysfs("initsize"));
            modules.extend(piece(start, in_sysfs("coresize").as_deref().unwrap_or(size)));
            modules.extend(init.and_then(|(start, size)| piece(&start, &size)));
        }
    }
    clip(&mut modules, fences);
    modules
}

/// Since Linux 6.4 a module's size includes parts that lie elsewhere.
fn clip(modules: &mut [Loaded], fences: &[u64]) {
    let mut starts: Vec<_> = modules.iter().map(|module| module.range.start).collect();
    starts.extend(fences);
    starts.sort_unstable();
    for Loaded { range, .. } in modules {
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
