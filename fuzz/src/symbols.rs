//! Puts symbol files to every use, at addresses that they may well hold.

use std::io;
use std::sync::Arc;

use kernray_formats::oops::Scanner;
use kernray_formats::symtab;
use kernray_model::query::Filter;
use kernray_model::unwind::{CopiedStack, Registers};
use kernray_model::{
    Anchor, BuildId, Detail, Event, FileOffset, Frame, Image, ImageKind, Location, Machine, Mode,
    Recording, Role, RuntimeAddress, Sample, Shift, Tally, Task,
};
use kernray_symbols::{Annotator, Bindings, CodeImage, CodeMap, Given, Scope, Search, Symbolizer};
use kernray_views::annotate::Listing;
use kernray_views::symbolize::{self, Reply};

use crate::views::{self, LOOK};

const MOST_ADDRESSES: usize = 24;
const KASLR: u64 = 0x20_0000;
/// Where the module lies, here and in the seeds.
const MODULE: u64 = 0xffff_ffff_c000_0000;

pub struct Files {
    search: Search,
    /// The first file.
    code: Option<Arc<CodeImage>>,
    /// Inside some of its functions, as it is linked.
    addresses: Vec<u64>,
}

impl Files {
    /// `name` is the first one's.
    pub fn new(name: &str, files: &[&[u8]]) -> Self {
        let named = files.iter().zip([name, "second", "third", "fourth"]);
        let given = named.map(|(file, name)| Given::new(crate::saved(name, file), Scope::Any));
        let given: Vec<_> = given.collect();
        let code = given.first().and_then(|it| CodeImage::open(&it.path).ok()).map(Arc::new);
        let functions = code.as_ref().map(|code| code.functions()).unwrap_or_default();
        let some = functions.iter().step_by(functions.len().div_ceil(MOST_ADDRESSES).max(1));
        let addresses = some.map(|(range, _)| range.start.midpoint(range.end)).collect();
        let force = files.first().is_some_and(|file| file.len() % 3 == 0);
        let search = Search { given, force, kept: Some(Arc::default()), ..Search::default() };
        Self { search, code, addresses }
    }

    /// As a host's kernel, a guest's, a target's, a program, and a JIT compiler's code.
    pub fn name_kernels_and_programs(&self) {
        let text = self.code.as_ref().and_then(|code| code.address_of("_stext"));
        let address = RuntimeAddress(text.unwrap_or_default().0.wrapping_add(KASLR));
        let anchor = text.map(|_| Anchor { symbol: "_stext".into(), address });
        let first = self.code.as_ref().and_then(|code| code.first_loaded()).unwrap_or_default();
        let images = vec![
            self.image(ImageKind::Kernel { anchor }, "[kernel.kallsyms]", address.0),
            self.image(ImageKind::Program { inode: None, offset: FileOffset(0) }, "/first", 0),
            self.image(ImageKind::Anonymous { pid: 1, born: 0 }, "//anon", 0),
        ];
        let frames = self.addresses.iter().flat_map(|&linked| {
            let slid = Location::Absolute(RuntimeAddress(linked.wrapping_add(KASLR)));
            let offset = FileOffset(linked.wrapping_sub(first.0));
            [
                frame(0, slid, Mode::Kernel),
                frame(1, slid, Mode::Kernel),
                frame(2, Location::Absolute(RuntimeAddress(linked)), Mode::Unknown),
                frame(0, Location::File(1.into(), offset), Mode::User),
                frame(0, Location::Loaded(2.into(), RuntimeAddress(linked)), Mode::User),
            ]
        });
        self.name(images, frames);
    }

    /// As the module `m`, whether the recording has a map of it or not.
    pub fn name_a_module(&self) {
        let address = RuntimeAddress(0xffff_ffff_8100_0000);
        let anchor = Some(Anchor { symbol: "_stext".into(), address });
        let kernel = self.image(ImageKind::Kernel { anchor }, "[kernel.kallsyms]", address.0);
        let images =
            vec![self.image(ImageKind::Module, "[m]", MODULE), Image { build_id: None, ..kernel }];
        let frames = self.addresses.iter().flat_map(|linked| {
            let address = RuntimeAddress(MODULE + linked % 0x1_0000);
            [Location::Loaded(0.into(), address), Location::Absolute(address)]
        });
        self.name(images, frames.map(|location| frame(0, location, Mode::Kernel)));
    }

