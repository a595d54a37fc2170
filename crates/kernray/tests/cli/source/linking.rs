//! What compilers and linkers do to names: discarded, folded, overlaid, stripped and split code.

use std::fs;

use serde_json::Value;

use super::*;

const THUMB_GCC: (&str, &str) = ("arm-none-eabi-gcc", "-mcpu=cortex-m3 -mthumb");
const THUMB_CLANG: (&str, &str) = ("clang", "--target=thumbv7m-none-eabi -fuse-ld=lld");

const FIRMWARE: &str = r#"
#define INLINE static inline __attribute__((always_inline))
#define FOUR(x) x x x x
volatile unsigned port;
INLINE void step(unsigned i) { port = port * 3 + i; }
__attribute__((noinline)) void motor(void) {
    for (unsigned i = 0; i < 3000; i++)
        step(i);
}
INLINE void decoy(unsigned k) { FOUR(FOUR(port = port << 1 ^ k;)) }
void unused(unsigned k) { decoy(k); decoy(k + 1); }
void unused_too(unsigned k) { decoy(k + 2); }
void elsewhere(void);
void reset(void) {
    for (;;) { motor(); step(7); elsewhere(); }
}
"#;

const OTHER_UNIT: &str = r#"
extern volatile unsigned port;
static inline __attribute__((always_inline)) void toggle(void) { port ^= 5; }
void elsewhere(void) { toggle(); port = 1; }
void unused_elsewhere(void) { toggle(); toggle(); toggle(); toggle(); toggle(); toggle(); }
"#;

/// Every other address of each function that has a size.
fn addresses(lab: &Lab, file: &str) -> Vec<u64> {
    let symbols = tool(lab, "llvm-nm", &format!("-Sn {file}"));
    let range = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [start, size, "T" | "t", _] => {
            let [start, size] = [start, size].map(|it| u64::from_str_radix(it, 16).unwrap());
            Some((start & !1..(start & !1) + size).step_by(2))
        }
        _ => None,
    };
    symbols.lines().filter_map(range).flatten().collect()
}

/// The `function:line` of each frame at each address, from a line of JSON for each.
fn frames(json: Vec<Value>, [list, function, line]: [&str; 3]) -> Vec<String> {
    let frame = |it: &Value| {
        format!("{}:{}", it[function].as_str().unwrap(), it[line].as_u64().unwrap_or(0))
    };
    let all = |it: &Value| it[list].as_array().unwrap().iter().map(frame).collect::<Vec<_>>();
    json.iter().map(|it| all(it).join(" ")).collect()
}

fn hexadecimal(addresses: &[u64]) -> String {
    addresses.iter().map(|address| format!(" {address:#x}")).collect()
}

fn by_kernray(lab: &Lab, file: &str, addresses: &[u64]) -> Vec<String> {
    let asked = hexadecimal(addresses);
    let text = lab.run(&format!("symbolize --format json --symbols-from {file} {asked}")).stdout;
    let json = text.lines().map(|line| serde_json::from_str(line).unwrap());
    frames(json.collect(), ["frames", "sym", "line"])
}

fn by_llvm(lab: &Lab, file: &str) -> Vec<String> {
    let asked = hexadecimal(&addresses(lab, file));
    let text = tool(lab, "llvm-symbolizer", &format!("--output-style=JSON --obj={file} {asked}"));
    frames(serde_json::from_str(&text).unwrap(), ["Symbol", "FunctionName", "Line"])
}

fn address(lab: &Lab, file: &str, symbol: &str) -> u64 {
    let symbols = tool(lab, "llvm-nm", file);
    let line = symbols.lines().find(|line| line.ends_with(&format!(" {symbol}"))).unwrap();
    u64::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap() & !1
}

/// The report of a log with one sample at an address.
fn sampled(lab: &Lab, file: &str, address: u64) -> Report {
    lab.write("log", format!("KRAY 0 {address:#x}\n"));
    lab.report(&format!("log --symbols-from {file}"))
}

