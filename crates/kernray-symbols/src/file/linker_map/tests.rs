use std::fs;
use std::process::Command;

use object::{Object, ObjectSymbol};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const GNU: &str = "
Discarded input sections

 .text.unused   0x00000000       0x10 main.o

Memory Configuration

Name             Origin             Length             Attributes
FLASH            0x00000000         0x00040000         xr

Linker script and memory map

LOAD main.o
                0x00000020                STACK_SIZE = 0x20

.text           0x00000000       0x94
 *(.text.boot)
 .text.boot     0x00000000       0x10 start.o
 *(.text .text.*)
                0x00000010                _stext = .
 .text          0x00000010       0x20 libc.a(str.o)
                                 0x24 (size before relaxing)
                0x00000014                strlen
                0x00000020                strcpy
 .text.helper   0x00000030        0xe main.o
 *fill*         0x0000003e        0x2 
 .text.unlikely.helper
                0x00000040        0x4 main.o
 .text.unlikely.die
                0x00000044        0x4 main.o
 .text.unlikely
                0x00000048        0x8 other.o
 .text.startup.main
                0x00000050       0x10 main.o
                0x00000050                main
 .text._ZN1SaSERKS_
                0x00000060       0x20 s.o
                0x00000060                S::operator=(S const&)
                0x00000080                . = ALIGN (0x4)
                0x00000080                PROVIDE (etext = .)
                [!provide]                PROVIDE (unused = .)
                0x00000080        0x4 LONG 0x5
 .rodata.text   0x00000084       0x10 main.o
                0x00000084                text
                0x00000001                ASSERT ((. < 0x1000), too big)

.a_long_name_for_data
                0x00000094        0x8 load address 0x00004000
                0x00000094                _sdata = .
 .data          0x00000094        0x8 main.o
                0x00000094                counter
OUTPUT(a.out elf32-littlearm)

Cross Reference Table

main                                              main.o
";

const LLD: &str = "     VMA      LMA     Size Align Out     In      Symbol
    1000        0        0     1 _stext = .
    1000     1000       30     4 .text
    1000     1000       30     4         lib.a(t.o):(.text)
    1000     1000        0     1                 $t.0
    1001     1001        0     1                 reset
    1011     1011        4     1                 S::operator==(S const&) const
    1019     1019       10     1                 main
    1020     1020        0     1                 retry
    1028     1028        0     1                 $d
    1030     1030        0     1         PROVIDE ( etext = . )
    1030     1030        0     1 STACK_SIZE = 0x20
    1030     1030        2     1 .data
    1030     1030        2     1         t.o:(.data)
    1031     1031        1     1                 flag
";

fn rows(symbols: &[MapSymbol]) -> Vec<(u64, u64, &str, bool, bool)> {
    symbols.iter().map(|it| (it.address, it.size, &*it.name, it.is_code, it.exact)).collect()
}

#[test]
fn reads_gnu_maps() {
    let expected = [
        (0x00, 0x10, "boot", true, false),
        (0x10, 0, "_stext", true, true),
        (0x14, 0xc, "strlen", true, false),
        (0x20, 0x10, "strcpy", true, false),
        (0x20, 0, "STACK_SIZE", false, true),
        (0x30, 0xe, "helper", true, true),
        (0x40, 4, "helper.cold", true, true),
        (0x44, 4, "die", true, true),
        (0x50, 0x10, "main", true, true),
        (0x60, 0x20, "S::operator=(S const&)", true, true),
        (0x80, 0, "etext", true, true),
        (0x84, 0x10, "text", false, false),
        (0x94, 8, "counter", false, false),
        (0x94, 0, "_sdata", false, true),
    ];
    assert_eq!(rows(&parse(GNU)), expected);
    assert_eq!(rows(&parse(&GNU.replace('\n', "\r\n"))), expected);
}

#[test]
fn reads_lld_maps() {
    let expected = [
        (0x1000, 0x10, "reset", true, true),
        (0x1000, 0, "_stext", true, true),
        (0x1010, 4, "S::operator==(S const&) const", true, true),
        (0x1018, 0x10, "main", true, true),
        (0x1020, 0, "retry", true, true),
        (0x1030, 0, "etext", true, true),
        (0x1031, 1, "flag", false, true),
    ];
    assert_eq!(rows(&parse(LLD)), expected);
    assert_eq!(rows(&parse(&LLD.replace('\n', "\r\n"))), expected);
}

