use std::io::Write;

use kernray_model::Arch;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

const BUILD_ID: [u8; 20] = [0xab; 20];
const TEXT_LEN: usize = 0x8000;
const ELF_HEADERS: usize = 0x1000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Addresses {
    Absolute,
    FromBase,
    FromZeroBase,
    WithAbsolutePerCpu,
    FromEntry,
}

/// Builds a small kernel as one version of Linux would lay it out.
#[derive(Clone, Copy, Debug)]
struct Kernel {
    version: (u8, u8),
    addresses: Addresses,
    word: usize,
    align: usize,
    big_endian: bool,
    text: u64,
}

const HIGH: u64 = 0xffff_8000_0801_0000;
const PLAIN: Kernel = Kernel {
    version: (6, 1),
    addresses: Addresses::FromBase,
    word: 8,
    align: 8,
    big_endian: false,
    text: HIGH,
};

fn kernels() -> Vec<Kernel> {
    use Addresses::*;
    let shapes = [
        ((4, 4), Absolute, 8, 8, HIGH),
        ((4, 4), Absolute, 8, 256, HIGH),
        ((4, 4), Absolute, 4, 16, 0xc000_8000),
        ((4, 4), Absolute, 4, 4, 0x0800_8000),
        ((4, 9), WithAbsolutePerCpu, 8, 8, HIGH),
        ((4, 9), FromBase, 4, 16, 0xc000_8000),
        ((4, 14), FromZeroBase, 8, 256, HIGH),
        ((5, 10), FromZeroBase, 8, 8, 0x10_0000),
        ((5, 10), FromBase, 4, 4, 0xc100_0000),
        ((6, 1), FromBase, 8, 8, HIGH),
        ((6, 2), WithAbsolutePerCpu, 8, 8, HIGH),
        ((6, 2), FromBase, 4, 4, 0xc100_0000),
        ((6, 4), WithAbsolutePerCpu, 8, 8, HIGH),
        ((6, 4), FromZeroBase, 8, 8, HIGH),
        ((6, 4), FromBase, 4, 4, 0xc100_0000),
        ((7, 0), FromEntry, 8, 4, HIGH),
        ((7, 0), FromEntry, 8, 4, 0x10_0000),
        ((7, 0), Absolute, 4, 4, 0xc030_0000),
    ];
    let both_orders = |(version, addresses, word, align, text)| {
        [false, true].map(|big_endian| Kernel { version, addresses, word, align, big_endian, text })
    };
    shapes.into_iter().flat_map(both_orders).collect()
}

impl Kernel {
    fn symbols(self) -> Vec<KernelSymbol> {
        let symbol = |address, kind, name: &str| KernelSymbol { address, kind, name: name.into() };
        let mut symbols = Vec::new();
        if self.addresses == Addresses::WithAbsolutePerCpu {
            symbols.extend([symbol(0, b'A', "__per_cpu_start"), symbol(64, b'A', "runqueues")]);
        }
        symbols.push(symbol(self.text, b'T', "_stext"));
        let mut address = self.text;
        for n in 0..600 {
            symbols.push(symbol(address, b't', &format!("do_thing_{n}")));
            address += 4 + 4 * (n * n * n % 23);
        }
        if self.version >= (6, 1) {
            symbols.push(symbol(address, b'T', &"_RNvLong".repeat(40)));
        }
        symbols.push(symbol(self.text + TEXT_LEN as u64, b'T', "_etext"));
        symbols
    }

    /// Code, pointers to half the functions, the banner, the table, a vDSO and the notes.
    fn raw(self) -> Vec<u8> {
        let symbols = self.symbols();
        let mut out = vec![0; TEXT_LEN];
        self.array(&mut out, self.word, symbols.iter().step_by(2).map(|symbol| symbol.address));
        out.extend(b"Linux version %s (%s)\0Linux version 1.2.3-test (a@b) #1\n\0");
        self.table(&mut out, &symbols);
        out.extend(b"\x7fELF");
        self.note(&mut out, [0xcd; 20]);
        out.resize(out.len() + (20 << 10), 0);
        self.note(&mut out, BUILD_ID);
        out
    }

