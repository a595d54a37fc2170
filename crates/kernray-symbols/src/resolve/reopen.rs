//! Finds an object's files again. Naming drops them, and annotating needs those of a few.

use std::sync::Arc;

use kernray_files::Blob;
use kernray_model::{FrameId, Recording, Shift};

use super::claim::{Claim, DebugFile, Placed, Symbols};
use super::debug_file::{self, Part};
use super::{Context, Job, Style};
use crate::CodeImage;
use crate::file::SymbolFile;
use crate::search::Search;

pub struct Reopener<'a> {
    context: Context<'a>,
    unopened: Vec<(Job, Vec<FrameId>)>,
    claims: Vec<Claim>,
    opened: Vec<(Vec<FrameId>, Option<Arc<Files>>)>,
}

/// All that there is of one object.
pub struct Files {
    pub placed: Placed,
    /// The code's bytes, with the shift from their addresses to those of `placed`.
    pub code: Option<(CodeImage, Shift)>,
}

impl<'a> Reopener<'a> {
    pub fn new(recording: &'a Recording, search: &'a Search) -> Self {
        let style = Style { lines: true, code: true, ..Style::default() };
        let context = Context::new(recording, search, style);
        let unopened = context.jobs().into_iter().collect();
        Self { context, unopened, claims: Vec::new(), opened: Vec::new() }
    }

    /// `None` if no file names the frame.
    pub fn files_of(&mut self, frame: FrameId) -> Option<Arc<Files>> {
        if let Some((_, files)) = self.opened.iter().find(|(frames, _)| frames.contains(&frame)) {
            return files.clone();
        }
        for (job, frames) in self.unopened.extract_if(.., |(_, frames)| frames.contains(&frame)) {
            self.claims.extend(self.context.claims(job, frames));
        }
        let claim = self.claims.iter().position(|claim| claim.frames.contains(&frame))?;
        let Claim { object, frames, symbols, .. } =
            debug_file::attach(&self.context, self.claims.swap_remove(claim));
        let files = match symbols {
            Symbols::Placed(placed) => {
                let own = DebugFile { file: placed.file.clone(), shift: Shift::NONE };
                let (places, role) = (&self.context.places, self.context.role(object.machine));
                let elsewhere = || debug_file::find(Part::Code, places, role, &object, &placed);
                let holder = [Some(own), placed.debug.clone()]
                    .into_iter()
                    .flatten()
                    .find(|holder| Part::Code.is_in(&holder.file))
                    .or_else(elsewhere);
                let code = holder.and_then(|it| Some((self.image(it.file)?, it.shift)));
                Some(Arc::new(Files { placed: *placed, code }))
            }
            _ => None,
        };
        self.opened.push((frames, files.clone()));
        files
    }

    /// Of a boot image only the symbols were kept, so it is unpacked anew.
    fn image(&self, file: Arc<SymbolFile>) -> Option<CodeImage> {
        if file.elf.is_some() {
            return Some(CodeImage::new(file, None));
        }
        let packed = self.context.places.search.packed.iter().find(|it| it.given.path == file.path);
        let packed = packed.map(|packed| packed.contents.clone());
        CodeImage::read(&file.path, packed.or_else(|| Blob::open_regular(&file.path).ok())?).ok()
    }
}
