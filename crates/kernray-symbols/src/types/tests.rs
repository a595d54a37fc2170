//! A compiler lays out and fills some variables, and expressions must find what it put there.

use std::process::Command;

use kernray_model::unwind::{Memory, Registers, StackEnd};
use kernray_model::{RuntimeAddress, Shift};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

const SOURCE: &str = r#"
    #include <stddef.h>
    struct cell {
        short tag;
        union {
            struct { long whole; unsigned low : 3; int middle : 9; unsigned high : 20; };
            char raw[16];
        };
    };
    typedef volatile struct task task_t;
    struct task {
        char name[8];
        const char *title;
        struct cell grid[2][3];
        enum state { READY, BLOCKED = 7 } state;
        task_t *next;
    };
    extern struct task tasks[];
    struct task tasks[2] = {
        {"first", "the first", .next = tasks + 1},
        {"second", .grid[1][2] = {.whole = 99, .low = 5, .middle = -7, .high = 0xabcde}, BLOCKED},
    };
    task_t *current = tasks;
    void *opaque = tasks + 1;
    int none = -1, chosen = 1;
    int offset = offsetof(struct task, grid[1][2].whole), size = sizeof(struct task);
    void _start(void) {}
"#;

fn compiled(compiler: &str) -> CodeImage {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kernel.c"), SOURCE).unwrap();
    let mut words = compiler.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["-nostdlib", "-static", "-fno-pic", "-o", "kernel", "kernel.c"]);
    assert!(command.current_dir(&folder).status().unwrap().success());
    CodeImage::open(&folder.path().join("kernel")).unwrap()
}

struct Loaded<'a>(&'a CodeImage);

impl Memory for Loaded<'_> {
    fn read(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd> {
        let bytes = self.0.bytes(LinkAddress(address.0), buffer.len() as u64);
        let bytes = bytes.filter(|it| it.len() == buffer.len()).ok_or(StackEnd::Unreadable)?;
        buffer.copy_from_slice(&bytes);
        Ok(())
    }
}

/// A string gives its first byte. The stack pointer is 17 bytes into the second task.
fn evaluate(image: &CodeImage, types: &Types, text: &str) -> Result<Option<i64>, String> {
    let address_of = |name: &str| image.elves().find_map(|it| it.data_symbol(name.as_bytes()));
    let arch = image.arch().unwrap();
    let mut registers = Registers::new(arch, RuntimeAddress(0));
    let second = address_of("tasks").unwrap_or_default().0 + types.size_of("task").unwrap_or(0);
    registers.set(arch.cpu().unwrap().roles.stack, second + 17);
    let (registers, memory) = (Some(&registers), &mut Loaded(image));
    let context = &mut Context { cpu: 1, registers, shift: Shift::NONE, memory };
    Ok(match Expression::compile(text, &Scope { types, arch, address_of: &address_of })? {
        Expression::Number(term) | Expression::Pointer(term) => {
            term.evaluate(context).map(|it| it as i64)
        }
        Expression::Text { address, .. } => address
            .evaluate(context)
            .and_then(|at| Some(image.bytes(LinkAddress(at), 1)?[0].into())),
    })
}

fn check(compiler: &str) {
    let image = compiled(compiler);
    let types = Types::of(&image).unwrap();
    let value = |text| evaluate(&image, &types, text).unwrap();
    for (text, expected) in [
        ("current->name", Some(b'f'.into())),
        ("current->title", Some(b't'.into())),
        ("current->next->name[1]", Some(b'e'.into())),
        ("tasks[$cpu].grid[1][2].whole", Some(99)),
        ("tasks[chosen].grid[1][2].low", Some(5)),
        ("(tasks + 1)->grid[$cpu][$cpu + 1].middle", Some(-7)),
        ("(*current).next->grid[1][2].high & ~0xff", Some(0xabc00)),
        ("((task_t *)opaque)->state", Some(7)),
        ("(*(struct task **)&opaque)->state - BLOCKED", Some(0)),
        ("((struct task *)($sp - 17))->name", Some(b's'.into())),
        ("none", Some(-1)),
        ("tasks[0].grid[none][0].tag", None),
        ("tasks[0].grid[0][3].tag", None),
        ("current->next->next->state", None),
    ] {
        assert_eq!(value(text), expected, "{text}, by {compiler}");
    }
    let field = types.field("task.grid[1][2].whole").unwrap();
    assert_eq!(Some(field.offset as i64), value("offset"));
    assert_eq!(types.size_of("task").map(|it| it as i64), value("size"));
    assert_eq!(types.field("task.grid.whole"), None);
}

