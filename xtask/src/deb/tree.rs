//! The folder that becomes a package. Files are named as they are inside it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::output;

pub struct Tree {
    root: PathBuf,
}

impl Tree {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn write(&self, name: &str, text: String) -> Result<()> {
        Ok(fs::write(self.make_room(name)?, text)?)
    }

    pub fn copy(&self, source: &Path, name: &str) -> Result<()> {
        let copied = fs::copy(source, self.make_room(name)?);
        copied.map(drop).with_context(|| format!("cannot copy {}", source.display()))
    }

    pub fn compress(&self, name: &str) -> Result<()> {
        output(Command::new("gzip").args(["--best", "--no-name"]).arg(self.path(name))).map(drop)
    }

    /// Those at any depth under a folder, in order.
    pub fn files(&self, folder: &str) -> Result<Vec<String>> {
        self.find(folder, "f")
    }

    /// Makes them independent of the builder's umask.
    pub fn set_modes(&self, program: &str) -> Result<()> {
        let set =
            |name: &str, mode| fs::set_permissions(self.path(name), Permissions::from_mode(mode));
        self.find(".", "d")?.iter().try_for_each(|folder| set(folder, 0o755))?;
        self.files(".")?.iter().try_for_each(|file| set(file, 0o644))?;
        Ok(set(program, 0o755)?)
    }

    fn find(&self, folder: &str, kind: &str) -> Result<Vec<String>> {
        let list =
            output(Command::new("find").args([folder, "-type", kind]).current_dir(&self.root))?;
        let mut names: Vec<_> = list.lines().map(String::from).collect();
        names.sort();
        Ok(names)
    }

    fn make_room(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.root))?;
        Ok(path)
    }
}
