//! Splits a channel's bytes into what is saved, what is shown and what is counted.

use std::io::{self, Write};

use kernray_formats::stream::wire::{NoteKind, VERSION};
use kernray_formats::stream::{Health, Item, Parser, Record, Splitter, Token, arch_of};
use kernray_model::BuildId;
use kernray_symbols::Search;
use rustc_hash::FxHashSet;

use super::Update;
use super::announce::Announcer;

/// How much of the text before the first record is saved.
const MAX_PREAMBLE: usize = 1 << 20;
const MAX_NON_ASCII_RUN: usize = 4096;

pub struct Receiver<'a> {
    splitter: Splitter,
    parser: Parser,
    announcer: Announcer<'a>,
    pub health: Health,
    pub bytes: u64,
    /// How many of them were no part of any text or valid frame.
    pub garbled: u64,
    /// Whole frames and text. Nothing is written, and so no earlier recording is displaced, until
    /// the channel has shown that a target is on it.
    unsaved: Vec<u8>,
    has_target: bool,
    /// Text that waits for its next ASCII byte.
    unshown: Vec<u8>,
    reported: FxHashSet<String>,
}

impl<'a> Receiver<'a> {
    pub fn new(search: &'a Search) -> Self {
        Self {
            splitter: Splitter::default(),
            parser: Parser::default(),
            announcer: Announcer::new(search),
            health: Health::default(),
            bytes: 0,
            garbled: 0,
            unsaved: Vec::new(),
            has_target: false,
            unshown: Vec::new(),
            reported: FxHashSet::default(),
        }
    }

    /// Saves before it shows, since showing may have to wait.
    pub fn push(
        &mut self,
        bytes: &[u8],
        out: &mut dyn Write,
        watch: &mut dyn FnMut(Update),
    ) -> io::Result<()> {
        self.bytes += bytes.len() as u64;
        let (mut splitter, mut parser) =
            (std::mem::take(&mut self.splitter), std::mem::take(&mut self.parser));
        let mut messages = Vec::new();
        splitter.push(bytes, |token| {
            let (Token::Text(bytes) | Token::Frame(bytes) | Token::Damaged(bytes)) = token;
            self.unsaved.extend(bytes);
            match token {
                Token::Text(text) => self.unshown.extend(text),
                Token::Damaged(junk) => self.garbled += junk.len() as u64,
                Token::Frame(_) => {}
            }
            parser.push(token, &mut |item| self.observe(&item, &mut messages));
        });
        (self.splitter, self.parser) = (splitter, parser);
        self.save(out)?;
        let text = self.take_text();
        if !text.is_empty() {
            watch(Update::Text(&text));
        }
        messages.iter().for_each(|message| watch(Update::Message(message)));
        Ok(())
    }

    /// A frame that was cut short is dropped, and a line with no end is counted.
    pub fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        self.garbled += self.unshown.len() as u64;
        let mut parser = std::mem::take(&mut self.parser);
        parser.finish(&Splitter::default(), &mut |item| self.observe(&item, &mut Vec::new()));
        self.save(out)
    }

    fn observe(&mut self, item: &Item, messages: &mut Vec<String>) {
        let is_reboot = self.health.observe(item);
        match item {
            Item::Record(Record::Header(header)) if is_reboot || self.health.headers == 1 => {
                let arch = arch_of(header).map(|arch| format!(" ({arch})")).unwrap_or_default();
                let message = if is_reboot { "has rebooted" } else { "is sending" };
                messages.push(format!("the target{arch} {message}"));
                self.announcer.boot(BuildId::new(header.build_id), &mut self.unsaved);
                self.has_target = true;
            }
            Item::Plain(..) if !self.has_target => {
                self.announcer.boot(None, &mut self.unsaved);
                self.has_target = true;
            }
            Item::Record(Record::Load(load)) => self.announcer.load(load, &mut self.unsaved),
            Item::Record(Record::Note(note)) if note.kind != NoteKind::Info => {
                self.report_once(note.text.into(), messages)
            }
            Item::Record(Record::OtherVersion(version)) => {
                let advice = "it is saved, but it takes a newer kernray to read it";
                self.report_once(
                    format!("the stream is in version {version}, not {VERSION}; {advice}"),
                    messages,
                );
                self.has_target = true;
            }
            _ => {}
        }
        messages.append(&mut self.announcer.warnings);
    }

    fn report_once(&mut self, message: String, messages: &mut Vec<String>) {
        if self.reported.insert(message.clone()) {
            messages.push(message);
        }
    }

    fn save(&mut self, out: &mut dyn Write) -> io::Result<()> {
        if self.has_target || self.health.has_data() {
            out.write_all(&self.unsaved)?;
            self.unsaved.clear();
        } else if self.unsaved.len() > 2 * MAX_PREAMBLE {
            self.unsaved.drain(..self.unsaved.len() - MAX_PREAMBLE);
        }
        out.flush()
    }

    /// The rest of a frame whose start was missed looks like text, and parts of it like UTF-8. So
    /// each run of bytes that are not ASCII is shown or dropped whole.
    fn take_text(&mut self) -> String {
        let open_run = self.unshown.iter().rev().take_while(|byte| !byte.is_ascii()).count();
        let ready = self.unshown.len() - if open_run < MAX_NON_ASCII_RUN { open_run } else { 0 };
        let mut text = String::new();
        for run in self.unshown[..ready].chunk_by(|a, b| a.is_ascii() == b.is_ascii()) {
            match str::from_utf8(run) {
                Ok(run) => text.push_str(run),
                Err(_) => self.garbled += run.len() as u64,
            }
        }
        self.unshown.drain(..ready);
        text
    }
}
