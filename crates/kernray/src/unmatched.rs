//! Says which part of a filter matches nothing, and what might have been meant.

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::Itertools;
use kernray_model::query::{Filter, Key};
use kernray_model::words::{first_few, shell_word};
use kernray_model::{Event, Note, Profile, Sample, Wanted};
use kernray_views::escaped;

use crate::exit::usage;
use crate::perf_habits;

const MOST_NAMES: usize = 12;
const NEAR_ENOUGH: f64 = 0.8;

/// With `callers`, a sample counts as matched by any function on its stack. `inlines` says
/// whether the profile names inlined functions.
pub fn notes(profile: &Profile, filter: &Filter, callers: bool, inlines: bool) -> Vec<Note> {
    let Profile { recording, names } = profile;
    let mut notes = Vec::new();
    let frames = || names.inline_chains.items().iter();
    let matches_a_frame = |filter: Filter| {
        let selection = filter.select(profile);
        frames().any(|frame| selection.has_frame(frame))
    };
    let matches_a_sample = |filter: Filter| {
        let selection = filter.select(profile);
        recording.samples.iter().any(|sample| selection.has_context(sample))
            || selection.spans().next().is_some()
    };

    for wanted in &filter.dsos {
        if !matches_a_frame(Filter { dsos: vec![wanted.clone()], ..Filter::default() }) {
            let objects = frames().map(|frame| &*names.objects[frame.object].name);
            notes.push(note("--dsos", wanted, "the objects are", nearest(wanted, objects, 0.0)));
        }
    }
    let through = filter.through.iter().map(|it| ("--through", it));
    for (option, wanted) in filter.symbols.iter().map(|it| ("--symbols", it)).chain(through) {
        if !matches_a_frame(Filter { symbols: vec![wanted.clone()], ..Filter::default() }) {
            let near = similar_functions(profile, wanted);
            let note = note(option, wanted, "similar names are", near);
            let fix = "if it is an inlined function, leave out `--no-inline`";
            notes.push(if inlines { note } else { note.fix(fix) });
        }
    }
    if !filter.through.is_empty() && !recording.events.iter().any(|event| event.has_stacks) {
        let text = "there are no call stacks, so `--through` finds only a function's own samples";
        notes.push(Note::warning(Note::NO_MATCH, text).fix("record again, with call stacks"));
    }
    for wanted in &filter.comms {
        if !matches_a_sample(Filter { comms: vec![wanted.clone()], ..Filter::default() }) {
            let comms = recording.samples.iter().map(|sample| recording.comm(sample));
            notes.push(note("--comms", wanted, "the commands are", nearest(wanted, comms, 0.0)));
        }
    }
    for wanted in &filter.machines {
        if !matches_a_sample(Filter { machines: vec![wanted.clone()], ..Filter::default() }) {
            let roles: Vec<_> = recording.machines.iter().map(|m| m.role.to_string()).collect();
            let near = nearest(wanted, roles.iter().map(String::as_str), 0.0);
            notes.push(note("--machines", wanted, "the machines are", near));
        }
    }
    for (name, wanted) in &filter.labels {
        let values = || recording.labels.all().filter(|it| it.0 == name).map(|it| it.1);
        if !values().any(|value| value.is(wanted)) {
            let values = values().map(ToString::to_string).collect_vec();
            let near = nearest(wanted, values.iter().map(String::as_str), 0.0);
            notes.push(note("--label", &format!("{name}={wanted}"), "its values are", near));
        }
    }

    let selection = filter.select(profile);
    let by_caller = |sample: &Sample| {
        selection.has_context(sample)
            && profile.symbolized(sample.stack).any(|frame| selection.has_frame(frame))
    };
    if notes.is_empty() && recording.is_sampled() && selection.samples(None).next().is_none() {
        if !recording.samples.iter().any(by_caller) {
            let fix =
                "leave one out; `kernray report --header --sort pid,tid,cpu` shows what there is";
            notes.push(
                Note::warning(Note::NO_MATCH, "no sample matches all of the filters").fix(fix),
            );
        } else if !callers {
            let text = "the filters match only callers, in whose own code no sample was taken";
            let fix = "`kernray report --children` counts callees too, and `--through FUNCTION` \
                       keeps the samples under a function";
            notes.push(Note::warning(Note::NO_MATCH, text).fix(fix));
        }
    }
    notes
}

