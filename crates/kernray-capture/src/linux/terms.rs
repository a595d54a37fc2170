//! The terms between an event's slashes that say how to sample it: `cpu-clock/freq=99/`.

use super::procfs::number;
use super::{Error, Rate, Stacks};

pub const NAMES: &str = "period, freq, call-graph, stack-size, max-stack and name";

/// Each overrides what was asked for all events.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub rate: Option<Rate>,
    pub name: Option<String>,
    stacks: Option<Option<Stacks>>,
    stack_bytes: Option<u32>,
    most_frames: Option<u16>,
}

impl Terms {
    /// Also returns the other terms, which say what a PMU is to count.
    pub fn parse(list: &str) -> Result<(Self, Vec<&str>), Error> {
        let (mut terms, mut others) = (Self::default(), Vec::new());
        for term in list.split(',').filter(|term| !term.is_empty()) {
            let (name, value) = term.split_once('=').unwrap_or((term, ""));
            let expected = |what| Error::Usage(format!("`{term}` must give {what}"));
            let positive = || {
                let positive = number(value).filter(|number| (1..1 << 63).contains(number));
                positive.ok_or_else(|| expected("a whole number above 0"))
            };
            match name {
                "period" => terms.rate = Some(Rate::Period(positive()?)),
                "freq" => terms.rate = Some(Rate::Frequency(positive()?)),
                "name" => terms.name = Some(value.trim_matches('\'').into()),
                "call-graph" if value == "no" => terms.stacks = Some(None),
                "call-graph" => {
                    let stacks = value.parse().map_err(|_| expected("fp, dwarf or no"))?;
                    terms.stacks = Some(Some(stacks));
                }
                "stack-size" => terms.stack_bytes = Some(Stacks::bytes(value).map_err(expected)?),
                "max-stack" => terms.most_frames = Some(Stacks::frames(value).map_err(expected)?),
                _ => others.push(term),
            }
        }
        Ok((terms, others))
    }

    pub fn stacks(&self, of_all: Option<Stacks>) -> Option<Stacks> {
        let implied = self.most_frames.map(Stacks::FramePointers);
        Some(match self.stacks.unwrap_or(of_all.or(implied))? {
            Stacks::FramePointers(most) => Stacks::FramePointers(self.most_frames.unwrap_or(most)),
            Stacks::Dwarf(bytes) => Stacks::Dwarf(self.stack_bytes.unwrap_or(bytes)),
        })
    }
}
