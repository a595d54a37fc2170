//! Finds the code addresses that a text mentions: an oops, a panic, a stack trace or a plain list.

mod kernel;
mod labels;
mod preview;
#[cfg(test)]
mod tests;
mod words;

use kernray_model::RuntimeAddress;
use kernray_model::lookup::{
    FrameKind, KernelOffset, Reference, ReportedKernel, Request, SymbolicAddress,
};

use self::labels::Label;
pub use self::preview::Preview;
use self::words::{Word, hex, looks_like_address, without_colours};

/// A register that holds less is taken to hold a count, though firmware has code there too.
const SMALL: u64 = 0x10000;
/// The length of Xtensa's call instruction, which ESP-IDF subtracts from every frame.
const XTENSA_CALL: u64 = 3;

/// Reads a text line by line. Earlier lines tell how later ones are meant.
#[derive(Default)]
pub struct Scanner {
    in_trace: bool,
    /// How many frames the current trace has had.
    depth: usize,
    /// The kernel names its own code, so its bare numbers are data, or moved by KASLR.
    names_its_code: bool,
    /// The latest interrupted instruction.
    pc: Option<Reference>,
    kernel: ReportedKernel,
    /// How many lines have been scanned.
    lines: usize,
    preview: Preview,
}

pub struct Mention {
    pub request: Request,
    /// How many characters stand before it.
    pub column: usize,
    /// Nothing else stands on its line.
    pub is_alone: bool,
}

/// An address as it stands in a line, before the trace around it is considered.
struct Token<'a> {
    reference: Reference,
    word: Word<'a>,
    label: Option<Label>,
    /// The first half of ESP-IDF's `PC:SP`.
    is_paired: bool,
}

impl Scanner {
    /// Its mentions are the same however the previewed text is divided among calls.
    pub fn with_preview(preview: Preview) -> Self {
        Self { preview, ..Self::default() }
    }

    /// The mentions of each line. An oops tells its kernel's release and offset only after some of
    /// its addresses, so what a line says also applies to the lines before it in the same call.
    pub fn scan(&mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Vec<Mention>> {
        let mut all: Vec<Vec<Mention>> = Vec::new();
        // The first lines that no release, and no offset, has been told of.
        let (mut before_release, mut before_offset) = (0, 0);
        for line in lines {
            let line = without_colours(line.as_ref());
            if line.contains(kernel::BANNER) {
                self.kernel = ReportedKernel::default();
                (before_release, before_offset) = (all.len(), all.len());
            }
            if let Some(release) = kernel::release(&line) {
                self.kernel.release = Some(release.into());
                set_release(&mut all[before_release..], release);
                before_release = all.len();
            }
            let offset = kernel::offset(&line);
            if let Some(offset) = offset {
                self.kernel.offset = Some(offset);
                set_offset(&mut all[before_offset..], offset);
                before_offset = all.len();
            }
            all.push(if offset.is_some() { Vec::new() } else { self.scan_line(&line) });
        }
        self.lines += all.len();
        let ReportedKernel { release, offset } = self.preview.next_from(self.lines);
        release.inspect(|release| set_release(&mut all[before_release..], release));
        offset.inspect(|&offset| set_offset(&mut all[before_offset..], offset));
        all
    }

    /// The latest that the text has told.
    pub fn kernel_offset(&self) -> Option<KernelOffset> {
        self.kernel.offset
    }

    fn scan_line(&mut self, line: &str) -> Vec<Mention> {
        let is_list = words::is_list(line);
        let (tokens, has_heading) = tokens(line, is_list);
        let is_heading = has_heading || tokens.iter().any(Token::is_frame);
        if is_heading && (!self.in_trace || tokens.is_empty()) {
            self.depth = 0;
        }
        self.in_trace = is_heading || self.in_trace && !tokens.is_empty();
        self.names_its_code |=
            tokens.iter().any(|token| token.name().is_some_and(|it| it.size.is_some()));

        let (mut mentions, mut counted, mut column) = (Vec::new(), 0, 0);
        for mut token in tokens {
            let Word { before, after, .. } = token.word;
            let is_alone = before.trim().is_empty() && after.trim().is_empty();
            let kind = self.classify(&mut token, is_alone);
            let (is_code, is_certain) = match &token.reference {
                Reference::Named(name) => (true, name.size.is_some() || name.address.is_some()),
                Reference::Address(RuntimeAddress(address)) => {
                    (!self.names_its_code && (is_list || *address > 0), is_list)
                }
            };
            if is_code || is_alone {
                column += before.get(counted..).map_or(0, |new| new.chars().count());
                counted = counted.max(before.len());
                let (reference, kernel) = (token.reference, self.kernel.clone());
                let request =
                    Request { reference, kind, is_certain: is_certain || is_alone, kernel };
                mentions.push(Mention { request, column, is_alone });
            }
        }
        mentions
    }

    fn classify(&mut self, token: &mut Token, is_alone: bool) -> FrameKind {
        if token.label == Some(Label::Data) {
            return FrameKind::Data;
        }
        let is_frame = self.in_trace && token.label != Some(Label::Register);
        let is_first = is_frame && self.depth == 0;
        self.depth += usize::from(is_frame);
        if token.is_paired
            && is_first
            && let (Reference::Address(first), Some(Reference::Address(pc))) =
                (&mut token.reference, &self.pc)
            && pc.0.checked_sub(first.0) == Some(XTENSA_CALL)
        {
            *first = *pc;
        }
        if token.label == Some(Label::Pc) || token.is_paired && is_first {
            self.pc = Some(token.reference.clone());
            return FrameKind::Pc;
        }
        let is_sized = token.name().is_some_and(|name| name.size.is_some());
        match &token.reference {
            Reference::Named(name) if name.offset == 0 => FrameKind::Plain,
            _ if token.label == Some(Label::Link) => {
                // Zephyr labels each frame so, even the interrupted one.
                if is_frame { FrameKind::Caller } else { FrameKind::Link }
            }
            // On Xtensa, and with unwind tables on RISC-V, ESP-IDF has moved it onto the call.
            _ if token.is_paired => FrameKind::Unsure { is_return: false },
            _ if is_first => {
                let follows_pc = self.pc.is_some() && !token.is_frame();
                FrameKind::Unsure { is_return: is_sized || follows_pc }
            }
            Reference::Named(_) if is_sized || !is_alone => FrameKind::Caller,
            _ if is_frame => FrameKind::Caller,
            _ => FrameKind::Plain,
        }
    }
}

fn set_release(lines: &mut [Vec<Mention>], release: &str) {
    for Mention { request, .. } in lines.iter_mut().flatten() {
        request.kernel.release.get_or_insert_with(|| release.into());
    }
}

fn set_offset(lines: &mut [Vec<Mention>], offset: KernelOffset) {
    lines.iter_mut().flatten().for_each(|it| it.request.kernel.offset = Some(offset));
}

impl Token<'_> {
    fn name(&self) -> Option<&SymbolicAddress> {
        if let Reference::Named(name) = &self.reference { Some(name) } else { None }
    }

