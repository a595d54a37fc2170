use crate::export::push_varint;

/// Lists of numbers, each as its length and then its items, all in LEB128.
///
/// Numbers of one kind stand together, which compresses far better than records do.
#[derive(Default)]
pub struct Columns {
    pub bytes: Vec<u8>,
    count: usize,
}

impl Columns {
    /// Returns the column's index, by which the outline refers to it.
    pub fn push(&mut self, numbers: impl ExactSizeIterator<Item = u64>) -> usize {
        for number in std::iter::once(numbers.len() as u64).chain(numbers) {
            push_varint(&mut self.bytes, number);
        }
        self.count += 1;
        self.count - 1
    }

    /// Delta-encodes numbers that never fall.
    pub fn push_deltas(&mut self, numbers: impl ExactSizeIterator<Item = u64>) -> usize {
        let mut last = 0;
        self.push(numbers.map(|number| number - std::mem::replace(&mut last, number)))
    }
}
