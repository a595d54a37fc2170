//! Finds the bytes and the DWARF of a bound object, which naming does not need.

use std::sync::Arc;

use kernray_model::FrameId;

use super::debug_file::{self, Part};
use super::{Binder, Binding, BoundFile, Companion, Unit};
use crate::CodeImage;

/// All that there is of one object.
pub struct ObjectCode {
    pub bound: BoundFile,
    /// The code's bytes, and the file that they are of.
    pub image: Option<(Arc<CodeImage>, Companion)>,
}

impl Binder<'_> {
    /// `None` if no file names the frame.
    pub fn code_of(&self, frame: FrameId) -> Option<Arc<ObjectCode>> {
        self.read(Unit::of(self.recording.frames[frame], self.recording), |bindings| {
            let binding = bindings.iter_mut().find(|it| it.frames.contains(&frame))?;
            if binding.code.is_none() {
                binding.code = self.find_code(binding).map(Arc::new);
            }
            binding.code.clone()
        })
    }

    fn find_code(&self, binding: &mut Binding) -> Option<ObjectCode> {
        if let Some(search) = binding.deferred.take() {
            search.run(self, binding, Some(Part::Code));
        }
        debug_file::attach(self, binding);
        let (object, bound) = (&binding.object, binding.file()?.clone());
        let role = self.role(object.machine);
        let holder = (std::iter::once(Companion::unmoved(&bound.file)).chain(bound.dwarf()))
            .find(|holder| Part::Code.is_in(&holder.file))
            .or_else(|| debug_file::find(Part::Code, self.finder, role, object, &bound));
        let image = holder.and_then(|it| Some((CodeImage::of(&it.file)?, it)));
        Some(ObjectCode { bound, image })
    }
}
