//! Looks up each of an object's frames, once.

use kernray_model::{
    Family, Frame, FrameId, Function, FunctionId, Line, LinkAddress, Mode, Note, Object, ObjectId,
    Reason, Recording, Role, Site,
};
use rustc_hash::FxHashMap;

use super::Style;
use super::claim::{Claim, Placed, Symbols};
use crate::demangle::{demangle, original};
use crate::dwarf::{Inlined, Location};
use crate::table::Hit;

/// A claim after naming. Its ids count from 0, until it is joined with the others.
pub struct Named {
    pub object: Object,
    pub functions: Vec<Function>,
    pub frames: Vec<NamedFrame>,
    pub notes: Vec<Note>,
}

pub struct NamedFrame {
    pub id: FrameId,
    pub mode: Mode,
    /// Empty if the object has no symbols.
    pub sites: Vec<Site>,
    /// For a caller's address that is the very start of a function: what it is if it was
    /// interrupted there, and is no return address at all. Only the stack can tell.
    pub if_interrupted: Vec<Site>,
}

pub fn name(claim: Claim, recording: &Recording, style: Style) -> Named {
    let Claim { object, mut frames, mode, symbols, mut notes } = claim;
    // The order of frames depends on how threads shared the decoding; that of functions should not.
    frames.sort_unstable_by_key(|&frame| recording.frames[frame]);
    let family = recording.machines.iter().find_map(|machine| machine.arch).map(|arch| arch.family);
    let mut namer = Namer {
        style,
        family,
        functions: Vec::new(),
        by_start: FxHashMap::default(),
        by_name: FxHashMap::default(),
        by_origin: FxHashMap::default(),
        instructions: Vec::new(),
    };
    let name = |id: FrameId| {
        let frame = recording.frames[id];
        // A target read its mode from the processor itself.
        let is_sure =
            frame.mode != Mode::Unknown && recording.machines[frame.machine].role == Role::Target;
        let frame = Frame { mode: mode.filter(|_| !is_sure).unwrap_or(frame.mode), ..frame };
        let (sites, if_interrupted) = match &symbols {
            Symbols::Lacking => Default::default(),
            Symbols::Withheld(reason) => (vec![site(&frame, Err(*reason), 0)], Vec::new()),
            Symbols::Function { name, start } => {
                let function = namer.function(LinkAddress(start.0), || vec![name.as_bytes()]);
                (
                    vec![site(&frame, Ok(function), frame.place.number().wrapping_sub(start.0))],
                    Vec::new(),
                )
            }
            Symbols::Placed(placed) => namer.look_up(placed, &frame),
        };
        NamedFrame { id, mode: frame.mode, sites, if_interrupted }
    };
    let mut frames: Vec<_> = frames.into_iter().map(name).collect();
    if let Symbols::Placed(placed) = &symbols
        && let Some(file) = placed.dwarf_file().filter(|_| style.needs_dwarf())
    {
        let (locations, flaw) = placed.locate(&namer.instructions);
        let lists =
            frames.iter_mut().flat_map(|frame| [&mut frame.sites, &mut frame.if_interrupted]);
        let named = lists.filter(|sites| sites.first().is_some_and(|site| site.function.is_ok()));
        named.zip(locations).for_each(|(sites, location)| namer.expand(sites, location));
        notes.extend(flaw.map(|flaw| flaw.note(&file.path)));
    }
    Named { object, functions: namer.functions, frames, notes }
}

pub fn site(frame: &Frame, function: Result<FunctionId, Reason>, offset: u64) -> Site {
    Site { object: ObjectId::default(), mode: frame.mode, function, offset, line: None }
}

struct Namer {
    style: Style,
    family: Option<Family>,
    functions: Vec<Function>,
    by_start: FxHashMap<LinkAddress, FunctionId>,
    by_name: FxHashMap<String, FunctionId>,
    by_origin: FxHashMap<(String, Option<Line>), FunctionId>,
    /// For each site that got a name, in order, an address inside its instruction.
    instructions: Vec<LinkAddress>,
}

