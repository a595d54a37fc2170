//! From the linker's names to the programmer's.

use std::fmt::{self, Write};

const LONGEST_NAME: usize = 64 << 10;

/// The words that compilers put after a dot for a part or specialised copy of a function.
const CLONE_KINDS: [&str; 10] = [
    "cold",
    "isra",
    "constprop",
    "part",
    "llvm",
    "lto_priv",
    "localalias",
    "clone",
    "specialized",
    "__uniq",
];

pub fn demangle(name: &str) -> Option<String> {
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return None;
    }
    // A PLT entry or a symbol version is no part of the mangling.
    let (name, suffix) = name.split_at(name.find('@').unwrap_or(name.len()));
    // Rust's old mangling is C++'s with a hash at the end, which tells the two apart.
    let is_rust = name.starts_with("_R")
        || name.match_indices("17h").any(|(at, _)| name.as_bytes().get(at + 19) == Some(&b'E'));
    let rust = || {
        // rustc-demangle would drop this suffix, and only this one.
        let (name, copy) = name.split_at(name.find(".llvm.").unwrap_or(name.len()));
        let (symbol, mut text) = (rustc_demangle::try_demangle(name).ok()?, Bounded::default());
        write!(text, "{symbol:#}{copy}").ok().map(|()| text.0)
    };
    let cpp = || {
        let (symbol, mut text) = (cpp_demangle::Symbol::new(name).ok()?, Bounded::default());
        symbol.structured_demangle(&mut text, &Default::default()).ok().map(|()| text.0)
    };
    Some(is_rust.then(rust).flatten().or_else(cpp)? + suffix)
}

/// A mangled name refers to its own parts, so a few bytes more can double its length.
#[derive(Default)]
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 += text;
        if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

/// The function that `name` is a clone, a part or the padding of; else `name` itself.
pub fn original(name: &str) -> &str {
    let name = name.strip_prefix("__pfx_").or(name.strip_prefix("__cfi_")).unwrap_or(name);
    let is_clone = |at: &usize| {
        CLONE_KINDS.contains(&name[at + 1..].split(['.', ']']).next().unwrap_or_default())
    };
    let end = name.match_indices('.').map(|(at, _)| at).filter(|&at| at > 0).find(is_clone);
    end.map_or(name, |end| name[..end].trim_end_matches(" [clone "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_cxxfilt() {
        assert_eq!(demangle("_ZN3net2rxEPKci").unwrap(), "net::rx(char const*, int)");
        assert_eq!(demangle("_Z1fv.constprop.1").unwrap(), "f() [clone .constprop.1]");
        assert_eq!(demangle("_Znwm@plt").unwrap(), "operator new(unsigned long)@plt");
        assert_eq!(demangle("_Reset"), None);
    }

    #[test]
    fn rust_loses_its_hash_and_keeps_its_suffix() {
        assert_eq!(
            demangle("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123").unwrap(),
            "core::fmt::write.llvm.123"
        );
        assert_eq!(demangle("_RNvCs1234_7mycrate3foo").unwrap(), "mycrate::foo");
    }

    #[test]
    fn clones_have_one_original() {
        assert_eq!(["f", "f.cold", "f.isra.0.cold", "f.llvm.123"].map(original), ["f"; 4]);
        assert_eq!(original("f() [clone .constprop.1]"), "f()");
        assert_eq!(
            [".part", "kmain.loop", "f.partial"].map(original),
            [".part", "kmain.loop", "f.partial"]
        );
    }
}
