//! Managarm's kernel profile: 64-bit words in the target's byte order, which is little-endian on
//! all of its ports. Each sample is a header and then its addresses, innermost first.
//! Before it walked stacks, Managarm wrote the bare addresses.

use std::io::{self, BufRead, BufReader, Read};

use super::items::Item;
use super::wire::{Caller, Mode, Sample, StackEnd};

const INTERRUPTS_OFF: u64 = 1 << 32;
/// No address looks like a header with so few frames, so the next sample is found after damage.
const MAX_FRAMES: u64 = 255;

pub fn read(input: impl Read, each: &mut impl FnMut(Item)) -> io::Result<()> {
    let mut input = BufReader::with_capacity(256 << 10, input);
    let (mut window, mut words, mut callers) = (Vec::new(), Vec::new(), Vec::new());
    let (mut skipped, is_bare) = (0, is_bare(input.fill_buf()?));
    while fill(&mut input, &mut window, 8)? {
        let (header, start) = if is_bare { (1, 0) } else { (word(&window), 8) };
        let frames = header & !INTERRUPTS_OFF;
        if !(1..=MAX_FRAMES).contains(&frames) {
            // A byte at a time, since a line may have dropped any number.
            window.remove(0);
            skipped += 1;
            continue;
        }
        let length = start + 8 * frames as usize;
        if !fill(&mut input, &mut window, length)? {
            break;
        }
        words.clear();
        words.extend(window[start..length].chunks(8).map(word));
        window.drain(..length);
        callers.clear();
        callers
            .extend(words[1..].iter().copied().take_while(|&a| a != 0).map(Caller::returning_to));
        let sample = Sample {
            address: words[0],
            mode: if words[0] >> 63 == 1 { Mode::Kernel } else { Mode::User },
            interrupts_off: header & INTERRUPTS_OFF != 0,
            end: if callers.is_empty() { StackEnd::NotWalked } else { StackEnd::Unknown },
            ..Sample::default()
        };
        each(Item::Plain(sample, &callers));
    }
    if skipped > 0 {
        each(Item::BadBytes(skipped));
    }
    if !window.is_empty() {
        each(Item::Cut);
    }
    Ok(())
}

fn is_bare(head: &[u8]) -> bool {
    let words = || head.chunks_exact(8).map(word);
    let is_address =
        |word: u64| word & !INTERRUPTS_OFF > MAX_FRAMES && matches!(word >> 48, 0 | 0xffff);
    words().all(is_address) && words().any(|word| word >> 63 == 1)
}

/// Whether there were enough bytes left to make `window` this long.
fn fill(input: &mut impl Read, window: &mut Vec<u8>, length: usize) -> io::Result<bool> {
    input.take(length.saturating_sub(window.len()) as u64).read_to_end(window)?;
    Ok(window.len() >= length)
}

fn word(bytes: &[u8]) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_le_bytes)
}
