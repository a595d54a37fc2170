//! Notes on stacks that stop short, with the option that would mend them.

use std::cmp::Reverse;

use kernray_model::unwind::StackEnd;
use kernray_model::words::{counted, grouped};
use kernray_model::{ImageId, Mode, Note, PackedFrame, Recording, Severity};
use rustc_hash::FxHashMap;

use super::abi::{field, flag};
use super::attr::Attr;
use super::history::HOST;

/// The most that a record has room for.
const MAX_COPY: u32 = 65528;
/// Linux's default for `kernel.perf_event_max_stack`.
const DEFAULT_MAX_STACK: u16 = 127;
/// Fewer broken stacks than this say little about the code.
const MIN_STACKS: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Cause {
    Unwound(StackEnd),
    NoFramePointers,
    TooDeep,
}

/// Counts the samples whose stacks are broken, by the cause and the image that it lies in.
#[derive(Default)]
pub struct BrokenStacks {
    counts: FxHashMap<(Cause, Option<ImageId>), u64>,
}

impl BrokenStacks {
    pub fn add_unwound(&mut self, end: StackEnd, outermost: &PackedFrame) {
        if end != StackEnd::Complete {
            self.count(Cause::Unwound(end), outermost.unpack().location.image());
        }
    }

    /// Judges a chain that the kernel made by following frame pointers.
    #[inline]
    pub fn add_chain(&mut self, attr: &Attr, leaf: PackedFrame, callers: &[PackedFrame]) {
        if !attr.has(field::CALLCHAIN)
            || attr.has(field::STACK_USER)
            || attr.is(flag::EXCLUDE_CALLCHAIN_USER)
        {
            return;
        }
        let max_stack = if attr.max_stack == 0 { DEFAULT_MAX_STACK } else { attr.max_stack };
        let callers_image = callers.first().and_then(|caller| caller.unpack().location.image());
        let leaf = leaf.unpack();
        // A sample in the kernel has its callers there, whatever the program has.
        match (leaf.machine, leaf.mode, leaf.location.image(), callers_image) {
            (HOST, Mode::User, image @ Some(_), None) => self.count(Cause::NoFramePointers, image),
            _ if 1 + callers.len() == usize::from(max_stack) => self.count(Cause::TooDeep, None),
            _ => {}
        }
    }

    #[inline]
    fn count(&mut self, cause: Cause, image: Option<ImageId>) {
        match self.counts.get_mut(&(cause, image)) {
            Some(count) => *count += 1,
            None => _ = self.counts.insert((cause, image), 1),
        }
    }

    pub fn absorb(&mut self, other: Self) {
        other.counts.into_iter().for_each(|(key, n)| *self.counts.entry(key).or_default() += n);
    }

    pub fn notes(self, recording: &Recording, attrs: &[Attr]) -> Vec<Note> {
        let mut counts: Vec<_> = self.counts.into_iter().collect();
        counts.sort_unstable_by_key(|&((cause, image), count)| (cause, Reverse(count), image));
        let note = |group: &[((Cause, Option<ImageId>), u64)]| {
            let ((cause, image), _) = group[0];
            let count: u64 = group.iter().map(|&(_, count)| count).sum();
            let percent = 100 * count / recording.records.max(1);
            // Some libraries lack frame pointers nearly everywhere.
            let least = if cause == Cause::NoFramePointers { 20 } else { 1 };
            let severity = if percent >= 50 { Severity::Warning } else { Severity::Info };
            let (code, phrase, fix) = cause.describe(attrs);
            let whole = counted(recording.records, "stack");
            let mut message = format!("{} of {whole} end {phrase}", grouped(count));
            if let Some(image) = image.filter(|_| cause.depends_on_the_image()) {
                let most = if group.len() > 1 { "most often " } else { "" };
                message += &format!(", {most}in {}", recording.images[image].path);
            }
            (count >= MIN_STACKS && percent >= least)
                .then(|| Note { severity, ..Note::info(code, message) }.samples(count).fix(fix))
        };
        counts.chunk_by(|a, b| a.0.0 == b.0.0).filter_map(note).collect()
    }
}

impl Cause {
    fn depends_on_the_image(self) -> bool {
        !matches!(
            self,
            Self::Unwound(StackEnd::Truncated | StackEnd::Unreadable | StackEnd::TooDeep)
        )
    }

    /// The note's code, what continues "These stacks end", and the fix.
    fn describe(self, attrs: &[Attr]) -> (&'static str, &'static str, String) {
        let copied = attrs.iter().map(|attr| attr.user_stack_size).max().unwrap_or(0);
        let by_frame_pointers =
            "compile with `-fno-omit-frame-pointer` (Rust: `-C force-frame-pointers=yes`)";
        let end = match self {
            Self::Unwound(end) => end,
            Self::NoFramePointers => {
                let fix = format!("{by_frame_pointers}, or record with `--call-graph dwarf`");
                return ("no-frame-pointers", "at once in code without frame pointers", fix);
            }
            Self::TooDeep => {
                let fix = "raise the limit with `sysctl kernel.perf_event_max_stack=1024`, and record again";
                return (
                    StackEnd::TooDeep.code(),
                    "at the most frames that Linux follows",
                    fix.into(),
                );
            }
        };
        let fix = match end {
            StackEnd::Truncated if copied < MAX_COPY => format!(
                "record with `--call-graph dwarf,{}`, which copies more than these {} bytes",
                (4 * copied).clamp(8192, MAX_COPY),
                grouped(copied.into())
            ),
            StackEnd::Truncated => {
                format!("no copy can be larger: {by_frame_pointers}, and record with `-g`")
            }
            StackEnd::NoFile => {
                "give the file with `--symbols-from FILE`, or the machine's files with `--symfs DIR`".into()
            }
            StackEnd::Unreadable => "none: Linux cannot copy a stack whose pages are absent, as in `exec` or a page fault".into(),
            StackEnd::TooDeep => "none is needed: only the outermost callers are missing".into(),
            _ => "give the debug file with `--symbols-from FILE`, or compile with `-fasynchronous-unwind-tables`".into(),
        };
        (end.code(), end.cause(), fix)
    }
}
