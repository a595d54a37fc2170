//! Turns maps and build ids into images.

use std::ops::Range;

use kernray_model::{
    Anchor, BuildId, FileOffset, Image, ImageId, ImageKind, MachineId, Note, RuntimeAddress,
    module_name,
};
use rustc_hash::FxHashMap;

use super::abi::misc;
use super::change::Map;
use super::features::BuildIdRecord;
use super::history::HOST;

pub const KERNEL: &str = "[kernel.kallsyms]";
/// How the names of memory that no file backs begin.
const ANONYMOUS: [&str; 8] =
    ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "/memfd:", "[anon", "[heap]", "[stack"];

#[derive(Default)]
pub struct Images {
    pub list: Vec<Image>,
    by_identity: FxHashMap<(MachineId, String, Option<BuildId>, ImageKind), ImageId>,
}

impl Images {
    /// The image of a kernel map: a module, or `None` for the kernel itself.
    pub fn of_kernel_map(&mut self, machine: MachineId, map: &Map) -> Option<ImageId> {
        if is_kernel(&map.path) {
            // The name ends in the symbol whose address stands where a file offset would.
            let symbol = map.path.split_once(']').map_or("", |(_, symbol)| symbol).to_string();
            let anchor = (!symbol.is_empty() && map.offset != 0)
                .then_some(Anchor { symbol, address: RuntimeAddress(map.offset) });
            let kernel = self.kernel(machine);
            kernel.range = if anchor.is_some() { map.range.clone() } else { Range::default() };
            kernel.kind = ImageKind::Kernel { anchor };
            kernel.build_id = map.build_id;
            return None;
        }
        // Without the right to see addresses, perf writes every module's as zero.
        (is_module(&map.path) && map.range.start.0 != 0)
            .then(|| self.intern(machine, ImageKind::Module, &map.path, map.build_id, &map.range))
    }

    /// The image of a process's map, and the offset of the map in it if it is a file.
    pub fn of_user_map(
        &mut self,
        map: &Map,
        started: u64,
        is_64_bit_host: bool,
    ) -> (ImageId, Option<FileOffset>) {
        let path = map.path.trim_end_matches(" (deleted)");
        let (kind, path, offset) = if is_anonymous(path) {
            (ImageKind::Anonymous { pid: map.pid, born: started }, "[anon]", None)
        } else if path == "[vdso]" {
            let is_compat = is_64_bit_host && map.range.end.0 <= 1 << 32;
            (ImageKind::Vdso, if is_compat { "[vdso32]" } else { path }, Some(FileOffset(0)))
        } else {
            let offset = FileOffset(map.offset);
            (ImageKind::Program { inode: map.inode, offset }, path, Some(offset))
        };
        (self.intern(HOST, kind, path, map.build_id, &map.range), offset)
    }

    pub fn of_kernel_symbol(
        &mut self,
        function: String,
        is_bpf: bool,
        range: &Range<RuntimeAddress>,
    ) -> ImageId {
        let path = match () {
            () if is_bpf => "[bpf]",
            () if function.starts_with("kprobe") => "[kprobes]",
            () => "[ftrace]",
        };
        let (kind, range) = (ImageKind::Generated { function }, range.clone());
        self.push(Image { machine: HOST, kind, path: path.into(), build_id: None, range })
    }

    fn intern(
        &mut self,
        machine: MachineId,
        kind: ImageKind,
        path: &str,
        build_id: Option<BuildId>,
        range: &Range<RuntimeAddress>,
    ) -> ImageId {
        let identity = match kind {
            // A program is the same whichever part of it is mapped; a module is its address too.
            ImageKind::Program { inode, .. } => ImageKind::Program { inode, offset: FileOffset(0) },
            ImageKind::Module => {
                ImageKind::Program { inode: None, offset: FileOffset(range.start.0) }
            }
            ref other => other.clone(),
        };
        let next = self.list.len().into();
        let id =
            *self.by_identity.entry((machine, path.into(), build_id, identity)).or_insert(next);
        if id == next {
            self.push(Image { machine, kind, path: path.into(), build_id, range: range.clone() });
        }
        id
    }

