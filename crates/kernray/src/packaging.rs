//! Man pages and shell completions, made from the command line's own definition.
//!
//! Only `cargo xtask deb` asks for them. The request is kept apart from the command line, so that it
//! is in no help, page or completion, and is promised to nobody.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

const SEE_ALSO: &str = ".SH \"SEE ALSO\"\nThe manual starts at /usr/share/doc/kernray/README.md.\n";

/// Where Debian's shells look, under `/usr/share`.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/kernray"),
    (Shell::Zsh, "zsh/vendor-completions/_kernray"),
    (Shell::Fish, "fish/vendor_completions.d/kernray.fish"),
];

/// The folder that is to become `/usr/share`, if that is what the program was started for.
pub fn requested() -> Option<PathBuf> {
    match &std::env::args_os().collect::<Vec<_>>()[..] {
        [_, option, share] if option == "--write-packaging-files" => Some(share.into()),
        _ => None,
    }
}

pub fn write(command: Command, share: &Path) -> Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    for (shell, file) in COMPLETIONS {
        clap_complete::generate(shell, &mut command, "kernray", &mut create(&share.join(file))?);
    }
    write_pages(&command, &share.join("man/man1"))
}

fn write_pages(command: &Command, folder: &Path) -> Result<()> {
    // The page's own synopsis would list every option, and none of their values.
    let usage = command.clone().render_usage().to_string().replacen("Usage: ", "", 1);
    let page = Man::new(command.clone().override_usage(usage))
        .source(concat!("kernray ", env!("CARGO_PKG_VERSION")));
    let mut file = create(&folder.join(page.get_filename()))?;
    page.render(&mut file)?;
    file.write_all(SEE_ALSO.as_bytes())?;
    command.get_subcommands().try_for_each(|command| write_pages(command, folder))
}

fn create(path: &Path) -> Result<File> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(path));
    made.with_context(|| format!("cannot write {}", path.display()))
}
