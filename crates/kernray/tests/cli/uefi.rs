//! PE/COFF programs, as clang and lld-link build them for UEFI.

use std::fs;

use crate::support::*;

const SOURCE: &str = "
volatile unsigned long long sink;
__attribute__((noinline)) static void spin(int turns) { while (turns--) sink += turns; }
__attribute__((noinline)) void heavy(void) { spin(300000); sink++; }
__attribute__((noinline)) void light(void) { spin(100000); sink++; }
int efi_main(void) {
    for (int round = 0; round < ROUNDS; round++) { heavy(); light(); }
    __asm__ volatile(\"outb %0, $0xf4\" :: \"a\"((char)0));
    return 0;
}";

/// Each way to keep symbols, with the compiler's and the linker's options.
const DWARF: [&str; 2] = ["--target=x86_64-w64-windows-gnu -gdwarf", "/debug:dwarf"];
const PDB: [&str; 2] = ["--target=x86_64-unknown-windows -g -gcodeview", "/debug"];
const MAP: [&str; 2] = ["--target=x86_64-unknown-windows", "/timestamp:7"];

/// Builds `boot.efi`, and beside it the linker's own account of it, `boot.map`.
fn build(lab: &Lab, [compiler, linker]: [&str; 2], rounds: u32) {
    lab.write("boot.c", SOURCE);
    let compile = format!("{compiler} -DROUNDS={rounds} -O1 -c boot.c -o boot.obj");
    Outcome::of(&mut lab.command("clang", &compile)).success();
    let link =
        format!("/subsystem:efi_application /entry:efi_main /map {linker} /out:boot.efi boot.obj");
    Outcome::of(&mut lab.command("lld-link", &link)).success();
}

/// A log with a sample in each function, of an image that was moved by `shift`.
fn log(lab: &Lab, shift: u64) -> String {
    let map = fs::read_to_string(lab.path("boot.map")).unwrap();
    let line = |name| {
        let mut lines = map.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let words = lines.find(|words| words.get(1) == Some(&name)).unwrap();
        format!("KRAY 0 {:x}\n", u64::from_str_radix(words[2], 16).unwrap() + 1 + shift)
    };
    ["spin", "heavy", "light"].map(line).concat()
}

const NAMES: [&str; 3] = ["heavy: 1", "light: 1", "spin: 1"];

#[test]
#[ignore = "needs clang and lld"]
fn names_come_from_dwarf_a_pdb_or_a_map_and_travel_in_a_bundle() {
    for (kind, other) in [(DWARF, "boot.efi"), (PDB, "boot.pdb"), (MAP, "boot.map")] {
        let lab = Lab::empty();
        build(&lab, kind, 1);
        lab.write("still.log", log(&lab, 0));
        lab.write("moved.log", log(&lab, 0x7000));
        if kind != MAP {
            fs::remove_file(lab.path("boot.map")).unwrap();
        }
        assert_eq!(
            lab.report(&format!("still.log --symbols-from {other}")).names(),
            NAMES,
            "{other}"
        );
        lab.output("bundle moved.log --symbols-from boot.efi@0x140007000");
        fs::remove_file(lab.path(other)).unwrap();
        assert_eq!(lab.report("moved.log.bundle").names(), NAMES, "{other}");
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_nul_in_one_name_of_a_map_leaves_the_others() {
    let lab = Lab::empty();
    build(&lab, MAP, 1);
    lab.write("profile.log", log(&lab, 0));
    let map = fs::read_to_string(lab.path("boot.map")).unwrap();
    lab.write("boot.map", map.replace("light", "li\0ht"));
    let report = lab.report("profile.log --symbols-from boot.efi");
    assert_eq!(report.names(), ["heavy: 1", "li\u{fffd}ht: 1", "spin: 1"]);
}

#[test]
#[ignore = "needs clang and lld"]
fn dwarf_gives_lines() {
    let lab = Lab::empty();
    build(&lab, DWARF, 1);
    lab.write("profile.log", log(&lab, 0));
    let report = lab.report("profile.log --symbols-from boot.efi --sort sym,srcline");
    assert_line(&report.by("sym,srcline").join("\n"), &["heavy", "boot.c:4"]);
}

#[test]
#[ignore = "needs clang and lld"]
fn the_pdb_or_map_of_another_build_is_not_used() {
    for (kind, later, file) in [(PDB, PDB, "boot.pdb"), (MAP, [MAP[0], "/timestamp:8"], "boot.map")]
    {
        let lab = Lab::empty();
        build(&lab, kind, 1);
        let stale = fs::read(lab.path(file)).unwrap();
        build(&lab, later, 2);
        lab.write("profile.log", log(&lab, 0));
        fs::remove_file(lab.path("boot.map")).unwrap();
        lab.write(file, stale);
        let report = lab.report("profile.log --symbols-from boot.efi");
        assert_eq!(report.unnamed(), 3, "{file}");
        assert!(report.note("stripped")["message"].as_str().unwrap().contains("PDB or map"));
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs QEMU, OVMF, clang and lld"]
    fn a_program_under_ovmf_is_placed_named_and_unwound() {
        let lab = Lab::empty();
        build(&lab, PDB, 1500);
        lab.write("disk/EFI/BOOT/BOOTX64.EFI", fs::read(lab.path("boot.efi")).unwrap());
        lab.run(
            "vm --method gdb -F 300 --symbols-from boot.efi -- qemu-system-x86_64 -accel tcg \
             -nic none -display none -serial null -bios /usr/share/ovmf/OVMF.fd \
             -device isa-debug-exit,iobase=0xf4 -drive format=raw,file=fat:rw:disk",
        );
        for file in ["boot.efi", "boot.pdb", "boot.map"] {
            fs::remove_file(lab.path(file)).unwrap();
        }
        let stacks = Stacks::of(&lab, "");
        let [heavy, light] =
            ["heavy", "light"].map(|it| stacks.ending_in(&format!("efi_main;{it};spin")));
        assert_eq!(heavy + light, stacks.ending_in("spin"), "{stacks:#?}");
        assert_rough_share(heavy, heavy + light, 0.75);
    }
}