    fn push(&mut self, image: Image) -> ImageId {
        self.list.push(image);
        (self.list.len() - 1).into()
    }

    fn kernel(&mut self, machine: MachineId) -> &mut Image {
        let kind = ImageKind::Kernel { anchor: None };
        let id = self.intern(machine, kind, KERNEL, None, &Range::default());
        &mut self.list[id]
    }

    /// Gives the images their ids from the recording's table.
    pub fn identify(
        &mut self,
        table: &[BuildIdRecord],
        machine_of: impl Fn(&BuildIdRecord) -> Option<MachineId>,
    ) {
        let mut ids = FxHashMap::<(MachineId, String), Vec<BuildId>>::default();
        for record in table {
            let Some(machine) = machine_of(record) else { continue };
            let in_kernel = matches!(record.cpumode, misc::KERNEL | misc::GUEST_KERNEL);
            if in_kernel && is_module(&record.path) {
                ids.entry((machine, module_name(&record.path))).or_default().push(record.id);
            } else if !in_kernel {
                ids.entry((machine, record.path.clone())).or_default().push(record.id);
            } else if !record.path.starts_with("bpf_") {
                // If perf found a vmlinux, the kernel's id is filed under that path.
                self.kernel(machine).build_id.get_or_insert(record.id);
            }
        }
        let key = |image: &Image| match image.kind {
            ImageKind::Module => (image.machine, module_name(&image.path)),
            _ => (image.machine, image.path.clone()),
        };
        // The table goes by path, so it says nothing where one path was two files: a program
        // rebuilt while recording, or one in a container.
        let mut files = FxHashMap::<_, u32>::default();
        for image in &self.list {
            if let ImageKind::Program { inode: Some(_), .. } = image.kind {
                *files.entry(key(image)).or_default() += 1;
            }
        }
        for image in self.list.iter_mut().filter(|image| image.build_id.is_none()) {
            let key = key(image);
            if let Some([id, others @ ..]) = ids.get(&key).map(Vec::as_slice)
                && others.iter().all(|other| other == id)
                && files.get(&key).is_none_or(|&count| count == 1)
            {
                image.build_id = Some(*id);
            }
        }
    }

    /// Some versions of perf write one module's id into the next one's map. Neither can be trusted.
    pub fn drop_shared_module_ids(&mut self) -> Option<Note> {
        let mut owners = FxHashMap::<_, Vec<usize>>::default();
        for (index, image) in self.list.iter().enumerate() {
            if let (ImageKind::Module, Some(id)) = (&image.kind, image.build_id) {
                owners.entry((image.machine, id)).or_default().push(index);
            }
        }
        let name = |index: usize| module_name(&self.list[index].path);
        let mut shared: Vec<usize> = owners
            .into_values()
            .filter(|all| all.iter().any(|&one| name(one) != name(all[0])))
            .flatten()
            .collect();
        shared.sort_unstable();
        let names = shared.iter().take(4).map(|&index| name(index)).collect::<Vec<_>>().join(", ");
        for &index in &shared {
            self.list[index].build_id = None;
        }
        let message = format!(
            "the recording gives one build id to several modules ({names}), so their files are matched by name alone"
        );
        (!shared.is_empty()).then(|| {
            Note::info("shared-build-id", message)
                .fix("to choose a module's file yourself, add `--symbols-from MODULE.ko`")
        })
    }
}

pub fn is_anonymous(path: &str) -> bool {
    let is_scratch_file = path.contains("/libhugetlbfs.tmp.");
    path.is_empty() || is_scratch_file || ANONYMOUS.iter().any(|prefix| path.starts_with(prefix))
}

fn is_kernel(path: &str) -> bool {
    path.starts_with("[kernel.") || path.starts_with("[guest.kernel")
}

fn is_module(path: &str) -> bool {
    !is_kernel(path) && (path.starts_with('[') || path.ends_with(".ko") || path.contains(".ko."))
}
