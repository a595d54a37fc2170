use std::io::{self, Write};

use kernray_model::Spill;

use crate::export::push_varint;
use crate::spilled::SpillBuffer;

/// A list of numbers in LEB128.
///
/// Numbers of one kind stand together, which compresses far better than records do.
#[derive(Default)]
pub struct Column {
    len: u64,
    bytes: SpillBuffer,
}

impl Column {
    pub fn push(&mut self, number: u64) {
        push_varint(&mut self.bytes.tail, number);
        self.len += 1;
    }

    pub fn spill(&mut self, spill: &Spill) {
        self.bytes.spill(spill, 64 << 10);
    }

    /// Delta-encodes numbers that never fall.
    pub fn of_deltas(numbers: impl Iterator<Item = u64>) -> Self {
        let mut last = 0;
        numbers.map(|number| number - std::mem::replace(&mut last, number)).collect()
    }
}

impl FromIterator<u64> for Column {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let mut column = Self::default();
        numbers.into_iter().for_each(|number| column.push(number));
        column
    }
}

#[derive(Default)]
pub struct Columns(Vec<Column>);

impl Columns {
    /// Returns the column's index, by which the outline refers to it.
    pub fn add(&mut self, column: Column) -> usize {
        self.0.push(column);
        self.0.len() - 1
    }

    /// Each as its length and then its items.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.iter().try_for_each(|column| {
            Column::from_iter([column.len]).bytes.write_to(out)?;
            column.bytes.write_to(out)
        })
    }
}
