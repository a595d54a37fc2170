//! From the linker's names to the programmer's.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;
use rustc_hash::FxHashSet;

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
    let cpp = || cpp(name, &DemangleOptions::new()).or_else(|| cpp_with_old_scopes(name));
    Some(is_rust.then(rust).flatten().or_else(cpp)? + suffix)
}

fn cpp(name: &str, options: &DemangleOptions) -> Option<String> {
    let (symbol, mut text) = (cpp_demangle::Symbol::new(name).ok()?, Bounded::default());
    symbol.structured_demangle(&mut text, options).ok().map(|()| text.0)
}

/// GCC mangles the `T::value` in an `enable_if` as `sr <type> <name>` with any type, which the ABI
/// no longer allows and cpp_demangle does not read. A cast has the same grammar, so it stands in.
fn cpp_with_old_scopes(name: &str) -> Option<String> {
    const CAST: &str = "reinterpret_cast<";
    let is_scope = |&at: &usize| {
        let next = name.as_bytes().get(at + 2).copied().unwrap_or(0);
        matches!(next, b'S' | b'N' | b'1'..=b'9')
    };
    let scopes: Vec<_> = name.match_indices("sr").map(|(at, _)| at).filter(is_scope).collect();
    let mut patched = name.to_owned();
    scopes.iter().for_each(|&at| patched.replace_range(at..at + 2, "rc"));
    let mut text = scopes.first().and_then(|_| cpp(&patched, &DemangleOptions::new()))?;
    // The same letters in an identifier were changed too, and then there is a cast too few.
    if text.matches(CAST).count() < scopes.len() {
        return None;
    }
    while let Some(start) = text.rfind(CAST) {
        let (class, rest) = text[start + CAST.len()..].split_once(">(")?;
        let (member, rest) = rest.split_once(')')?;
        text = format!("{}{}::{member}{rest}", &text[..start], class.trim_end());
    }
    Some(text)
}

/// What DWARF may call a symbol's function: by its linkage name, or, as GCC does a local one in
/// C++, by its bare identifier.
pub fn dwarf_names(symbol: &[u8]) -> impl Iterator<Item = String> + use<> {
    let whole = String::from_utf8_lossy(symbol).into_owned();
    let name = original(&whole).to_owned();
    let identifier = cpp(&name, &DemangleOptions::new().no_params().no_return_type());
    let identifier = identifier.filter(|_| name.starts_with("_Z")).map(|qualified| {
        let mut depth = 0;
        let is_outside_template = |&letter: &char| {
            let was_outside = depth == 0;
            depth += i32::from(letter == '<') - i32::from(letter == '>' && depth > 0);
            was_outside && depth == 0
        };
        let bare: String = qualified.chars().filter(is_outside_template).collect();
        bare.rsplit("::").next().unwrap_or_default().to_owned()
    });
    [whole, name].into_iter().chain(identifier)
}

/// One symbol for each name in the source, if there are several. A constructor has two symbols.
pub fn distinct(mut symbols: Vec<&[u8]>) -> Option<Vec<&[u8]>> {
    symbols.get(1)?;
    let mut names = FxHashSet::default();
    symbols.retain(|symbol| {
        let symbol = String::from_utf8_lossy(symbol);
        let name = original(symbol.split('@').next().unwrap_or_default());
        names.insert(demangle(name).unwrap_or_else(|| name.into()))
    });
    (symbols.len() > 1).then_some(symbols)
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
    fn reads_a_member_of_any_type_in_an_expression() {
        let pick = "_Z4pickIiENSt9enable_ifIXsrSt7is_fineIT_vE5valueEPS2_E4typeES4_";
        let text = "std::enable_if<std::is_fine<int, void>::value, int*>::type pick<int>(int*)";
        assert_eq!(demangle(pick).unwrap(), text);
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
