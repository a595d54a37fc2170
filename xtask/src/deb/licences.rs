//! The terms of kernray, and of the libraries that are compiled into it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::process::{cargo, metadata, output, rustc, workspace};

/// What the package calls the text of [`of_libraries`].
pub const FILE: &str = "library-licences";

pub fn copyright() -> Result<String> {
    let mit = fs::read_to_string(workspace().join("LICENSE-MIT"))?;
    Ok(format!(
        "kernray is under the MIT licence, below, or the Apache License 2.0, as you\n\
         choose. The latter is in /usr/share/common-licenses/Apache-2.0.\n\n\
         The terms of the libraries that are compiled into it are in {FILE}.gz.\n\n{mit}"
    ))
}

/// A list of them, and then each distinct text among their licence files.
pub fn of_libraries() -> Result<String> {
    let tree = "tree --locked --package kernray --edges normal,no-proc-macro --prefix none";
    let linked = output(&mut cargo(tree))?;
    let metadata =
        metadata(&format!("--locked --filter-platform {}", rustc("--print=host-tuple")?))?;

    let mut list = String::from("Rust's standard library: MIT OR Apache-2.0\n");
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let title = format!("{} v{}", field("name"), field("version"));
        let is_ours = package["source"].is_null();
        if is_ours || !linked.lines().any(|line| line.trim_end_matches(" (*)") == title) {
            continue;
        }
        writeln!(list, "{title}: {}", field("license"))?;
        for file in licence_files(&Path::new(field("manifest_path")).with_file_name(""))? {
            let text = String::from_utf8_lossy(&fs::read(file)?).trim().to_owned();
            owners.entry(text).or_default().push(title.clone());
        }
    }
    for (text, owners) in owners {
        write!(list, "\n{}\n{}\n\n{text}\n", "=".repeat(80), owners.join("\n"))?;
    }
    Ok(list)
}

/// At any depth, since a crate may carry a C library with terms of its own.
fn licence_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if entry.file_type()?.is_dir() {
            files.extend(licence_files(&entry.path())?);
        } else if ["LICENSE", "LICENCE", "NOTICE", "COPYRIGHT"]
            .iter()
            .any(|it| name.starts_with(it))
        {
            files.push(entry.path());
        }
    }
    Ok(files)
}
