//! The text that `/` asks for.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(Default)]
pub struct Search {
    pub text: String,
    pub is_typing: bool,
}

/// What a key did to a search.
pub enum Edit {
    Changed,
    Finished,
    /// It was not for the search, and keeps its usual meaning.
    None,
}

impl Search {
    pub fn press(&mut self, key: KeyEvent) -> Edit {
        if !self.is_typing {
            return Edit::None;
        }
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char(letter), false) => self.text.push(letter),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => _ = self.text.pop(),
            (KeyCode::Char('u'), true) => self.text.clear(),
            (code, _) => {
                self.is_typing = false;
                let is_own = code == KeyCode::Enter || code == KeyCode::Esc && self.text.is_empty();
                return if is_own { Edit::Finished } else { Edit::None };
            }
        }
        Edit::Changed
    }

    /// Forgets the last search, and takes the keys for another.
    pub fn restart(&mut self) {
        *self = Self { text: String::new(), is_typing: true };
    }

    /// In any case. An empty search finds nothing.
    pub fn finds(&self, text: &str) -> bool {
        !self.text.is_empty() && text.to_lowercase().contains(&self.text.to_lowercase())
    }
}
