//! A random C program whose call graph is known. `f0` and so on run, and no `decoy` ever does.

use std::collections::BTreeSet;

use fastrand::Rng;

const FUNCTIONS: usize = 24;
/// The even functions call the first, and the odd ones the second.
pub const TWINS: [&str; 2] = ["twin_a", "twin_b"];

pub struct Program {
    pub source: String,
    /// For each function: those that it calls, and the one that it calls last of all.
    calls: Vec<(BTreeSet<usize>, Option<usize>)>,
}

impl Program {
    /// It powers off after about so many `calls`.
    pub fn new(random: &mut Rng, calls: u32) -> Self {
        let mut program =
            Self { source: String::new(), calls: vec![Default::default(); FUNCTIONS] };
        program.source = format!(
            "typedef unsigned (*function)(unsigned);\nvoid power_off(void);\n\
             volatile unsigned sink, never, turns[{FUNCTIONS}];\nvolatile int fuel = {calls};\n\
             static inline unsigned decoy_inlined(unsigned x) {{ sink += x * x; return sink ^ x; }}\n"
        );
        // Identical, so that a linker may fold them.
        for twin in TWINS {
            program.source += &format!(
                "__attribute__((noinline)) unsigned {twin}(unsigned x) {{ \
                 for (x = x >> 29; x--;) sink ^= x; return sink; }}\n"
            );
        }
        for function in (0..FUNCTIONS).rev() {
            program.add_decoys(function);
            program.add_function(random, function);
        }
        program.source += "void kernel_main(void) { while (fuel > 0) sink += f0(sink * 69069 + fuel); power_off(); }\n";
        program
    }

    /// The linker may discard the one. The other's address lies about on the stack.
    fn add_decoys(&mut self, n: usize) {
        self.source += &format!(
            "unsigned decoy_unused{n}(unsigned x) {{ while (x--) sink += decoy_inlined(x + {n}); return x; }}\n\
             unsigned decoy{n}(unsigned x) {{ return decoy_inlined(x) * {n} + sink; }}\n"
        );
    }

    fn add_function(&mut self, random: &mut Rng, n: usize) {
        let words = [1, 3, 20, 90][random.usize(..4)];
        let mut body = format!("fuel--; x = x * 1103515245 + {n};\n");
        if random.bool() {
            body += &format!(
                "volatile unsigned long local[{words}]; local[{}] = (unsigned long)decoy{n} + 4;\n",
                random.usize(..words)
            );
        }
        body += &format!("if (never) sink += decoy{n}(x);\n");
        body +=
            &format!("for (unsigned turn = x >> {}; turn--;) sink += turn;\n", random.u32(28..32));
        // Clang merges the equal calls of two inlined functions, and DWARF then names neither.
        body += &format!("if (x >> 20 & 1) sink += {}(x), turns[{n}]++;\n", TWINS[n % 2]);
        let callee = |random: &mut Rng| {
            (n + 1 < FUNCTIONS).then(|| random.usize(n + 1..FUNCTIONS.min(n + 6)))
        };
        for bit in 12..random.u32(12..16) {
            let Some(callee) = callee(random) else { break };
            self.calls[n].0.insert(callee);
            body += &match random.usize(..3) {
                0 => format!(
                    "if (x >> {bit} & 1) {{ function volatile to = f{callee}; sink += to(x); }}\n"
                ),
                _ => format!("if (x >> {bit} & 1) sink += f{callee}(x ^ sink);\n"),
            };
        }
        // The first calls every other, so that all of them run.
        if n == 0 {
            self.calls[0].0.extend(1..FUNCTIONS);
            body.extend(
                (1..FUNCTIONS).map(|it| format!("if ((x >> 16 & 31) == {it}) sink += f{it}(x);\n")),
            );
        }
        if random.usize(..6) == 0 {
            self.calls[n].0.insert(n);
            body += &format!("if (x >> 24 & 1) sink += f{n}(x + sink);\n");
        }
        self.calls[n].1 = callee(random).filter(|_| random.usize(..3) == 0);
        body += &self.calls[n]
            .1
            .map_or("return x + sink;".into(), |it| format!("return f{it}(x + 1);"));
        let kind = ["static", "__attribute__((noinline))", "static __attribute__((noinline))"];
        self.source +=
            &format!("{} unsigned f{n}(unsigned x) {{\n{body}\n}}\n", kind[random.usize(..3)]);
    }

    /// Whether one frame can be right under another. A call at a function's end may be a jump, which
    /// leaves no frame.
    pub fn is_edge(&self, caller: &str, callee: &str) -> bool {
        let number = |name: &str| name.strip_prefix('f')?.parse::<usize>().ok();
        let called = match (caller, number(caller)) {
            ("_start", _) => return callee == "kernel_main" || callee == "power_off",
            ("kernel_main", _) if callee == "power_off" => return true,
            ("kernel_main", _) => BTreeSet::from([0]),
            (_, Some(caller)) if callee.starts_with("twin") => {
                return callee.split(" or ").any(|it| it == TWINS[caller % 2]);
            }
            (_, Some(caller)) => {
                self.calls[caller].0.iter().copied().chain(self.calls[caller].1).collect()
            }
            _ => return false,
        };
        let jumps = |first| std::iter::successors(Some(first), |&it: &usize| self.calls[it].1);
        called.into_iter().flat_map(jumps).any(|it| Some(it) == number(callee))
    }
}
