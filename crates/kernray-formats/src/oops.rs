//! Finds the places in code that a text mentions: a Linux oops, a panic, or a list of addresses.

use kernray_model::RuntimeAddress;
use kernray_model::lookup::{Reference, Request};

/// What kernels call the interrupted instruction.
const PC: [&str; 16] = [
    "pc",
    "ip",
    "rip",
    "eip",
    "epc",
    "sepc",
    "mepc",
    "era",
    "elr",
    "elr_el1",
    "elr_el2",
    "nip",
    "psw",
    "r15",
    "instruction_pointer",
    "warning",
];
const LINK: [&str; 5] = ["lr", "ra", "x30", "from", "caller"];
/// Words that introduce a list of return addresses.
const TRACE: [&str; 6] = ["trace", "backtrace", "stacktrace", "traceback", "stack", "callstack"];

/// Reads a text line by line. Earlier lines tell how later ones are meant.
#[derive(Default)]
pub struct Scanner {
    in_trace: bool,
    /// The kernel names its own code, so its bare numbers are data, or moved by KASLR.
    names_its_code: bool,
    /// A trace may begin with it again.
    interrupted: Option<Reference>,
}

pub struct Mention {
    pub question: Request,
    /// How many characters stand before it.
    pub column: usize,
    /// Nothing else stands on its line.
    pub is_alone: bool,
}

/// A run of the characters that names and numbers have.
#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    before: &'a str,
    after: &'a str,
}

impl Scanner {
    pub fn scan(&mut self, line: &str) -> Vec<Mention> {
        let line = without_colours(line);
        let is_list =
            line.split(is_separator).all(|it| it.is_empty() || listed_number(it).is_some());
        let words: Vec<_> = words(&line).collect();
        let is_heading = words.iter().any(|word| word.is_among(&TRACE));
        let (mut mentions, mut role) = (Vec::new(), None);
        let (mut rest, mut counted, mut column) = (&line[..], 0, 0);
        for (index, word) in words.iter().enumerate() {
            if word.after.len() >= rest.len() {
                continue;
            }
            // On x86 a segment may stand between the label and the address.
            let is_labelled =
                index > 0 && words[index - 1].is_among(&PC) && !word.after.starts_with(':');
            let (reference, after) = match (named(*word), hex(word.text)) {
                (Some(named), _) => named,
                (None, Some(address))
                    if is_list || is_labelled || looks_like_address(word.text) =>
                {
                    (Reference::Address(RuntimeAddress(address)), word.after)
                }
                _ => {
                    role = role_of(word).or(role);
                    continue;
                }
            };
            rest = after;
            let is_alone = word.before.trim().is_empty() && after.trim().is_empty();
            let is_sized = matches!(reference, Reference::Named { size: Some(_), .. });
            self.names_its_code |= is_sized;
            let is_return = self.is_return(&reference, role, is_heading, is_alone);
            if role == Some(Role::Interrupted) {
                self.interrupted = Some(reference.clone());
            }
            let question =
                Request { reference, is_return, is_certain: is_list || is_alone || is_sized };
            column += word.before[counted..].chars().count();
            counted = word.before.len();
            mentions.push(Mention { question, column, is_alone });
        }
        self.in_trace = is_heading || self.in_trace && !mentions.is_empty();
        mentions.retain(|Mention { question, is_alone, .. }| match question.reference {
            Reference::Address(address) => {
                *is_alone || !self.names_its_code && (is_list || address.0 > 0)
            }
            Reference::Named { .. } => true,
        });
        mentions
    }

    fn is_return(
        &self,
        reference: &Reference,
        role: Option<Role>,
        is_heading: bool,
        is_alone: bool,
    ) -> bool {
        let in_trace = self.in_trace || is_heading;
        match (reference, role) {
            (Reference::Named { offset: 0, .. }, _) | (_, Some(Role::Interrupted)) => false,
            (_, Some(Role::Link)) => true,
            _ if self.interrupted.as_ref() == Some(reference) => false,
            (Reference::Named { size, .. }, _) => in_trace || size.is_some() || !is_alone,
            (Reference::Address(_), _) => in_trace,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Interrupted,
    Link,
    /// Another register's value.
    Other,
}

/// What a word says of the places that follow it on its line.
fn role_of(word: &Word) -> Option<Role> {
    match () {
        () if word.is_among(&PC) => Some(Role::Interrupted),
        () if word.is_among(&LINK) => Some(Role::Link),
        () => word.after.starts_with('=').then_some(Role::Other),
    }
}

impl Word<'_> {
    fn is_among(&self, words: &[&str]) -> bool {
        words.iter().any(|word| word.eq_ignore_ascii_case(self.text))
    }
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.$".contains(c)
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || ",;\"'\u{feff}".contains(c)
}

fn words(line: &str) -> impl Iterator<Item = Word<'_>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + line[end..].find(is_in_word)?;
        end = line[start..].find(|c| !is_in_word(c)).map_or(line.len(), |len| start + len);
        // A full stop may end the sentence.
        let text = line[start..end].trim_end_matches('.');
        Some(Word { text, before: &line[..start], after: &line[end..] })
    })
}