/// On each function of the filter that gets no row, since its samples all count for others that
/// are inlined into it.
pub fn all_inlined(profile: &Profile, filter: &Filter) -> Vec<Note> {
    let note = |wanted: &String| {
        let filter = Filter { symbols: vec![wanted.clone()], ..filter.clone() };
        let (selection, names) = (filter.select(profile), &profile.names);
        let (mut inlined, mut samples) = (BTreeSet::new(), 0);
        for sample in selection.samples(None) {
            let innermost =
                Some(names.leaf(sample.stack.leaf)).filter(|it| !selection.has_frame(it))?;
            inlined.extend(innermost.function.map(|id| &names.functions[id].name));
            samples += sample.count;
        }
        let inlined = first_few(&Vec::from_iter(inlined), MOST_NAMES);
        let text =
            format!("`--symbols {wanted}` matches only code that is inlined into it: {inlined}");
        let fix = format!(
            "`--children` gives it a row, and `kernray annotate {}` shows the code",
            shell_word(wanted)
        );
        (samples > 0).then(|| Note::warning(Note::NO_MATCH, text).fix(fix).samples(samples))
    };
    filter.symbols.iter().filter_map(note).collect()
}

/// Refuses a sort key or filter that is a label of none of the events.
pub fn check_labels(events: &[Event], wanted: &Wanted) -> Result<()> {
    let is_unknown = |name: &&String| events.iter().all(|event| event.find_label(name).is_none());
    let Some(unknown) = wanted.names.iter().find(is_unknown) else { return Ok(()) };
    perf_habits::refuse_word("report --sort", unknown)?;
    let labels = events.iter().flat_map(|event| &event.labels).map(String::as_str);
    let labels = nearest(unknown, labels, 0.0)
        .map_or("this recording has no labels".into(), |it| {
            format!("this recording's labels are {}", escaped(&it))
        });
    let keys = Key::BUILT_IN.iter().map(|key| key.name()).join(", ");
    Err(usage(format!(
        "there is no sort key or label `{unknown}`; the keys are {keys}, and {labels}"
    )))
}

pub fn similar_functions(profile: &Profile, wanted: &str) -> Option<String> {
    nearest(wanted, profile.names.functions.iter().map(|function| &*function.name), NEAR_ENOUGH)
}

fn note(option: &str, wanted: &str, introduction: &str, near: Option<String>) -> Note {
    let hint = near.map_or(String::new(), |names| format!("; {introduction} {names}"));
    Note::warning(Note::NO_MATCH, format!("`{option} {wanted}` matches no sample{hint}"))
}

/// A list of the names that are at least `least` alike, most alike first.
fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>, least: f64) -> Option<String> {
    let likeness = |name: &str| match name.contains(wanted) {
        true => 1.0,
        false => strsim::jaro_winkler(wanted, name.trim_matches(['[', ']'])),
    };
    let near = names.unique().map(|name| (likeness(name), name)).filter(|it| it.0 >= least);
    let near = near.sorted_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    let near = near.map(|(_, name)| name).collect_vec();
    (!near.is_empty()).then(|| first_few(&near, MOST_NAMES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offers_misspellings_and_longer_names() {
        let names = ["schedule", "do_vfs_read", "vfs_raed", "memcpy"];
        let near = nearest("vfs_read", names.into_iter(), NEAR_ENOUGH);
        assert_eq!(near.unwrap(), "do_vfs_read, vfs_raed");
        assert_eq!(nearest("zzz", names.into_iter(), NEAR_ENOUGH), None);
    }
}
