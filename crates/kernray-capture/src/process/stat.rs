//! `/proc/ID/stat`.

use std::fs;
use std::str::FromStr;

/// What follows the command's name, which is in parentheses and may hold anything.
pub struct Stat(String);

impl Stat {
    pub fn read(path: &str) -> Option<Self> {
        let stat = fs::read(path).ok()?;
        Some(Self(str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.into()))
    }

    /// As proc(5) numbers them, from 3 on.
    pub fn field<T: FromStr>(&self, number: usize) -> Option<T> {
        self.0.split_whitespace().nth(number - 3)?.parse().ok()
    }

    /// A thread group's leader that has exited stays one until the other threads have too.
    pub fn is_zombie(&self) -> bool {
        self.field(3) == Some('Z')
    }
}
