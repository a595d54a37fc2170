//! The protocol between kernray and its plugin. Both are built from this file, together, so it
//! can change freely.

use std::io::{self, BufReader, Read, Write};

/// As much as it takes to recognise a program.
pub const CODE_LEN: usize = 256;
/// No machine has smaller pages, so an aligned read of this size never crosses a page.
pub const SMALLEST_PAGE: u64 = 1024;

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
        $($(#[$inner:meta])* $variant:ident $({ $($field:ident: $type:ty),* })? = $tag:literal,)*
    }) => {
        $(#[$doc])*
        pub enum $name { $($(#[$inner])* $variant $({ $($field: $type),* })?,)* }

        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        out.push($tag);
                        $($($field.put(out);)*)?
                    })*
                }
            }

            fn take(from: &mut impl Read) -> io::Result<Self> {
                match u8::take(from)? {
                    $($tag => Ok(Self::$variant $({ $($field: Wire::take(from)?),* })?),)*
                    _ => Err(io::ErrorKind::InvalidData.into()),
                }
            }
        }
    };
}

message! {
    /// The plugin's first message, which is answered by a [`Setup`].
    struct Hello {
        /// As in `qemu-system-TARGET`.
        target: Vec<u8>,
        /// Whether it will report stops. If not, it reports counts as the guest runs.
        has_stacks: bool,
    }
}

message! {
    /// The guest waits for it before its first instruction.
    #[derive(Default)]
    struct Setup {
        following: Option<Following>,
        /// Whether there are programs to tell apart by their code.
        sends_code: bool,
    }
}

message! {
    /// From the plugin.
    enum Report {
        /// The guest is about to run its first instruction.
        Started { shows: Shows } = b'B',
        /// Comes before a CPU's first stop, and is answered by [`Request::Choose`].
        Registers { cpu: u32, names: Vec<Vec<u8>> } = b'R',
        /// The CPU waits until [`Request::Resume`].
        Stop { stop: Stop } = b'S',
        /// Answers [`Request::Read`]; empty if not all of it could be read.
        Memory { bytes: Vec<u8> } = b'M',
        /// What a CPU has run since its last such report.
        Counts { cpu: u32, blocks: Vec<BlockCount> } = b'C',
        /// Code that has not run before. The CPU waits until [`Request::Plan`].
        Translated { code: BlockCode } = b'T',
        /// The call at which the recording starts has come.
        Opened = b'O',
        /// The last report. `is_stopped` if the call at which the recording stops has come.
        Finished { is_stopped: bool, measured: Measured } = b'F',
    }
}

message! {
    /// Asks the plugin to follow the flow of control.
    #[derive(Clone, Copy)]
    struct Following {
        family: Family,
        /// The bytes in an address.
        word: u64,
        /// Which call of their functions starts and stops the recording, from 1; or 0.
        start_call: u64,
        stop_call: u64,
        /// Whether to time the stretches with interrupts off.
        has_stretches: bool,
    }
}

message! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    enum Family {
        X86 = 0,
        Arm = 1,
        RiscV = 2,
        Other = 3,
    }
}

message! {
    /// What this QEMU lets the plugin see of the machine that it follows.
    #[derive(Clone, Copy, Default)]
    struct Shows {
        registers: bool,
        interrupt_mask: bool,
        /// Which CPU is running.
        cpu: bool,
    }
}

message! {
    struct BlockCode {
        start: u64,
        is_thumb: bool,
        instructions: Vec<Vec<u8>>,
    }
}

message! {
    /// What a block does, as far as following calls goes.
    #[derive(Clone)]
    struct Plan {
        flow: Flow,
        /// `None` if it comes from a register or from memory.
        target: Option<u64>,
        /// Whether it can also go on to the next instruction.
        falls_through: bool,
        /// The start of the kernel's function that its last instruction is in, or 0.
        function: u64,
        /// Whether `target` is the start of a watched function.
        targets_entry: bool,
        entries: Vec<Entry>,
        /// How far the stack pointer moves, up to any reload; and how far at its lowest.
        moves: i64,
        lowest: i64,
        reload: Option<Reload>,
        /// So many of its instructions have run when interrupts are surely off.
        masks_after: Option<u64>,
        may_mask: bool,
        may_unmask: bool,
    }
}

message! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    enum Flow {
        Jump = 0,
        Call = 1,
        Return = 2,
        TrapReturn = 3,
    }
}

message! {
    /// The first instruction of a watched function.
    #[derive(Clone, Copy)]
    struct Entry {
        /// Its index in the block, and how far the stack pointer has moved by then.
        index: u64,
        moves: i64,
        /// The function's number, if its calls are measured.
        span: Option<u32>,
        starts: bool,
        stops: bool,
    }
}

message! {
    /// The stack pointer gets a value that the code does not show.
    #[derive(Clone, Copy)]
    struct Reload {
        /// It comes from the frame pointer, as in an epilogue.
        is_from_frame: bool,
        /// How many instructions of the block come afterwards, and how far they move it.
        instructions_after: u64,
        moves_after: i64,
    }
}

message! {
    #[derive(Default)]
    struct Measured {
        /// In the order of their numbers.
        functions: Vec<Function>,
        /// In the order in which they returned.
        calls: Vec<SingleCall>,
        stretches: Vec<Stretches>,
    }
}

message! {
    /// All calls of one function.
    struct Function {
        span: u32,
        address: u64,
        /// The count for each return address, or 0.
        callers: Vec<(u64, u64)>,
        /// The count for each CPU and length, of the calls that are no [`SingleCall`].
        lengths: Vec<((u32, u64), u64)>,
        returned: u64,
        /// How many of those were interrupted or switched out, and for how many instructions.
        interrupted: u64,
        left_out: u64,
    }
}

message! {
    struct SingleCall {
        span: u32,
        cpu: u32,
        /// In nanoseconds since [`Report::Started`].
        time: u64,
        length: u64,
        depth: u32,
    }
}

message! {
    /// The stretches with interrupts off that began at one instruction and ended at another.
    struct Stretches {
        began: u64,
        ended: u64,
        count: u64,
        total: u64,
        longest: u64,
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
        /// Those that the last [`Request::Resume`] named. One that cannot be read is empty.
        pages: Vec<(u64, Vec<u8>)>,
    }
}

message! {
    struct BlockCount {
        /// Negative for the end of a block that was counted, and then cut short.
        count: i64,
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
        /// Only at a [`Report::Stop`].
        ReadPhysical { address: u64, length: u32 } = b'P',
        /// Names each [`SMALLEST_PAGE`] to send with that CPU's next stop.
        Resume { pages: Vec<u64> } = b'r',
        Plan { plan: Plan } = b'p',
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
integers!(u32 u64 i64);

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

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        T::put_all(self.as_slice(), out);
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        bool::take(from)?.then(|| T::take(from)).transpose()
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        Ok((A::take(from)?, B::take(from)?))
    }
}

fn array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rfold(0, |value, &byte| value << 8 | u64::from(byte))
}
