//! Programs of known call graph, built in many ways and sampled at any instruction: no decoy may be
//! named, and every edge of every stack must be real.

mod program;

use fastrand::Rng;

use self::program::{Program, TWINS};
use crate::support::*;

/// The prefix of GCC's and GNU ld's names, and GCC's options.
type Gnu = (&'static str, &'static str);

/// Each machine with its options for Clang, and its GNU tools if the tests have them.
const MACHINES: [(Board, &str, Option<Gnu>); 6] = [
    (
        Board::X86_64,
        "--target=x86_64-none-elf -mgeneral-regs-only -mno-red-zone",
        Some(("x86_64-linux-gnu", "-mgeneral-regs-only -mno-red-zone")),
    ),
    (
        Board::I386,
        "--target=i386-none-elf -mgeneral-regs-only",
        Some(("x86_64-linux-gnu", "-m32 -mgeneral-regs-only")),
    ),
    (Board::ARM64, "--target=aarch64-none-elf -mgeneral-regs-only -mstrict-align", None),
    (
        Board::ARM,
        "--target=armv7a-none-eabi -mfloat-abi=soft",
        Some(("arm-none-eabi", "-marm -mcpu=cortex-a15")),
    ),
    (
        Board::CORTEX_M,
        "--target=thumbv7m-none-eabi",
        Some(("arm-none-eabi", "-mthumb -mcpu=cortex-m3")),
    ),
    (
        Board::RISCV64,
        "--target=riscv64-none-elf -march=rv64imac -mcmodel=medany -mno-relax",
        Some(("riscv64-linux-gnu", "-march=rv64imac -mabi=lp64 -mcmodel=medany -mno-relax")),
    ),
];

/// What an unwinder has to go by. Without DWARF an inlined function would leave no frame.
const AIDS: [&str; 4] = [
    "-g -fomit-frame-pointer",
    "-g -fno-omit-frame-pointer",
    "-fno-inline -fno-omit-frame-pointer",
    NO_AID,
];
const NO_AID: &str = "-fno-inline -fomit-frame-pointer";

#[derive(Debug, Default)]
struct Totals {
    samples: u64,
    /// Of those from builds with unwind tables or frame pointers.
    aided: u64,
    incomplete: u64,
    /// Samples in functions that the linker folded.
    folded: u64,
    /// Builds that were linked in the higher half.
    high: u64,
    wrong: Vec<String>,
}

/// Builds `kernel.elf` in a random way, and returns the options.
fn build(lab: &Lab, machine: usize, random: &mut Rng) -> String {
    let (board, for_clang, gnu) = MACHINES[machine];
    let mut options = format!(
        "-O{} {} -ffreestanding -fno-pic -fno-stack-protector -fno-asynchronous-unwind-tables",
        ["0", "1", "2", "3", "s"][random.usize(..5)],
        AIDS[random.usize(..AIDS.len())]
    );
    let mut link = String::new();
    let is_high = board.name == "x86_64" && random.bool();
    if is_high {
        options += " -mcmodel=kernel";
        link += " -mcmodel=kernel";
    }
    if random.bool() {
        options += " -ffunction-sections";
        link += " -Wl,--gc-sections";
    }
    let (compiler, has_lto) = (gnu.filter(|_| random.bool()), random.usize(..4) == 0);
    // What GCC folds by itself leaves only aliases, as the manual says.
    options += if compiler.is_some() { " -fno-ipa-icf" } else { "" };
    let (compiler, options) = match compiler {
        // GCC's own link-time optimiser makes an object that any linker takes.
        Some((system, flags)) if has_lto => (
            format!("{system}-gcc"),
            format!("{flags} {options} -flto -r -nostdlib -flinker-output=nolto-rel"),
        ),
        Some((system, flags)) => (format!("{system}-gcc"), format!("{flags} {options} -c")),
        None => (
            "clang".into(),
            format!("{for_clang} {options} -c{}", if has_lto { " -flto" } else { "" }),
        ),
    };
    Outcome::of(&mut lab.command(&compiler, &format!("{options} program.c -o program.o")))
        .success();
    match gnu.filter(|_| (compiler != "clang" || !has_lto) && random.bool()) {
        // For a PC, Clang leaves linking to GCC.
        Some(("x86_64-linux-gnu", _)) => link += " -fuse-ld=bfd",
        Some((system, _)) => link += &format!(" --ld-path=/usr/bin/{system}-ld"),
        None if options.contains("-ffunction-sections") => link += " -Wl,--icf=all",
        None => {}
    }
    let built = lab.path(&format!("{}-generated.elf", board.name));
    let mut make = lab.command("make", "-C");
    make.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../guests")).arg(&built);
    make.args(is_high.then_some("LAYOUT=high.ld"));
    make.arg(format!("OUT={}", lab.path("").display().to_string().trim_end_matches('/')));
    Outcome::of(make.arg(format!("WORKLOAD={}{link}", lab.path("program.o").display()))).success();
    std::fs::rename(built, lab.path("kernel.elf")).unwrap();
    format!("{compiler} {options}{link}")
}

