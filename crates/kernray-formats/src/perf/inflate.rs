//! Compressed records are the pieces of one zstd stream, and a record inside may span two.

use std::io::{self, Write};

use kernray_files::{Allowance, Blob, Spool};
use zstd::stream::raw::{Decoder, Operation};

use super::abi::kind;
use super::cursor::Cursor;

pub struct Inflater {
    /// `None` once the stream is broken, since nothing after a gap can be decoded.
    decoder: Option<Decoder<'static>>,
    buffer: Vec<u8>,
    spool: Spool,
    /// Compressed bytes that came after the stream broke.
    pub abandoned: u64,
}

impl Inflater {
    pub fn new() -> io::Result<Self> {
        let decoder = Some(Decoder::new()?);
        Ok(Self { decoder, buffer: vec![0; 128 << 10], spool: Spool::default(), abandoned: 0 })
    }

    /// Takes a compressed record's body, or the start of one.
    pub fn feed(
        &mut self,
        record_kind: u32,
        mut body: Cursor,
        allowance: &mut Allowance,
    ) -> io::Result<()> {
        let len = if record_kind == kind::COMPRESSED2 { body.u64().unwrap_or(0) } else { u64::MAX };
        let mut input = body.take(len).unwrap_or(body.rest());
        while let Some(decoder) = &mut self.decoder {
            let Ok(status) = decoder.run_on_buffers(input, &mut self.buffer) else {
                self.abandon();
                break;
            };
            allowance.spend(status.bytes_written as u64)?;
            self.spool.write_all(&self.buffer[..status.bytes_written])?;
            input = &input[status.bytes_read..];
            if input.is_empty() && status.bytes_written < self.buffer.len() {
                break;
            }
        }
        self.abandoned += input.len() as u64;
        Ok(())
    }

    pub fn abandon(&mut self) {
        self.decoder = None;
    }

    pub fn finish(self) -> io::Result<Blob> {
        self.spool.finish()
    }
}
