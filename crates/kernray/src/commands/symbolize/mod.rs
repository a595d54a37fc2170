mod lines;

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};

use anyhow::{Context, Result, ensure};
use clap::Args;
use kernray_formats::oops::{Mention, Preview, Scanner};
use kernray_model::lookup::Request;
use kernray_symbols::Symbolizer;
use kernray_views::symbolize::{self, Reply};

use self::lines::Batches;
use crate::exit::usage;
use crate::options::{FileOptions, Format, Strictness, StyleOptions};
use crate::output;

const UNREADABLE: &str = "cannot read standard input";

/// Turn addresses, or a pasted oops or panic, into functions, files and lines
///
/// Without addresses it reads standard input, and prints the same text with the locations added.
#[derive(Args)]
pub struct Symbolize {
    /// In hexadecimal, or as FUNCTION+0xOFFSET
    #[arg(value_name = "ADDRESS")]
    addresses: Vec<String>,

    /// How to write the result
    #[arg(long, default_value = "text")]
    format: Format,

    #[command(flatten)]
    strict: Strictness,

    #[command(flatten)]
    symbols: FileOptions,

    #[command(flatten)]
    style: StyleOptions,
}

struct Session {
    symbolizer: Symbolizer,
    format: Format,
    has_asked: bool,
    has_named_any: bool,
}

impl Symbolize {
    pub fn run(self) -> Result<()> {
        let search = self.symbols.search()?;
        if search.given.is_empty() {
            return Err(usage("name the symbols to look in, such as `--symbols-from vmlinux`"));
        }
        let arguments = self.addresses.iter().map(|it| as_line(it)).collect::<Result<Vec<_>>>()?;
        let file = arguments.is_empty().then(lines::redirected_file).flatten();
        let (mut scanner, batches) = match &file {
            Some(file) => {
                let scanner = Scanner::with_preview(preview(file).context(UNREADABLE)?);
                (scanner, Some(Batches::of_file(file).context(UNREADABLE)?))
            }
            None => (Scanner::default(), arguments.is_empty().then(Batches::of_pipe)),
        };
        let mut session = Session {
            symbolizer: Symbolizer::new(search, self.style.style()),
            format: self.format,
            has_asked: false,
            has_named_any: false,
        };
        // One argument says nothing about the next.
        let mentions: Vec<_> =
            arguments.iter().flat_map(|it| Scanner::default().scan([it])).collect();
        output::to_stdout(|out| session.answer(out, &arguments, &mentions))?;
        for lines in batches.into_iter().flatten() {
            let lines = lines.context(UNREADABLE)?;
            let mentions = scanner.scan(lines.iter().map(|line| String::from_utf8_lossy(line)));
            output::to_stdout(|out| session.answer(out, &lines, &mentions))?;
            if file.is_none() {
                session.symbolizer.notice_offset(scanner.kernel_offset());
            }
        }
        let notes: Vec<_> = session.symbolizer.notes().iter().collect();
        output::show_notes(&notes, true);
        ensure!(session.has_asked, "standard input holds no address, and no FUNCTION+0xOFFSET");
        ensure!(session.has_named_any, "nothing in the input is code that the given files have");
        self.strict.check(notes)
    }
}

/// Reads the file once, and leaves it where it stood. An oops gives its kernel's offset last.
fn preview(mut file: &File) -> io::Result<Preview> {
    let (start, mut preview) = (file.stream_position()?, Preview::default());
    // The second reading reports any error, after answering the lines before it.
    for line in Batches::of_file(file)?.map_while(Result::ok).flatten() {
        preview.add(&String::from_utf8_lossy(&line));
    }
    file.seek(SeekFrom::Start(start))?;
    Ok(preview)
}

/// An argument is an address even if it could be a word.
fn as_line(argument: &str) -> Result<String> {
    let is_address =
        |line: &String| matches!(&Scanner::default().scan([line])[0][..], [one] if one.is_alone);
    [argument.into(), format!("0x{argument}")].into_iter().find(is_address).ok_or_else(|| {
        usage(format!(
            "{argument} is neither a hexadecimal address nor FUNCTION+0xOFFSET; \
             a text goes on standard input, as in `< oops.txt`"
        ))
    })
}

impl Session {
    fn answer(
        &mut self,
        out: &mut dyn Write,
        lines: &[impl AsRef<[u8]>],
        mentions: &[Vec<Mention>],
    ) -> io::Result<()> {
        let requests: Vec<&Request> = mentions.iter().flatten().map(|it| &it.request).collect();
        let answers = self.symbolizer.answer(&requests);
        self.has_asked |= !answers.is_empty();
        self.has_named_any |= answers.iter().flatten().any(Result::is_ok);
        let (mut answers, look) = (answers.iter(), output::look());
        for (line, mentions) in lines.iter().zip(mentions) {
            let replies = mentions.iter().zip(&mut answers).filter_map(|(mention, answer)| {
                let &Mention { ref request, column, is_alone } = mention;
                Some(Reply { question: request, answer: answer.as_ref()?, column, is_alone })
            });
            let replies: Vec<_> = replies.collect();
            match self.format {
                Format::Text => symbolize::write_text(out, line.as_ref(), &replies, look)?,
                Format::Json => symbolize::write_json(out, &replies)?,
            }
        }
        Ok(())
    }
}
