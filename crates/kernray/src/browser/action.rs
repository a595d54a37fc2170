//! The keys. Those that perf's browser also has mean what they mean there.

use std::fmt::Write;

use kernray_views::{Look, Tone};
use ratatui::crossterm::event::KeyCode::{self, Char};
use ratatui::crossterm::event::{KeyEvent, KeyModifiers};

use super::cursor::Step;
use super::zoom::Level;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Move(Step),
    /// Rightwards, or leftwards.
    Pan(bool),
    Enter,
    Toggle,
    Expand,
    Collapse,
    ExpandFully,
    ExpandAll,
    CollapseAll,
    Invert,
    Reorder,
    GoToRow,
    Search,
    /// Forwards, or backwards.
    FindAgain(bool),
    Zoom(Level),
    Back,
    Relative,
    Next,
    Previous,
    Annotate,
    Hottest,
    Source,
    Arrows,
    Flames,
    Why,
    Findings,
    Header,
    Menu,
    Freeze,
    Zero,
    Help,
    Close,
    Quit,
}

/// The keys of an action, how the help spells them, and what it says. Without words, the action
/// shares the line before. Without keys, the line tells what some mean on one page.
type KeyBinding = (&'static [KeyCode], Action, &'static str, &'static str);

#[rustfmt::skip]
const GROUPS: [(&str, &[KeyBinding]); 7] = [
    ("Move", &[
        (&[KeyCode::Up], Action::Move(Step::Up), "↑ ↓", "One line; PgUp, PgDn, Space, Home and End go further"),
        (&[KeyCode::Down], Action::Move(Step::Down), "", ""),
        (&[KeyCode::PageUp], Action::Move(Step::PageUp), "", ""),
        (&[KeyCode::PageDown, Char(' ')], Action::Move(Step::PageDown), "", ""),
        (&[KeyCode::Home], Action::Move(Step::First), "", ""),
        (&[KeyCode::End], Action::Move(Step::Last), "", ""),
        (&[Char('<')], Action::Pan(false), "< >", "Scroll sideways, with names in full"),
        (&[Char('>')], Action::Pan(true), "", ""),
        (&[Char('/')], Action::Search, "/", "Show only the functions whose names hold some text"),
        (&[KeyCode::Tab], Action::Next, "Tab", "Next event"),
        (&[KeyCode::BackTab], Action::Previous, "", ""),
        (&[Char('m')], Action::Menu, "m", "Menu for this line"),
        (&[Char('?'), Char('h'), KeyCode::F(1)], Action::Help, "? h", "This help"),
        (&[Char('q')], Action::Close, "q", "Close this page, or quit"),
    ]),
    ("Call trees", &[
        (&[KeyCode::Enter], Action::Enter, "Enter +", "Expand or collapse one level; → and ← also do"),
        (&[Char('+')], Action::Toggle, "", ""),
        (&[KeyCode::Right], Action::Expand, "", ""),
        (&[KeyCode::Left], Action::Collapse, "", ""),
        (&[Char('e')], Action::ExpandFully, "e", "Expand everything under this line, or collapse it"),
        (&[Char('E')], Action::ExpandAll, "E C", "Expand or collapse all rows"),
        (&[Char('C')], Action::CollapseAll, "", ""),
        (&[Char('c')], Action::Invert, "c", "Show callers or callees"),
        (&[Char('o')], Action::Reorder, "o", "Order by total or by self"),
        (&[Char('g')], Action::GoToRow, "g", "Go to this function's own row"),
    ]),
    ("Zoom", &[
        (&[Char('M')], Action::Zoom(Level::Machine), "M", "To this machine"),
        (&[Char('d')], Action::Zoom(Level::Object), "d", "To this module, program or library"),
        (&[Char('t')], Action::Zoom(Level::Thread), "t", "To this thread or command"),
        (&[Char('k')], Action::Zoom(Level::Kernel), "k", "To kernels and their modules"),
        (&[KeyCode::Esc, KeyCode::Backspace], Action::Back, "Esc", "End the search, or zoom out"),
        (&[Char('F')], Action::Relative, "F", "Percentages of the zoom, or of the whole"),
    ]),
    ("Look closer", &[
        (&[Char('a')], Action::Annotate, "a", "Annotate this function"),
        (&[Char('G')], Action::Flames, "G", "Flame graph"),
        (&[Char('w')], Action::Why, "w", "Why this line has no name, or where its name came from"),
        (&[Char('W')], Action::Findings, "W", "All warnings and notes, with their fixes"),
        (&[Char('i')], Action::Header, "i", "How the recording was made"),
    ]),
    ("In an annotation", &[
        (&[], Action::Enter, "Enter →", "Follow this call or jump; ← and Esc go back"),
        (&[Char('H')], Action::Hottest, "H Tab", "The hottest instruction; the next hottest"),
        (&[Char('n')], Action::FindAgain(true), "/ n N", "Search; the next or the previous match"),
        (&[Char('N')], Action::FindAgain(false), "", ""),
        (&[Char('s')], Action::Source, "s", "Source lines on or off"),
        (&[Char('j')], Action::Arrows, "j", "Jump arrows on or off"),
    ]),
    ("In the flame graph", &[
        (&[], Action::Expand, "← ↑ ↓ →", "To a neighbour, the caller or the heaviest callee"),
        (&[], Action::Enter, "Enter", "Give this box the whole width; Esc undoes it"),
        (&[], Action::Search, "/ n N", "Mark functions by name; go through them, heaviest first"),
        (&[], Action::Annotate, "a w g", "As in the table"),
    ]),
    ("In top", &[
        (&[Char('f')], Action::Freeze, "f", "Freeze the view, or let it go on"),
        (&[Char('z')], Action::Zero, "z", "Forget the samples so far"),
    ]),
];

impl Action {
    pub fn of(key: KeyEvent) -> Option<Self> {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return matches!(key.code, Char('c' | '\\' | '4')).then_some(Self::Quit);
        }
        let mut bindings = GROUPS.iter().flat_map(|(_, bindings)| *bindings);
        bindings.find(|(keys, ..)| keys.contains(&key.code)).map(|&(_, action, ..)| action)
    }
}

pub fn help(look: Look) -> String {
    let mut text = String::new();
    for (title, bindings) in GROUPS {
        _ = writeln!(text, "{}", look.paint(Tone::Strong, title));
        for (.., keys, words) in bindings.iter().filter(|(.., words)| !words.is_empty()) {
            _ = writeln!(text, "  {} {words}", look.paint(Tone::Advice, &format!("{keys:8}")));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_has_two_meanings() {
        for &(keys, action, ..) in GROUPS.iter().flat_map(|(_, bindings)| *bindings) {
            assert!(keys.iter().all(|&key| Action::of(key.into()) == Some(action)), "{keys:?}");
        }
    }
}
