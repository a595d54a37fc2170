//! Labels: named values on samples, as pprof has them.
//!
//! A sample's labels are part of its [`Task`](crate::Task), so they cost nothing where there are none.

use std::fmt;

use crate::{EventId, Frame, Interner, LabelsId, PayloadId, Profile};

/// The label with the address of the data that a sample is about.
pub const DATA_ADDRESS: &str = "daddr";

/// The label that tells whether interrupts were on or off.
pub const INTERRUPTS: &str = "interrupts";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Number(i64),
    /// An address, or a set of bits.
    Hex(u64),
    Text(Box<str>),
    /// The function at an address. [`Profile::new`] turns it into text, so views see none.
    Code(Frame),
    /// What a payload says, which may name functions too. It is turned into text likewise.
    Trace(EventId, PayloadId),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Hex(number) => write!(f, "{number:#x}"),
            Self::Text(text) => text.fmt(f),
            Self::Code(frame) => write!(f, "{:#x}", frame.location.number()),
            Self::Trace(..) => Ok(()),
        }
    }
}

impl Value {
    /// For the label [`INTERRUPTS`].
    pub fn of_interrupts(are_off: bool) -> Self {
        if are_off { "off" } else { "on" }.into()
    }

    /// Whether a user's text stands for it. A number may be in either base.
    pub fn is(&self, text: &str) -> bool {
        let number = || match text.strip_prefix("0x") {
            Some(digits) => i128::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        };
        match self {
            Self::Number(own) => number() == Some((*own).into()),
            Self::Hex(own) => number() == Some((*own).into()),
            Self::Text(own) => **own == *text,
            Self::Code(_) | Self::Trace(..) => false,
        }
    }
}

/// The labels that a reader is to keep.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub all: bool,
    pub names: Vec<String>,
}

impl Wanted {
    pub fn all() -> Self {
        Self { all: true, names: Vec::new() }
    }

    pub fn add(&mut self, name: &str) {
        if !self.names.iter().any(|known| known == name) {
            self.names.push(name.into());
        }
    }

    pub fn wants(&self, name: &str) -> bool {
        self.all || self.names.iter().any(|wanted| wanted == name)
    }
}

/// The distinct sets of labels in a recording. The default id stands for the empty one.
#[derive(Clone)]
pub struct Labels {
    names: Interner<Box<str>>,
    /// Each with the index of its name.
    labels: Interner<(u32, Value)>,
    sets: Interner<Box<[u32]>>,
}

impl Default for Labels {
    fn default() -> Self {
        let (names, labels, mut sets): (_, _, Interner<_>) = Default::default();
        sets.intern(Box::default());
        Self { names, labels, sets }
    }
}

impl Labels {
    pub fn intern<'a>(&mut self, set: impl IntoIterator<Item = (&'a str, Value)>) -> LabelsId {
        let label = |(name, value): (&str, Value)| {
            let known = self.names.get_index_of(name);
            let name = known.unwrap_or_else(|| self.names.intern(name.into()));
            self.labels.intern((name as u32, value)) as u32
        };
        let set = set.into_iter().map(label).collect();
        self.sets.intern(set).into()
    }

    pub fn of(&self, set: LabelsId) -> impl Iterator<Item = (&str, &Value)> + Clone {
        self.sets[set.index()].iter().map(|&label| {
            let (name, value) = &self.labels[label as usize];
            (&*self.names[*name as usize], value)
        })
    }

    pub fn get(&self, set: LabelsId, name: &str) -> Option<&Value> {
        self.of(set).find_map(|(own, value)| (own == name).then_some(value))
    }

    /// Every label that some set has.
    pub fn all(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.labels.iter().map(|(name, value)| (&*self.names[*name as usize], value))
    }

    /// Takes in another's sets with their values converted, and returns the new id for each old one.
    pub(crate) fn absorb(
        &mut self,
        other: &Self,
        mut convert: impl FnMut(&Value) -> Value,
    ) -> Vec<LabelsId> {
        let name = |name: &str| self.names.intern(name.into()) as u32;
        let names: Vec<_> = other.names.iter().map(|it| &**it).map(name).collect();
        let label = |(name, value): &(u32, Value)| {
            self.labels.intern((names[*name as usize], convert(value))) as u32
        };
        let labels: Vec<_> = other.labels.iter().map(label).collect();
        let renumber = |set: &[u32]| set.iter().map(|&label| labels[label as usize]).collect();
        other.sets.iter().map(|set| self.sets.intern(renumber(set)).into()).collect()
    }
}

impl Profile {
    /// Turns the labels that needed names into text.
    pub(crate) fn name_labels(&mut self) {
        let old = &self.recording.labels;
        if !old.all().any(|(_, value)| matches!(value, Value::Code(_) | Value::Trace(..))) {
            return;
        }
        let named = |value: &Value| match *value {
            Value::Code(frame) => {
                let id = self.recording.frames.binary_search(&frame).ok();
                let function = id.and_then(|id| self.real_function(id.into()));
                function.map_or(Value::Hex(frame.location.number()), |(name, _)| name.into())
            }
            Value::Trace(event, payload) => {
                let mut text = Vec::new();
                self.print_payload(event, payload, &mut text);
                Value::Text(String::from_utf8_lossy(&text).into())
            }
            _ => value.clone(),
        };
        let mut labels = Labels::default();
        let ids = labels.absorb(old, named);
        self.recording.tasks.iter_mut().for_each(|task| task.labels = ids[task.labels.index()]);
        self.recording.labels = labels;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_matched_in_either_base_and_text_as_it_is() {
        assert!(Value::Hex(0x3f8).is("1016") && Value::Number(1016).is("0x3f8"));
        assert!(Value::Number(-1).is("-1") && !Value::Hex(u64::MAX).is("-1"));
        assert!(Value::from("016").is("016") && !Value::from("016").is("16"));
    }
}