#[test]
#[ignore = "needs clang and arm-none-eabi-gcc"]
fn a_function_that_gcc_split_and_joined_again_does_not_call_itself() {
    const SOURCE: &str = "#define FOUR(x) x x x x
        volatile int port;
        void send(int n) {
            if (n < 0 || port == 7) return;
            FOUR(FOUR(port = port * n + 1;))
        }
        __attribute__((cold)) void reset(int n) { send(n); send(n + 1); port = 0; }";
    let (lab, (compiler, target)) = (Lab::empty().with("a.c", SOURCE), THUMB_GCC);
    tool(&lab, compiler, &format!("{target} -O2 -g -nostdlib -Wl,-e,reset a.c -o p"));
    let inside = (address(&lab, "p", "send") & !1) + 0x40;
    assert_eq!(by_kernray(&lab, "p", &[inside]), ["send:5 send:3"]);
    sampled(&lab, "p", inside);
    assert_eq!(lab.stacks("log --symbols-from p"), ["kernel;send 1"]);
    assert_line(
        &lab.report("log --symbols-from p --sort srcline").by("srcline").concat(),
        &["a.c:5"],
    );
}

/// Linked high, nothing of the discarded code lies near, so there any tool is right.
#[test]
#[ignore = "needs clang, lld and arm-none-eabi-gcc"]
fn discarded_code_names_nothing() {
    let lab = Lab::empty().with("a.c", FIRMWARE).with("b.c", OTHER_UNIT);
    let tombstone = "-Wl,-z,dead-reloc-in-nonalloc=.debug_*=0xffffffff";
    let mut linkers = vec![(THUMB_GCC, ""), (THUMB_CLANG, ""), (THUMB_CLANG, tombstone)];
    linkers.extend(cfg!(target_arch = "x86_64").then_some((("cc", "-static -fuse-ld=gold"), "")));
    for ((compiler, target), linker) in linkers {
        for (dwarf, gap) in [("-gdwarf-4", 0), ("-gdwarf-5", 0), ("-gdwarf-5", 16)] {
            for (file, base) in [("low", 0), ("high", 0x800_0000)] {
                let text = format!(".text : {{ . += {gap}; *(.text*) }}");
                lab.write("script", format!("SECTIONS {{ . = {base}; {text} . = 0x20000000; }}"));
                let link = "-nostdlib -Wl,--gc-sections,-e,reset,--build-id=none -T script";
                let options = format!("{target} {dwarf} -O2 -ffunction-sections {link} {linker}");
                tool(&lab, compiler, &format!("{options} a.c b.c -o {file}"));
            }
            let low = by_kernray(&lab, "low", &addresses(&lab, "low"));
            assert!(low.contains(&"step:5 motor:8".into()), "{target} {dwarf} {gap}: {low:?}");
            assert_eq!(low, by_llvm(&lab, "high"), "{target} {linker} {dwarf} {gap}");
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs clang"]
fn split_dwarf_gives_what_whole_dwarf_does() {
    // GNU dwp knows only DWARF 4.
    let builds = [
        ("cc", 4, Some("dwp")),
        ("cc", 5, None),
        ("clang", 4, Some("llvm-dwp")),
        ("clang", 5, Some("llvm-dwp")),
    ];
    for (compiler, version, packer) in builds {
        let lab = Lab::empty().with("a.c", FIRMWARE).with("b.c", OTHER_UNIT);
        let build = |options: &str, file: &str| {
            tool(&lab, compiler, &format!("-c -g -gdwarf-{version} {options} a.c b.c"));
            tool(&lab, compiler, &format!("-static -nostdlib -Wl,-e,reset a.o b.o -o {file}"));
        };
        build("-O2", "whole");
        build("-O2 -gsplit-dwarf", "split");
        let (expected, asked) = (by_llvm(&lab, "whole"), addresses(&lab, "split"));
        assert_eq!(by_kernray(&lab, "split", &asked), expected, "{compiler} {version}");

        if let Some(packer) = packer {
            tool(&lab, packer, "a.dwo b.dwo -o home/split.dwp");
        }
        fs::create_dir(lab.path("moved")).unwrap();
        fs::copy(lab.path("split"), lab.path("home/split")).unwrap();
        for file in ["split", "a.dwo", "b.dwo"] {
            fs::rename(lab.path(file), lab.path("moved").join(file)).unwrap();
        }
        build("-O1 -Dport=other_port -gsplit-dwarf", "other");
        assert_eq!(by_kernray(&lab, "moved/split", &asked), expected, "{compiler} {version}");
        if packer.is_some() {
            assert_eq!(by_kernray(&lab, "home/split", &asked), expected, "{compiler} {version}");
            fs::remove_file(lab.path("home/split.dwp")).unwrap();
        }
        let report = sampled(&lab, "home/split", address(&lab, "whole", "motor") + 8);
        assert_eq!(report.names(), ["motor: 1"]);
        assert!(report.fix("partial-debug-info").contains(".dwp"));
    }
}

#[test]
#[ignore = "needs g++"]
fn inlined_functions_carry_their_scope() {
    let source = r#"
        volatile long sink;
        namespace net { namespace { struct Queue { static void push() { sink = 1; } }; } }
        static auto global = [] { sink = 2; };
        __attribute__((noinline)) void parse() {
            [] { sink = 3; }();
            [] { sink = 4; }();
            net::Queue::push();
            global();
        }
        extern "C" void render() { [] { sink = 5; }(); parse(); }
    "#;
    let lab = Lab::empty().with("l.cc", source);
    for options in ["", "-flto", "-gsplit-dwarf"] {
        tool(&lab, "c++", &format!("-O2 -g {options} -static -nostdlib -Wl,-e,render l.cc -o l"));
        let all = by_kernray(&lab, "l", &addresses(&lab, "l"));
        for expected in [
            "parse()::{lambda#1}::operator():6 parse():6",
            "parse()::{lambda#2}::operator():7 parse():7",
            "net::(anonymous namespace)::Queue::push:3 parse():8",
            "{lambda at l.cc:4}::operator():4 parse():9",
            "render::{lambda#1}::operator():11 render:11",
        ] {
            assert!(all.contains(&expected.into()), "{options}: no {expected} in {all:#?}");
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs clang and lld"]
fn folded_functions_are_several_and_aliases_are_one() {
    let twin = |name: &str| {
        format!(
            "extern volatile int port;
             static inline __attribute__((always_inline)) void in_{name}(void) {{ port += 3; }}
             void {name}(void) {{ in_{name}(); }}"
        )
    };
    let main = r#"
        volatile int port;
        void send(void), receive(void);
        void start(void) { send(); receive(); port = 1; }
        void go(void) __attribute__((alias("start")));
    "#;
    let lab = Lab::empty().with("a.c", twin("send")).with("b.c", twin("receive")).with("c.c", main);
    for (compiler, linker) in [("clang", "lld"), ("cc", "gold")] {
        let link = format!("-static -nostdlib -fuse-ld={linker} -Wl,--icf=all,-e,start");
        tool(&lab, compiler, &format!("-O2 -g -ffunction-sections {link} a.c b.c c.c -o p"));
        let [folded, aliased] = ["send", "go"].map(|name| address(&lab, "p", name));
        assert_eq!(folded, address(&lab, "p", "receive"));
        assert_eq!(by_kernray(&lab, "p", &[folded, aliased]), ["receive or send:0", "start:4"]);
        let report = sampled(&lab, "p", folded);
        assert_eq!(report.names(), ["receive or send: 1"]);
        assert!(report.fix("shared-code").contains("--icf=none"));
        assert!(sampled(&lab, "p", aliased).notes().all(|note| note["code"] != "shared-code"));

        tool(&lab, "llvm-objcopy", "--strip-debug p");
        assert!(sampled(&lab, "p", folded).fix("shared-code").contains("-g"));
    }
}

const OVERLAYS: &str = r#"
volatile unsigned port;
#define IN(name) __attribute__((section(name), noinline, long_call))
IN(".first") void erase(void) { for (unsigned i = 0; i < 400000; i++) port = port * 5 + i; }
IN(".second") void transmit(void) { for (unsigned i = 0; i < 400000; i++) port = port / 7 ^ i; }
extern char __load_start_first[], __load_start_second[];
static void load(volatile char *from) {
    for (int i = 0; i < 128; i++) ((volatile char *)0x20001000)[i] = from[i];
}
void reset(void) { for (;;) { RUN } }
__attribute__((section(".vectors"), used)) const void *const vectors[] = {(void *)0x20008000, reset};
"#;

#[test]
#[ignore = "needs QEMU and arm-none-eabi-gcc"]
fn an_overlay_is_told_by_the_code_in_memory() {
    let script = "SECTIONS {
        .text 0 : { *(.vectors) *(.text*) }
        OVERLAY 0x20001000 : AT(0x4000) { first { *(.first) } second { *(.second) } }
        .bss 0x20000000 : { *(.bss*) }
    }";
    let [erase, transmit] =
        ["load(__load_start_first); erase();", "load(__load_start_second); transmit();"];
    let runs = [
        (erase, "erase"),
        (transmit, "transmit"),
        (&[erase, transmit].concat(), "erase or transmit"),
    ];
    for (run, expected) in runs {
        let lab = Lab::empty().with("script", script).with("a.c", OVERLAYS.replace("RUN", run));
        let (compiler, target) = THUMB_GCC;
        tool(&lab, compiler, &format!("{target} -O2 -g -nostdlib -Wl,-e,reset -T script a.c -o p"));
        let qemu = "qemu-system-arm -nic none -M mps2-an385 -display none -serial null -kernel p";
        lab.output(&format!("vm --duration 1 -o p.kray -- {qemu}"));
        let mut names = lab.report("p.kray").counts("sym");
        // It is the longer one, so its end is its own.
        if expected.contains(" or ") {
            names.remove("transmit");
        }
        let overlaid =
            names.keys().filter(|name| name.contains("erase") || name.contains("transmit"));
        assert_eq!(overlaid.collect::<Vec<_>>(), [expected], "{names:?}");

        assert_eq!(by_kernray(&lab, "p", &[0x2000_1008]), ["erase or transmit:0"]);
        let report = sampled(&lab, "p", 0x2000_1008);
        assert_eq!(report.names(), ["erase or transmit: 1"]);
        assert!(report.note("shared-code")["message"].as_str().unwrap().contains("overlays"));
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn a_label_ends_before_stripped_code_and_data() {
    let library = r#"
        volatile int port;
        __attribute__((noinline)) static void hidden(void) { for (int i = 0; i < port; i++) port = i; }
        __attribute__((section(".text.api"))) void api(void) { hidden(); port = 1; }
    "#;
    let x86 = "dec %eax; jz 1f; ret; 1: nop; nop; nop; ret";
    let thumb = ".syntax unified; cmp r0, #0; beq 1f; bx lr; 1: nop; nop; bx lr";
    // The first has unwind tables, and the second loses all of its local symbols.
    for (target, code, stripped) in
        [(ON_X86_64.clang, x86, "library.o"), ("--target=thumbv7m-none-eabi", thumb, "p")]
    {
        let data = ".globl start_of_table, table; .type table, %object; .size table, 16";
        let table = "start_of_table: table: .fill 16, 1, 0x90";
        let assembly = format!("{data}; {table}; .globl label; local: label: {code}\n");
        let lab = Lab::empty().with("start.s", assembly).with("library.c", library);
        tool(&lab, "clang", &format!("{target} -O1 -fno-pic -c start.s library.c"));
        let link = || tool(&lab, "ld.lld", "-e api start.o library.o -o p");
        link();
        let [table, label, hidden] = ["table", "label", "hidden"].map(|it| address(&lab, "p", it));
        tool(&lab, "llvm-objcopy", &format!("--discard-all --strip-symbol=hidden {stripped}"));
        if stripped != "p" {
            link();
        }
        let found = by_kernray(&lab, "p", &[table + 4, label + 6, hidden + 2]);
        assert_eq!(found, ["", "label:0", ""], "{target}");
    }
}

#[test]
fn a_system_call_has_its_native_name() {
    let list = "ffffffff81000000 T __ia32_sys_getpid\nffffffff81000000 T __x64_sys_getpid\n\
                ffffffff81000000 t __do_sys_getpid\nffffffff81000040 T __ia32_sys_read\n\
                ffffffff81000040 t __se_sys_read\nffffffff81000080 T _etext\n";
    let lab = Lab::empty().with("list", list);
    let found = by_kernray(&lab, "list", &[0xffff_ffff_8100_0004, 0xffff_ffff_8100_0044]);
    assert_eq!(found, ["__x64_sys_getpid:0", "__ia32_sys_read:0"]);
}
