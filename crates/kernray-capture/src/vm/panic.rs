//! Notices a stack that leads through a kernel's panic function.

use kernray_model::RuntimeAddress;
use kernray_symbols::CodeMap;
use rustc_hash::FxHashSet;

/// What kernels call it, without a namespace or parameters.
const NAMES: [&str; 9] = [
    "panic",
    "_panic",
    "__panic",
    "kpanic",
    "kernel_panic",
    "panic_fmt",
    "rust_begin_unwind",
    "HardFault",
    "HardFault_Handler",
];
const CALLERS_SHOWN: usize = 3;

#[derive(Default)]
pub struct PanicWatch {
    checked: FxHashSet<RuntimeAddress>,
    has_reported: bool,
}

impl PanicWatch {
    /// For the first such stack, the panic function and its nearest callers. `stack` has an address
    /// inside each function, innermost first.
    pub fn check(
        &mut self,
        code: &CodeMap,
        stack: impl Iterator<Item = RuntimeAddress> + Clone,
    ) -> Option<String> {
        let name = |address| {
            let (image, linked) = code.find(address)?;
            Some(image.function_at(linked)?.0)
        };
        let mut unseen = stack.clone().filter(|&it| !self.has_reported && self.checked.insert(it));
        unseen.find(|&address| name(address).is_some_and(|name| is_panic(&name)))?;
        self.has_reported = true;
        let names: Vec<String> = stack.filter_map(name).collect();
        let outermost = names.iter().rposition(|name| is_panic(name))?;
        Some(names[outermost..names.len().min(outermost + 1 + CALLERS_SHOWN)].join(" < "))
    }
}

fn is_panic(function: &str) -> bool {
    let path = function.split(['(', '.']).next().unwrap_or(function);
    path.rsplit("::").next().is_some_and(|name| NAMES.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::is_panic;

    #[test]
    fn only_the_function_itself_counts() {
        let panics =
            ["panic", "panic.cold", "os::panic(char const*)", "core::panicking::panic_fmt"];
        assert!(panics.into_iter().all(is_panic));
        assert!(!["panic_setup", "os::panic::init", "no_panic"].into_iter().any(is_panic));
    }
}
