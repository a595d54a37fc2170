//! Recordings that have very many of one thing.

use std::fmt::Write;

use fastrand::Rng;

use super::made_up::{MadeUp, Mode};

pub struct Shape {
    pub what: &'static str,
    /// How many the smaller recording has.
    pub count: u32,
    make: fn(&mut Scene, u32),
}

pub const SHAPES: [Shape; 8] = [
    Shape { what: "processes", count: 10_000, make: processes },
    Shape { what: "generations of forks", count: 10_000, make: generations },
    Shape { what: "mappings", count: 5000, make: mappings },
    Shape { what: "mappings at one address", count: 10_000, make: reloads },
    Shape { what: "guests", count: 100, make: guests },
    Shape { what: "guests, each with a kallsyms", count: 40, make: boots },
    Shape { what: "modules", count: 1000, make: modules },
    Shape { what: "frames in each stack", count: 100, make: recursion },
];

const KERNEL: u64 = 0xffff_ffff_8100_0000;
const MODULES: u64 = 0xffff_ffff_a000_0000;
const PROGRAM: u64 = 0x5500_0000_0000;
const KASLR_STEP: u64 = 2 << 20;
const FUNCTION: u64 = 0x100;
const FUNCTIONS_IN_KERNEL: u64 = 4096;
/// Of a program or module.
const SIZE: u64 = 16 * FUNCTION;

/// A recording, and the symbols of all of its kernels.
pub struct Scene {
    pub file: MadeUp,
    pub kallsyms: String,
    /// More lists, which are given for no one guest.
    pub guests_lists: Vec<String>,
    rng: Rng,
}

impl Shape {
    pub fn scene(&self, count: u32) -> Scene {
        let (file, kallsyms, rng) = (MadeUp::new(), kallsyms(KERNEL), Rng::with_seed(1));
        let mut scene = Scene { file, kallsyms, guests_lists: Vec::new(), rng };
        scene.map_kernel(Mode::Kernel, u32::MAX, KERNEL, "[kernel.kallsyms]_text");
        scene.file.exec(1, "init");
        scene.file.map(Mode::User, 1, [PROGRAM, SIZE, 0], "/made-up/init");
        (self.make)(&mut scene, count);
        scene
    }
}

impl Scene {
    fn map_kernel(&mut self, mode: Mode, pid: u32, start: u64, name: &str) {
        self.file.map(mode, pid, [start, FUNCTIONS_IN_KERNEL * FUNCTION, start], name);
    }

    fn run_guest(&mut self, pid: u32, kernel: u64) {
        self.map_kernel(Mode::GuestKernel, pid, kernel, "[guest.kernel.kallsyms]_text");
        for _ in 0..1000 {
            let address = self.address(kernel, 200);
            self.file.sample(Mode::GuestKernel, pid, &[address]);
        }
    }

    /// Near the start of one of the first functions from `start` on, as real samples mostly are.
    fn address(&mut self, start: u64, functions: u64) -> u64 {
        start + self.rng.u64(..functions) * FUNCTION + self.rng.u64(1..8)
    }

    fn run(&mut self, mode: Mode, pid: u32, start: u64, samples: u32) {
        for _ in 0..samples {
            let stack = [self.address(start, 15), self.address(start, 2)];
            self.file.sample(mode, pid, &stack);
        }
    }
}

fn kallsyms(start: u64) -> String {
    let mut text = String::new();
    for name in ["_text", "start_kernel", "do_exit"] {
        list(&mut text, start, name);
    }
    (1..FUNCTIONS_IN_KERNEL).for_each(|n| list(&mut text, start + n * FUNCTION, &format!("f{n}")));
    list(&mut text, start + FUNCTIONS_IN_KERNEL * FUNCTION, "_etext");
    text
}

fn list(kallsyms: &mut String, address: u64, name: &str) {
    _ = writeln!(kallsyms, "{address:016x} T {name}");
}

fn processes(scene: &mut Scene, count: u32) {
    for pid in 2..count + 2 {
        let start = PROGRAM + u64::from(pid) * SIZE;
        scene.file.fork(1, pid);
        scene.file.exec(pid, &format!("command{}", pid % 100));
        scene.file.map(Mode::User, pid, [start, SIZE, 0], &format!("/made-up/{}", pid % 100));
        scene.run(Mode::User, pid, start, 10);
        scene.run(Mode::Kernel, pid, KERNEL, 10);
    }
}

fn generations(scene: &mut Scene, count: u32) {
    for pid in 2..count + 2 {
        scene.file.fork(pid - 1, pid);
        let start = PROGRAM + u64::from(pid) * SIZE;
        scene.file.map(Mode::User, pid, [start, SIZE, 0], &format!("/made-up/{}.so", pid % 7));
        scene.run(Mode::User, pid, PROGRAM, 20);
    }
}

fn mappings(scene: &mut Scene, count: u32) {
    for number in 1..=u64::from(count) {
        let start = PROGRAM + number * SIZE;
        scene.file.map(Mode::User, 1, [start, SIZE, 0], &format!("/made-up/lib{number}.so"));
        scene.run(Mode::User, 1, start, 20);
    }
}

fn reloads(scene: &mut Scene, count: u32) {
    for number in 0..count {
        scene.file.map(Mode::User, 1, [PROGRAM, SIZE, 0], &format!("/made-up/{}.so", number % 7));
        scene.run(Mode::User, 1, PROGRAM, 20);
    }
}

fn guests(scene: &mut Scene, count: u32) {
    (2..count + 2).for_each(|pid| scene.run_guest(pid, KERNEL));
}

/// KASLR has put each guest's kernel elsewhere.
fn boots(scene: &mut Scene, count: u32) {
    for pid in 2..count + 2 {
        let kernel = KERNEL + u64::from(pid) * KASLR_STEP;
        scene.guests_lists.push(kallsyms(kernel));
        scene.run_guest(pid, kernel);
    }
}

fn modules(scene: &mut Scene, count: u32) {
    let start = |number| MODULES + u64::from(number) * 2 * SIZE;
    for number in 0..count {
        let name = format!("[module{number}]");
        scene.file.map(Mode::Kernel, u32::MAX, [start(number), SIZE, 0], &name);
        for n in 0..16 {
            list(&mut scene.kallsyms, start(number) + n * FUNCTION, &format!("f{n}\t{name}"));
        }
    }
    scene.run(Mode::Kernel, 1, KERNEL, 100);
    (0..count).for_each(|number| scene.run(Mode::Kernel, 1, start(number), 100));
}

fn recursion(scene: &mut Scene, depth: u32) {
    for _ in 0..10_000 {
        let stack: Vec<_> = (0..depth).map(|_| scene.address(KERNEL, 8)).collect();
        scene.file.sample(Mode::Kernel, 1, &stack);
    }
}
