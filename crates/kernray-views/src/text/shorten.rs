//! Fits a C++ or Rust name into a column, giving up first what says least.

use std::borrow::Cow;

use super::grid::{elided, width};

/// Argument lists go first, from the innermost out, then leading namespaces, and only then the end.
pub fn shortened(name: &str, room: usize) -> Cow<'_, str> {
    if width(name) <= room {
        return name.into();
    }
    let bare = with_lists_to(0, name);
    let nested = [3, 2, 1].into_iter().map(|depth| with_lists_to(depth, name));
    let qualified = [usize::MAX, 3, 2].into_iter().map(|parts| with_paths_of(parts, &bare));
    let fitting = nested.chain(qualified).find(|text| width(text) <= room);
    fitting.unwrap_or_else(|| elided(&with_paths_of(1, &bare), room).into()).into()
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Empties the lists of template arguments and parameters that lie in `depth` others.
///
/// A bracket that follows no name opens no list: `<T as Trait>`, `(anonymous namespace)`.
fn with_lists_to(depth: usize, name: &str) -> String {
    let mut text = String::new();
    // Whether each open bracket is a list, and how many are.
    let (mut open, mut lists) = (Vec::new(), 0);
    let mut operator_end = 0;
    for (at, c) in name.char_indices() {
        let (before, rest) = name.split_at(at);
        if before.strip_suffix("operator").is_some_and(|it| !it.ends_with(is_word)) {
            let after = rest.strip_prefix("()");
            let after = after.unwrap_or_else(|| rest.trim_start_matches(['<', '>', '=', '-']));
            operator_end = name.len() - after.len();
        }
        let is_bracket = at >= operator_end && !before.ends_with('-');
        if is_bracket && matches!(c, '>' | ')') {
            lists -= usize::from(open.pop() == Some(true));
        }
        match lists > depth {
            false => text.push(c),
            true if text.ends_with('…') => {}
            true => text.push('…'),
        }
        if is_bracket && matches!(c, '<' | '(') {
            let follows_name = before.ends_with(|it| is_word(it) || it == '>' || it == ')')
                || (at > 0 && at == operator_end)
                || (c == '<' && before.ends_with("::"));
            open.push(follows_name);
            lists += usize::from(follows_name);
        }
    }
    text
}

/// Keeps the last `parts` of each path such as `a::b::c`.
fn with_paths_of(parts: usize, name: &str) -> String {
    let mut text = String::new();
    for piece in name.split_inclusive(|c| !is_word(c) && c != ':') {
        let path = piece.trim_end_matches(|c| !is_word(c));
        match path.rmatch_indices("::").nth(parts - 1) {
            Some((at @ 1.., _)) => text.extend(["…", &piece[at..]]),
            _ => text.push_str(piece),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_and_parameters_go_before_the_name() {
        let mut name = "[.] app::store::Index<std::pair<int, long>>::find(list<int>&) const";
        let whole = name;
        for shorter in [
            "[.] app::store::Index<std::pair<…>>::find(list<…>&) const",
            "[.] app::store::Index<…>::find(…) const",
            "[.] …::store::Index<…>::find(…) const",
            "[.] …::Index<…>::find(…) const",
            "[.] …::Index<…>::find(…) con…",
        ] {
            assert_eq!(shortened(whole, width(name) - 1), shorter);
            name = shorter;
        }
    }

    #[test]
    fn a_traits_method_keeps_its_type_and_its_trait() {
        let name = "<alloc::vec::Vec<T, A> as core::ops::drop::Drop>::drop (inlined)";
        assert_eq!(shortened(name, 41), "<…::Vec<…> as …::Drop>::drop (inlined)");
    }

    #[test]
    fn an_operator_opens_no_list() {
        for (name, bare) in [
            ("a::operator<(a const&)", "a::operator<(…)"),
            ("a::operator>>=(int)", "a::operator>>=(…)"),
            ("a<int>::operator->()", "a<…>::operator->()"),
            ("a::operator()(int)", "a::operator()(…)"),
            ("x::(anonymous namespace)::f(int)", "x::(anonymous namespace)::f(…)"),
            ("call<fn() -> u8>::{{closure}}", "call<…>::{{closure}}"),
        ] {
            assert_eq!(with_lists_to(0, name), bare);
        }
    }

    #[test]
    fn any_text_fits() {
        let (pieces, mut random) = (
            ["<", ">", "(", ")", "::", ":", "operator", "日", "a", " "],
            fastrand::Rng::with_seed(1),
        );
        for _ in 0..2000 {
            let name: String =
                (0..random.usize(..30)).map(|_| pieces[random.usize(..10)]).collect();
            let room = random.usize(8..40);
            assert!(width(&shortened(&name, room)) <= room, "{name} in {room}");
        }
    }
}
