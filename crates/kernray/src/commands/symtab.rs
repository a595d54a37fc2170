use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use kernray_model::words::counted;
use kernray_symbols::CodeImage;

use crate::options::path;
use crate::output;

const SECTION: &str = ".kernray_symtab";

/// Make a table of a kernel's functions for the kernel itself
///
/// With it the probe names the addresses in a panic's backtrace, and prints a profile with no host.
/// For --embed, give the table room in the linker script, anywhere among the read-only data:
///
///   .kernray_symtab : { symtab_start = .; BYTE(0) . += 64K; symtab_end = .; }
#[derive(Args)]
#[command(verbatim_doc_comment, group(ArgGroup::new("where").required(true)))]
pub struct Symtab {
    /// The linked kernel, with its symbols
    #[arg(value_name = "KERNEL", value_parser = path::parser())]
    kernel: PathBuf,

    /// Write the table into the kernel's .kernray_symtab section, which moves no address
    #[arg(long, group = "where")]
    embed: bool,

    /// Write the table to a file of its own
    #[arg(short, long, value_name = "FILE", group = "where", value_parser = path::parser())]
    output: Option<PathBuf>,
}

impl Symtab {
    pub fn run(self) -> Result<()> {
        path::require(&self.kernel, "name the kernel's ELF file")?;
        let (image, name) = (CodeImage::open(&self.kernel)?, self.kernel.display());
        ensure!(image.is_linked(), "{name} has no addresses yet; give the linked kernel");
        let functions = image.functions();
        ensure!(!functions.is_empty(), "{name} names no function; give it before it is stripped");
        let table = kernray_formats::symtab::encode(&functions)
            .with_context(|| format!("{name} has more names than a table can hold"))?;

        let what = counted(functions.len() as u64, "function");
        let what = format!("{what} in {}", counted(table.len() as u64, "byte"));
        match self.output.as_deref() {
            Some(file) => {
                output::refuse_terminal(Some(file))?;
                path::require_other(file, &self.kernel, "use --embed instead")?;
                output::to_file(Some(file), |out| out.write_all(&table))?;
                output::say(&format!("wrote {what}"));
            }
            None => {
                let room = self.embed(&image, &table)?;
                output::say(&format!("embedded {what} in {name}, which has room for {room}"));
            }
        }
        Ok(())
    }

    /// Returns the size of the section.
    fn embed(&self, image: &CodeImage, table: &[u8]) -> Result<usize> {
        let name = self.kernel.display();
        let mut kernel = fs::read(&self.kernel).with_context(|| format!("cannot read {name}"))?;
        ensure!(kernel.starts_with(b"\x7fELF"), "{name} is not a plain ELF file; use -o instead");
        let Some(room) = image.stored_section(SECTION).and_then(|range| kernel.get_mut(range))
        else {
            bail!(
                "{name} has no {SECTION} section with contents; add this to its linker script: \
                 {SECTION} : {{ symtab_start = .; BYTE(0) . += {}K; symtab_end = .; }}",
                ample_kib(table)
            );
        };
        let size = room.len();
        ensure!(
            table.len() <= size,
            "{name}: the table takes {} bytes and {SECTION} has {size}; \
             make that {}K in the linker script",
            table.len(),
            ample_kib(table)
        );
        room.fill(0);
        room[..table.len()].copy_from_slice(table);
        output::to_file(Some(&self.kernel), |out| out.write_all(&kernel))?;
        Ok(size)
    }
}

/// Leaves the kernel room to grow.
fn ample_kib(table: &[u8]) -> usize {
    (table.len() * 3 / 2).div_ceil(1024)
}
