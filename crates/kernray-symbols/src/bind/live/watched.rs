//! The kernel's functions whose calls a recorder watches for.

use std::collections::{BTreeMap, BTreeSet};

use kernray_model::LinkAddress;
use kernray_model::words::{first_few, is_like};

use super::GuestFiles;
use crate::CodeImage;
use crate::demangle::demangle;

/// What compilers put after the name of a specialised copy, which is called in the original's place.
const COPIES: [&str; 6] =
    [".isra.", ".constprop.", ".llvm.", ".lto_priv.", ".specialized", ".__uniq."];
const NAMES_SHOWN: usize = 3;

#[derive(Clone, Default)]
pub struct Watched {
    /// Those whose calls are measured, in order of address.
    pub spans: Vec<(LinkAddress, String)>,
    /// Where the recording starts and stops.
    pub start: Option<Mark>,
    pub stop: Option<Mark>,
    /// Whether the stretches with interrupts off are measured too.
    pub interrupts_off: bool,
}

/// One call of a function.
#[derive(Clone)]
pub struct Mark {
    pub pattern: String,
    /// From 1.
    pub call: u64,
    /// Of each function that the pattern stands for.
    pub addresses: Vec<LinkAddress>,
}

impl Watched {
    /// Whether more is asked for than samples.
    pub fn measures(&self) -> bool {
        !self.spans.is_empty() || self.interrupts_off
    }

    pub fn has_marks(&self) -> bool {
        self.start.is_some() || self.stop.is_some()
    }
}

impl GuestFiles {
    /// Finds the functions for `spans` and for the two marks, each a pattern and a call's number. An
    /// error is a sentence for the user.
    pub fn watch(
        &mut self,
        spans: &[String],
        marks: [Option<(String, u64)>; 2],
    ) -> Result<(), String> {
        let patterns = Vec::from_iter(spans.iter().chain(marks.iter().flatten().map(|it| &it.0)));
        let Some(first) = patterns.first() else { return Ok(()) };
        let kernel = self.kernel().map(|kernel| kernel.code.clone()).ok_or_else(|| {
            format!("finding {first} takes the kernel's symbols; give its file with --symbols-from")
        })?;
        let is_wanted = |name: &str| patterns.iter().any(|pattern| answers_to(name, pattern));
        let functions = kernel.table().functions().filter_map(|(address, name, _)| {
            Some((address, readable(&String::from_utf8_lossy(name)))).filter(|it| is_wanted(&it.1))
        });
        let functions = Vec::from_iter(functions);
        let inlined = inlined(&kernel, &is_wanted);
        let matching = |pattern: &String| {
            let found = Vec::from_iter(functions.iter().filter(|it| answers_to(&it.1, pattern)));
            if !found.is_empty() {
                return Ok(found.into_iter().cloned());
            }
            let path = kernel.path().display();
            Err(if inlined.keys().any(|name| answers_to(name, pattern)) {
                format!(
                    "{path} has {pattern} only inlined, so it is never called; mark it `noinline`"
                )
            } else {
                format!("{path} has no function {pattern}; {}", advice(&kernel, pattern))
            })
        };

        let spans = spans.iter().map(matching).collect::<Result<Vec<_>, _>>()?;
        let mut spans = Vec::from_iter(spans.into_iter().flatten());
        // Of a function's names, the one that reports show comes first.
        spans.sort_by_cached_key(|(at, name)| {
            (*at, kernel.function_at(*at).is_none_or(|it| it.0 != *name))
        });
        spans.dedup_by_key(|(address, _)| *address);
        let mark = |mark: &Option<(String, u64)>| {
            let Some((pattern, call)) = mark.clone() else { return Ok(None) };
            let addresses = BTreeSet::from_iter(matching(&pattern)?.map(|(address, _)| address));
            Ok::<_, String>(Some(Mark { pattern, call, addresses: Vec::from_iter(addresses) }))
        };
        self.watched =
            Watched { spans, start: mark(&marks[0])?, stop: mark(&marks[1])?, ..self.watched };
        self.warnings.extend(inlined_warning(&inlined, &functions));
        Ok(())
    }
}

fn readable(name: &str) -> String {
    demangle(name).unwrap_or_else(|| name.into())
}

/// A function also answers to its name without its parameters, and a copy to its original's. The
/// cold part of a function is none.
fn answers_to(name: &str, pattern: &str) -> bool {
    let ends = COPIES.iter().filter_map(|suffix| name.find(suffix)).chain(name.find('('));
    !name.contains(".cold") && ends.chain([name.len()]).any(|end| is_like(&name[..end], pattern))
}

/// For each wanted function that was inlined, the others that it is in.
fn inlined(
    kernel: &CodeImage,
    is_wanted: &(dyn Fn(&str) -> bool + Sync),
) -> BTreeMap<String, BTreeSet<String>> {
    let mut all = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, address) in kernel.file().inlined_calls(&|name| is_wanted(&readable(name))) {
        let name = readable(&name);
        // A function that was split is said to be inlined in its own parts.
        let is_other =
            |outer: &String| !outer.strip_prefix(&name).is_some_and(|it| it.starts_with('.'));
        if let Some(outer) = kernel.function_at(address).map(|it| it.0).filter(is_other) {
            all.entry(name).or_default().insert(outer);
        }
    }
    all
}

/// A wildcard also matches helpers that exist only inlined, and those are no news.
fn inlined_warning(
    inlined: &BTreeMap<String, BTreeSet<String>>,
    functions: &[(LinkAddress, String)],
) -> Option<String> {
    let is_function = |name: &&String| functions.iter().any(|it| answers_to(&it.1, name));
    let names = Vec::from_iter(inlined.keys().filter(is_function));
    let fix = "so those calls cannot be seen";
    match names[..] {
        [] => None,
        [name] => {
            let outer = first_few(&Vec::from_iter(&inlined[name]), NAMES_SHOWN);
            Some(format!("{name} is also inlined in {outer}, {fix}; mark it `noinline`"))
        }
        _ => {
            let names = first_few(&names, 4 * NAMES_SHOWN);
            Some(format!("{names} are also inlined, {fix}; mark them `noinline`"))
        }
    }
}

fn advice(kernel: &CodeImage, pattern: &str) -> String {
    let names =
        kernel.table().functions().map(|(_, name, _)| readable(&String::from_utf8_lossy(name)));
    let mut similar = Vec::from_iter(names.filter(|name| is_like(name, &format!("*{pattern}*"))));
    similar.sort_by_key(String::len);
    match similar[..] {
        [] => "only the kernel's own functions can be watched, and `*` stands for any text".into(),
        _ => format!("similar names are {}", first_few(&similar, NAMES_SHOWN)),
    }
}
