//! Where each kind of file is looked for when the user gave none that fits, in order.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use kernray_files::{Blob, under};
use kernray_model::{BuildId, Image, Recording, Role, Trial};

use super::cache::{BuildIdCache, by_build_id};
use super::this_machine::{ThisMachine, own_vdso};
use super::{Candidate, FileCache, Inventory, Origin, Scope, Search};

const DEBUG: &str = "usr/lib/debug";

pub struct Finder {
    pub search: Search,
    pub inventory: Inventory,
    pub this_machine: Option<ThisMachine>,
    release: Option<String>,
    written: Option<SystemTime>,
    /// Holds the kernels and modules that several machines may have in common.
    common: Option<Arc<FileCache>>,
}

impl Finder {
    pub fn new(search: Search, recording: Option<&Recording>) -> Self {
        let machines = recording.iter().flat_map(|recording| &recording.machines);
        let has_several = machines.filter(|it| it.role != Role::Host).count() > 1;
        Self {
            inventory: Inventory::take(&search),
            this_machine: search.this_machine.as_ref().map(|it| ThisMachine::new(it, recording)),
            release: recording.and_then(|recording| recording.header.release.clone()),
            written: recording.and_then(|recording| recording.header.written),
            common: search.file_cache().cloned().or_else(|| has_several.then(Arc::default)),
            search,
        }
    }

    pub fn made_here(&self) -> bool {
        self.this_machine.as_ref().is_some_and(|machine| machine.made_recording)
    }

    /// The copy of a machine's files that the user gave.
    fn tree(&self, role: Role) -> Option<PathBuf> {
        match role {
            Role::Host | Role::Target => self.search.symfs.clone(),
            Role::Guest(pid) => {
                self.search.guestmount.as_ref().map(|folder| folder.join(pid.to_string()))
            }
        }
    }

    fn candidate(&self, path: PathBuf, scope: Scope, origin: Origin) -> Candidate {
        Candidate::at(path, scope, origin).within(self.search.file_cache())
    }

    /// Has each of them read once for all machines.
    fn shared(&self, candidates: Vec<Candidate>) -> Vec<Candidate> {
        candidates.into_iter().map(|candidate| candidate.within(self.common.as_ref())).collect()
    }

    fn in_tree(&self, role: Role, paths: &[String]) -> Vec<Candidate> {
        let Some(root) = self.tree(role) else { return Vec::new() };
        let at =
            |path: &String| self.candidate(under(&root, path), Scope::Only(role), Origin::Offered);
        self.forced(paths.iter().map(at).collect())
    }

    fn forced(&self, candidates: Vec<Candidate>) -> Vec<Candidate> {
        candidates.into_iter().map(|candidate| candidate.forced(self.search.force)).collect()
    }

    fn in_cache(&self, id: Option<BuildId>, kinds: &[&str]) -> Vec<Candidate> {
        let Some((cache, id)) = self.search.cache.as_deref().map(BuildIdCache).zip(id) else {
            return Vec::new();
        };
        let of_kind = |&kind: &&str| {
            if kind == "kallsyms" { cache.kallsyms(id) } else { vec![cache.path(id, kind)] }
        };
        let candidate = |path| self.candidate(path, Scope::Any, Origin::Filed).of_build(Some(id));
        kinds.iter().flat_map(of_kind).map(candidate).collect()
    }

    fn here(&self, paths: &[String]) -> Vec<Candidate> {
        let Some(ThisMachine { root, .. }) = &self.this_machine else { return Vec::new() };
        let at = |path: &String| self.candidate(under(root, path), Scope::Any, Origin::ThisMachine);
        paths.iter().map(at).collect()
    }

    /// The kallsyms files, which alone know the modules of a boot.
    pub fn kallsyms(&self, role: Role, id: Option<BuildId>) -> Vec<Candidate> {
        let path = ["proc/kallsyms".to_string()];
        let running = if role == Role::Host { self.here(&path) } else { Vec::new() };
        in_turn([self.in_tree(role, &path), self.shared(self.in_cache(id, &["kallsyms"])), running])
    }

    /// A kernel's ELF file, which has the most to tell.
    pub fn vmlinux(&self, role: Role, id: Option<BuildId>) -> Vec<Candidate> {
        let mut paths = debug_paths(id);
        paths.extend(self.for_release(
            role,
            &[
                "usr/lib/debug/boot/vmlinux-*",
                "usr/lib/debug/lib/modules/*/vmlinux",
                "lib/modules/*/build/vmlinux",
            ],
        ));
        let here = self.here(&paths);
        paths.extend(["vmlinux", "boot/vmlinux"].map(String::from));
        in_turn([
            self.in_tree(role, &paths),
            self.shared(self.in_cache(id, &["elf", "debug"])),
            self.shared(here),
        ])
    }

    /// What is installed to boot a kernel, which is slower to read or cannot be verified.
    pub fn boot_files(&self, role: Role) -> Vec<Candidate> {
        let paths = self.for_release(
            role,
            &["boot/vmlinux-*", "boot/vmlinuz-*", "lib/modules/*/vmlinuz", "boot/System.map-*"],
        );
        in_turn([self.in_tree(role, &paths), self.shared(self.here(&paths))])
    }