#[test]
fn odd_addresses_stay_odd_without_thumb_code() {
    let symbols = parse(&LLD.replace("$t.0", "$x.0"));
    assert!(rows(&symbols).contains(&(0x1019, 0x10, "main", true, true)));
}

#[test]
fn tells_maps_from_symbol_lists() {
    assert!(looks_like(GNU) && looks_like(LLD));
    assert!(looks_like("Archive member included to satisfy reference by file (symbol)\r\n"));
    assert!(!looks_like("ffffffff81000000 T _text\n") && !looks_like(""));
}

/// Links a small program, and gives its map's symbols and the linker's own symbol table.
fn link(compiler: &str, flags: &[&str]) -> (Vec<MapSymbol>, Vec<(String, u64, u64)>) {
    const SOURCE: &str = "
        int counter = 1;
        int first(int x) { return x + counter; }
        static int a_static_function(int x) { return x * counter; }
        void _start(void) { for (;;) counter = first(1) + a_static_function(2); }";
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.c"), SOURCE).unwrap();
    let mut command = Command::new(compiler);
    command.args(["-nostdlib", "-static", "-Wl,-Map=a.map", "-o", "a.elf", "a.c"]).args(flags);
    assert!(command.env("LC_ALL", "C").current_dir(&folder).status().unwrap().success());

    let map = fs::read_to_string(folder.path().join("a.map")).unwrap();
    assert!(looks_like(&map));
    let elf = fs::read(folder.path().join("a.elf")).unwrap();
    let elf = object::File::parse(&*elf).unwrap();
    let mask = if elf.architecture() == object::Architecture::Arm { !1 } else { !0 };
    let functions = ["first", "a_static_function", "_start"].map(|name| {
        let symbol = elf.symbol_by_name(name).unwrap();
        (name.to_owned(), symbol.address() & mask, symbol.size())
    });
    (parse(&map), functions.into())
}

fn assert_all_exact(compiler: &str, flags: &[&str]) {
    let (symbols, functions) = link(compiler, flags);
    for (name, address, size) in functions {
        assert!(rows(&symbols).contains(&(address, size, &name, true, true)), "{name} {flags:?}");
    }
    assert!(symbols.iter().any(|symbol| symbol.name == "counter" && !symbol.is_code));
    assert!(symbols.iter().all(|symbol| !symbol.name.starts_with(['$', '.'])));
}

#[test]
fn function_sections_name_static_functions() {
    assert_all_exact("cc", &["-ffunction-sections"]);
}

#[test]
fn a_span_that_hides_a_static_function_is_not_exact() {
    let (symbols, functions) = link("cc", &[]);
    let (_, hidden, _) = functions[1];
    let covering = symbols.iter().filter(|it| (it.address..it.address + it.size).contains(&hidden));
    assert_eq!(covering.map(|symbol| symbol.exact).collect::<Vec<_>>(), [false]);
}

#[test]
#[ignore = "needs clang and lld"]
fn lld_maps_agree_with_the_symbol_table() {
    for target in ["x86_64", "i686", "aarch64", "riscv64", "thumbv7m"] {
        let target = format!("--target={target}-linux-gnu");
        assert_all_exact("clang", &[&target, "-fuse-ld=lld", "-mno-relax", "-w"]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_maps_give_ordered_named_symbols(
        map in prop::sample::select(&[GNU, LLD][..]),
        at: prop::sample::Index,
        cut in 0..40usize,
        junk in prop::sample::select(&["", "\n", "é", "\u{a0}", "ffffffffffffffff", " = "][..]),
    ) {
        let at = at.index(map.len());
        let symbols = parse(&[&map[..at], junk, map.get(at + cut..).unwrap_or_default()].concat());
        prop_assert!(symbols.is_sorted_by_key(|symbol| symbol.address));
        prop_assert!(symbols.iter().all(|symbol| !symbol.name.is_empty()));
    }
}
