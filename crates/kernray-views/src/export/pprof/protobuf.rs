//! As much of the Protocol Buffers encoding as a writer needs.

use crate::export::push_varint;

const NUMBER: u64 = 0;
const COUNTED_BYTES: u64 = 2;

#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    /// Zero is left out, as that is what a reader takes a missing field for.
    pub fn number(&mut self, field: u64, value: u64) -> &mut Self {
        if value != 0 {
            push_varint(&mut self.0, field << 3 | NUMBER);
            push_varint(&mut self.0, value);
        }
        self
    }

    pub fn numbers(&mut self, field: u64, values: impl IntoIterator<Item = u64>) -> &mut Self {
        self.message(field, |list| values.into_iter().for_each(|it| push_varint(&mut list.0, it)))
    }

    pub fn text(&mut self, field: u64, text: &str) -> &mut Self {
        self.message(field, |bytes| bytes.0.extend_from_slice(text.as_bytes()))
    }

    /// The inner message is written in place, and its length is then moved in front of it.
    pub fn message(&mut self, field: u64, fill: impl FnOnce(&mut Self)) -> &mut Self {
        push_varint(&mut self.0, field << 3 | COUNTED_BYTES);
        let start = self.0.len();
        fill(self);
        let length = self.0.len() - start;
        push_varint(&mut self.0, length as u64);
        let moved = self.0.len() - start - length;
        self.0[start..].rotate_right(moved);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_has_its_length_in_front() {
        let mut outer = Message::default();
        outer.number(1, 150).text(2, &"x".repeat(300));
        assert_eq!(outer.0[..7], [0x08, 0x96, 0x01, 0x12, 0xac, 0x02, b'x']);
        assert_eq!(outer.0.len(), 6 + 300);
    }
}
