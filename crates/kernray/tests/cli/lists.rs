//! Symbol lists, however they were made and saved.

use crate::support::*;

fn each_line(list: &str, change: impl Fn(&str, &str) -> String) -> Vec<u8> {
    let lines = list.split_inclusive('\n').map(|line| line.split_once(' ').unwrap());
    lines.map(|(address, rest)| change(address, rest)).collect::<String>().into()
}

#[test]
fn as_people_save_them() {
    let list = LINUX.kallsyms() + &module_symbols("m", &[(MODULES, "in_module")]);
    let windows = format!("\u{feff}{}", list.replace('\n', "\r\n"));
    let forms: [(&str, Vec<u8>); _] = [
        ("CRLF", list.replace('\n', "\r\n").into()),
        ("BOM", format!("\u{feff}{list}").into()),
        ("UTF-16LE", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("reversed", list.split_inclusive('\n').rev().collect::<String>().into()),
        (
            "upper case",
            each_line(&list, |address, rest| format!("{} {rest}", address.to_uppercase())),
        ),
        ("0x", each_line(&list, |address, rest| format!("0x{address} {rest}"))),
        ("pasted", format!("~# cat /proc/kallsyms\n\n{}~# ", list.replace('\t', "   ")).into()),
        ("from a web page", list.replace(' ', "\u{a0}").into()),
        ("from a mail", list.bytes().map(|it| if it == b' ' { 0xa0 } else { it }).collect()),
        ("no last newline", list.trim_end().into()),
        ("gzip", gzip(list.as_bytes())),
        ("xz", xz(list.as_bytes())),
        ("zstd", zstd(list.as_bytes())),
    ];
    let mut data = LINUX.recording();
    data.module_map("[m]", MODULES..MODULES + 0x1000).sample(in_kernel(MODULES + 8));
    let lab = Lab::new(data.samples(2, in_kernel(LINUX.inside("schedule"))));
    for (form, content) in forms {
        lab.write("saved", content);
        let expected = ["[kernel.kallsyms] schedule: 2", "[m] in_module: 1"];
        assert_eq!(lab.report("--kallsyms saved").by("dso,sym"), expected, "{form}");
    }
}

#[test]
fn nm_with_sizes_spaces_and_undefined_entries() {
    let list = "                 U operator new(unsigned long)
0000000000000000 a main.cpp
0000000000401000 0000000000000080 T operator delete(void*, unsigned long)
0000000000401100 0000000000000080 W Map<int, long>::at(int) const
0000000000401200 0000000000000080 t <a::B as c::D>::run
0000000000401300 0000000000000080 T f(int) [clone .cold]
0000000000402000 0000000000000008 B ticks
";
    let mut data = PerfData::new(X86_64);
    for index in 0..4 {
        data.samples(10 + index, in_guest(7, in_function(index)));
    }
    let lab = Lab::new(data.sample(in_guest(7, TEXT + 0x80))).with("list", list);
    let expected = [
        "(outside-symbols): 1",
        "<a::B as c::D>::run: 12",
        "Map<int, long>::at(int) const: 11",
        "f(int) [clone .cold]: 13",
        "operator delete(void*, unsigned long): 10",
    ];
    assert_eq!(lab.report("--guestkallsyms list").names(), expected);
}
