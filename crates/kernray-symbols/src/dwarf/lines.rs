//! A unit's line program, and the files that it numbers.

use std::sync::Arc;

use gimli::DwAt;
use kernray_model::Line;

use super::Result;
use super::unit::{Die, Unit, Value};

/// A line in one of a unit's files. Line 0 is for code that belongs to none.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub file: Option<u64>,
    pub line: u64,
}

impl Position {
    pub fn of(die: &Die, file: DwAt, line: DwAt) -> Self {
        let number = |name| match die.attr_value(name)? {
            Value::FileIndex(index) => Some(index),
            other => other.udata_value(),
        };
        Self { file: number(file), line: number(line).unwrap_or(0) }
    }
}

impl Unit<'_> {
    /// Runs the program once. Of several rows at one address, the last is the instruction's.
    pub fn rows_at(&self, addresses: &[u64]) -> Result<Vec<Position>> {
        let mut found = vec![Position::default(); addresses.len()];
        let Some(program) = &self.unit.line_program else { return Ok(found) };
        let (mut rows, linked) = (program.clone().rows(), self.sequence_at_zero()?);
        let mut sequences_at_zero = 0..;
        // Inside a sequence: the last row, and the first of the addresses that are still ahead.
        let mut last: Option<(Position, usize)> = None;
        while let Some((_, row)) = rows.next_row()? {
            let next = match last {
                Some((position, mut next)) => {
                    while addresses.get(next).is_some_and(|&address| address < row.address()) {
                        found[next] = position;
                        next += 1;
                    }
                    next
                }
                None if row.address() == 0 && sequences_at_zero.next() != linked => addresses.len(),
                None => addresses.partition_point(|&address| address < row.address()),
            };
            let line = row.line().map_or(0, u64::from);
            let position = Position { file: Some(row.file_index()), line };
            last = (!row.end_sequence()).then_some((position, next));
        }
        Ok(found)
    }

    /// Which of the sequences that start at address 0 is of linked code: the shortest that holds
    /// all of the functions there.
    fn sequence_at_zero(&self) -> Result<Option<usize>> {
        let Some((section, program)) = self.section_at_zero().zip(self.unit.line_program.as_ref())
        else {
            return Ok(None);
        };
        let (mut rows, mut start, mut ends) = (program.clone().rows(), None, Vec::new());
        while let Some((_, row)) = rows.next_row()? {
            start = start.or(Some(row.address()));
            if row.end_sequence() && start.take() == Some(0) {
                ends.push((row.address(), ends.len()));
            }
        }
        ends.retain(|&(end, _)| end >= section.code_end);
        ends.sort_unstable();
        let is_alone = |it: &&(u64, _)| ends.get(1).is_none_or(|next| next.0 > it.0);
        Ok(ends.first().filter(is_alone).map(|&(_, index)| index))
    }

    pub fn line(&self, position: Position) -> Option<Line> {
        let number = u32::try_from(position.line).ok().filter(|&number| number > 0)?;
        Some(Line { file: self.path(position.file?)?, number })
    }

    pub fn path(&self, index: u64) -> Option<Arc<str>> {
        let read = || {
            let header = self.unit.line_program.as_ref()?.header();
            let file = header.file(index)?;
            // Folder 0 is the one that it was built in.
            let folder = file.directory(header).filter(|_| file.directory_index() > 0);
            let parts = [self.unit.comp_dir.map(Value::String), folder, Some(file.path_name())];
            let parts: Result<Vec<_>> =
                parts.into_iter().flatten().map(|it| self.text(it)).collect();
            Some(joined(parts.ok()?.iter().map(String::as_str)).into())
        };
        self.paths.borrow_mut().entry(index).or_insert_with(read).clone()
    }
}

/// Resolves `.` and `..`, so that a header has one name however each unit reached it.
fn joined<'a>(paths: impl Iterator<Item = &'a str>) -> String {
    let mut parts = Vec::new();
    for path in paths {
        if path.starts_with('/') {
            parts = vec![""];
        } else if path.get(1..2) == Some(":") {
            parts.clear();
        }
        for part in path.split('/') {
            match (part, parts.last()) {
                ("" | ".", _) | ("..", Some(&"")) => {}
                ("..", Some(&last)) if last != ".." => _ = parts.pop(),
                _ => parts.push(part),
            }
        }
    }
    parts.join("/")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_has_one_path() {
        let joined = |paths: &[&'static str]| super::joined(paths.iter().copied());
        assert_eq!(joined(&["/src/build", "../lib/./x", "a.h"]), "/src/lib/x/a.h");
        assert_eq!(joined(&["/src", "/usr/include", "a.h"]), "/usr/include/a.h");
        assert_eq!(joined(&["./malloc", "../../a.h"]), "../a.h");
        assert_eq!(joined(&["/", "../a.h"]), "/a.h");
    }
}
