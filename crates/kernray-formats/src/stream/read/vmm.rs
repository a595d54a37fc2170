//! The host's part of a stack that leads from a guest into its VMM.

use kernray_model::{
    Arch, BuildId, FileOffset, Frame, Image, ImageKind, Interner, Location, Machine, MachineId,
    Mode, Recording, Role, RuntimeAddress,
};

use crate::stream::{Exit, VmmFile, VmmFrame};

/// What is an image of the host's.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Code {
    /// Shown as a function of this name.
    Exit(String),
    File(String, Option<BuildId>),
}

#[derive(Default)]
pub struct VmmImages {
    all: Interner<Code>,
    host: MachineId,
    first_image: usize,
}

impl VmmImages {
    pub fn add(&mut self, exit: &Exit) {
        self.all.intern(Code::of_exit(exit));
        exit.files.iter().for_each(|file| _ = self.all.intern(Code::of_file(file)));
    }

    /// The host is a machine of the recording only if a sample fell there.
    pub fn finish(&mut self, Recording { machines, images, .. }: &mut Recording) {
        if self.all.is_empty() {
            return;
        }
        (self.host, self.first_image) = (machines.len().into(), images.len());
        machines.push(Machine { role: Role::Host, name: None, arch: Some(Arch::X86_64) });
        images.extend(self.all.iter().cloned().map(|code| {
            let (kind, path, build_id) = match code {
                Code::Exit(function) => (ImageKind::Generated { function }, "[exit]".into(), None),
                Code::File(path, id) if path == "[vdso]" => (ImageKind::Vdso, path, id),
                Code::File(path, id) => {
                    (ImageKind::Program { inode: None, offset: FileOffset(0) }, path, id)
                }
            };
            Image { machine: self.host, kind, path, build_id, range: Default::default() }
        }));
    }

    /// Innermost first, and last one for the exit itself. `None` if the first pass did not see it.
    pub fn frames(&self, exit: &Exit) -> Option<Vec<Frame>> {
        let image = |code| Some((self.first_image + self.all.get_index_of(&code)?).into());
        let files = exit.files.iter().map(|file| Some((image(Code::of_file(file))?, file.base)));
        let (machine, files) = (self.host, files.collect::<Option<Vec<_>>>()?);
        let frame = |&VmmFrame { file, address, is_return }: &VmmFrame| {
            let location = match file.and_then(|index| files.get(index)) {
                Some(&(image, base)) => {
                    Location::File(image, FileOffset(address.wrapping_sub(base)))
                }
                None => Location::Absolute(RuntimeAddress(address)),
            };
            Frame { machine, location, mode: Mode::User, is_return }
        };
        let location = Location::Loaded(image(Code::of_exit(exit))?, RuntimeAddress(0));
        let itself = Frame { machine, location, mode: Mode::Hypervisor, is_return: false };
        Some(exit.frames.iter().map(frame).chain([itself]).collect())
    }
}

impl Code {
    fn of_exit(exit: &Exit) -> Self {
        Self::Exit(format!("[exit: {}]", exit.reason))
    }

    fn of_file(file: &VmmFile) -> Self {
        Self::File(file.path.clone(), file.build_id)
    }
}