    fn image(&self, kind: ImageKind, path: &str, start: u64) -> Image {
        let build_id: Option<BuildId> = self.code.as_ref().and_then(|code| code.build_id());
        let range = RuntimeAddress(start)..RuntimeAddress(start.saturating_add(0x1_0000));
        Image { machine: 0.into(), kind, path: path.into(), build_id, range }
    }

    fn name(&self, images: Vec<Image>, frames: impl Iterator<Item = Frame>) {
        let arch = self.code.as_ref().and_then(|code| code.arch());
        let machine = |role| Machine { role, name: None, arch };
        let machines = [Role::Host, Role::Guest(1), Role::Target].map(machine).into();
        let event =
            Event { name: "event".into(), unit: "events", has_stacks: false, ..Event::default() };
        let mut recording =
            Recording { machines, images, events: vec![event], ..Recording::default() };
        let mut tally = Tally::new(&Detail::default());
        let sample =
            Sample { task: tally.task(Task::default()), count: 1, period: 1, ..Sample::default() };
        frames.for_each(|frame| tally.add_stack(sample, [frame]));
        recording.comms.push("task".into());
        tally.finish_into(&mut recording);

        let mut bindings = Bindings::new(self.search.clone(), &recording);
        bindings.outlive_naming = true;
        let profile = &views::named(recording, &bindings);
        views::draw(profile, 3).unwrap();
        if !profile.names.functions.is_empty() {
            let annotation =
                &Annotator::new(profile, &bindings, views::style(), &Filter::default())
                    .annotate(0.into(), 0.into());
            let listing = Listing { profile, annotation, counts: false, source: true, look: LOOK };
            listing.write_text(&mut io::sink()).unwrap();
        }
    }

    /// From each address, through a stack that holds all the others.
    pub fn unwind(&self) -> Option<()> {
        const STACK: u64 = 0x7000_0000;
        let (code, mut map) = (self.code.clone()?, CodeMap::default());
        let arch = code.arch()?;
        map.add(code, Shift::NONE);
        let word = |it: &u64| it.to_le_bytes().into_iter().take(usize::from(arch.bits / 8));
        let bytes: Vec<u8> = self.addresses.iter().flat_map(word).collect();
        for &address in &self.addresses {
            let mut registers = Registers::new(arch, RuntimeAddress(address));
            registers.is_thumb = self.addresses.len().is_multiple_of(2);
            (0..Registers::COUNT).for_each(|number| registers.set(number, STACK));
            let mut stack = CopiedStack { start: RuntimeAddress(STACK), bytes: &bytes };
            map.unwind(&registers, &mut stack, &mut Vec::new());
        }
        Some(())
    }

    /// As `kernray symtab` does.
    pub fn embed(&self) -> Option<Vec<u8>> {
        symtab::encode(&self.code.as_ref()?.functions())
    }

    pub fn symbolize(&self, text: &[u8]) {
        let (mut scanner, out) = (Scanner::default(), &mut io::sink());
        let mut symbolizer = Symbolizer::new(self.search.clone(), views::style());
        let own: String = self.addresses.iter().map(|address| format!("{address:#x} ")).collect();
        for line in [own.as_bytes()].into_iter().chain(text.split_inclusive(|&it| it == b'\n')) {
            let mentions = scanner.scan([String::from_utf8_lossy(line)]).remove(0);
            let questions: Vec<_> = mentions.iter().map(|it| &it.request).collect();
            let answers = symbolizer.answer(&questions);
            let replies = mentions.iter().zip(&answers).filter_map(|(it, answer)| {
                let (question, answer) = (&it.request, answer.as_ref()?);
                Some(Reply { question, answer, column: it.column, is_alone: it.is_alone })
            });
            let replies: Vec<_> = replies.collect();
            symbolize::write_text(out, line, &replies, LOOK).unwrap();
            symbolize::write_json(out, &replies).unwrap();
        }
    }
}

fn frame(machine: usize, location: Location, mode: Mode) -> Frame {
    Frame { machine: machine.into(), location, mode, is_return: false }
}
