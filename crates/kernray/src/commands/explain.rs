use anyhow::Result;
use clap::Args;
use kernray_model::query::Filter;
use kernray_model::{
    Frame, ImageKind, Location, Mapping, Mode, ObjectKind, Profile, Recording, RuntimeAddress,
};
use kernray_symbols::{Bindings, Style};
use kernray_views::explain::{Derivation, Explanation, Interpretation};

use crate::options::{EventOption, Format, InputOptions, StyleOptions, SymbolOptions, resolve};
use crate::{output, unmatched};

/// Show where each name came from, what has none, why, and the fix
#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    input: InputOptions,

    /// Follow one run-time address, in hexadecimal, to its name
    #[arg(long, value_parser = address, conflicts_with = "dsos")]
    address: Option<RuntimeAddress>,

    /// The process that the address belongs to
    #[arg(long, requires = "address")]
    pid: Option<i32>,

    /// Only these objects, in full
    #[arg(short, long, value_name = "OBJECT,...", value_delimiter = ',')]
    dsos: Vec<String>,

    /// Show every object in full
    #[arg(short, long)]
    verbose: bool,

    /// How to write the result
    #[arg(long, default_value = "text")]
    format: Format,

    #[command(flatten)]
    event: EventOption,

    #[command(flatten)]
    symbols: SymbolOptions,

    #[command(flatten)]
    style: StyleOptions,
}

impl Explain {
    pub fn run(self) -> Result<()> {
        self.symbols.check()?;
        let mut input = self.input.open()?;
        self.event.choose(&mut input)?;
        let search = self.symbols.search_for(&input)?;
        let (recording, bindings) = input.bind(&self.symbols.all_frames(), search)?;
        let profile = match self.address {
            Some(address) => self.explain_address(recording, &bindings, address)?,
            None => self.explain_objects(recording, &bindings)?,
        };
        self.symbols.strict.check(profile.notes())
    }

    fn explain_objects(&self, recording: Recording, bindings: &Bindings) -> Result<&Profile> {
        let filter = Filter { dsos: self.dsos.clone(), ..Filter::default() };
        let profile = resolve(recording, bindings, self.style.style());
        profile.recording.notes.extend(unmatched::notes(profile, &filter, true, true));
        let explanation = Explanation::new(profile, &filter);
        let in_full = self.verbose || !self.dsos.is_empty();
        output::paged(self.format == Format::Text, |out| match self.format {
            Format::Text => explanation.write_text(out, in_full, output::look()),
            Format::Json => explanation.write_json(out),
        })?;
        Ok(profile)
    }

    fn explain_address(
        &self,
        mut recording: Recording,
        bindings: &Bindings,
        address: RuntimeAddress,
    ) -> Result<&Profile> {
        let mut interpretations = add_frames(&mut recording, address, self.pid);
        let profile = &*resolve(recording, bindings, Style { lines: true, ..self.style.style() });
        let leaf = |it: &Interpretation| profile.names.leaf(it.frame);
        // That an address lies in nothing is worth saying only if it does so everywhere.
        let is_mapped = |it: &Interpretation| {
            profile.names.objects[leaf(it).object].kind != ObjectKind::Unknown
        };
        if interpretations.iter().any(is_mapped) {
            interpretations.retain(is_mapped);
        }
        interpretations.sort_by_key(|it| (leaf(it).function.is_err(), it.mapping.is_none()));
        let derivation = Derivation { profile, address, interpretations: &interpretations };
        output::paged(self.format == Format::Text, |out| match self.format {
            Format::Text => derivation.write_text(out, self.verbose, output::look()),
            Format::Json => derivation.write_json(out),
        })?;
        Ok(profile)
    }
}

/// Adds an unsampled frame for each thing that the address may be, so that it is resolved exactly
/// as a sample there would be.
fn add_frames(
    recording: &mut Recording,
    address: RuntimeAddress,
    pid: Option<i32>,
) -> Vec<Interpretation> {
    let Recording { mappings, images, machines, frames, .. } = recording;
    let holds = |mapping: &&Mapping| {
        mapping.range.contains(&address)
            && mapping.pid.zip(pid).is_none_or(|(owner, wanted)| owner == wanted)
            && !matches!(images[mapping.image].kind, ImageKind::Kernel { .. })
    };
    let frame = |machine, location, mode| Frame { machine, location, mode, is_return: false };
    let mut found: Vec<(Frame, Option<&Mapping>)> = Vec::new();
    for mapping in mappings.iter().filter(holds) {
        let mode = if mapping.pid.is_some() { Mode::User } else { Mode::Kernel };
        let machine = images[mapping.image].machine;
        found.push((frame(machine, mapping.location(address), mode), Some(mapping)));
    }
    for machine in (0..machines.len()).map(Into::into) {
        if !found.iter().any(|(frame, _)| frame.machine == machine && frame.mode == Mode::Kernel) {
            found.push((frame(machine, Location::Absolute(address), Mode::Kernel), None));
        }
    }
    found.sort_by_key(|&(frame, _)| frame);
    found.dedup_by_key(|&mut (frame, _)| frame);
    let add = |(frame, mapping): (Frame, Option<&Mapping>)| {
        frames.push(frame);
        Interpretation { frame: (frames.len() - 1).into(), mapping: mapping.cloned() }
    };
    found.into_iter().map(add).collect()
}

fn address(text: &str) -> Result<RuntimeAddress, &'static str> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    let number = u64::from_str_radix(&digits.replace('_', ""), 16);
    number.map(RuntimeAddress).or(Err("expected a hexadecimal address"))
}
