//! Small files that ask for endless memory or time. `docs/limits.md` says what they get.

use crate::support::*;

/// 512 MiB of memory and as much of any one file, and 20 seconds of CPU time.
const CAPS: &str = "ulimit -d 524288; ulimit -f 1048576; ulimit -t 20";
const GIB: u64 = 1 << 30;

/// The kernel kills a run that passes the caps, which leaves no status.
fn capped(lab: &Lab, arguments: &str) -> Outcome {
    let script = format!("{CAPS}; exec \"$0\" {arguments}");
    let mut shell = lab.command("sh", "-c");
    // Each thread's stack counts as memory.
    Outcome::of(shell.args([&script, env!("CARGO_BIN_EXE_kernray")]).env("RAYON_NUM_THREADS", "2"))
}

#[track_caller]
fn assert_refused(file: &[u8], words: &[&str]) {
    let outcome = capped(&Lab::empty().with("input", file), "report input");
    assert_eq!(outcome.status, Some(1), "{}", outcome.stderr);
    assert_line(&outcome.stderr, &[&["input: "], words].concat());
}

/// A zstd frame of `len` zeros, in blocks that each repeat one byte.
fn zeros(len: u64) -> Vec<u8> {
    let (block, last) = ([0x02, 0x00, 0x10, 0], [0x01, 0, 0]);
    [&b"\x28\xb5\x2f\xfd\0\x38"[..], &block.repeat((len >> 17) as usize), &last].concat()
}

fn one_sample() -> PerfData {
    let mut data = LINUX.recording();
    data.sample(in_kernel(LINUX.inside("schedule")));
    data
}

/// A tar archive, of which only the first member's name matters.
fn bundle(manifest: &str, files: &[&[u8]]) -> Vec<u8> {
    let member = |contents: &[u8]| {
        let header = X86_64.bytes().raw(b"kernray-bundle.json").pad_to(124);
        let header = header.text(&format!("{:011o}", contents.len()), 12).pad_to(148);
        let sum = header.data.iter().map(|&byte| u32::from(byte)).sum::<u32>() + 8 * 32;
        header.text(&format!("{sum:07o}"), 4).pad_to(512).raw(contents).align(512).data
    };
    [manifest.as_bytes()].iter().chain(files).flat_map(|contents| member(contents)).collect()
}

fn manifest(symbol_files: usize) -> String {
    let label = serde_json::json!({
        "path": "a", "machine": "host", "is_kernel": true, "is_forced": false
    });
    let symbols = vec![label; symbol_files];
    serde_json::json!({"version": 1, "written": 0, "recording": ["data"], "symbols": symbols})
        .to_string()
}

#[test]
fn a_recording_that_grows_without_end() {
    assert_refused(&zeros(4 * GIB), &["grows over 1000 times", "uncompressed"]);
}

#[test]
fn compressed_records_that_are_compressed_again() {
    let mut data = one_sample();
    for piece in zeros(100 * GIB).chunks(60_000) {
        data.push(PerfData::COMPRESSIONS[0], 0, X86_64.bytes().raw(piece));
    }
    assert_refused(&zstd(&data.file()), &["grows over 1000 times"]);
}

#[test]
fn the_files_in_a_bundle_share_one_limit() {
    let (recording, bomb) = (one_sample().file(), zeros(GIB / 8));
    let files = [vec![&recording[..]], vec![&bomb[..]; 1000]].concat();
    assert_refused(&zstd(&bundle(&manifest(1000), &files)), &["grows over 1000 times"]);
}

#[test]
fn a_file_that_a_bundle_lists_again_and_again() {
    let manifest = manifest(10_000).replace(",{", ",{\"same_as\":0,");
    let archive = bundle(&manifest, &[&one_sample().file(), &vec![b'a'; 1 << 20]]);
    assert_refused(&zstd(&archive), &["grows over 1000 times"]);
}

#[test]
fn a_bundle_of_countless_files() {
    let archive = [bundle(&manifest(0), &[]), bundle("", &[]).repeat(70_000)].concat();
    assert_refused(&zstd(&archive), &["over 65,536 files"]);
}

#[test]
fn a_manifest_of_countless_values() {
    let manifest = format!("{{\"version\":1,\"later\":[{}0]}}", "0,".repeat(7 << 20));
    assert_refused(&zstd(&bundle(&manifest, &[])), &["malformed"]);
}

#[test]
fn a_dictionary_of_gigabytes() {
    let mut file = xz(&one_sample().file());
    // The first block's header has the dictionary's size, and ends in a checksum.
    file[16] = 39;
    let sum = crc32fast::hash(&file[12..20]);
    file[20..24].copy_from_slice(&sum.to_le_bytes());
    assert_refused(&file, &["too much memory", "decompress it first"]);
}