impl Namer {
    fn look_up(&mut self, placed: &Placed, frame: &Frame) -> (Vec<Site>, Vec<Site>) {
        // Thumb code has odd return addresses, and in some lists odd symbols too.
        let thumb = u64::from(placed.file.family().or(self.family) == Some(Family::Arm));
        let address = placed.link(frame.place).map(|address| address.0 & !thumb);
        let find = |address: Option<u64>| placed.find(LinkAddress(address? | thumb));
        let mut sites = |hit: Option<Hit>, back: u64| match hit.zip(address) {
            Some((hit, address)) => {
                self.instructions.push(LinkAddress(address.wrapping_sub(back)));
                let function = self.function(hit.start, || hit.names());
                vec![site(frame, Ok(function), address.wrapping_sub(hit.start.0 & !thumb))]
            }
            None => vec![site(
                frame,
                Err(if placed.is_stripped { Reason::Stripped } else { Reason::OutsideSymbols }),
                0,
            )],
        };
        if !frame.is_return {
            return (sites(find(address), 0), Vec::new());
        }
        // A call that never returns can be its function's last instruction.
        let call = find(address.map(|address| address.wrapping_sub(1)));
        match find(address).filter(|hit| Some(hit.start.0 & !thumb) == address) {
            None => (sites(call, 1), Vec::new()),
            Some(entered) if is_returned_into(entered, call, placed) => {
                (sites(Some(entered), 0), Vec::new())
            }
            entered => (sites(call, 1), sites(entered, 0)),
        }
    }

    fn function<'a>(
        &mut self,
        address: LinkAddress,
        names: impl FnOnce() -> Vec<&'a [u8]>,
    ) -> FunctionId {
        if let Some(&known) = self.by_start.get(&address) {
            return known;
        }
        let (mut name, aliases) = self.style.spell(names());
        let next = self.functions.len().into();
        let mut id = next;
        if self.style.merge_clones {
            name = original(&name).into();
            id = *self.by_name.entry(name.clone()).or_insert(next);
        }
        if id == next {
            self.functions.push(Function {
                object: ObjectId::default(),
                name,
                aliases,
                address,
                inlined: false,
            });
        }
        self.by_start.insert(address, id);
        id
    }

    /// Gives the real function its line, and puts before it those that were inlined there.
    fn expand(&mut self, sites: &mut Vec<Site>, Location { inlined, line }: Location) {
        let Some(real) = sites.pop() else { return };
        if let Some(host) = real.function.ok().filter(|_| self.style.inlines) {
            sites.extend(inlined.into_iter().map(|(function, line)| Site {
                function: Ok(self.inlined(&function, host)),
                line,
                ..real
            }));
        }
        sites.push(Site { line, ..real });
    }

    /// One function for all of its copies. It takes the address of the first that it lies in.
    fn inlined(&mut self, inlined: &Inlined, host: FunctionId) -> FunctionId {
        let (name, aliases) = self.style.spell(vec![inlined.name.as_bytes()]);
        let functions = &mut self.functions;
        *self.by_origin.entry((name.clone(), inlined.declared.clone())).or_insert_with(|| {
            let Function { object, address, .. } = functions[host];
            functions.push(Function { object, name, aliases, address, inlined: true });
            (functions.len() - 1).into()
        })
    }
}

impl Style {
    /// The name to show for a function with these symbols, and the others that it answers to.
    pub(crate) fn spell(self, symbols: Vec<&[u8]>) -> (String, Vec<String>) {
        let mut aliases = Vec::new();
        for raw in symbols.into_iter().map(String::from_utf8_lossy) {
            aliases.extend(demangle(&raw).filter(|_| !self.keep_mangled));
            aliases.push(raw.into_owned());
        }
        (if aliases.is_empty() { String::new() } else { aliases.remove(0) }, aliases)
    }
}

/// Whether a caller's address at the very start of a function belongs to that function: nothing
/// before it can have called, or it is one whose address is planted as a return address.
fn is_returned_into(entered: Hit, call: Option<Hit>, placed: &Placed) -> bool {
    const PLANTED: [&str; 8] = [
        "ret_fast_syscall",
        "ret_from_",
        "ret_to_user",
        "sys_trace_return",
        "return_to_handler",
        "trampoline",
        "restore_rt",
        "sigreturn",
    ];
    let is_padding = |hit: Hit| {
        hit.names().iter().all(|name| name.starts_with(b"__pfx_") || name.starts_with(b"__cfi_"))
    };
    let is_planted = |name: &&[u8]| {
        PLANTED.iter().any(|part| memchr::memmem::find(name, part.as_bytes()).is_some())
    };
    call.map_or(!placed.is_stripped, is_padding) || entered.names().iter().any(is_planted)
}

/// Whether a function is where a kernel takes an interrupt or exception, so that the frame after
/// it in a stack is the interrupted instruction.
pub fn is_interrupt_entry(name: &str) -> bool {
    const ENTRIES: [&str; 10] = [
        "asm_",
        "el1h_64_",
        "el1_irq",
        "__irq_svc",
        "__dabt_svc",
        "apic_timer_interrupt",
        "ret_from_intr",
        "handle_exception",
        "ext_int_handler",
        "io_int_handler",
    ];
    ENTRIES.iter().any(|entry| name.starts_with(entry))
}