    fn table(self, out: &mut Vec<u8>, symbols: &[KernelSymbol]) {
        let tokens: Vec<Vec<u8>> = (0..=255)
            .map(|n: u8| if n.is_ascii_graphic() { vec![n] } else { b"do_thing_".into() })
            .collect();
        let (mut names, mut markers) = (Vec::new(), Vec::new());
        for (n, symbol) in symbols.iter().enumerate() {
            markers.extend((n % 256 == 0).then_some(names.len() as u64));
            let name = format!("{}{}", char::from(symbol.kind), symbol.name);
            let name = name.replace("do_thing_", "\x01");
            match name.len() {
                len @ ..0x80 => names.push(len as u8),
                len => names.extend([len as u8 | 0x80, (len >> 7) as u8]),
            }
            names.extend(name.bytes());
        }
        let index = tokens
            .iter()
            .scan(0, |next, token| Some(std::mem::replace(next, *next + token.len() as u64 + 1)));
        let name_order = |out: &mut Vec<u8>| self.array(out, 3, 0..symbols.len() as u64);
        let count = if self.version < (4, 20) { self.word } else { 4 };

        if self.version < (6, 4) {
            self.address_array(out, symbols);
        }
        self.array(out, count, [symbols.len() as u64]);
        self.array(out, 1, names.into_iter().map(u64::from));
        self.array(out, count, markers);
        if self.version == (6, 2) {
            name_order(out);
        }
        self.array(out, 1, tokens.join(&0).into_iter().chain([0]).map(u64::from));
        self.array(out, 2, index);
        if self.version >= (6, 4) {
            self.address_array(out, symbols);
            name_order(out);
        }
    }

    fn address_array(self, out: &mut Vec<u8>, symbols: &[KernelSymbol]) {
        let first_entry = self.text + out.len().next_multiple_of(self.align) as u64;
        let entries = symbols.iter().zip(0..).map(|(symbol, n)| match self.addresses {
            Addresses::Absolute => symbol.address,
            Addresses::FromBase | Addresses::FromZeroBase => symbol.address - self.text,
            Addresses::WithAbsolutePerCpu if symbol.kind == b'A' => symbol.address,
            Addresses::WithAbsolutePerCpu => (self.text - 1).wrapping_sub(symbol.address),
            Addresses::FromEntry => symbol.address.wrapping_sub(first_entry + 4 * n),
        });
        self.array(out, if self.addresses == Addresses::Absolute { self.word } else { 4 }, entries);
        match self.addresses {
            Addresses::Absolute | Addresses::FromEntry => {}
            Addresses::FromZeroBase => self.array(out, self.word, [0]),
            _ => self.array(out, self.word, [self.text]),
        }
    }

    fn note(self, out: &mut Vec<u8>, id: [u8; 20]) {
        self.array(out, 4, [4, 20, 3]);
        out.extend(b"GNU\0".iter().chain(&id));
    }

    fn array(self, out: &mut Vec<u8>, size: usize, numbers: impl IntoIterator<Item = u64>) {
        out.resize(out.len().next_multiple_of(self.align), 0);
        for number in numbers {
            match self.big_endian {
                true => out.extend(&number.to_be_bytes()[8 - size..]),
                false => out.extend(&number.to_le_bytes()[..size]),
            }
        }
    }

    /// As an x86-64 `vmlinux` with one segment and no sections.
    fn elf(self) -> Vec<u8> {
        let (raw, packed) = (self.raw(), Self { align: 1, ..self });
        let mut out = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x3e\0\x01\0\0\0".to_vec();
        packed.array(&mut out, 8, [self.text, 64, 0]);
        packed.array(&mut out, 2, [0, 0, 64, 56, 1, 64, 0, 0]);
        packed.array(&mut out, 4, [1, 5]);
        let len = raw.len() as u64;
        packed.array(&mut out, 8, [ELF_HEADERS as u64, self.text, 0, len, len, 0x1000]);
        out.resize(ELF_HEADERS, 0);
        [out, raw].concat()
    }
}

