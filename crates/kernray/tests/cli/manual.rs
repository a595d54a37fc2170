//! Holds the README and the manual to the program.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::support::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn read(page: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(page)).unwrap()
}

fn guides() -> Vec<PathBuf> {
    let files = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|it| it.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

fn pages() -> Vec<PathBuf> {
    let others = ["README.md", "ARCHITECTURE.md", "guests/README.md", "guests/probe/README.md"];
    guides().into_iter().chain(others.map(|it| Path::new(ROOT).join(it))).collect()
}

/// What stands between backquotes.
fn quoted(line: &str) -> impl Iterator<Item = &str> {
    line.split('`').skip(1).step_by(2)
}

#[test]
fn the_readme_shows_what_its_example_prints() {
    let readme = read("README.md");
    let command = readme.lines().find(|it| it.starts_with("    kernray report examples/")).unwrap();
    let lab = Lab::empty();
    std::os::unix::fs::symlink(Path::new(ROOT).join("examples"), lab.path("examples")).unwrap();
    let printed = lab.output(&command.replacen("kernray", "", 1));
    let shown = readme.split("```").nth(1).unwrap();
    assert!(shown.lines().count() > 3 && printed.contains(shown), "{printed}");
    assert_line(&readme, &[concat!("Rust ", env!("CARGO_PKG_RUST_VERSION"), " or later")]);
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let anchor = |line: &str| {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
        Some(title.replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && it != '-', ""))
    };
    for page in pages() {
        for link in read(&page).split("](").skip(1).map(|it| it.split(')').next().unwrap()) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || read(&file).lines().filter_map(anchor).any(|it| it == heading);
            let is_sound = file.exists() && (heading.is_empty() || has_heading());
            assert!(is_sound || link.contains("://"), "{}: {link}", page.display());
        }
    }
}

#[test]
fn the_readme_leads_to_every_guide() {
    let readme = read("README.md");
    for guide in guides() {
        let link = format!("](docs/{})", guide.file_name().unwrap().display());
        assert!(readme.contains(&link), "{link}");
    }
}

#[test]
fn every_example_has_only_options_that_its_command_takes() {
    let (lab, text) = (Lab::empty(), pages().iter().map(read).join("\n"));
    let indented = text.lines().filter_map(|line| line.strip_prefix("    "));
    let lines = indented.chain(text.lines().flat_map(quoted));
    let lines = lines.map(|line| line.trim_start_matches("$ ").trim_start_matches("sudo "));
    let examples = lines.filter_map(|line| {
        let words = line.strip_prefix("kernray ")?.split_whitespace();
        let words = words.take_while(|word| !["--", "#"].contains(word));
        let is_nested = |word: &&str| ["stat", "record", "report", "top", "live"].contains(word);
        let mut command = words.clone().take(1).collect_vec();
        command.extend(
            words.clone().filter(|word| command == ["kvm"] && is_nested(word)).collect_vec(),
        );
        let options = words.filter(|word| word.starts_with("--"));
        Some(options.map(move |it| (command.join(" "), it.split('=').next().unwrap())))
    });
    let examples = examples.flatten().into_group_map();
    assert!(examples.len() > 12, "{examples:?}");
    for (command, options) in examples {
        let help = lab.output(&format!("{command} --help"));
        let taken = help.split([' ', '\n', '[']).collect_vec();
        let unknown = options.iter().filter(|it| !taken.contains(it)).collect_vec();
        assert!(unknown.is_empty(), "{command} has no {unknown:?}");
    }
}

/// Scripts match on these, so a code that was renamed is a broken promise as well as a stale page.
#[test]
fn every_code_in_troubleshooting_is_in_the_program() {
    let (page, mut codes) = (read("docs/troubleshooting.md"), Vec::new());
    for table in page.split("\n\n").filter(|it| it.starts_with('|')) {
        let mut rows = table.lines().map(|row| row.split('|').collect_vec());
        let column = rows.next().unwrap().iter().position(|&it| it == " Code ").unwrap();
        codes.extend(rows.flat_map(|row| quoted(row[column])));
    }
    assert!(codes.len() > 60, "{codes:?}");
    let program = fs::read(env!("CARGO_BIN_EXE_kernray")).unwrap();
    codes.retain(|code| memchr::memmem::find(&program, code.as_bytes()).is_none());
    assert_eq!(codes, [""; 0]);
}
