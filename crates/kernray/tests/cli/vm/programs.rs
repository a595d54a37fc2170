//! The processes of a Linux guest: their ids, their files and their stacks, from its memory alone.

use std::fs;

use crate::support::*;

/// Green has frame pointers and neither unwind tables nor a build id. The others have the reverse.
const MAKE: &str = r#"
    compile() { cc -O1 -fno-inline -fno-optimize-sibling-calls "$SOURCE" "$@"; }
    mkdir -p root/lib root/store root/mounted
    compile -o root/init
    compile -shared -fPIC -DLIBRARY=red -o root/lib/red.so
    compile -shared -fPIC -DLIBRARY=blue -o root/store/blue.so
    compile -shared -fPIC -DLIBRARY=green -o root/lib/green.so -Wl,--build-id=none \
        -O0 -fno-omit-frame-pointer -fno-asynchronous-unwind-tables
    install -D /lib64/ld-linux-x86-64.so.2 root/lib64/ld-linux-x86-64.so.2
    install "$(cc -print-file-name=libc.so.6)" root/lib
    (cd root && find . | cpio --quiet --create --format newc) >initrd
    mv root/store/blue.so root/mounted
"#;

/// Behind the script, kernray sees none of the guest's files.
fn record(kernel: &str, qemu: &str, append: &str) -> Lab {
    let lab = Lab::empty().with("make.sh", MAKE);
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../guests/linux/programs.c");
    Outcome::of(lab.command("sh", "-e make.sh").env("SOURCE", source)).success();
    let (qemu, kernel) = (downloaded(qemu), downloaded(kernel));
    let machine = format!(
        "exec {}/qemu-system-x86_64 -accel tcg -icount shift=2,sleep=off -m 256 -nic none \
         -display none -serial file:console -no-reboot -kernel {} -initrd initrd \
         -append 'console=ttyS0 quiet panic=-1 cryptomgr.notests {append}' \"$@\"",
        qemu.display(),
        kernel.display()
    );
    lab.write("machine", machine);
    let path = format!("{}:{}", qemu.display(), std::env::var("PATH").unwrap());
    let mut kernray = lab.kernray("vm --method plugin -- sh machine");
    Running::start(&lab, "kernray", kernray.env("PATH", path)).finish().success();
    lab
}

fn check(lab: &Lab) {
    let console = fs::read_to_string(lab.path("console")).unwrap();
    let told =
        |what: &'static str| console.lines().filter_map(move |it| it.trim().strip_prefix(what));
    let places: Vec<_> = told("library ").map(|it| &it[..it.len() - 3]).collect();
    assert!(places.len() == 24 && places.iter().all(|&it| it == places[0]), "{console}");

    let stacks = Stacks::of(lab, "--symfs root --no-inline");
    let assert_all = |frames: &str, parts: &[&str]| {
        let has_all = |stack: &str| parts.iter().all(|part| stack.contains(part));
        let odd = stacks.0.keys().find(|it| it.ends_with(&format!(";{frames};")) && !has_all(it));
        assert!(stacks.ending_in(frames) >= 10 && odd.is_none(), "{frames}: {odd:?} {stacks:#?}");
    };
    for colour in ["red", "green", "blue"] {
        assert_all(colour, &[";init;_start;", &format!(";main;use_{colour};use;enter;{colour};")]);
    }
    assert_all("handle", &[";init;_start;", ";main;interrupt;", "raise;"]);
    assert_all("in_child", &[";init;_start;", ";main;spawn;in_child;"]);
    assert_all("in_thread", &[";helper;"]);
    assert!(
        stacks.through("main;fault;touch;asm_exc_page_fault;exc_page_fault") >= 10,
        "{stacks:#?}"
    );
    assert!(stacks.through("main;ask_time;__vdso_time") >= 10, "{stacks:#?}");

    let script = lab.output("script -F comm,pid,tid");
    let ids =
        |comm: &'static str| script.lines().filter_map(move |it| it.trim().strip_prefix(comm));
    let mut threads: Vec<_> = ids("helper").map(str::trim).collect();
    threads.dedup();
    assert_eq!(threads, Vec::from_iter(told("thread ")));
    assert!(ids("swapper/0").any(|it| it.trim() == "1/1"), "the kernel boots in the first task");
    assert!(stacks.count(|it| it.starts_with(";kworker/") && it.contains(";worker_thread;")) > 0);
}

mod slow {
    use super::*;

    const LINUX_6_1: &str = "kernel-cloud-amd64/boot/vmlinuz*";
    const NEWEST: &str = "kernel-new-amd64/usr/lib/modules/*/vmlinuz";

    #[test]
    #[ignore = "needs QEMU 10, cpio and Debian's kernel"]
    fn programs_are_followed_through_libraries_faults_signals_and_forks() {
        check(&record(LINUX_6_1, "qemu-10/run", ""));
    }

    #[test]
    #[ignore = "needs cpio, and Debian's newest QEMU and kernel"]
    fn so_they_are_under_isolation_where_a_plugin_reads_physical_memory() {
        check(&record(NEWEST, "qemu-new/run", "pti=on"));
    }

    #[test]
    #[ignore = "needs QEMU 10, cpio and Debian's kernel"]
    fn where_it_cannot_a_thread_is_known_once_it_was_in_the_kernel() {
        let lab = record(LINUX_6_1, "qemu-10/run", "pti=on");
        assert_line(
            &lab.output("explain"),
            &["cannot be read while a program runs", "--method gdb"],
        );
        let report = lab.report("--sort mode,comm,tid");
        let in_user_mode = || report.rows().filter(|row| row["mode"] == "user");
        let samples = |row: &serde_json::Value| row["samples"].as_u64().unwrap();
        let first = in_user_mode().filter(|row| row["comm"] == "init" && row["tid"] == 1);
        // The first process does five of the seven loops in a round, and its children the others.
        let (first, all) = (first.map(samples).sum(), in_user_mode().map(samples).sum());
        assert_rough_share(first, all, 5.0 / 7.0);
    }
}
