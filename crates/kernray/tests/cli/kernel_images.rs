//! A bootable kernel gives the names that it lists itself, in /proc/kallsyms, once it runs.

use std::collections::BTreeMap;
use std::fs;

use crate::support::*;

/// Prints the bounds of the text, and every 50th function that has its address to itself.
const INIT: &str = r#"#!/busybox sh
/busybox mount -t proc proc /proc
echo RELEASE $(/busybox uname -r)
/busybox awk '/ _[se]text$/ { print "SYMBOL", $1, $3 }
    $1 != last && last != earlier && ++n % 50 == 0 && name !~ /^[_$]/ { print "SYMBOL", last, name }
    { earlier = last; last = $1 ""; name = $3 }' /proc/kallsyms
/busybox reboot -f
"#;

fn compare(image: &str, busybox: &str, target: Target, qemu: &str, console: &str) {
    let (image, busybox) = (downloaded(image), downloaded(&format!("{busybox}/bin/busybox")));
    let lab = Lab::empty().with("root/init", INIT);
    let script = format!(
        "cd root; mkdir proc; chmod +x init; cp {busybox:?} .; find . | {:?} cpio -o -H newc > ../initrd",
        downloaded("busybox-amd64/bin/busybox")
    );
    Outcome::of(lab.command("sh", "-ec").arg(script)).success();
    let options = "-m 512 -nic none -display none -no-reboot -serial file:console -initrd initrd";
    let mut qemu = lab.command("timeout", &format!("900 {qemu} {options} -kernel"));
    let append = format!("console={console} quiet panic=-1 cryptomgr.notests no_timer_check");
    assert!(qemu.arg(&image).args(["-append", &append]).status().unwrap().success());

    let console = String::from_utf8_lossy(&fs::read(lab.path("console")).unwrap()).into_owned();
    let entries = console.lines().filter_map(|line| line.strip_prefix("SYMBOL ")?.split_once(' '));
    let symbols: BTreeMap<&str, u64> =
        entries.map(|(hex, name)| (name.trim(), u64::from_str_radix(hex, 16).unwrap())).collect();
    let text = symbols.get("_stext").map(|&start| start..symbols["_etext"]).expect(&console);

    let mut data = PerfData::new(target);
    data.release = console.split_once("RELEASE ").unwrap().1.lines().next().unwrap().trim().into();
    data.kernel_map(HOST, "_stext", text.clone());
    let mut expected = BTreeMap::new();
    for (name, address) in symbols.iter().filter(|it| text.contains(it.1) && *it.0 != "_stext") {
        data.sample(in_kernel(*address));
        expected.insert(name.to_string(), 1);
    }
    assert!(expected.len() > 200, "{console}");
    let report = Lab::new(&data).report(&format!("--vmlinux {}", image.display()));
    assert_eq!(report.counts("sym"), expected);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs QEMU and Debian's newest kernel"]
    fn the_newest_for_x86_64() {
        let image = "kernel-new-amd64/usr/lib/modules/*/vmlinuz";
        compare(image, "busybox-amd64", X86_64, "qemu-system-x86_64", "ttyS0");
    }

    #[test]
    #[ignore = "needs QEMU and Debian's arm64 kernel"]
    fn arm64() {
        let qemu = "qemu-system-aarch64 -M virt -cpu cortex-a57";
        compare("kernel-cloud-arm64/boot/vmlinuz-*", "kernel-cloud-arm64", ARM64, qemu, "ttyAMA0");
    }

    #[test]
    #[ignore = "needs QEMU and Debian's armhf kernel"]
    fn armhf() {
        let qemu = "qemu-system-arm -M virt -cpu cortex-a15";
        compare("kernel-armhf/boot/vmlinuz-*", "kernel-armhf", ARM, qemu, "ttyAMA0");
    }
}
