//! Finds the file of a program, a library or the vdso, and its split debug file.

use std::fs;
use std::sync::Arc;

use kernray_model::{
    BuildId, FileOffset, FrameId, Image, ImageKind, MachineId, ObjectKind, Outcome, Reason, Role,
    Trial,
};

use super::inode::{OtherFile, doubt, other_file};
use super::{Binder, Binding, BoundFile, Layout};
use crate::elf::{Elf, Segment};
use crate::file::SymbolFile;
use crate::fit::{Coverage, Evidence, Identity, Strength, Verdict};
use crate::os::PAGE;
use crate::rejection::{Rejection, reject};
use crate::search::{Candidate, Class, Key, Origin, inode};

pub fn bind(binder: &Binder, machine: MachineId, image: &Image, frames: &[FrameId]) -> Binding {
    let other_file = other_file(binder, image);
    let refuted = image.build_id.filter(|_| other_file == Some(OtherFile::Replaced));
    let image = &Image { build_id: image.build_id.filter(|_| refuted.is_none()), ..image.clone() };
    let kind = if image.kind == ImageKind::Vdso { ObjectKind::Vdso } else { ObjectKind::Program };
    let mut binding =
        Binding::new(machine, kind, image.file_name(), Vec::new()).of(&image.path, image.build_id);
    let arch = binder.recording.machines[image.machine].arch;
    let identity = Identity { arch, build_id: image.build_id, ..Identity::default() };
    let search = ProgramSearch { binder, image, frames, identity, refuted };
    if let Some(bound) = search.run(&mut binding.object.trials) {
        binding.set_file(bound);
        binding
            .notes
            .extend((other_file == Some(OtherFile::Elsewhere)).then(|| doubt(&image.path)));
    }
    binding
}

struct ProgramSearch<'a> {
    binder: &'a Binder<'a>,
    image: &'a Image,
    frames: &'a [FrameId],
    identity: Identity<'a>,
    /// The build that perf named, and that did not run.
    refuted: Option<BuildId>,
}

impl<'a> ProgramSearch<'a> {
    fn run(&self, trials: &mut Vec<Trial>) -> Option<BoundFile> {
        let (finder, Image { path, build_id, .. }) = (&self.binder.finder, self.image);
        let found = match self.image.kind {
            ImageKind::Vdso => finder.vdso(*build_id, path == "[vdso]"),
            _ => finder.program(path, *build_id),
        };
        let given = self.given([Key::name(self.image.file_name())]);
        // A debug file only stands in for its program as a last resort, as it lacks the offsets.
        let is_debug_only = |candidate: &&Candidate| {
            candidate.file().is_ok_and(|file| file.elf.as_ref().is_some_and(Elf::is_debug_only))
        };
        let (debug_only, whole): (Vec<_>, Vec<_>) = given.into_iter().partition(is_debug_only);
        let filed = finder.debug_file(path, None, *build_id, None);
        let mut candidates = whole.into_iter().chain(&found).chain(debug_only).chain(&filed);
        let try_file = |candidate: &Candidate, trials: &mut Vec<Trial>| {
            candidate.try_fit(trials, |trials| self.fit(candidate, trials))
        };
        candidates.find_map(|candidate| try_file(candidate, trials)).or_else(|| {
            ["executable", "debuginfo"]
                .into_iter()
                .find_map(|kind| try_file(&finder.on_server(*build_id, kind, trials)?, trials))
        })
    }

