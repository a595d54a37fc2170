//! The perf.data of Android's simpleperf, which has records of its own and holds its symbols.

use crate::support::*;

const KERNEL: u32 = 0;
const ELF: u32 = 2;
const DEX: u32 = 3;
const LIBRARY: u64 = 0x70_0000_0000;
const CLASSES: u64 = 0x71_0000_0000;
const JIT: u64 = 0x9c00_0000;

/// Path, kind, lowest address of code, its offset, and a function's address and name.
const FILES: [(&str, u32, u64, u64, u64, &str); 4] = [
    ("[kernel.kallsyms]", KERNEL, 0, 0, 0xffff_ffc0_0008_0000, "schedule"),
    ("/system/lib64/libc.so", ELF, 0x4_06c0, 0x3_f6c0, 0x4_0800, "memcpy"),
    ("/data/base.vdex", DEX, 0, 0, 0x200, "Main.run"),
    ("perf.data_jit_app_cache:0-90", ELF, 0, 0, JIT, "Main.loop"),
];

fn recording() -> PerfData {
    const JIT_SYMFILE: u8 = 0x40;
    let mut data = PerfData::new(ARM64);
    data.exec(PID, "app").map(PID, FILES[1].0, LIBRARY..LIBRARY + 0x1000, 0x3_f000);
    data.map(PID, FILES[2].0, CLASSES..CLASSES + 0x1000, 0);
    data.map(PID, FILES[3].0, JIT..JIT + 0x100, 0x3c78);
    data.records.last_mut().unwrap()[65] = JIT_SYMFILE;
    data.sample(in_kernel(FILES[0].4 + 8)).samples(2, in_user(LIBRARY + 0x810));
    data.samples(3, in_user(CLASSES + 0x210)).samples(4, in_user(JIT + 0x10));
    data.samples(5, in_user(LIBRARY + 0x900));
    data
}

fn assert_named(feature: u64, files: [Vec<u8>; 4]) {
    let mut data = recording();
    let sized = |section: Bytes, file: &Vec<u8>| section.u32(file.len() as u32).raw(file);
    data.features.push((feature, files.iter().fold(ARM64.bytes(), sized).data));
    assert_eq!(
        Lab::new(&data).report("").names(),
        ["(outside-symbols): 5", "Main.loop: 4", "Main.run: 3", "memcpy: 2", "schedule: 1"]
    );
}

#[test]
fn its_list_of_files_names_the_samples() {
    let file = |(path, kind, lowest, offset, start, name)| {
        let file = ARM64.bytes().text(path, 1).u32(kind).u64(lowest);
        let file = file.u32(1).u64(start).u32(0x40).text(name, 1);
        match kind {
            ELF => file.u64(offset).data,
            DEX => file.u32(1).u64(0x28).data,
            _ => file.data,
        }
    };
    assert_named(128, FILES.map(file));
}

#[test]
fn so_does_the_later_one_in_protocol_buffers() {
    // A number that is 0 is left out.
    let number = |field: u8, value: u64| -> Vec<u8> {
        let rests = (0..64).step_by(7).map(|shift| value >> shift).take_while(|&rest| rest > 0);
        let digits = rests.map(|rest| rest as u8 & 0x7f | u8::from(rest > 0x7f) << 7);
        (value > 0).then_some(field << 3).into_iter().chain(digits).collect()
    };
    let bytes = |field: u8, value: &[u8]| [&[field << 3 | 2, value.len() as u8], value].concat();
    let file = |(path, kind, lowest, offset, start, name): (&str, u32, u64, u64, u64, &str)| {
        let function = [number(1, start), number(2, 0x40), bytes(3, name.as_bytes())].concat();
        let own = if kind == ELF { bytes(6, &number(1, offset)) } else { Vec::new() };
        let head = [bytes(1, path.as_bytes()), number(2, kind.into()), number(3, lowest)];
        [head.concat(), bytes(4, &function), own].concat()
    };
    assert_named(132, FILES.map(file));
}

#[test]
fn its_own_records_are_no_damage_and_a_split_kallsyms_is_used() {
    let (list, bytes) = (LINUX.kallsyms(), || X86_64.bytes());
    let body = bytes().u32(list.len() as u32).raw(list.as_bytes());
    let whole = bytes().u32(32769).u16(0).u16(8 + body.len() as u16).raw(&body.data).data;
    let mut data = LINUX.recording();
    for part in whole.chunks(101) {
        data.push(32772, 0, bytes().raw(part));
    }
    data.push(32773, 0, bytes());
    data.push(66, 0, bytes().u32(1000).raw(b"\x17\x08\x44tracing0.5\0").pad_to(1004));
    data.samples(40, in_kernel(LINUX.inside("schedule")));
    let report = Lab::new(&data).report("");
    assert_eq!(report.names(), ["schedule: 40"]);
    assert!(report.notes().all(|note| note["code"] != "damaged"));
}
