//! The framing of GDB's remote protocol: `$DATA#CHECKSUM`.

use std::io::Write;

/// No reply that we ask for comes near this.
const MAX_PACKET_LEN: usize = 1 << 20;
const ESCAPE: u8 = b'}';
const REPEAT: u8 = b'*';

pub fn frame(request: &str, out: &mut Vec<u8>) {
    write!(out, "${request}#{:02x}", checksum(request.as_bytes())).ok();
}

fn checksum(data: &[u8]) -> u8 {
    data.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
}

/// Finds the packets in what a stub sends.
#[derive(Default)]
pub struct Decoder {
    bytes: Vec<u8>,
    /// The first bytes since the last packet that were no acknowledgement, for error messages.
    pub noise: Vec<u8>,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// The data of the next whole packet, or as an error the bytes of a damaged one.
    pub fn next(&mut self) -> Result<Option<Vec<u8>>, Vec<u8>> {
        let start = memchr::memchr(b'$', &self.bytes).unwrap_or(self.bytes.len());
        let between = self.bytes.drain(..start).filter(|&byte| byte != b'+');
        self.noise.extend(between.take(80usize.saturating_sub(self.noise.len())));

        let end = memchr::memchr(b'#', &self.bytes).filter(|end| end + 3 <= self.bytes.len());
        let Some(end) = end else {
            let is_endless = self.bytes.len() > MAX_PACKET_LEN;
            return if is_endless { Err(std::mem::take(&mut self.bytes)) } else { Ok(None) };
        };
        let (data, sum) = (&self.bytes[1..end], &self.bytes[end + 1..end + 3]);
        let data = expand(data).filter(|_| from_hex(sum) == Some(vec![checksum(data)]));
        let packet = self.bytes.drain(..end + 3);
        self.noise.clear();
        data.map(Some).ok_or_else(|| packet.collect())
    }
}

/// Undoes run-length encoding.
fn expand(mut data: &[u8]) -> Option<Vec<u8>> {
    let mut expanded = Vec::with_capacity(data.len());
    while let Some(at) = memchr::memchr(REPEAT, data) {
        expanded.extend_from_slice(&data[..at]);
        let more = data.get(at + 1)?.checked_sub(29)?;
        expanded.resize(expanded.len() + usize::from(more), *expanded.last()?);
        data = &data[at + 2..];
    }
    expanded.extend_from_slice(data);
    Some(expanded)
}

/// Undoes the escapes in binary data.
pub fn unescape(data: &[u8]) -> impl Iterator<Item = u8> {
    let mut bytes = data.iter().copied();
    std::iter::from_fn(move || match bytes.next()? {
        ESCAPE => Some(bytes.next()? ^ 0x20),
        byte => Some(byte),
    })
}

pub fn from_hex(text: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = vec![0; text.len() / 2];
    decode_hex(text, &mut bytes).filter(|()| text.len().is_multiple_of(2)).map(|()| bytes)
}

/// Fills `bytes` from the start of `text`. A kernel's tables come this way, so it is kept tight.
pub fn decode_hex(text: &[u8], bytes: &mut [u8]) -> Option<()> {
    const VALUES: [u8; 256] = {
        let (mut values, mut value) = ([0xff; 256], 0);
        while value < 16 {
            values[b"0123456789abcdef"[value] as usize] = value as u8;
            values[b"0123456789ABCDEF"[value] as usize] = value as u8;
            value += 1;
        }
        values
    };
    let (text, values, mut all_bits) = (text.get(..2 * bytes.len())?, &VALUES, 0);
    for (byte, &[high, low]) in bytes.iter_mut().zip(text.as_chunks().0) {
        let (high, low) = (values[high as usize], values[low as usize]);
        (*byte, all_bits) = (high << 4 | low, all_bits | high | low);
    }
    (all_bits < 16).then_some(())
}

pub fn to_hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn first(bytes: &[u8]) -> Result<Option<Vec<u8>>, Vec<u8>> {
        let mut decoder = Decoder::default();
        decoder.push(bytes);
        decoder.next()
    }

    #[test]
    fn reads_packets_as_the_manual_gives_them() {
        assert_eq!(first(b"+$OK#9a"), Ok(Some(b"OK".into())));
        assert_eq!(first(b"$0* #7a"), Ok(Some(b"0000".into())));
        assert_eq!(first(b"$OK#9"), Ok(None));
        assert_eq!(first(b"$OK#00"), Err(b"$OK#00".into()));
        assert_eq!(unescape(b"a}]b").collect::<Vec<_>>(), b"a}b");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn packets_survive_noise_and_any_cutting(
            sent in prop::collection::vec(("[^$]{0,9}", "[0-9A-Za-z:;]{0,40}"), 0..8),
            cut in 1..30usize,
        ) {
            let mut line = Vec::new();
            for (noise, data) in &sent {
                line.extend(noise.bytes());
                frame(data, &mut line);
            }
            let (mut decoder, mut received) = (Decoder::default(), Vec::new());
            for piece in line.chunks(cut) {
                decoder.push(piece);
                received.extend(std::iter::from_fn(|| decoder.next().unwrap()));
            }
            let sent: Vec<_> = sent.into_iter().map(|(_, data)| data.into_bytes()).collect();
            prop_assert_eq!(received, sent);
        }
    }
}