#[test]
fn a_zstd_window_of_half_a_gigabyte() {
    let mut file = zeros(0);
    file[5] = (29 - 10) << 3;
    assert_refused(&file, &["too much memory", "decompress it first"]);
}

#[test]
fn a_line_or_a_symbol_list_that_never_ends() {
    let lab = Lab::empty().with("list", LINUX.kallsyms());
    let line = capped(&lab, "symbolize --symbols-from list < /dev/zero");
    assert_eq!(line.status, Some(1));
    assert_line(&line.stderr, &["standard input", "line of over 4 MiB"]);
    let list = capped(&lab, "symbolize --symbols-from /dev/zero 1000");
    assert_eq!(list.status, Some(1));
    assert_line(&list.stderr, &["/dev/zero", "over 256 MiB"]);
}

#[test]
fn a_sparse_file_has_room_for_any_false_length() {
    let mut file = one_sample().file();
    let size_of_the_events = 32..40;
    file[size_of_the_events].copy_from_slice(&(8 * GIB).to_le_bytes());
    let lab = Lab::empty().with("input", file);
    let file = std::fs::File::options().write(true).open(lab.path("input")).unwrap();
    file.set_len(9 * GIB).unwrap();
    assert_line(&capped(&lab, "report input").stderr, &["input: damaged", "its events"]);
}

#[test]
fn damage_that_points_far_ahead_at_every_step() {
    const TRACE: u32 = 71;
    const STEPS: usize = 50_000;
    let far = X86_64.bytes().u32(TRACE).u16(0).u16(48).u64(400_001).data;
    let file = [
        one_sample().samples(8, in_kernel(LINUX.stext())).pipe(),
        vec![0xff; 8],
        far.repeat(STEPS),
    ];
    let lab = Lab::empty().with("input", file.concat());
    // Linux adds what a child has read to its parent's count.
    let script = r#""$0" report input >report && grep rchar /proc/$$/io"#;
    let outcome =
        Outcome::of(lab.command("sh", "-c").args([script, env!("CARGO_BIN_EXE_kernray")]));
    assert_line(&outcome.stderr, &["damaged"]);
    let read: usize = outcome.success().trim_start_matches("rchar: ").trim().parse().unwrap();
    assert!(read < STEPS * (16 << 10), "each step took {} bytes of reading", read / STEPS);
}

#[test]
fn a_call_tree_ends_where_its_stack_does_not() {
    let callers = [LINUX.inside("vfs_read"), LINUX.inside("do_syscall")].repeat(2000);
    let mut data = LINUX.recording();
    data.sample(in_kernel(LINUX.inside("schedule")).called_from(&callers));
    let lab = Lab::new(&data).with("kallsyms", LINUX.kallsyms());
    let tree = capped(&lab, "report --no-children --kallsyms kallsyms").success();
    assert_eq!(tree.matches("vfs_read").count(), 1024 / 2);
    assert_eq!(lab.stacks("--kallsyms kallsyms")[0].matches("vfs_read").count(), 2000);
}

fn stream_of(count: u64, add: impl Fn(&mut Kray, u64) -> &mut Kray) -> Vec<u8> {
    let mut stream = Kray::new(probe_header());
    (0..count).for_each(|number| _ = add(&mut stream, number));
    stream.samples(1, kernel_at(WORK), &[]);
    stream.bytes
}

#[test]
fn a_stream_of_countless_kernels_or_events() {
    let kernels = stream_of(20_000, |stream, number| {
        stream.boot(wire::Header { build_id: &number.to_le_bytes(), ..probe_header() })
    });
    assert_refused(&kernels, &["over 16,384", "boots of different kernels"]);

    let events = stream_of(20_000, |stream, number| {
        let header = wire::Header { event: &number.to_string(), ..probe_header() };
        stream.boot(header).samples(1, kernel_at(WORK), &[])
    });
    assert_refused(&events, &["over 16,384 events"]);
}

#[test]
fn a_perf_data_of_countless_guests_or_events() {
    let mut data = one_sample();
    (1..20_000).for_each(|vmm| _ = data.sample(in_guest(vmm, 0x1000)));
    assert_refused(&data.file(), &["over 16,384 guests"]);
    let data = PerfData { events: vec![0; 20_000], ..one_sample() };
    assert_refused(&data.pipe(), &["over 16,384 events"]);
}