#[test]
#[cfg(target_os = "linux")]
fn every_version_of_dwarf_gives_the_compilers_layout() {
    ["cc -gdwarf-2", "cc -gdwarf-4", "cc -gdwarf-5"].into_iter().for_each(check);
}

#[test]
#[ignore = "needs clang and lld"]
fn so_do_other_machines_and_link_time_optimisation() {
    for options in ["--target=armv7a-none-eabi -g", "--target=aarch64_be-linux-gnu -gdwarf-3"] {
        check(&format!("clang -ffreestanding -fuse-ld=lld {options}"));
    }
    check("cc -g -flto -fno-toplevel-reorder -rdynamic");
}

#[test]
#[ignore = "needs clang"]
fn btf_agrees_with_the_dwarf_of_the_same_compilation() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kernel.c"), SOURCE).unwrap();
    for target in ["--target=bpfel", "--target=bpfeb"] {
        let mut clang = Command::new("clang");
        clang.args([target, "-g", "-ffreestanding", "-c", "kernel.c"]).current_dir(&folder);
        assert!(clang.status().unwrap().success());
        let object = CodeImage::open(&folder.path().join("kernel.o")).unwrap();
        let elf = object.elves().next().unwrap();
        let btf = Types::from_btf(elf.data(elf.section(".BTF").unwrap()).unwrap()).unwrap();
        let machine = if target.ends_with('l') { "aarch64" } else { "aarch64_be" };
        let dwarf =
            compiled(&format!("clang -g -ffreestanding -fuse-ld=lld --target={machine}-linux-gnu"));
        let dwarf = Types::from_dwarf(&dwarf).unwrap();
        for path in
            ["task.name", "task.title", "task.next", "cell.middle", "cell.high", "cell.raw[3]"]
        {
            assert_eq!(btf.field(path).unwrap(), dwarf.field(path).unwrap(), "{path}");
        }
        assert_eq!(
            (btf.size_of("task"), btf.constant("BLOCKED")),
            (dwarf.size_of("task"), Some(7))
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn any_sequence_of_tokens_is_evaluated_or_refused() {
    let image = compiled("cc -g");
    let types = Types::of(&image).unwrap();
    let tokens = "tasks current opaque next grid name task_t struct task $cpu $sp 1 0x7fffffffffffffff \
                  ( ) [ ] . -> * & ~ + - é";
    let tokens =
        prop::collection::vec(prop::sample::select(Vec::from_iter(tokens.split(' '))), 0..12);
    let config = Config {
        rng_seed: RngSeed::Fixed(1),
        cases: 2000,
        failure_persistence: None,
        ..Config::default()
    };
    let test = |tokens: Vec<&str>| {
        let is_balanced = tokens.iter().filter(|it| "([".contains(**it)).count()
            == tokens.iter().filter(|it| ")]".contains(**it)).count();
        prop_assert!(evaluate(&image, &types, &tokens.join(" ")).is_err() || is_balanced);
        Ok(())
    };
    TestRunner::new(config).run(&tokens, test).unwrap();
}

#[test]
#[cfg(target_os = "linux")]
fn rust_has_paths_options_and_string_slices() {
    const SOURCE: &str = r#"
        pub struct Task { id: u16, name: &'static str }
        mod sched {
            pub static CURRENT: Option<&super::Task> = Some(&super::Task { id: 5, name: "shell" });
        }
        mod other {
            pub static CURRENT: Option<&super::Task> = None;
        }
        fn main() {
            std::hint::black_box([&sched::CURRENT, &other::CURRENT].map(|it| it.map(|it| (it.id, it.name))));
        }
    "#;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kernel.rs"), SOURCE).unwrap();
    let mut rustc = Command::new("rustc");
    rustc.args(["-g", "-Crelocation-model=static", "--edition=2021", "kernel.rs"]);
    assert!(rustc.current_dir(&folder).status().unwrap().success());
    let image = CodeImage::open(&folder.path().join("kernel")).unwrap();
    let types = Types::of(&image).unwrap();
    let value = |text| evaluate(&image, &types, text).unwrap();
    assert_eq!(value("kernel::sched::CURRENT.Some.__0->name"), Some(b's'.into()));
    assert_eq!(value("kernel::sched::CURRENT.Some.__0->id"), Some(5));
    assert_eq!(value("kernel::other::CURRENT.Some.__0->id"), None);
}
