//! From the bytes of a recording to a view of it.

use kernray_files::{Allowance, Blob};
use kernray_formats::bundle::Label;
use kernray_formats::perf::{Pairing, PerfData};
use kernray_formats::stream::{Dialect, Stream};
use kernray_formats::{Error, Progress};
use kernray_model::{BuildId, Detail, Recording, Wanted};
use kernray_symbols::{Bindings, Given, Packed, Placement, Scope, Search, Unwinder};

use crate::views;

pub type Symbols = Vec<(Label, Blob)>;

/// Files that are used whether they fit or not.
pub fn forced(files: &[&[u8]]) -> Symbols {
    let label = |index| Label { path: format!("{index}.elf"), is_forced: true, ..Label::default() };
    (0..).map(label).zip(files.iter().map(|&file| Blob::Memory(file.into()))).collect()
}

pub fn perf_data(main: Blob, parts: Vec<(String, Blob)>, symbols: Symbols) -> Result<(), Error> {
    let (progress, choice) = (&Progress::default(), choice(&main));
    let mut data = PerfData::open(main, parts, Allowance::of(0), progress)?;
    let kinds = data.outline().header.intervals;
    if !kinds.is_empty() && !choice.is_multiple_of(3) {
        data.pair(
            Pairing { kinds, keeps_recorded: choice % 3 == 1, has_stretches: true },
            progress,
        )?;
    }
    let outline = data.outline();
    let bindings = Bindings::new(search([symbols, data.saved_files().into()].concat()), &outline);
    let recording =
        data.read_unwinding(&detail(choice), Some(&Unwinder::new(&bindings, &outline)), progress)?;
    show(recording, bindings, choice);
    Ok(())
}

pub fn stream(blob: Blob, dialect: Dialect, symbols: Symbols) -> Result<(), Error> {
    let (progress, choice) = (&Progress::default(), choice(&blob));
    let Some(stream) = Stream::open(blob, dialect, progress)? else { return Ok(()) };
    let mut recording = stream.read(&detail(choice), None, progress)?;
    let bindings = Bindings::new(search(symbols), &recording);
    if stream.needs_unwinder() {
        let unwound =
            stream.read(&detail(choice), Some(&Unwinder::new(&bindings, &recording)), progress);
        recording = unwound?;
    }
    show(recording, bindings, choice);
    Ok(())
}

/// Stands for the command line. It changes with the input, and takes none of its bytes.
fn choice(blob: &Blob) -> usize {
    blob.len() as usize
}

fn detail(choice: usize) -> Detail {
    let is_flat = choice.is_multiple_of(20);
    Detail {
        stacks: !is_flat,
        comms: true,
        timeline: matches!(choice % 10, 2 | 6 | 8 | 9),
        payloads: choice % 10 == 2,
        labels: if matches!(choice % 10, 7 | 9) { Wanted::all() } else { Wanted::default() },
        guest_code: choice.is_multiple_of(7),
        ..Detail::default()
    }
}

fn search(symbols: Symbols) -> Search {
    let packed = symbols.into_iter().map(|(label, contents)| Packed {
        given: Given {
            path: label.path.into(),
            scope: Scope::parse(&label.machine).unwrap_or(Scope::Any),
            placement: label.place.as_deref().and_then(Placement::parse),
            is_kernel: label.is_kernel,
        },
        contents,
        build_id: label.build_id.as_deref().and_then(BuildId::from_hex),
        inode: label.inode,
        is_forced: label.is_forced,
        module: label.module,
    });
    Search { packed: packed.collect(), ..Search::default() }
}

fn show(recording: Recording, mut bindings: Bindings, choice: usize) {
    bindings.reconsider();
    views::draw(&views::named(recording, &bindings), choice).unwrap();
}
