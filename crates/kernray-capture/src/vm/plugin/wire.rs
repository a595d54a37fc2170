//! What kernray and its plugin say to each other. Both are built from this file, together, so it
//! can change freely.

use std::borrow::Cow;
use std::io::{self, BufReader, Read, Write};

/// The plugin's first words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    /// As in `qemu-system-TARGET`.
    pub target: Vec<u8>,
    /// Whether it will report stops, rather than counts.
    pub has_stacks: bool,
}

/// From the plugin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    /// Comes before a CPU's first stop, and is answered by [`Request::Choose`].
    Registers { cpu: u32, names: Vec<Vec<u8>> },
    /// The CPU waits until [`Request::Resume`].
    Stop(Stop),
    /// Answers [`Request::Read`]; empty if not all of it could be read.
    Memory(Vec<u8>),
    /// What a CPU has run since its last such report.
    Counts { cpu: u32, blocks: Vec<Runs> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stop {
    pub cpu: u32,
    /// The start of the block that is about to run, which is where the registers belong.
    pub block: u64,
    /// The instruction in it that was sampled.
    pub address: u64,
    /// Those that were chosen, each in the guest's byte order.
    pub registers: Vec<Vec<u8>>,
    pub stack_address: u64,
    pub stack: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Runs {
    pub count: u64,
    /// Of each instruction in the block.
    pub addresses: Cow<'static, [u64]>,
}

/// From kernray.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// The indices of the registers to send with each stop, the stack pointer first.
    Choose(Vec<u32>),
    Read {
        address: u64,
        length: u32,
    },
    Resume,
}

pub struct Channel<S> {
    stream: BufReader<S>,
    message: Vec<u8>,
}

impl<S: Read + Write> Channel<S> {
    pub fn new(stream: S) -> Self {
        Self { stream: BufReader::new(stream), message: Vec::new() }
    }

    pub fn send(&mut self, message: &impl Wire) -> io::Result<()> {
        self.message.clear();
        message.put(&mut self.message);
        self.stream.get_mut().write_all(&self.message)
    }

    pub fn receive<T: Wire>(&mut self) -> io::Result<T> {
        T::take(&mut self.stream)
    }
}

pub trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(from: &mut impl Read) -> io::Result<Self>;

    fn put_all(items: &[Self], out: &mut Vec<u8>) {
        items.iter().for_each(|item| item.put(out));
    }

    fn take_all(count: u32, from: &mut impl Read) -> io::Result<Vec<Self>> {
        (0..count).map(|_| Self::take(from)).collect()
    }
}

impl Wire for u8 {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        array(from).map(Self::from_le_bytes)
    }

    fn put_all(items: &[Self], out: &mut Vec<u8>) {
        out.extend_from_slice(items);
    }

    fn take_all(count: u32, from: &mut impl Read) -> io::Result<Vec<Self>> {
        let mut bytes = vec![0; count as usize];
        from.read_exact(&mut bytes).map(|()| bytes)
    }
}

impl Wire for u32 {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend(self.to_le_bytes());
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        array(from).map(Self::from_le_bytes)
    }
}

impl Wire for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend(self.to_le_bytes());
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        array(from).map(Self::from_le_bytes)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_list(self, out);
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        T::take_all(u32::take(from)?, from)
    }
}

impl Wire for Hello {
    fn put(&self, out: &mut Vec<u8>) {
        self.target.put(out);
        out.push(self.has_stacks.into());
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        Ok(Self { target: Wire::take(from)?, has_stacks: u8::take(from)? != 0 })
    }
}

impl Wire for Runs {
    fn put(&self, out: &mut Vec<u8>) {
        self.count.put(out);
        put_list(&self.addresses, out);
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        Ok(Self { count: Wire::take(from)?, addresses: Vec::take(from)?.into() })
    }
}

macro_rules! put {
    ($out:ident: $tag:literal $(, $field:ident)*) => {{
        $out.push($tag);
        $($field.put($out);)*
    }};
}

impl Wire for Report {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Registers { cpu, names } => put!(out: b'R', cpu, names),
            Self::Stop(Stop { cpu, block, address, registers, stack_address, stack }) => {
                put!(out: b'S', cpu, block, address, registers, stack_address, stack)
            }
            Self::Memory(bytes) => put!(out: b'M', bytes),
            Self::Counts { cpu, blocks } => put!(out: b'C', cpu, blocks),
        }
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        Ok(match u8::take(from)? {
            b'R' => Self::Registers { cpu: Wire::take(from)?, names: Wire::take(from)? },
            b'S' => Self::Stop(Stop {
                cpu: Wire::take(from)?,
                block: Wire::take(from)?,
                address: Wire::take(from)?,
                registers: Wire::take(from)?,
                stack_address: Wire::take(from)?,
                stack: Wire::take(from)?,
            }),
            b'M' => Self::Memory(Wire::take(from)?),
            b'C' => Self::Counts { cpu: Wire::take(from)?, blocks: Wire::take(from)? },
            _ => return Err(io::ErrorKind::InvalidData.into()),
        })
    }
}

impl Wire for Request {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Choose(indices) => put!(out: b'c', indices),
            Self::Read { address, length } => put!(out: b'm', address, length),
            Self::Resume => put!(out: b'r'),
        }
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        Ok(match u8::take(from)? {
            b'c' => Self::Choose(Wire::take(from)?),
            b'm' => Self::Read { address: Wire::take(from)?, length: Wire::take(from)? },
            b'r' => Self::Resume,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        })
    }
}

fn put_list<T: Wire>(items: &[T], out: &mut Vec<u8>) {
    (items.len() as u32).put(out);
    T::put_all(items, out);
}

fn array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rfold(0, |value, &byte| value << 8 | u64::from(byte))
}