#[test]
fn a_stream_of_countless_loads_notes_and_regions() {
    let stream = stream_of(30_000, |stream, number| {
        let note = wire::Note { kind: wire::NoteKind::Info, text: &number.to_string() };
        stream.load(load_of(wire::ImageKind::Module, "m", MODULES + (number << 12)));
        stream.frame(|out| note.encode(out)).span(0, number, 1).samples(1, kernel_at(WORK), &[])
    });
    let report = capped(&Lab::empty().with("input", stream), "report input").success();
    assert_line(&report, &["30,001 samples"]);
}

#[test]
fn a_name_that_doubles_with_every_few_bytes() {
    // Each parameter is a pair of the one before it.
    let pairs = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY";
    let pairs: String = pairs.chars().map(|last| format!("S_IS{last}_S{last}_E")).collect();
    let name = format!("_Z1f1pIiiE{pairs}");
    let lab = Lab::empty().with("list", format!("00001000 00000010 T {name}\n"));
    assert_line(&capped(&lab, "symbolize --symbols-from list 1004").success(), &[&name]);
}

/// A program with `count` sections, each made from its number and the offset of the contents.
fn elf_with(count: usize, section: impl Fn(u64, u64) -> Bytes, contents: &[u8]) -> Vec<u8> {
    let file = X86_64.bytes().raw(b"\x7fELF\x02\x01\x01").pad_to(16).u16(2).u16(62).u32(1);
    let file = file.u64s(&[0, 0, 64]).u32(0).u16(64).u16(56).u16(0).u16(64);
    let file = file.u16(count as u16 + 1).u16(1).pad_to(128);
    let start = 128 + 64 * count as u64;
    (0..count as u64).fold(file, |file, n| file.raw(&section(n, start).data)).raw(contents).data
}

fn section(kind: u32, flags: u64, offset: u64, size: u64, link: u32) -> Bytes {
    X86_64.bytes().u32(0).u32(kind).u64s(&[flags, 0, offset, size]).u32(link).u32(0).u64s(&[4, 0])
}

#[track_caller]
fn assert_gives_no_name(elf: Vec<u8>) {
    let outcome = capped(&Lab::empty().with("elf", elf), "symbolize --symbols-from elf 0x7000000");
    assert_eq!(outcome.status, Some(1), "{}", outcome.stderr);
    assert_line(&outcome.stderr, &["0x7000000 lies in no function"]);
    assert!(!outcome.stderr.contains("was not used"), "{}", outcome.stderr);
}

#[test]
fn sections_that_all_claim_the_same_bytes() {
    const NOTE: u32 = 7;
    let note = |n, start| section(if n == 0 { 3 } else { NOTE }, 0, start, (1 << 20) - n, 0);
    assert_gives_no_name(elf_with(8000, note, &vec![0xff; 1 << 20]));
}

#[test]
fn code_sections_that_all_claim_the_same_bytes() {
    const LEN: u64 = 1 << 20;
    let function = X86_64.bytes().u32(0).raw(&[symbol::GLOBAL, 0]).u16(3).u64s(&[2 * LEN, 16]);
    let contents = X86_64.bytes().raw(b"work").pad_to(8 + 24).raw(&function.data);
    let sections = |n, start| match n {
        0 => section(3, 0, start, 8, 0),
        1 => section(2, 0, start + 8, 48, 1),
        _ => X86_64.bytes().u32(0).u32(1).u64s(&[6, n * LEN, start, LEN, 0, 4, 0]),
    };
    let elf = elf_with(2000, sections, &contents.pad_to(LEN).data);
    // Code that was seen in a guest is compared with all of the file's.
    let mut stream = Kray::new(wire::Header { build_id: &[], ..probe_header() });
    stream.frame(|out| wire::Code { start: 2 * LEN, bytes: b"work" }.encode(out));
    stream.samples(1, kernel_at(2 * LEN), &[]);
    let lab = stream.lab().with("elf", elf);
    assert_line(&capped(&lab, "report profile.kray --symbols-from elf").success(), &["work"]);
}

#[test]
fn symbols_that_all_share_one_long_name() {
    const NAME: u64 = 60_000;
    let function = X86_64.bytes().u32(0).raw(&[symbol::GLOBAL, 0]).u16(3).u64s(&[0, 1]).data;
    let contents = [vec![b'a'; NAME as usize], function.repeat(40_000)].concat();
    let sections = |n, start| match n {
        0 => section(3, 0, start, NAME, 0),
        1 => section(2, 0, start + NAME, 24 * 40_000, 1),
        _ => section(1, 6, start, 16, 0),
    };
    assert_gives_no_name(elf_with(3, sections, &contents));
}

