//! Finds the file of a program, a library or the vdso, and its split debug file.

use std::fs;
use std::sync::Arc;

use kernray_model::{
    FileOffset, FrameId, Image, ImageKind, MachineId, ObjectKind, Outcome, Reason, Role, Shift,
    Trial,
};

use super::Context;
use super::claim::{Claim, DebugFile, Layout, Placed};
use crate::file::SymbolFile;
use crate::file::elf::{Elf, Segment};
use crate::fit::evidence::Cover;
use crate::fit::{Identity, Verdict};
use crate::rejection::{Rejection, reject};
use crate::search::candidate::{Candidate, Origin};
use crate::search::clue::{Class, Clue};
use crate::search::this_machine::inode;
use crate::table::PAGE;

pub fn claim(context: &Context, machine: MachineId, image: &Image, frames: Vec<FrameId>) -> Claim {
    let kind = if image.kind == ImageKind::Vdso { ObjectKind::Vdso } else { ObjectKind::Program };
    let mut claim =
        Claim::new(machine, kind, image.file_name(), Vec::new()).of(&image.path, image.build_id);
    let identity = Identity {
        arch: context.recording.machines[image.machine].arch,
        build_id: image.build_id,
        ..Identity::default()
    };
    let search = ProgramSearch { context, image, frames: &frames, identity };
    if let Some(placed) = search.run(&mut claim.object.trials) {
        claim.take(placed);
    }
    Claim { frames, ..claim }
}

struct ProgramSearch<'a> {
    context: &'a Context<'a>,
    image: &'a Image,
    frames: &'a [FrameId],
    identity: Identity<'a>,
}

impl<'a> ProgramSearch<'a> {
    fn run(&self, trials: &mut Vec<Trial>) -> Option<Placed> {
        let (places, Image { path, build_id, .. }) = (&self.context.places, self.image);
        let found = match self.image.kind {
            ImageKind::Vdso => places.vdso(*build_id, path == "[vdso]"),
            _ => places.program(path, *build_id),
        };
        let given = self.given([Clue::name(self.image.file_name())]);
        // A debug file only stands in for its program as a last resort, as it lacks the offsets.
        let is_debug_only = |candidate: &&Candidate| {
            candidate.file().is_ok_and(|file| file.elf.as_ref().is_some_and(Elf::is_debug_only))
        };
        let (debug_only, whole): (Vec<_>, Vec<_>) = given.into_iter().partition(is_debug_only);
        let filed = places.debug_file(path, None, *build_id, None);
        let mut candidates = whole.into_iter().chain(&found).chain(debug_only).chain(&filed);
        let try_file = |candidate: &Candidate, trials: &mut Vec<Trial>| {
            candidate.try_out(trials, |trials| self.fit(candidate, trials))
        };
        candidates.find_map(|candidate| try_file(candidate, trials)).or_else(|| {
            ["executable", "debuginfo"]
                .into_iter()
                .find_map(|kind| try_file(&places.on_server(*build_id, kind, trials)?, trials))
        })
    }

    /// The given files with the image's build id or another clue, the likeliest first.
    fn given(&self, clues: impl IntoIterator<Item = Clue>) -> Vec<&'a Candidate> {
        let Image { build_id, path, .. } = self.image;
        let clues = clues.into_iter().chain(build_id.map(Clue::Build));
        let mut entries = self.context.places.inventory.find(Role::Host, clues);
        entries.retain(|it| matches!(it.class, Class::Program | Class::Image | Class::Unusable));
        entries.sort_by_key(|entry| {
            let has_id = build_id.is_some() && entry.build_id == *build_id;
            (!has_id, !entry.candidate.given.path.ends_with(path.trim_start_matches('/')))
        });
        entries.into_iter().map(|entry| &*entry.candidate).collect()
    }

    fn fit(
        &self,
        candidate: &Candidate,
        trials: &mut Vec<Trial>,
    ) -> Result<(Placed, Outcome), Rejection> {
        let overrule = |why| Verdict::overruling(candidate, why);
        let mut verdict = self.identify(candidate).or_else(overrule)?;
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
        let table = debug.as_ref().map(|debug| file.joined_table(debug));
        let with_dwarf = debug.clone().filter(|debug| debug.has_dwarf());
        let placed = Placed {
            table,
            is_stripped,
            debug: with_dwarf.map(|file| DebugFile { file, shift: Shift::NONE }),
            ..Placed::new(file, Layout::Segments(segments))
        };

        if !verdict.is_verified() {
            let sampled =
                self.frames.iter().filter(|frame| self.context.samples[frame.index()] > 0);
            let links =
                sampled.map(|&frame| placed.link(self.context.recording.frames[frame].location));
            let cover =
                Cover::of(links.map(|link| {
                    link.is_some_and(|link| is_stripped || placed.find(link).is_some())
                }));
            if cover.has_many_gaps() && 4 * cover.gaps > cover.hits {
                let gaps = cover.gaps_in_words();
                let evidence = format!("is of another build: {gaps} lie in none of its functions");
                verdict = overrule(Rejection { reason: Reason::WrongBuild, evidence })?;
            }
        }
        Ok((placed, verdict.outcome(file, None, debug.as_deref().as_slice())))
    }

    fn identify(&self, candidate: &Candidate) -> Result<Verdict, Rejection> {
        let Some(here) = self
            .context
            .places
            .this_machine
            .as_ref()
            .filter(|_| candidate.origin == Origin::ThisMachine)
        else {
            let verdict = self.identity.check(candidate)?;
            let by_inode = self.check_inode(candidate.inode).filter(|_| !verdict.is_verified());
            return by_inode.unwrap_or(Ok(verdict));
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
                Ok(Verdict::verified("it comes from the kernel that was recorded"))
            }
            ImageKind::Program { .. } if here.made_recording => {
                self.identity.check(candidate)?;
                let metadata = fs::metadata(&candidate.given.path)?;
                if metadata
                    .modified()
                    .ok()
                    .zip(self.context.recording.header.written)
                    .is_some_and(|(changed, written)| changed > written)
                {
                    return reject(Reason::WrongBuild, "was changed after the recording was made");
                }
                let unchanged =
                    Verdict::plausible("it was recorded on this machine, and is unchanged");
                self.check_inode(inode(&metadata)).unwrap_or(Ok(unchanged))
            }
            _ => elsewhere(),
        }
    }

    /// `None` unless the recording has one too.
    fn check_inode(&self, own: Option<u64>) -> Option<Result<Verdict, Rejection>> {
        let ImageKind::Program { inode: recorded, .. } = self.image.kind else { return None };
        Some(if recorded? == own? {
            Ok(Verdict::verified("it is the very file that was mapped, and unchanged"))
        } else {
            let evidence = "is not the file that was mapped: that was replaced, or in a container";
            reject(Reason::WrongBuild, evidence)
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
        let (places, id, link) = (&self.context.places, elf.build_id, elf.debug_link());
        let name = link.as_ref().map(|(name, _)| &**name);
        let given = self.given([id.map(Clue::Build), name.map(Clue::name)].into_iter().flatten());
        let found = places.debug_file(&self.image.path, Some(&program.path), id, name);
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
        local.or_else(|| check(&places.on_server(id, "debuginfo", trials)?, trials))
    }
}
