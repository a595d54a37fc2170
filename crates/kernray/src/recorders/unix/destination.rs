//! Where a recording goes.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use kernray_files::OutputFile;
use kernray_formats::stream::{Health, Item, Parser, Record, Splitter};

use crate::relay::Relay;

pub enum Destination {
    File(OutputFile),
    /// Or a device.
    Pipe(Relay),
}

impl Destination {
    /// A FIFO waits here for its reader, so signals must not be caught yet.
    pub fn open(path: &Path) -> Result<Self> {
        let opened = if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            File::create(path).map(Relay::new).map(Self::Pipe)
        } else {
            OutputFile::create(path).map(Self::File)
        };
        opened.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Takes a `.kray` stream, and replaces the earlier recording at its first sample, span or call.
pub struct StreamOutput {
    destination: Destination,
    /// Reads along until then.
    reader: Option<(Splitter, Parser, Health)>,
}

impl StreamOutput {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { destination: Destination::open(path)?, reader: Some(Default::default()) })
    }

    pub fn commit(&mut self) -> io::Result<()> {
        self.reader = None;
        match &mut self.destination {
            Destination::File(output) => output.commit(),
            Destination::Pipe(_) => Ok(()),
        }
    }
}

impl Write for StreamOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match &mut self.destination {
            Destination::File(output) => output.file.write(bytes),
            Destination::Pipe(relay) => relay.write(bytes),
        }?;
        if let Some((splitter, parser, health)) = &mut self.reader {
            // A newer kernray may find samples in a stream that this one cannot read, and a guest's
            // own stream is written from its first sample on.
            let mut may_have_data = false;
            splitter.push(&bytes[..written], |piece| {
                parser.push(piece, &mut |item| {
                    may_have_data |=
                        matches!(item, Item::Record(Record::OtherVersion(_) | Record::Guest(_)));
                    health.observe(&item);
                })
            });
            if may_have_data || health.has_data() {
                self.commit()?;
            }
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