fn run(seed: u64, calls: u32, totals: &mut Totals) {
    let (random, machine) = (&mut Rng::with_seed(seed), seed as usize % MACHINES.len());
    let program = Program::new(random, calls);
    let lab = Lab::empty().with("program.c", &program.source);
    let options = build(&lab, machine, random);
    lab.output(&format!("vm --method plugin -F 100000 -- {}", MACHINES[machine].0.qemu_10()));
    // Without DWARF nothing tells folded functions from aliases, and a note must say so.
    let is_doubted =
        !options.contains("-g ") && lab.report("").notes().any(|it| it["code"] == "shared-code");
    let either = TWINS.join(" or ");
    totals.high += u64::from(options.contains("-mcmodel=kernel"));
    for (stack, count) in Stacks::of(&lab, "").0 {
        // The first frame is the command. A clone has a suffix.
        let frames = stack.split(';').skip(2).filter(|frame| !frame.is_empty());
        let frames: Vec<_> = frames.filter_map(|frame| frame.split('.').next()).collect();
        let as_meant = |it| if is_doubted && TWINS.contains(&it) { &*either } else { it };
        let frames: Vec<_> = frames.into_iter().map(as_meant).collect();
        if !stack.contains(";firmware;") && frames != ["[unknown]"] {
            let is_real = frames.windows(2).all(|edge| program.is_edge(edge[0], edge[1]));
            if !is_real || stack.contains("decoy") || stack.contains('[') {
                totals.wrong.push(format!("seed {seed}, {options}: {stack} {count}"));
            }
            totals.samples += count;
            totals.folded += if frames.contains(&&*either) { count } else { 0 };
            if !options.contains(NO_AID) {
                totals.aided += count;
                totals.incomplete += if frames[0] == "_start" { 0 } else { count };
            }
        }
    }
}

#[track_caller]
fn check(seeds: std::ops::Range<u64>, calls: u32, least_samples: u64) -> Totals {
    let mut totals = Totals::default();
    seeds.for_each(|seed| run(seed, calls, &mut totals));
    let Totals { samples, aided, incomplete, ref wrong, .. } = totals;
    println!(
        "{samples} samples, {} in folded code; {} builds linked high",
        totals.folded, totals.high
    );
    println!("{incomplete} of {aided} stacks with tables or frame pointers are incomplete");
    assert!(
        wrong.is_empty(),
        "{} wrong stacks, such as {:#?}",
        wrong.len(),
        &wrong[..wrong.len().min(5)]
    );
    assert!(samples >= least_samples && 100 * incomplete <= aided);
    totals
}

#[test]
#[ignore = "needs QEMU 10, clang, lld and GCC for ARM and RISC-V"]
fn one_build_for_each_machine() {
    check(0..6, 400_000, 6000);
}

mod slow {
    #[test]
    #[ignore = "needs QEMU 10, clang, lld and GCC for ARM and RISC-V"]
    fn a_million_samples() {
        let totals = super::check(6..126, 1_200_000, 1_000_000);
        assert!(totals.folded > 0 && totals.high > 0);
    }
}