    fn for_release(&self, role: Role, patterns: &[&str]) -> Vec<String> {
        let in_guest = || {
            let file = Blob::open_regular(&self.tree(role)?.join("proc/sys/kernel/osrelease"));
            Some(str::from_utf8(&file.ok()?.head(256).ok()?).ok()?.trim().to_string())
        };
        let release = if role == Role::Host { self.release.clone() } else { in_guest() };
        patterns
            .iter()
            .filter_map(|pattern| Some(pattern.replace('*', release.as_ref()?)))
            .collect()
    }

    pub fn module_list(&self, role: Role) -> Vec<Candidate> {
        self.in_tree(role, &["proc/modules".into()])
    }

    pub fn module(&self, role: Role, path: &str, id: Option<BuildId>) -> Vec<Candidate> {
        let mut paths = debug_paths(id);
        if let Some(stem) = path.split(".ko").next().filter(|stem| stem.starts_with('/')) {
            paths.extend(["", ".debug"].map(|ending| format!("{DEBUG}{stem}.ko{ending}")));
            paths.push(path.into());
            // A copy may have been packed or unpacked on the way.
            let copies = ["", ".xz", ".zst", ".gz"].map(|ending| format!("{stem}.ko{ending}"));
            paths.extend(copies.into_iter().filter(|other| other != path));
        }
        in_turn([
            self.in_tree(role, &paths),
            self.shared(self.in_cache(id, &["debug", "elf"])),
            self.shared(self.here(&paths)),
        ])
    }

    pub fn program(&self, path: &str, id: Option<BuildId>) -> Vec<Candidate> {
        let paths = if path.starts_with('/') { vec![path.to_string()] } else { Vec::new() };
        let here = self.forced(self.here(&paths));
        in_turn([self.in_tree(Role::Host, &paths), here, self.in_cache(id, &["elf"])])
    }

    /// A path with no identity to check it by may by now hold anything, unless it is unchanged.
    pub fn announced(&self, image: &Image) -> Vec<Candidate> {
        let paths: Vec<_> =
            image.path.starts_with('/').then(|| image.path.clone()).into_iter().collect();
        let is_checkable = |candidate: &Candidate| {
            let changed = candidate.given.path.metadata().and_then(|it| it.modified()).ok();
            image.build_id.is_some() || changed <= self.written
        };
        let here = self.here(&paths).into_iter().filter(is_checkable).collect();
        let cached = self.in_cache(image.build_id, &["elf", "debug"]);
        let all = in_turn([here, self.in_tree(Role::Target, &paths), cached]);
        if image.is_kernel() { self.shared(all) } else { all }
    }

    pub fn vdso(&self, id: Option<BuildId>, is_native: bool) -> Vec<Candidate> {
        let ours =
            self.this_machine.as_ref().filter(|_| is_native).and_then(|it| own_vdso(&it.root));
        let candidate = |image| {
            self.candidate("[vdso]".into(), Scope::Any, Origin::ThisMachine)
                .holding(Blob::Memory(image))
        };
        self.in_cache(id, &["vdso"]).into_iter().chain(ours.map(candidate)).collect()
    }

    /// The split debug file of the program that was at `path` and is now `found`.
    pub fn debug_file(
        &self,
        path: &str,
        found: Option<&Path>,
        id: Option<BuildId>,
        link: Option<&str>,
    ) -> Vec<Candidate> {
        let (mut paths, mut beside) = (debug_paths(id), Vec::new());
        if let Some(link) = link {
            let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
            let folders = [folder.into(), format!("{folder}/.debug"), format!("{DEBUG}/{folder}")];
            paths.extend(folders.map(|folder| format!("{folder}/{link}")));
            if let Some(folder) = found.and_then(Path::parent) {
                let paths = [folder.join(link), folder.join(".debug").join(link)];
                beside.extend(paths.map(|path| self.candidate(path, Scope::Any, Origin::Offered)));
            }
        }
        in_turn([
            beside,
            self.in_tree(Role::Host, &paths),
            self.in_cache(id, &["debug"]),
            self.here(&paths),
        ])
    }

    pub fn perf_map(&self, pid: i32) -> Vec<Candidate> {
        let path = [format!("tmp/perf-{pid}.map")];
        in_turn([self.in_tree(Role::Host, &path), self.forced(self.here(&path))])
    }

    /// The last resort. A failure is added to the trials.
    pub fn on_server(
        &self,
        id: Option<BuildId>,
        kind: &str,
        trials: &mut Vec<Trial>,
    ) -> Option<Candidate> {
        let (server, id) = self.search.debuginfod.as_ref().zip(id)?;
        let candidate = self.candidate(server.path(id, kind), Scope::Any, Origin::Filed);
        server.fetch(id, kind).map_err(|why| trials.push(candidate.passed_over(why))).ok()?;
        Some(candidate)
    }

    pub fn kernel_on_server(&self, id: Option<BuildId>, trials: &mut Vec<Trial>) -> Vec<Candidate> {
        let fetched = self.on_server(id.filter(|id| !id.is_hash()), "debuginfo", trials);
        self.shared(fetched.into_iter().collect())
    }
}

fn in_turn<const N: usize>(groups: [Vec<Candidate>; N]) -> Vec<Candidate> {
    groups.into_iter().flatten().collect()
}

fn debug_paths(id: Option<BuildId>) -> Vec<String> {
    id.map(|id| format!("{DEBUG}/{}.debug", by_build_id(id))).into_iter().collect()
}
