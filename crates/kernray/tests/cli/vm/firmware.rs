//! Debian's firmware and hypervisor as they are shipped. `llvm-objdump` says what can be in a stack.

mod slow {
    use std::collections::{HashMap, HashSet};
    use std::path::Path;

    use crate::support::*;

    const COMMON: &str = "-accel tcg -nic none -display none -serial null -no-reboot";

    /// For each function of a file, the functions that its code names, or `*` for any at all.
    fn references(lab: &Lab, file: &Path) -> HashMap<String, HashSet<String>> {
        let mut objdump = lab.command("llvm-objdump", "--disassemble --no-show-raw-insn");
        let listing = Outcome::of(objdump.arg(file)).success();
        let (mut all, mut function) = (HashMap::<_, HashSet<_>>::new(), "");
        for line in listing.lines() {
            let named = line.split_once('<').and_then(|(_, rest)| rest.split(['+', '>']).next());
            match named {
                Some(name) if line.ends_with(">:") => function = name,
                _ => {
                    let is_indirect = line.contains("\t*") || line.contains("indirect_thunk");
                    let target = if is_indirect { Some("*") } else { named };
                    all.entry(function.to_owned()).or_default().extend(target.map(String::from));
                }
            }
        }
        all
    }

    fn sample(lab: &Lab, arguments: &str) -> Stacks {
        lab.output(&format!("vm {arguments} {COMMON}"));
        Stacks::of(lab, "--no-inline")
    }

    /// Each name is a symbol that holds the sample. One with no size ends at its first `ret`.
    #[track_caller]
    fn assert_names_are_exported(lab: &Lab, file: &Path) -> usize {
        let run = |program, options: &str| Outcome::of(lab.command(program, options).arg(file));
        let number = |text: &str| u64::from_str_radix(text, 16).unwrap();
        let symbols = run("llvm-nm", "--dynamic --defined-only --print-size").success();
        let size_of = |name: &str| {
            let line = symbols.lines().find(|line| line.ends_with(&format!(" {name}"))).unwrap();
            let [start, size] = [0, 1].map(|it| number(line.split(' ').nth(it).unwrap()));
            let range = format!("-d --start-address={start} --stop-address={}", start + 4096);
            let listing = run("llvm-objdump", &range).success();
            let end = listing.lines().find(|line| line.ends_with("ret")).unwrap();
            if size > 0 { size } else { number(end.split(':').next().unwrap()) + 1 - start }
        };
        let script = lab.output("script");
        let frames = script.lines().filter_map(|line| line.split_whitespace().nth(1));
        let named: HashSet<_> = frames.filter_map(|frame| frame.split_once("+0x")).collect();
        for (name, offset) in &named {
            assert!(number(offset) < size_of(name), "{name}+0x{offset}");
        }
        named.len()
    }

    #[test]
    #[ignore = "needs QEMU 10 and Debian's Xen"]
    fn xen_has_real_stacks_down_to_its_panic() {
        let lab = Lab::empty();
        let symbols = downloaded("firmware/usr/lib/debug/boot/xen-syms-4.17-amd64");
        let mut gunzip = lab.command("gzip", "--decompress --stdout");
        let xen = gunzip.arg(downloaded("firmware/boot/xen-4.17-amd64.gz")).output().unwrap();
        lab.write("xen", xen.stdout);
        lab.write("dom0", "no kernel");
        let qemu = downloaded("qemu-10/run/qemu-system-x86_64");
        let stacks = sample(
            &lab,
            &format!(
                "--method plugin -F 100000 --symbols-from {} -- {} -m 512 -kernel xen -initrd dom0",
                symbols.display(),
                qemu.display()
            ),
        );
        assert!(stacks.through("__start_xen") > 30, "{stacks:#?}");
        assert!(stacks.through("__start_xen;panic;machine_restart") > 0, "{stacks:#?}");

        let references = references(&lab, &symbols);
        let names = |caller: &str| references.get(caller).into_iter().flatten();
        // Through one tail call at the most.
        let leads_to = |caller: &str, callee: &str| {
            let mut reached = names(caller).chain(names(caller).flat_map(|it| names(it)));
            reached.any(|it| it == callee || it == "*")
        };
        for stack in stacks.0.keys().filter(|stack| stack.contains(";__start_xen;")) {
            let frames: Vec<_> = stack.split(';').skip_while(|&it| it != "__start_xen").collect();
            // The timer's interrupt comes in by a stub that nothing calls.
            let frames = frames.split(|it| it.is_empty() || it.contains("interrupt")).next();
            for edge in frames.unwrap().windows(2) {
                assert!(leads_to(edge[0], edge[1]), "{edge:?} in {stack}");
            }
        }
    }

    /// Both are stripped. U-Boot keeps a few dynamic symbols, and moves itself to the top of RAM.
    #[test]
    #[ignore = "needs QEMU 10 and Debian's OpenSBI and U-Boot"]
    fn opensbi_and_u_boot_get_only_exported_names() {
        let opensbi =
            downloaded("firmware/usr/lib/riscv64-linux-gnu/opensbi/generic/fw_dynamic.bin");
        let u_boot = downloaded("firmware/usr/lib/u-boot/qemu-riscv64_smode/uboot.elf");
        let (lab, qemu) = (Lab::empty(), downloaded("qemu-10/run/qemu-system-riscv64"));
        let [qemu, bios, kernel] = [&qemu, &opensbi, &u_boot].map(|it| it.display());
        let machine = format!("{qemu} -M virt -bios {bios} -kernel {kernel}");
        sample(&lab, &format!("--method plugin -F 20000 --duration 3 -- {machine}"));
        assert!(assert_names_are_exported(&lab, &u_boot) > 0);

        let report = lab.report("");
        let rows = report.counts("dso,sym");
        let of_opensbi = rows.keys().filter(|row| row.starts_with("fw_dynamic.elf"));
        assert_eq!(Vec::from_iter(of_opensbi), ["fw_dynamic.elf (stripped)"]);
        assert!(report.fix("stripped").contains("unstripped"));
        assert!(!report.json["notes"].to_string().contains("kallsyms"));
    }

    #[test]
    #[ignore = "needs QEMU 10 and Debian's SeaBIOS"]
    fn seabios_has_no_symbols_and_gets_no_names() {
        let (lab, bios) = (Lab::empty(), downloaded("firmware/usr/share/seabios/bios-256k.bin"));
        let qemu = downloaded("qemu-10/run/qemu-system-x86_64");
        let (qemu, bios) = (qemu.display(), bios.display());
        sample(
            &lab,
            &format!("--method plugin -F 100000 -- {qemu} -bios {bios} -boot reboot-timeout=0"),
        );
        let report = lab.report("");
        assert!(report.samples() > 100 && report.unnamed() == report.samples());
        assert!(report.notes().any(|it| it["fix"].as_str().is_some_and(|it| it.contains("ELF"))));
        assert!(!report.json["notes"].to_string().contains("kallsyms"));
    }
}
