//! The numbered choices. A number never changes its meaning; new ones may be added.

macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($(#[$item_doc:meta])* $item:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$item_doc])* $item = $code,)*
        }

        impl $name {
            /// `None` for a code from a later writer.
            pub const fn from_code(code: u64) -> Option<Self> {
                match code {
                    $($code => Some(Self::$item),)*
                    _ => None,
                }
            }
        }
    };
}

codes! {
    /// Which record a frame holds.
    Kind {
        Header = 0,
        Sample = 1,
        Loss = 2,
        Load = 3,
        Unload = 4,
        Task = 5,
        Region = 6,
        Span = 7,
        Calls = 8,
        Note = 9,
        Code = 10,
        Function = 11,
        Map = 12,
        /// What a guest's host adds.
        Hosted = 13,
        Total = 14,
        /// A number follows, which tells the kind.
        Numbered = 15,
    }
}

codes! {
    /// What made the samples happen.
    #[derive(Default)]
    Method {
        #[default]
        Unknown = 0,
        /// The machine was stopped through a GDB stub.
        Gdb = 1,
        /// An emulator's plugin counted instructions.
        Plugin = 2,
        /// A timer's ordinary interrupt.
        Timer = 3,
        /// A timer's non-maskable interrupt.
        TimerNmi = 4,
        /// A performance counter overflowed.
        Counter = 5,
        /// Whatever interrupts the kernel takes anyway.
        Interrupts = 6,
        /// The host stopped each of a KVM guest's CPUs in turn.
        Kvm = 7,
    }
}

codes! {
    /// What a weight or a span's length counts.
    #[derive(Default)]
    Unit {
        #[default]
        Samples = 0,
        Nanoseconds = 1,
        Instructions = 2,
        Cycles = 3,
        Events = 4,
        /// Of a timer with a fixed rate, such as the time-stamp counter.
        Ticks = 5,
    }
}

codes! {
    #[derive(Default)]
    Mode {
        #[default]
        Unknown = 0,
        Kernel = 1,
        User = 2,
        Hypervisor = 3,
        Firmware = 4,
    }
}

codes! {
    /// Why a stack has no more callers. Codes 14 and 15 are taken by [`Link`](super::Link).
    #[derive(Default)]
    StackEnd {
        /// Nobody tried: the sample has only its own address.
        #[default]
        NotWalked = 0,
        /// The outermost frame was reached.
        Complete = 1,
        /// There was no room for more.
        TooDeep = 2,
        /// The next frame is in memory that could not, or might not, be read.
        Unreadable = 3,
        /// The next frame made no sense: it is misaligned, say, or returns to no code.
        BadFrame = 4,
        /// Nothing says how to leave the last function.
        NoRule = 5,
        /// The sample's [`State`](super::State) is there for the reader to unwind.
        Copied = 6,
        /// The last function's file was not at hand.
        NoFile = 7,
        /// The writer cannot tell.
        Unknown = 8,
        /// The writer unwound a copy of the stack, which ended.
        Truncated = 9,
        /// The next frame leads back to itself.
        Loop = 10,
    }
}

codes! {
    /// What a [`Loss`](super::Loss) counts.
    #[derive(Default)]
    Counted {
        #[default]
        Samples = 0,
        Spans = 1,
        Calls = 2,
    }
}

codes! {
    #[derive(Default)]
    ImageKind {
        #[default]
        Kernel = 0,
        Module = 1,
        Program = 2,
        /// One function that the kernel made, such as a BPF program.
        Generated = 3,
    }
}

codes! {
    #[derive(Default)]
    NoteKind {
        #[default]
        Info = 0,
        Warning = 1,
        /// Something that makes timings vary, such as a frequency governor.
        Noise = 2,
    }
}
