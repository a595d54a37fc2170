//! A build and a place are taken because the evidence singles them out.

use crate::support::*;

const FUNCTIONS: u64 = 3000;
const BLOCK: u64 = 128;

/// Functions of random sizes and bytes. Builds with one seed share all before function `changed`.
struct Kernel {
    starts: Vec<u64>,
    code: Vec<u8>,
}

impl Kernel {
    fn new(changed: u64) -> Self {
        let (mut random, mut starts, mut code) = (fastrand::Rng::with_seed(1), vec![0], Vec::new());
        for function in 0..FUNCTIONS {
            let size = 16 * random.usize(8..126);
            code.extend((0..size).map(|_| random.u8(..)));
            code.extend([0x90; 48].iter().filter(|_| function == changed));
            starts.push(code.len() as u64);
        }
        Self { starts, code }
    }

    fn linked_at(&self, base: u64) -> Vec<u8> {
        let elf = Elf::executable(X86_64).instructions(base, self.code.clone());
        let add = |elf: Elf, (index, bounds): (usize, &[u64])| {
            elf.function(&format!("f{index}"), base + bounds[0], bounds[1] - bounds[0])
        };
        self.starts.windows(2).enumerate().fold(elf, add).file()
    }

    /// Adds two samples near the start of each function, with the code there if it is `seen`.
    fn run(&self, stream: &mut Kray, base: u64, functions: &[usize], is_seen: bool) {
        for &function in functions {
            let offset = self.starts[function];
            let block = offset - offset % BLOCK;
            let bytes = &self.code[block as usize..][..BLOCK as usize];
            if is_seen {
                stream.frame(|out| wire::Code { start: base + block, bytes }.encode(out));
            }
            stream.samples(1, kernel_at(base + offset), &[]);
            stream.samples(1, kernel_at(base + offset + 4), &[]);
        }
    }
}

fn stream() -> Kray {
    Kray::new(wire::Header { build_id: &[], ..probe_header() })
}

fn report(stream: &Kray, kernel: Vec<u8>) -> Report {
    let lab = Lab::empty().with("profile.kray", &stream.bytes).with("kernel.elf", kernel);
    lab.report("--symbols-from kernel.elf")
}

fn twice_each(functions: &[usize]) -> Vec<String> {
    let mut names: Vec<_> = functions.iter().map(|index| format!("f{index}")).collect();
    names.sort();
    names.into_iter().map(|name| format!("{name}: 2")).collect()
}

#[test]
fn an_image_that_overlaps_its_own_addresses_is_found_where_the_samples_cluster() {
    let (kernel, hot) = (Kernel::new(FUNCTIONS), Vec::from_iter((50..1500).step_by(70)));
    let mut stream = stream();
    kernel.run(&mut stream, 0x20_0000, &hot, false);
    assert_eq!(report(&stream, kernel.linked_at(0x10_0000)).names(), twice_each(&hot));
}

#[test]
fn samples_beyond_its_end_rule_out_its_own_addresses() {
    let (kernel, hot) = (Kernel::new(FUNCTIONS), [100, 300, 500, 700, 900, 2500, 2700, 2900]);
    let mut stream = stream();
    kernel.run(&mut stream, 0x10_0000, &hot, false);
    assert_eq!(report(&stream, kernel.linked_at(0)).names(), ["(offset-unknown): 16"]);
}

#[test]
fn the_guests_code_places_and_verifies_a_kernel() {
    let (kernel, hot) = (Kernel::new(FUNCTIONS), [7, 900]);
    let mut stream = stream();
    kernel.run(&mut stream, 0x10_3000, &hot, true);
    let report = report(&stream, kernel.linked_at(0x10_0000));
    assert_eq!(report.names(), twice_each(&hot));
    assert!(report.notes().all(|note| note["code"] != "unverified"));
}

#[test]
fn a_build_that_the_guests_code_contradicts_names_nothing() {
    let mut stream = stream();
    Kernel::new(FUNCTIONS).run(&mut stream, 0x10_0000, &[7, 20, 900], true);
    let report = report(&stream, Kernel::new(500).linked_at(0x10_0000));
    assert_eq!(report.names(), ["(wrong-build): 6"]);
    assert!(!report.fix("wrong-build").contains("kallsyms"));
}

#[test]
fn a_little_code_in_common_does_not_make_a_build() {
    let mut stream = stream();
    Kernel::new(FUNCTIONS).run(&mut stream, 0x10_0000, &[700, 800, 900, 7], true);
    assert_eq!(report(&stream, Kernel::new(500).linked_at(0x10_0000)).unnamed(), 8);
    let elf =
        Elf::executable(X86_64).instructions(0x90_0000, Kernel::new(500).code[..0x4000].into());
    assert_eq!(report(&stream, elf.function("f", 0x90_0000, 0x4000).file()).unnamed(), 8);
}

#[test]
fn a_boot_loader_at_the_kernels_addresses_gets_none_of_its_names() {
    let (kernel, mut stream) = (Kernel::new(FUNCTIONS), stream());
    Kernel::new(0).run(&mut stream, 0x10_0000, &[40], true);
    kernel.run(&mut stream, 0x10_0000, &[7, 900], true);
    let report = report(&stream, kernel.linked_at(0x10_0000));
    assert_eq!(report.names(), ["(no-symbols): 2", "f7: 2", "f900: 2"]);
    assert!(!report.fix("no-symbols").contains("kallsyms"));
}