#[test]
fn plt_entries_that_all_share_one_long_name() {
    const NAME: u64 = 60_000;
    const STUBS: u32 = 40_000;
    let names = [&b"\0.rela.plt\0.plt\0"[..], &[b'a'; NAME as usize - 17], &[0]].concat();
    let import = X86_64.bytes().pad_to(24).u32(16).pad_to(48).data;
    let slot = X86_64.bytes().u64s(&[0, 1 << 32 | 7, 0]).data;
    // Each jumps through the slot at address 0.
    let stub = |n: u32| X86_64.bytes().raw(b"\xff\x25").u32(!(16 * n + 5)).pad_to(16).data;
    let contents = [names, import, slot, (0..STUBS).flat_map(stub).collect()].concat();
    let named = |name, section: Bytes| X86_64.bytes().u32(name).raw(&section.data[4..]);
    let sections = |n, start| match n {
        0 => section(3, 0, start, NAME, 0),
        1 => section(11, 0, start + NAME, 48, 1),
        2 => named(1, section(4, 0, start + NAME + 48, 24, 2)),
        _ => named(11, section(1, 6, start + NAME + 72, 16 * u64::from(STUBS), 0)),
    };
    let lab = Lab::empty().with("elf", elf_with(4, sections, &contents));
    assert_line(&capped(&lab, "symbolize --symbols-from elf 0x14").success(), &["aaa@plt+0x4"]);
}

#[test]
fn inlined_calls_without_end() {
    // A unit, a function and an inlined call: each has children and all of the program's range.
    let abbreviation =
        |code, tag, more: &[u8]| [&[code, tag, 1, 0x11, 1, 0x12, 0x0b], more, &[0, 0]].concat();
    let abbreviations = [
        abbreviation(1, 0x11, &[]),
        abbreviation(2, 0x2e, &[3, 8]),
        abbreviation(3, 0x1d, &[0x31, 0x11]),
    ];
    let entry =
        |code, more: &[u8]| X86_64.bytes().raw(&[code]).u64(TEXT).raw(&[0x80]).raw(more).data;
    let entries = [entry(1, &[]), entry(2, b"f\0"), entry(3, &[21]).repeat(100_000)].concat();
    let unit = X86_64.bytes().u32(7 + entries.len() as u32).u16(4).u32(0).raw(&[8]).raw(&entries);
    let elf = program(&["main"]).extra(".debug_info", unit.data);
    let lab = Lab::empty()
        .with("elf", elf.extra(".debug_abbrev", [abbreviations.concat(), vec![0]].concat()).file());
    let outcome = capped(&lab, &format!("symbolize --symbols-from elf {TEXT:#x}"));
    assert_line(&outcome.stderr, &["nested over 1024 deep"]);
    assert_line(&outcome.success(), &["main+0x0"]);
}

#[test]
fn lines_and_names_wider_than_any_screen() {
    let (wide, address) = (" ".repeat(70_000), format!("{:#x} ", in_function(0)));
    let lab = Lab::empty().with("app", program(&["main"]).file());
    lab.write("text", address.repeat(50_000) + "\n" + &wide + &address);
    let text = capped(&lab, "symbolize --symbols-from app <text").success();
    assert_eq!(text.matches("main+0x10").count(), 50_001);

    let mut stream = Kray::new(wire::Header { event: &"e".repeat(70_000), ..probe_header() });
    assert_line(&stream.samples(1, kernel_at(WORK), &[]).lab().output("script"), &["eeee:"]);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "takes many seconds"]
    fn a_timeline_too_long_for_memory_goes_through_a_temporary_file() {
        const COUNT: u64 = 1_700_000;
        // Periods and addresses that differ widely leave little to pack.
        let period = |index: u64| index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut data = PerfData::new(X86_64);
        for index in 0..COUNT {
            let at = if index % 2 == 0 { in_user(0x1000) } else { in_kernel(LINUX.text) };
            data.sample(Sample { period: Some(period(index)), ..at });
        }
        let lab = Lab::new(&data);
        let script =
            |folder| Outcome::of(lab.kernray("script -F period").env("TMPDIR", lab.path(folder)));
        let printed = script("home").success();
        assert!(
            printed.lines().map(|it| it.trim().parse::<u64>().unwrap()).eq((0..COUNT).map(period))
        );

        let outcome = script("absent");
        assert_eq!((outcome.status, &*outcome.stdout), (Some(1), ""));
        assert_line(
            &outcome.stderr,
            &["perf.data: ", "absent", "point TMPDIR at a folder with room"],
        );
    }
}
