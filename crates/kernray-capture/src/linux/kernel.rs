//! The running kernel: what it is, where it lies, and its symbols.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::LazyLock;

use kernray_files::Blob;
use kernray_formats::bundle::Label;
use kernray_formats::perf::write::{Batch, CodeMap, Host, compress};
use kernray_model::{BuildId, Note, Role};
use kernray_symbols::{BuildIdCache, build_id_in_notes, build_id_of, own_vdso};
use memchr::memmem;

use super::{advice, procfs};

static VDSO: LazyLock<Option<Vec<u8>>> = LazyLock::new(|| own_vdso(Path::new("/")));

pub fn host() -> Host {
    let system = rustix::system::uname();
    Host {
        name: system.nodename().to_string_lossy().into(),
        release: system.release().to_string_lossy().into(),
        arch: system.machine().to_string_lossy().into(),
        cpus_available: procfs::cpus("present").last().map_or(0, |&last| last as u32 + 1),
        cpus_online: procfs::cpus("online").len() as u32,
        kernel_id: build_id_in("/sys/kernel/notes"),
        vdso_id: VDSO.clone().and_then(|image| build_id_of(Blob::Memory(image))),
    }
}

pub fn build_id_in(notes: &str) -> Option<BuildId> {
    build_id_in_notes(&fs::read(notes).ok()?)
}

/// For a file of the host.
pub fn label(path: String, build_id: Option<BuildId>) -> Label {
    let (machine, build_id) = (Role::Host.to_string(), build_id.map(|id| id.to_string()));
    Label { path, machine, build_id, ..Label::default() }
}

/// perf looks for the vdso only in the cache, and without it cannot unwind a sample there.
pub fn cache_vdso(host: &Host, cache: &Path) {
    if let Some((id, image)) = host.vdso_id.zip(VDSO.clone()) {
        // The first program that is kept tells of a cache that cannot be written.
        BuildIdCache(cache).keep_vdso(id, &Blob::Memory(image)).ok();
    }
}

/// The vdso is the kernel's too, and lies in no file.
pub fn save_vdso(host: &Host, batch: &mut Batch) {
    if let Some(image) = &*VDSO {
        batch.file(label("[vdso]".into(), host.vdso_id), image);
    }
}

/// `/proc/kallsyms` at one moment.
pub struct Kallsyms {
    text: Vec<u8>,
    /// The kernel's own symbols come first, and end here.
    core_len: usize,
}

/// A symbol of a module, or of JIT-compiled code such as BPF.
pub struct ModuleSymbol<'a> {
    pub module: &'a str,
    pub address: u64,
    pub line: &'a [u8],
}

impl ModuleSymbol<'_> {
    pub fn is_jit(&self) -> bool {
        self.module == "bpf" || self.module.starts_with("__builtin__")
    }
}

impl Kallsyms {
    pub fn read() -> io::Result<Self> {
        fs::read("/proc/kallsyms").map(Self::new)
    }

    pub fn new(text: Vec<u8>) -> Self {
        let core_len = memchr::memchr(b'\t', &text).map_or(text.len(), |at| line_start(&text, at));
        Self { text, core_len }
    }

    pub fn module_symbols(&self) -> impl Iterator<Item = ModuleSymbol<'_>> {
        self.text[self.core_len..].split_inclusive(|&byte| byte == b'\n').filter_map(|line| {
            let (_, module) = str::from_utf8(line).ok()?.split_once("\t[")?;
            Some(ModuleSymbol {
                module: module.trim_end().strip_suffix(']')?,
                address: address(line)?,
                line,
            })
        })
    }

    fn address_of(&self, name: &str) -> Option<u64> {
        let at = memmem::find(&self.text, format!(" {name}\n").as_bytes())?;
        address(&self.text[line_start(&self.text, at)..]).filter(|&address| address != 0)
    }
}

fn line_start(text: &[u8], inside: usize) -> usize {
    memchr::memrchr(b'\n', &text[..inside]).map_or(0, |end| end + 1)
}

fn address(line: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(&line[..memchr::memchr(b' ', line)?]).ok()?, 16).ok()
}

/// Maps the kernel and saves its symbols. Those of modules are returned, to be saved one by one.
pub fn save(host: &Host, batch: &mut Batch) -> Result<Kallsyms, Box<Note>> {
    let unsaved = |error: io::Error| {
        let message = format!("the kernel's symbols are not saved: /proc/kallsyms: {error}");
        Note::warning("no-symbols", message).fix("add the kernel's file with `--vmlinux FILE`")
    };
    let kallsyms = Kallsyms::read().map_err(unsaved)?;
    let anchor = |name| Some((name, kallsyms.address_of(name)?));
    let label = Label { is_kernel: true, ..label("kallsyms".into(), host.kernel_id) };
    let Some((name, start)) = anchor("_text").or(anchor("_stext")) else {
        // A few lines of zeros let a report say why the names are missing.
        let lines = kallsyms.text.split_inclusive(|&byte| byte == b'\n');
        batch.file(label, &lines.take(8).collect::<Vec<_>>().concat());
        return Err(advice::addresses_hidden().into());
    };
    let (path, end) = (format!("[kernel.kallsyms]{name}"), kallsyms.address_of("_etext"));
    let map = CodeMap::in_kernel(&path, start..end.unwrap_or(u64::MAX), host.kernel_id);
    batch.map(&CodeMap { offset: start, ..map });

    let jit = kallsyms.module_symbols().filter(ModuleSymbol::is_jit).flat_map(|symbol| symbol.line);
    let (core, jit) = (&kallsyms.text[..kallsyms.core_len], jit.copied().collect::<Vec<_>>());
    let len = (core.len() + jit.len()) as u64;
    let list = compress(io::Read::chain(core, &jit[..]), len).map_err(unsaved)?;
    batch.file(label, &list);
    Ok(kallsyms)
}