/// `function+0x1c/0x90 [module]`, and what follows it.
fn named(word: Word<'_>) -> Option<(Reference, &str)> {
    fn number<'a>(text: &'a str, prefix: &str) -> Option<(u64, &'a str)> {
        let text = text.strip_prefix(prefix)?;
        let (digits, after) =
            text.split_at(text.find(|c: char| !c.is_ascii_hexdigit()).unwrap_or(text.len()));
        Some((hex(digits)?, after))
    }
    word.text.chars().next().filter(|first| !first.is_ascii_digit())?;
    let (offset, after) = number(word.after, "+0x")?;
    let (size, after) =
        number(after, "/0x").map_or((None, after), |(size, after)| (Some(size), after));
    // The module's build id may follow its name.
    let bracket = after.trim_start().strip_prefix('[').and_then(|inside| inside.split_once(']'));
    let module = bracket.and_then(|(inside, after)| {
        let name = inside.split_whitespace().next()?;
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        // The kernel's own build id stands alone.
        (is_name && !(name.len() >= 32 && name.chars().all(|c| c.is_ascii_hexdigit())))
            .then_some((name, after))
    });
    let (module, after) = module.map_or((None, after), |(name, after)| (Some(name.into()), after));
    Some((Reference::Named { function: word.text.into(), offset, size, module }, after))
}

fn hex(word: &str) -> Option<u64> {
    let digits = word.strip_prefix("0x").or(word.strip_prefix("0X")).unwrap_or(word);
    digits.starts_with(|c: char| c.is_ascii_hexdigit()).then_some(())?;
    u64::from_str_radix(&digits.replace('_', ""), 16).ok()
}

/// Words such as "bad" are no numbers.
fn listed_number(word: &str) -> Option<u64> {
    hex(word).filter(|_| word.len() >= 8 || word.contains(|c: char| c.is_ascii_digit()))
}

/// Shorter numbers are counts, codes and the like.
fn looks_like_address(word: &str) -> bool {
    word.len() >= if word.starts_with("0x") || word.starts_with("0X") { 5 } else { 8 }
}

fn without_colours(line: &str) -> String {
    let mut pieces = line.split("\x1b[");
    let first = pieces.next().unwrap_or_default();
    let text =
        pieces.map(|piece| piece.split_once(|c| ('@'..='~').contains(&c)).map_or("", |it| it.1));
    [first].into_iter().chain(text).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A return address is marked with `<`.
    fn scan(text: &str) -> Vec<String> {
        let mut scanner = Scanner::default();
        let spell = |Mention { question, .. }| {
            let mark = if question.is_return { "<" } else { "" };
            match question.reference {
                Reference::Address(address) => format!("{address}{mark}"),
                Reference::Named { function, offset, module, .. } => {
                    format!("{}:{function}+{offset:x}{mark}", module.unwrap_or_default())
                }
            }
        };
        text.lines().flat_map(|line| scanner.scan(line)).map(spell).collect()
    }

    #[test]
    fn an_x86_oops() {
        let oops = "[   12.345678] RIP: 0010:crash.isra.0+0x1c/0x90 [snd_hda]\n\
                    [   12.345679] RAX: ffffffff81000010 RBX: 0000000000000000\n\
                    [   12.345680] Call Trace:\n\
                    [   12.345681]  <TASK>\n\
                    [   12.345682]  ? handler+0x0/0x20\n\
                    [   12.345683]  init+0x5/0x1000 [m 0123456789abcdef0123456789abcdef01234567]";
        assert_eq!(scan(oops), ["snd_hda:crash.isra.0+1c", ":handler+0", "m:init+5<"]);
    }

    #[test]
    fn an_arm_trace_begins_with_the_interrupted_instruction() {
        let oops = "pc : f+0x8/0x20\nlr : g+0x10/0x30\nCall trace:\n f+0x8/0x20\n g+0x10/0x30";
        assert_eq!(scan(oops), [":f+8", ":g+10<", ":f+8", ":g+10<"]);
        assert_eq!(scan("[<c0101234>] (f) from [<c0105678>] (g+0x10/0x30)"), [":g+10<"]);
    }

    #[test]
    fn a_panic_with_bare_addresses() {
        let panic = "\x1b[31mPANIC\x1b[0m: fault 14, eip=10012a eax=00000000 lr=0x8000_1235\n\
                     backtrace:\n  #0 \x1b[1m0x10012a\n  [<00100200>]\n\n0x100300";
        assert_eq!(scan(panic), ["0x10012a", "0x80001235<", "0x10012a", "0x100200<", "0x100300"]);
    }

    #[test]
    fn a_list_may_have_short_addresses_but_words_are_none() {
        assert_eq!(
            scan("1149\nbad\n0X20, 3f;0\nit took 1149 ms"),
            ["0x1149", "0x20", "0x3f", "0x0"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_mention_lies_inside_its_line(line in "(0x|\\+0x|/0x|\\[|\\]|\x1b\\[|é|pc| |[0-9a-g._]{1,9}){0,12}") {
            for mention in Scanner::default().scan(&line) {
                prop_assert!(mention.column < line.chars().count());
            }
        }
    }
}
