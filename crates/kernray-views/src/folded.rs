//! One line for each distinct stack, as flame graph tools read them.

use std::io::{self, Write};

use kernray_model::query::{Selection, StackSum};
use kernray_model::{EventId, Interner, Jagged, Profile, SymbolizedFrame};
use rayon::prelude::*;

use crate::text::escaped;

pub fn write(out: &mut dyn Write, selection: &Selection, event: EventId) -> io::Result<()> {
    let (profile, sums) = (selection.profile, selection.stacks(event));
    let words = Words::new(profile);
    let spelled: Jagged<u32> = sums.iter().map(|sum| words.spell(profile, sum)).collect();
    // Intervals differ in length, so their count would draw a false picture.
    let by_time =
        profile.recording.events.get(event.index()).is_some_and(|it| it.interval.is_some());
    let size = |sum: &StackSum| if by_time { sum.weight.period } else { sum.weight.samples };
    let mut lines: Vec<_> = spelled.iter().zip(sums.iter().map(size)).collect();
    lines.par_sort_unstable();

    let mut text = Vec::new();
    for equals in lines.chunk_by(|a, b| a.0 == b.0) {
        text.clear();
        for &word in equals[0].0 {
            text.extend_from_slice(words.texts[word as usize].as_bytes());
        }
        writeln!(text, "{}", equals.iter().map(|&(_, size)| u128::from(size)).sum::<u128>())?;
        out.write_all(&text)?;
    }
    Ok(())
}

/// Every piece of a line with the separator after it, numbered in sorted order. Sorting lists of
/// these numbers sorts the lines without building them.
struct Words {
    texts: Vec<String>,
    /// Empty if there is only one.
    machines: Vec<u32>,
    comms: Vec<u32>,
    /// For each inline chain, its frames' words as callers, innermost first.
    callers: Jagged<u32>,
    /// For each inline chain, its innermost frame's word at the end of a line.
    leaves: Vec<u32>,
}

impl Words {
    fn new(profile: &Profile) -> Self {
        let Profile { recording, names } = profile;
        let mut texts = Interner::<String>::default();
        let mut word = |name: &str, separator| {
            texts.intern(format!("{}{separator}", escaped(name).replace(';', ":")))
        };
        let several = recording.machines.iter().filter(|_| recording.has_several_owners());
        let machines: Vec<_> = several.map(|m| word(&m.role.to_string(), ';')).collect();
        let comms: Vec<_> = recording.comms.iter().map(|comm| word(comm, ';')).collect();
        let mut both = |name: &str| [word(name, ';'), word(name, ' ')];
        let functions: Vec<_> = names.functions.iter().map(|f| both(&f.name)).collect();
        let bracketed = |name: &str| format!("[{}]", name.trim_matches(['[', ']']));
        let objects: Vec<_> = names.objects.iter().map(|o| both(&bracketed(&o.name))).collect();

        let mut sorted: Vec<_> = texts.into_values().into_iter().zip(0..).collect();
        sorted.sort_unstable();
        let mut rank = vec![0; sorted.len()];
        for (position, &(_, id)) in (0..).zip(&sorted) {
            rank[id] = position;
        }
        let of_frame = |frame: &SymbolizedFrame| {
            frame.function.map_or(objects[frame.object.index()], |id| functions[id.index()])
        };
        let leaves = names.inline_chains.iter().map(|frames| rank[of_frame(&frames[0])[1]]);
        Self {
            texts: sorted.into_iter().map(|(text, _)| text).collect(),
            machines: machines.into_iter().map(|id| rank[id]).collect(),
            comms: comms.into_iter().map(|id| rank[id]).collect(),
            callers: names.inline_chains.map(|frame| rank[of_frame(frame)[0]]),
            leaves: leaves.collect(),
        }
    }

    fn spell<'a>(&'a self, profile: &'a Profile, sum: &StackSum) -> impl Iterator<Item = u32> {
        let Profile { recording, names } = profile;
        let leaf = names.inline_chain(sum.stack.leaf);
        let machine = self.machines.get(recording.owner(sum.stack).index());
        let outer =
            recording.callers(sum.stack).iter().rev().map(|&frame| names.inline_chain(frame));
        let callers = outer.flat_map(|chain| self.callers.get(chain.index()).iter().rev());
        let inlined_into = self.callers.get(leaf.index())[1..].iter().rev();
        let leading =
            machine.into_iter().chain([&self.comms[recording.tasks[sum.task].comm.index()]]);
        leading.chain(callers).chain(inlined_into).chain([&self.leaves[leaf.index()]]).copied()
    }
}

#[cfg(test)]
mod tests {
    use kernray_model::query::Filter;

    use super::*;
    use crate::fixture;

    fn folded(stacks: &[(&str, u64)]) -> String {
        let profile = fixture::profile(stacks);
        fixture::text(|out| write(out, &Filter::default().select(&profile), EventId(0)))
    }

    #[test]
    fn equal_lines_are_summed_and_all_are_in_byte_order() {
        assert_eq!(
            folded(&[("f g", 1), ("f.cold", 2), ("f", 3), ("f g", 4), ("f ?", 5)]),
            "sh;f 3\nsh;f.cold 2\nsh;f;[prog] 5\nsh;f;g 5\n"
        );
    }

    #[test]
    fn a_name_is_one_frame_whatever_it_holds() {
        assert_eq!(folded(&[("a;b\nc", 1)]), "sh;a:b\\nc 1\n");
    }

    #[test]
    fn inlined_functions_are_plain_frames() {
        assert_eq!(folded(&[("a+b c+d", 1)]), "sh;a;b;c;d 1\n");
    }
}