fn with(mut bytes: Vec<u8>, at: usize, magic: &[u8]) -> Vec<u8> {
    bytes[at..at + magic.len()].copy_from_slice(magic);
    bytes
}

/// With the magic numbers that a decompressor's code holds, and more code behind the payload.
fn bz_image(payload: &[u8]) -> Vec<u8> {
    let head = with(vec![0; 0x400], 0x1fe, b"\x55\xaa\xeb\x66HdrS");
    [&head, &b"\xfd7zXZ\0 \x1f\x8b\x08 \x02\x21\x4c\x18 code"[..], payload, &[0x90; 99]].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn lz4(bytes: &[u8]) -> Vec<u8> {
    let mut out = b"\x02\x21\x4c\x18".to_vec();
    for block in bytes.chunks(8 << 20).map(lz4_flex::block::compress) {
        out.extend((block.len() as u32).to_le_bytes().into_iter().chain(block));
    }
    [out, (bytes.len() as u32).to_le_bytes().into()].concat()
}

/// One block, which is a single run of literals.
fn lzop(bytes: &[u8]) -> Vec<u8> {
    let zeros = (bytes.len() - 19) / 255;
    let last = (bytes.len() - 18 - zeros * 255) as u8;
    let block = [&vec![0; 1 + zeros], &[last][..], bytes, b"\x11\0\0"].concat();
    let head = b"\x89LZO\0\r\n\x1a\n\x10\x40\x20\xa0\x09\x40\x03\x09\x03\0\0\x0d";
    let sizes = [bytes.len(), block.len(), 0].map(|number| (number as u32).to_be_bytes());
    [&head[..], &[0; 17], sizes.as_flattened(), &block, &[0; 4]].concat()
}

fn payloads(bytes: &[u8]) -> [Vec<u8>; 7] {
    use lzma_rust2::{FilterType, LzmaOptions, LzmaWriter, XzOptions, XzWriter};
    let mut options = XzOptions::with_preset(0);
    options.prepend_pre_filter(FilterType::BcjX86, 0);
    let mut xz = XzWriter::new(Vec::new(), options).unwrap();
    xz.write_all(bytes).unwrap();
    let mut lzma = LzmaWriter::new_use_header(vec![], &LzmaOptions::with_preset(0), None).unwrap();
    lzma.write_all(bytes).unwrap();
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    bzip2.write_all(bytes).unwrap();
    let zstd = zstd::encode_all(bytes, 1).unwrap();
    let [xz, lzma, bzip2] = [xz.finish(), lzma.finish(), bzip2.finish()].map(Result::unwrap);
    [gzip(bytes), xz, zstd, lz4(bytes), lzma, bzip2, lzop(bytes)]
}

#[test]
fn reads_every_layout() {
    for kernel in kernels() {
        let image = read(&kernel.raw()).unwrap_or_else(|error| panic!("{kernel:x?}: {error}"));
        assert!(image.symbols == kernel.symbols(), "{kernel:x?}");
        assert_eq!(usize::from(image.bits), 8 * kernel.word, "{kernel:x?}");
        assert_eq!(image.build_id, BuildId::new(&BUILD_ID));
        assert_eq!(image.release.unwrap(), "1.2.3-test");
    }
}

#[test]
fn unpacks_a_payload_between_other_bytes() {
    let kernel = Kernel { version: (7, 0), addresses: Addresses::FromEntry, align: 4, ..PLAIN };
    let elf = kernel.elf();
    for payload in payloads(&elf) {
        let image = read(&bz_image(&payload)).unwrap();
        assert!(image.symbols == kernel.symbols());
        assert_eq!((image.family, image.bits), (Some(Family::X86), 64));
    }
}

#[test]
fn lz4_ends_after_a_full_block_too() {
    let mut raw = PLAIN.raw();
    raw.resize(8 << 20, 0);
    assert!(unpack::kernel_in(&bz_image(&lz4(&raw))).unwrap() == raw);
}

#[test]
fn headers_tell_the_architecture() {
    let arm = Kernel { word: 4, align: 4, text: 0xc000_8000, ..PLAIN }.raw();
    let arm64 = with(PLAIN.raw(), 0x38, b"ARM\x64");
    let behind = |at, magic, body: &[u8]| [&with(vec![0; 64], at, magic), body].concat();
    let card_reader = b"\x02\0\0\x18\x60\0\0\x50\x02\0\0\x68\x60\0\0\x50";
    for (arch, file) in [
        ("arm", behind(0x24, b"\x18\x28\x6f\x01", &gzip(&arm))),
        ("arm", with(behind(0, b"\x27\x05\x19\x56", &arm), 29, &[2])),
        ("s390x", behind(8, card_reader, &gzip(&Kernel { big_endian: true, ..PLAIN }.raw()))),
        ("riscv64", with(PLAIN.raw(), 0x38, b"RSC\x05")),
        ("aarch64", behind(0, b"MZ\0\0zimg", &gzip(&arm64))),
        ("aarch64", arm64),
    ] {
        assert!(looks_like(&file[..64]));
        let KernelImage { family, bits, .. } = read(&file).unwrap();
        assert_eq!(family.map(|family| Arch { family, bits }), Arch::from_uname(arch));
    }
    assert!(!looks_like(&PLAIN.elf()) && !looks_like(b"MZ") && !looks_like(b""));
}

#[test]
fn a_doubtful_build_id_is_left_out() {
    let mut two = PLAIN.raw();
    PLAIN.note(&mut two, [0xef; 20]);
    assert_eq!(read(&two).unwrap().build_id, None);

    let mut only_the_vdso = PLAIN.raw();
    only_the_vdso.truncate(only_the_vdso.len() - 36);
    assert_eq!(read(&only_the_vdso).unwrap().build_id, None);
}

#[test]
fn errors_name_the_cause() {
    let error = |bytes: &[u8]| read(bytes).err().unwrap();
    let raw = PLAIN.raw();
    assert_eq!(error(b"plain text"), Error::NoKernel);

    let payload = gzip(&raw);
    let cut = bz_image(&payload[..payload.len() - 20]);
    assert_eq!(error(&cut[..cut.len() - 99]), Error::Damaged("gzip"));

    let without_table = gzip(b"Linux version 1.2.3 (a@b)");
    assert_eq!(error(&bz_image(&without_table)), Error::NoTable);

    let holds_another = [with(vec![0; 64], 0x38, b"ARM\x64"), payload].concat();
    assert_eq!(error(&holds_another), Error::NoTable);

    let base = memchr::memmem::rfind(&raw, &HIGH.to_le_bytes()).unwrap();
    assert_eq!(error(&with(raw, base, &(HIGH + 0x20_0000).to_le_bytes())), Error::BadTable);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(128)
    })]

    /// Raw kernels have no checksum, so the entry that was hit may be wrong, but not the others.
    #[test]
    fn damage_never_misaligns_a_table(kernel in select(kernels()), at: Index, byte: u8, cut: bool) {
        let mut raw = kernel.raw();
        let at = TEXT_LEN + at.index(raw.len() - TEXT_LEN - (20 << 10));
        if cut { raw.truncate(at) } else { raw[at] = byte }
        if let Ok(image) = read(&raw) {
            let expected = kernel.symbols();
            prop_assert_eq!(image.symbols.len(), expected.len());
            let moved = image.symbols.iter().zip(&expected).filter(|(a, b)| a.address != b.address);
            prop_assert!(moved.count() <= 1);
        }
    }

    #[test]
    fn a_damaged_payload_fails_or_keeps_every_symbol(
        mut file in select(payloads(&PLAIN.elf()).map(|payload| bz_image(&payload)).to_vec()),
        at: Index,
        byte: u8,
        cut: bool,
    ) {
        let at = at.index(file.len());
        if cut { file.truncate(at) } else { file[at] = byte }
        if let Ok(image) = read(&file) {
            prop_assert_eq!(image.symbols.len(), PLAIN.symbols().len());
        }
    }
}