    /// Whether its spelling shows that it is in a trace, which then needs no heading. bpftrace
    /// indents its frames, and gives their offsets in decimal.
    fn is_frame(&self) -> bool {
        let Word { text, before, after } = self.word;
        let ends_line = after.trim().is_empty() || after.starts_with(" (");
        let is_decimal = self.name().is_some_and(|it| it.size.is_none()) && !text.contains("+0x");
        self.is_paired || is_decimal && !before.is_empty() && ends_line
    }
}

/// With whether the line has the heading of a trace.
fn tokens(line: &str, is_list: bool) -> (Vec<Token<'_>>, bool) {
    let (mut tokens, mut rest) = (Vec::<Token>::new(), line);
    // The label that is in effect, and that of the word just before.
    let (mut label, mut adjacent, mut has_heading) = (None, None, false);
    while let Some(word) = Word::first(line, rest) {
        rest = word.after;
        // On x86 a segment may stand between the label and the address.
        let is_labelled = adjacent == Some(Label::Pc) && !rest.starts_with(':');
        if let Some((mut name, word)) = words::symbolic(line, word) {
            rest = word.after;
            let own_address = tokens.pop_if(|last| is_own_address(last, word));
            if let Some(Token { reference: Reference::Address(address), .. }) = own_address {
                name.address = Some(address);
            }
            // Xen's marks for a frame that came from the registers, and that of Linux on arm64.
            let is_marked = name.address.is_some() && word.before.ends_with(" R ")
                || [" (PC)", " (P)"].iter().any(|mark| rest.starts_with(mark));
            let label = if is_marked { Some(Label::Pc) } else { label };
            tokens.push(Token {
                reference: Reference::Named(name.into()),
                word,
                label,
                is_paired: false,
            });
        } else if let Some(address) = hex(word.text)
            && (is_list || is_labelled || looks_like_address(word.text))
        {
            let after_pair = after_stack_pointer(word).filter(|_| address >= SMALL);
            rest = after_pair.unwrap_or(rest);
            let is_count = label == Some(Label::Register) && address < SMALL;
            let label =
                if adjacent == Some(Label::Data) || is_count { Some(Label::Data) } else { label };
            let reference = Reference::Address(RuntimeAddress(address));
            tokens.push(Token { reference, word, label, is_paired: after_pair.is_some() });
        } else {
            // "BFAR address" is one label.
            adjacent =
                Label::of(word).or(adjacent.filter(|_| word.text.eq_ignore_ascii_case("address")));
            match adjacent {
                Some(Label::Heading) => has_heading = true,
                Some(Label::Data) | None => {}
                new => label = new,
            }
            continue;
        }
        adjacent = None;
    }
    (tokens, has_heading)
}

/// What follows `0x400d129d:0x3ffb27f0`. ESP-IDF 4.4 puts no space between two of these.
fn after_stack_pointer(word: Word<'_>) -> Option<&str> {
    let (digits, after) = word.after.strip_prefix(":0x")?.split_at_checked(8)?;
    (word.text.len() == 10 && hex(digits).is_some()).then_some(after)
}

/// Whether a number is the address of the name after it: `[<ADDRESS>] R name`, `ADDRESS [name]`,
/// or FreeBSD's `#3 ADDRESS at name`.
fn is_own_address(number: &Token, name: Word) -> bool {
    let Word { text, before, .. } = number.word;
    let Some(between) = name.before.get(before.len() + text.len()..) else { return false };
    let is_numbered =
        before.trim_end().trim_end_matches(|c: char| c.is_ascii_digit()).ends_with('#');
    number.name().is_none()
        && number.label != Some(Label::Data)
        && match between.trim_matches(|c: char| c.is_whitespace() || "[]<>()?".contains(c)) {
            "" | "R" | "S" | "F" => true,
            word => word == "at" && is_numbered,
        }
}
