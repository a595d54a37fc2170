//! `kernray symtab`, held to what `nm` says of the same file.

use std::fs;

use kernray_probe::Symtab;

use crate::support::{Lab, Outcome, assert_line};

const SOURCE: &str = r#"
    static int __attribute__((noinline)) hidden(int x) { return x * x + 3; }
    int receive(int x) __asm__("_ZN3net2rxEi");
    int receive(int x) { return hidden(x) + 1; }
    int table[100] = {1};
    void _start(void) { for (;;) table[1] = receive(table[0]); }
"#;

/// With the program as `kernel.elf`, and this between its code and its data.
fn linked(room: &str) -> Lab {
    let script = format!(
        "SECTIONS {{ . = 0x100000; .text : {{ *(.text*) }} {room} .data : {{ *(.data*) }} }}"
    );
    let lab = Lab::empty().with("kernel.c", SOURCE).with("link.ld", script);
    let link = "-O1 -nostdlib -static -Wl,-T,link.ld kernel.c -o kernel.elf";
    Outcome::of(&mut lab.command("cc", link)).success();
    lab
}

fn room(bytes: usize) -> String {
    format!(".kernray_symtab : {{ symtab_start = .; BYTE(0) . += {bytes}; symtab_end = .; }}")
}

fn nm(lab: &Lab) -> String {
    Outcome::of(&mut lab.command("nm", "--print-size --demangle kernel.elf")).success()
}

#[test]
fn embedding_names_each_function_and_moves_nothing() {
    let lab = linked(&room(1000));
    let before = nm(&lab);
    for _again in 0..2 {
        assert_line(
            &lab.run("symtab --embed kernel.elf").stderr,
            &["embedded 3 functions", "room for 1001"],
        );
    }
    assert_eq!(nm(&lab), before);

    let extract = "-O binary --only-section .kernray_symtab kernel.elf embedded";
    Outcome::of(&mut lab.command("objcopy", extract)).success();
    lab.output("symtab kernel.elf -o table");
    let [embedded, table] = ["embedded", "table"].map(|name| fs::read(lab.path(name)).unwrap());
    assert!(embedded.starts_with(&table));

    let (symtab, mut functions) = (Symtab::new(&embedded).unwrap(), Vec::new());
    for line in before.lines() {
        let [start, size, kind, name] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        let [start, size] = [start, size].map(|hex| usize::from_str_radix(hex, 16).unwrap());
        let found = [start, start + size - 1].map(|at| symtab.function_at(at).map(|it| it.name));
        assert_eq!(found, [kind.eq_ignore_ascii_case("t").then_some(name); 2]);
        functions.extend(found[0]);
    }
    functions.sort();
    assert_eq!(functions, ["_start", "hidden", "net::rx(int)"]);
}

#[test]
fn what_cannot_be_done_leaves_the_kernel_alone_and_says_how_to_go_on() {
    let (cramped, roomless) = (linked(&room(20)), linked(""));
    Outcome::of(&mut roomless.command("cc", "-c kernel.c")).success();
    Outcome::of(&mut roomless.command("objcopy", "--strip-all kernel.elf stripped.elf")).success();
    for (lab, arguments, status, words) in [
        (&cramped, "--embed kernel.elf", 1, ["has 21", "make that 1K"]),
        (
            &roomless,
            "--embed kernel.elf",
            1,
            ["kernel.elf has no .kernray_symtab", "BYTE(0) . += 1K"],
        ),
        (&roomless, "kernel.elf -o kernel.elf", 2, ["the input itself", "--embed"]),
        (&roomless, "kernel.o -o table", 1, ["kernel.o", "the linked kernel"]),
        (&roomless, "stripped.elf -o table", 1, ["stripped.elf", "before it is stripped"]),
        (&roomless, "missing.elf -o table", 2, ["missing.elf", "no such file"]),
        (&roomless, "kernel.elf", 2, ["--embed", "--output"]),
    ] {
        let before = fs::read(lab.path("kernel.elf")).unwrap();
        let outcome = lab.run(&format!("symtab {arguments}"));
        assert_line(&outcome.stderr, &words);
        assert_eq!(outcome.status, Some(status), "{arguments}");
        assert!(fs::read(lab.path("kernel.elf")).unwrap() == before && !lab.path("table").exists());
    }
}
