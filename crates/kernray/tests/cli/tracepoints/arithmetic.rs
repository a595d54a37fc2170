//! Random print formats, which must give what the C compiler and its `printf` make of them.

use fastrand::Rng;

use crate::support::*;

const FIELDS: &str = "long long a:8, unsigned long long b:8, int c:4, unsigned int d:4, short e:2, \
                      unsigned char f:1, signed char g:1";
const TYPES: [&str; 6] =
    ["int", "unsigned", "short", "unsigned char", "long long", "unsigned long long"];
const CONSTANTS: [&str; 9] =
    ["0", "1", "7u", "017", "'a'", "0x80000000", "2147483648", "3LL", "~0ULL"];
const OPERATORS: [&str; 14] =
    ["+", "-", "*", "&", "|", "^", "&&", "||", "==", "!=", "<", ">", "<=", ">="];

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Parentheses are left out where nothing undefined can come of it, to try the precedences.
fn expression(random: &mut Rng, depth: u32) -> String {
    if depth == 0 {
        let field = format!("REC->{}", random.char('a'..='g'));
        return if random.u8(..3) == 0 { pick(random, &CONSTANTS).into() } else { field };
    }
    let [a, b] = [(); 2].map(|()| expression(random, depth - 1));
    match random.u8(..9) {
        0 => format!("({}){a}", pick(random, &TYPES)),
        1 => format!("{} {a}", pick(random, &["-", "~", "!"])),
        2 => format!("(({a}) {} (({b}) & 31))", pick(random, &["<<", ">>"])),
        3 => format!("(({a}) {} ((({b}) & 63) + 1))", pick(random, &["/", "%"])),
        4 => format!("({a} ? {b} : {})", expression(random, 0)),
        5 => format!("({a} {} {b})", pick(random, &OPERATORS)),
        _ => format!("{a} {} {b}", pick(random, &OPERATORS)),
    }
}

fn print_format(random: &mut Rng) -> String {
    let (mut format, mut arguments) = (String::new(), String::new());
    for _ in 0..30 {
        let shape = pick(random, &["", "", "#", "+", "08", "-9", "7", ".5", "#012"]);
        let (size, kind) = [("", "int"), ("h", "int"), ("ll", "long long")][random.usize(..3)];
        format += &format!("%{shape}{size}{}|", pick(random, &["d", "u", "x", "X"]));
        arguments += &format!(", ({kind})({})", expression(random, 3));
    }
    format!("\"{format}\"{arguments}")
}

#[test]
fn expressions_and_conversions_mean_what_they_do_in_c() {
    let random = &mut Rng::with_seed(1);
    let formats = [(); 8].map(|()| print_format(random));
    let mut byte = || [0, 0, 0xff, random.u8(..)][random.usize(..4)];
    let payloads = [(); 30].map(|()| [(); 32].map(|()| byte()).to_vec());

    let members: String =
        FIELDS.split(", ").map(|it| format!("{}; ", &it[..it.len() - 2])).collect();
    let loops = formats
        .iter()
        .map(|it| format!("for (REC = all; REC < all + 30; REC++) printf({it}), puts(\"\");\n"));
    let program = format!(
        "#include <stdio.h>\nstruct {{ {members} }} all[30], *REC;\n\
         int main(void) {{ fread(all, 32, 30, fopen(\"payloads\", \"rb\"));\n{} }}",
        loops.collect::<String>()
    );
    let lab = Lab::empty().with("oracle.c", program).with("payloads", payloads.concat());
    Outcome::of(&mut lab.command("cc", "-w -fwrapv -o oracle oracle.c")).success();
    let expected = Outcome::of(&mut lab.command(lab.path("oracle"), "")).success();

    let (target, mut expected) =
        (if cfg!(target_endian = "big") { PPC64 } else { X86_64 }, expected.lines());
    for format in formats {
        let data = super::hits(Linux { target, ..LINUX }, FIELDS, &format, &payloads);
        for line in Lab::new(&data).output("script -F trace").lines() {
            assert_eq!(Some(line), expected.next(), "{format}");
        }
    }
    assert_eq!(expected.next(), None);
}
