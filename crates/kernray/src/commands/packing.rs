//! What `bundle` and `archive` share.

use anyhow::{Context, Result};
use kernray_formats::perf::Pairing;
use kernray_model::{Detail, IntervalKind, Profile};
use kernray_symbols::Packed;

use crate::input::Input;
use crate::options::{StyleOptions, SymbolOptions, resolve};

/// The files that any command needs to name the input, with the profile that they give.
pub fn gather(
    input: &mut Input,
    symbols: &SymbolOptions,
) -> Result<(&'static Profile, Vec<Packed>)> {
    input.include_exits()?;
    let (recording, mut bindings) =
        input.bind_even_if_empty(&symbols.all_code(), symbols.search_for(input)?)?;
    if !recording.is_sampled() && recording.header.intervals.contains(&IntervalKind::OffCpu) {
        // Waits need no sample, but they do need switches.
        input.pair(Pairing { kinds: vec![IntervalKind::OffCpu], ..Pairing::default() })?;
        input.read(&Detail::default())?;
    } else {
        input.require_content(&recording)?;
    }
    bindings.outlive_naming = true;
    let profile = resolve(recording, &bindings, StyleOptions::default().style());
    let files = kernray_symbols::pack(&profile.recording, &bindings)
        .context("cannot pack a symbol file; save it as a plain file first")?;
    Ok((profile, files))
}
