//! Fits a C++ or Rust name into a column, giving up first what says least.

use std::borrow::Cow;

use super::grid::{elided, width};

/// Argument lists go first, from the innermost out; then the return type, leading namespaces and
/// the class; and only then the end. A row's indentation and its mark, such as `[k]`, stay.
pub fn shortened(text: &str, room: usize) -> Cow<'_, str> {
    if width(text) <= room {
        return text.into();
    }
    let name = match text.trim_start() {
        marked if matches!(marked.as_bytes(), [b'[', _, b']', b' ', ..]) => &marked[4..],
        name => name,
    };
    let lead = &text[..text.len() - name.len()];
    let bare = with_lists_to(0, name);
    let path = without_return_type(&bare);
    let nested = [3, 2, 1, 0].into_iter().map(|depth| with_lists_to(depth, name));
    let qualified = [usize::MAX, 3, 2, 1].into_iter().map(|parts| with_paths_of(parts, path));
    let fitting = nested.chain(qualified).find(|name| lead.len() + width(name) <= room);
    let name = fitting.as_deref().unwrap_or_else(|| unqualified(path));
    elided(&format!("{lead}{name}"), room).into_owned().into()
}

/// The places of `separator` that lie in no brackets and before any operator's name.
fn outside<'a>(name: &'a str, separator: &'a str) -> impl Iterator<Item = usize> {
    let (end, mut depth) = (name.find("operator").unwrap_or(name.len()), 0_usize);
    name[..end].char_indices().filter_map(move |(at, c)| {
        match c {
            '<' | '(' | '{' | '[' => depth += 1,
            '>' | ')' | '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        (depth == 0 && name[at..].starts_with(separator)).then_some(at)
    })
}

/// Only a name with parameters has one. Its lists must be empty.
fn without_return_type(name: &str) -> &str {
    let parameters = ["(…)", "()"].iter().filter_map(|list| name.find(list)).min();
    let head = &name[..parameters.unwrap_or(0)];
    outside(head, " ").last().map_or(name, |space| &name[space + 1..])
}

/// A closure, or an instance of a generic function, keeps the name before it.
fn unqualified(name: &str) -> &str {
    let parts = outside(name, "::").map(|at| &name[at + 2..]);
    parts.filter(|rest| rest.starts_with(|c| is_word(c) || c == '~')).last().unwrap_or(name)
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
            "[.] find(…) const",
            "[.] find(…) con…",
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
    fn the_functions_own_name_goes_last() {
        for (name, room, short) in [
            (
                "unsigned int& std::vector<int>::emplace<int>(int)",
                30,
                "std::vector<…>::emplace<…>(…)",
            ),
            ("void (anonymous namespace)::sort<int>(int)", 12, "sort<…>(…)"),
            ("void* arena::Pool::operator new(unsigned long)", 16, "operator new(…)"),
            ("kernel::sched::run::{{closure}}", 17, "run::{{closure}}"),
            ("[unnamed: no-symbols] in a.so", 12, "[unnamed: n…"),
        ] {
            assert_eq!(shortened(name, room), short);
        }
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
