//! The protocol between kernray and its plugin. Both are built from this file, together, so it
//! can change freely.

use std::io::{self, BufReader, Read, Write};

/// As much as it takes to recognise a program.
pub const CODE_LEN: usize = 256;

/// Declares a message, which goes on the wire as its fields in order, after a variant's tag.
macro_rules! message {
    ($(#[$doc:meta])* struct $name:ident { $($(#[$inner:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        pub struct $name { $($(#[$inner])* pub $field: $type,)* }

        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn take(from: &mut impl Read) -> io::Result<Self> {
                Ok(Self { $($field: Wire::take(from)?,)* })
            }
        }
    };
    ($(#[$doc:meta])* enum $name:ident {
        $($(#[$inner:meta])* $variant:ident { $($field:ident: $type:ty),* } = $tag:literal,)*
    }) => {
        $(#[$doc])*
        pub enum $name { $($(#[$inner])* $variant { $($field: $type),* },)* }

        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant { $($field),* } => { out.push($tag); $($field.put(out);)* })*
                }
            }

            fn take(from: &mut impl Read) -> io::Result<Self> {
                match u8::take(from)? {
                    $($tag => Ok(Self::$variant { $($field: Wire::take(from)?),* }),)*
                    _ => Err(io::ErrorKind::InvalidData.into()),
                }
            }
        }
    };
}

message! {
    /// The plugin's first message.
    struct Hello {
        /// As in `qemu-system-TARGET`.
        target: Vec<u8>,
        /// Whether it will report stops, rather than counts.
        has_stacks: bool,
    }
}

message! {
    /// From the plugin.
    enum Report {
        /// The guest is about to run its first instruction.
        Started {} = b'B',
        /// Comes before a CPU's first stop, and is answered by [`Request::Choose`].
        Registers { cpu: u32, names: Vec<Vec<u8>> } = b'R',
        /// The CPU waits until [`Request::Resume`].
        Stop { stop: Stop } = b'S',
        /// Answers [`Request::Read`]; empty if not all of it could be read.
        Memory { bytes: Vec<u8> } = b'M',
        /// What a CPU has run since its last such report.
        Counts { cpu: u32, blocks: Vec<BlockCount> } = b'C',
    }
}

message! {
    struct Stop {
        cpu: u32,
        /// The start of the block that is about to run, which is where the registers belong.
        block: u64,
        /// The instruction in it that was sampled.
        address: u64,
        /// Those that were chosen, each in the guest's byte order.
        registers: Vec<Vec<u8>>,
        stack_address: u64,
        stack: Vec<u8>,
    }
}

message! {
    struct BlockCount {
        count: u64,
        /// Of each instruction in the block.
        addresses: Vec<u64>,
        /// The aligned [`CODE_LEN`] bytes around the first, as it was translated; or none.
        code: Vec<u8>,
    }
}

message! {
    /// From kernray.
    enum Request {
        /// The registers to send with each stop, the stack pointer first.
        Choose { indices: Vec<u32>, with_stack: bool } = b'c',
        Read { address: u64, length: u32 } = b'm',
        Resume {} = b'r',
    }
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

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }

            fn take(from: &mut impl Read) -> io::Result<Self> {
                array(from).map(Self::from_le_bytes)
            }
        }
    )*};
}
integers!(u32 u64);

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        Ok(u8::take(from)? != 0)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        T::put_all(self, out);
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        T::take_all(u32::take(from)?, from)
    }
}

fn array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rfold(0, |value, &byte| value << 8 | u64::from(byte))
}
