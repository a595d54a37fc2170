//! Turns a frame back into its record.

use super::bits::Bits;
use super::exact::Exact;
use super::hosted::{self, Exit, Guest};
use super::split::body;
use super::wire::{
    Caller, Calls, Code, Counted, Function, Header, ImageKind, Kind, Link, Load, Loss, MAGIC, Map,
    Method, Mode, Note, NoteKind, Region, SEQUENCE_BITS, Sample, Span, StackEnd, State, Task, Unit,
    Unload, VERSION,
};

const KIND_BITS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Header(Header<'a>),
    /// The header of a version that this reader cannot read.
    OtherVersion(u64),
    Sample(Sample<'a>, &'a [Caller]),
    Loss(Loss),
    Load(Load<'a>),
    Unload(Unload),
    Task(Task<'a>),
    Map(Map<'a>),
    Region(Region<'a>),
    Span(Span),
    Calls(Calls),
    Note(Note<'a>),
    Code(Code<'a>),
    Function(Function<'a>),
    Guest(Guest<'a>),
    Exit(&'a Exit),
    Exact(Exact<'a>),
    /// From a later writer, and to be passed over.
    Unknown,
}

/// How much of each sample is decoded. The rest reads as zero.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Depth {
    /// The fields up to its address.
    Leaf,
    /// All but its other callers and its stack bytes.
    FirstCaller,
    #[default]
    All,
}

impl Depth {
    pub fn callers(self) -> usize {
        match self {
            Self::Leaf => 0,
            Self::FirstCaller => 1,
            Self::All => usize::MAX,
        }
    }
}

#[derive(Default)]
pub struct Decoder {
    depth: Depth,
    /// Scratch buffer for [`Bits`].
    unpacked: Vec<u8>,
    buffers: Buffers,
}

/// What a [`Record`] borrows.
#[derive(Default)]
struct Buffers {
    bytes: Vec<u8>,
    text: String,
    callers: Vec<Caller>,
    registers: Vec<(u16, u64)>,
    hosted: hosted::Decoder,
}

impl Decoder {
    pub(super) fn to_depth(depth: Depth) -> Self {
        Self { depth, ..Self::default() }
    }

    /// `None` for a frame that passed its check and still makes no sense.
    pub fn decode(&mut self, frame: &[u8]) -> Option<Record<'_>> {
        self.buffers.record(&mut Bits::new(body(frame), &mut self.unpacked), self.depth)
    }

    /// The same for a frame that [`is_sample`]. It is inlined, since a record is slow to return.
    #[inline(always)]
    pub(super) fn sample(&mut self, frame: &[u8]) -> Option<(Sample<'_>, &[Caller])> {
        let mut bits = Bits::new(body(frame), &mut self.unpacked);
        bits.skip(KIND_BITS as usize);
        self.buffers.sample(&mut bits, self.depth)
    }
}

#[inline]
pub(super) fn is_sample(frame: &[u8]) -> bool {
    body(frame).first().is_some_and(|byte| byte % (1 << KIND_BITS) == Kind::Sample as u8)
}

impl Buffers {
    fn record(&mut self, bits: &mut Bits, depth: Depth) -> Option<Record<'_>> {
        let Some(kind) = Kind::from_code(bits.take(KIND_BITS)) else {
            return Some(Record::Unknown);
        };
        Some(match kind {
            Kind::Header => self.header(bits)?,
            Kind::Sample => {
                self.sample(bits, depth).map(|(it, callers)| Record::Sample(it, callers))?
            }
            Kind::Load => self.load(bits)?,
            Kind::Hosted => self.hosted.decode(bits)?,
            Kind::Loss => match (bits.small()?, Counted::from_code(bits.number())) {
                (cpu, Some(what)) => {
                    Record::Loss(Loss { cpu, what, sent: bits.number(), dropped: bits.number() })
                }
                (_, None) => Record::Unknown,
            },
            Kind::Unload => Record::Unload(Unload {
                time: bits.time(),
                space: bits.number(),
                start: bits.address(),
            }),
            Kind::Task => Record::Task(Task {
                time: bits.time(),
                task: bits.number(),
                process: bits.number(),
                name: bits.text(&mut self.text)?,
                is_zero: bits.flag(),
            }),
            Kind::Map => Record::Map(Map {
                time: bits.time(),
                space: bits.number(),
                process: bits.number(),
                start: bits.address(),
                size: bits.number(),
                offset: bits.number(),
                build_id: bits.bytes(&mut self.bytes)?,
                path: bits.text(&mut self.text)?,
            }),
            Kind::Region => Record::Region(Region {
                id: bits.number(),
                unit: unit(bits),
                hz: bits.number(),
                overhead: bits.number(),
                inner_overhead: bits.number(),
                name: bits.text(&mut self.text)?,
            }),
            Kind::Span => Record::Span(Span {
                cpu: bits.small()?,
                sequence: bits.take(SEQUENCE_BITS) as u32,
                time: bits.number(),
                task: bits.number(),
                region: bits.number(),
                length: bits.number(),
                depth: bits.small()?,
                inner: bits.small()?,
            }),
            Kind::Calls => Record::Calls(Calls {
                cpu: bits.small()?,
                space: bits.number(),
                function: bits.address(),
                caller: bits.address(),
                count: bits.number(),
            }),
            Kind::Code => {
                Record::Code(Code { start: bits.address(), bytes: bits.bytes(&mut self.bytes)? })
            }
            Kind::Function => Record::Function(Function {
                start: bits.address(),
                size: bits.number(),
                name: bits.text(&mut self.text)?,
            }),
            Kind::Total => Record::Exact(Exact::total(bits, &mut self.bytes)?),
            Kind::Numbered => Exact::numbered(bits).map_or(Record::Unknown, Record::Exact),
            Kind::Note => Record::Note(Note {
                kind: NoteKind::from_code(bits.number()).unwrap_or_default(),
                text: bits.text(&mut self.text)?,
            }),
        })
    }

    fn header(&mut self, bits: &mut Bits) -> Option<Record<'_>> {
        if bits.take(32) != u64::from(u32::from_le_bytes(MAGIC)) {
            return None;
        }
        let version = bits.number();
        if version != VERSION {
            return Some(Record::OtherVersion(version));
        }
        Some(Record::Header(Header {
            machine: bits.small()?,
            word_bits: bits.small()?,
            big_endian: bits.flag(),
            boot_id: bits.number(),
            serial: bits.small()?,
            build_id: bits.bytes(&mut self.bytes)?,
            clock_hz: bits.number(),
            clock_bits: bits.small().filter(|&bits| bits <= 64)?,
            method: Method::from_code(bits.number()).unwrap_or_default(),
            unit: unit(bits),
            weight: bits.number(),
            block_bias: bits.flag(),
            maskable: bits.flag(),
            event: bits.text(&mut self.text)?,
        }))
    }

    #[inline(always)]
    fn sample(&mut self, bits: &mut Bits, depth: Depth) -> Option<(Sample<'_>, &[Caller])> {
        let mut sample = Sample {
            cpu: bits.small()?,
            sequence: bits.take(SEQUENCE_BITS) as u32,
            time: bits.number(),
            mode: Mode::from_code(bits.take(3)).unwrap_or_default(),
            idle: bits.flag(),
            interrupts_off: bits.flag(),
            task: bits.number(),
            space: bits.number(),
            address: bits.address(),
            ..Sample::default()
        };
        if depth == Depth::Leaf {
            return Some((sample, &[]));
        }
        let width = bits.take(6) as u32 + 1;
        let shared = sample.address & !(u64::MAX >> (64 - width));
        self.callers.clear();
        sample.end = loop {
            let link = match (!bits.flag()).then(|| bits.take(4)) {
                None => Link::Call,
                Some(code) if code == Link::Interrupt as u64 => Link::Interrupt,
                Some(code) if code == Link::UserInterrupt as u64 => Link::UserInterrupt,
                Some(code) => break StackEnd::from_code(code).unwrap_or(StackEnd::Unknown),
            };
            if self.callers.len() < depth.callers() {
                self.callers.push(Caller { address: shared | bits.take(width), link });
            } else {
                bits.skip(width as usize);
            }
        };
        // Most samples lack the other fields.
        if !bits.is_spent() {
            sample.weight = bits.number();
            self.registers.clear();
            for _ in 0..bits.length()? {
                self.registers.push((bits.small()?, bits.address()));
            }
            let stack_address = bits.address();
            let stack = match depth {
                Depth::All => bits.bytes(&mut self.bytes)?,
                _ => bits.length().map(|_| &[])?,
            };
            sample.state = State { registers: &self.registers, stack_address, stack };
        }
        Some((sample, &self.callers))
    }

    fn load(&mut self, bits: &mut Bits) -> Option<Record<'_>> {
        let Some(kind) = ImageKind::from_code(bits.number()) else {
            return Some(Record::Unknown);
        };
        Some(Record::Load(Load {
            kind,
            time: bits.time(),
            space: bits.number(),
            start: bits.address(),
            size: bits.number(),
            shift: bits.flag().then_some(bits.address()),
            identity: bits.identity(&mut self.bytes)?,
            name: bits.text(&mut self.text)?,
        }))
    }
}

fn unit(bits: &mut Bits) -> Unit {
    Unit::from_code(bits.number()).unwrap_or(Unit::Events)
}