    /// The given files with the image's build id or another key, the likeliest first.
    fn given(&self, keys: impl IntoIterator<Item = Key>) -> Vec<&'a Candidate> {
        let Image { build_id, path, .. } = self.image;
        let keys = keys.into_iter().chain(build_id.map(Key::Build));
        let mut files = self.binder.finder.inventory.find(Role::Host, keys);
        files.retain(|it| matches!(it.class, Class::Program | Class::Image | Class::Unusable));
        files.sort_by_key(|given| {
            let has_id = build_id.is_some() && given.build_id == *build_id;
            (!has_id, !given.candidate.given.path.ends_with(path.trim_start_matches('/')))
        });
        files.into_iter().map(|given| &*given.candidate).collect()
    }

    fn fit(
        &self,
        candidate: &Candidate,
        trials: &mut Vec<Trial>,
    ) -> Result<(BoundFile, Outcome), Rejection> {
        let force = |why| Verdict::forcing(candidate, why);
        let mut verdict = self.identify(candidate).or_else(force)?;
        let file = candidate.file()?;
        let Some(elf) = &file.elf else { return reject(Reason::Unreadable, "is no ELF file") };
        if elf.has_full_symbols() {
            file.require_functions()?;
        }
        let segments =
            if elf.is_debug_only() { self.guess_segments(elf)? } else { elf.segments.clone() };
        let debug =
            if elf.has_full_symbols() { None } else { self.find_debug_file(file, elf, trials) };
        let is_stripped =
            !elf.has_full_symbols() && debug.is_none() && elf.section(".gnu_debugdata").is_none();
        let layout = Layout::Segments(segments);
        let bound = BoundFile { split: debug.clone(), is_stripped, ..BoundFile::new(file, layout) };
        // The check takes a lookup for each frame, and could not outweigh an identity.
        if !verdict.is_verified() {
            verdict = verdict.with(self.gaps(&bound)).or_else(force)?;
        }
        Ok((bound, verdict.outcome(file, None, debug.as_deref().as_slice())))
    }

    fn gaps(&self, bound: &BoundFile) -> Option<Evidence> {
        let Binder { recording, samples, .. } = self.binder;
        let sampled = self.frames.iter().filter(|frame| samples[frame.index()] > 0);
        let links = sampled.map(|&frame| bound.link(recording.frames[frame].location));
        let is_hit = |link| bound.is_stripped || bound.find(link).is_some();
        let coverage = Coverage::of(links.map(|link| link.is_some_and(is_hit)));
        (coverage.has_many_gaps() && 4 * coverage.gaps > coverage.hits).then(|| {
            let gaps = coverage.gaps_in_words();
            let text = format!("is of another build: {gaps} lie in none of its functions");
            Evidence::other_build(Strength::Samples, text)
        })
    }

    fn identify(&self, candidate: &Candidate) -> Result<Verdict, Rejection> {
        if self.refuted.is_some() && candidate.file()?.build_id == self.refuted {
            return reject(
                Reason::WrongBuild,
                "replaced the file that ran while it was being recorded",
            );
        }
        let here = self.binder.finder.this_machine.as_ref();
        let Some(here) = here.filter(|_| candidate.origin == Origin::ThisMachine) else {
            let verdict = self.identity.check(candidate)?;
            let inode = self.inode(candidate.inode).filter(|_| !verdict.is_verified());
            return verdict.with(inode);
        };
        let elsewhere = || {
            reject(
                Reason::NoSymbols,
                "is this machine's, and nothing shows that it is the recorded one",
            )
        };
        if self.image.build_id.is_some() {
            return match self.identity.check(candidate) {
                Ok(verdict) if verdict.is_verified() => Ok(verdict),
                result if here.made_recording => result,
                _ => elsewhere(),
            };
        }
        match self.image.kind {
            ImageKind::Vdso if here.has_recorded_kernel => {
                Verdict::of([Evidence::verifies("it comes from the kernel that was recorded")])
            }
            ImageKind::Program { .. } if here.made_recording => {
                self.identity.check(candidate)?;
                let metadata = fs::metadata(&candidate.given.path)?;
                let times = metadata.modified().ok().zip(self.binder.recording.header.written);
                if times.is_some_and(|(changed, written)| changed > written) {
                    return reject(Reason::WrongBuild, "was changed after the recording was made");
                }
                let unchanged =
                    Evidence::hints("it was recorded on this machine, and is unchanged");
                Verdict::of(self.inode(inode(&metadata)).or(Some(unchanged)))
            }
            _ => elsewhere(),
        }
    }

    /// `None` unless the recording has one too.
    fn inode(&self, own: Option<u64>) -> Option<Evidence> {
        let ImageKind::Program { inode: recorded, .. } = self.image.kind else { return None };
        Some(if recorded? == own? {
            Evidence::verifies("it is the very file that was mapped, and unchanged")
        } else {
            let text = "is not the file that was mapped: that was replaced, or in a container";
            Evidence::other_build(Strength::Identity, text)
        })
    }

    /// With one segment of code, mapped whole, the map itself shows the segment's offset.
    fn guess_segments(&self, debug: &Elf) -> Result<Vec<Segment>, Rejection> {
        let code: Vec<&Segment> = debug.segments.iter().filter(|segment| segment.is_code).collect();
        let mapped = self.image.range.end.0 - self.image.range.start.0;
        let offset = match self.image.kind {
            ImageKind::Program { offset, .. } => offset.0,
            _ => 0,
        };
        let lead = |page: u64| {
            let [segment] = code[..] else { return None };
            let lead = segment.address.0 % page;
            (lead.checked_add(segment.size)?.checked_next_multiple_of(page)? == mapped)
                .then_some((segment, offset.checked_add(lead)?))
        };
        let Some((segment, start)) = [PAGE, 4 * PAGE, 16 * PAGE].into_iter().find_map(lead) else {
            return reject(
                Reason::NoSymbols,
                "is only the debug file, and cannot be placed without the program itself",
            );
        };
        Ok(vec![Segment {
            file: FileOffset(start)..FileOffset(start.saturating_add(segment.size)),
            ..segment.clone()
        }])
    }

    fn find_debug_file(
        &self,
        program: &SymbolFile,
        elf: &Elf,
        trials: &mut Vec<Trial>,
    ) -> Option<Arc<SymbolFile>> {
        let (finder, id, link) = (&self.binder.finder, elf.build_id, elf.debug_link());
        let name = link.as_ref().map(|(name, _)| &**name);
        let given = self.given([id.map(Key::Build), name.map(Key::name)].into_iter().flatten());
        let found = finder.debug_file(&self.image.path, Some(&program.path), id, name);
        let check = |candidate: &Candidate, trials: &mut Vec<Trial>| {
            if !candidate.exists() {
                trials.push(candidate.trial(Outcome::Missing));
                return None;
            }
            let file = candidate.file().map_err(|why| trials.push(candidate.rejected(why))).ok()?;
            let debug = file.elf.as_ref().filter(|debug| debug.has_full_symbols())?;
            let is_its = id.zip(debug.build_id).map_or_else(
                || link.as_ref().is_some_and(|(_, sum)| debug.checksum() == Some(*sum)),
                |(own, other)| own == other,
            );
            if !is_its {
                trials.push(candidate.rejected(Rejection {
                    reason: Reason::WrongBuild,
                    evidence: "is the debug file of another build".into(),
                }));
            }
            is_its.then(|| file.clone())
        };
        let local = given.into_iter().chain(&found).find_map(|candidate| check(candidate, trials));
        local.or_else(|| check(&finder.on_server(id, "debuginfo", trials)?, trials))
    }
}
