//! `record` inside Debian's kernels, where it may sample the whole machine and change settings.
//! Each recording is read out here, which is another machine and another kernel.

use std::fs;

use super::machine::Machine;
use super::{compile, perfs, read_by, shell};
use crate::support::*;

const HASHING: &str = "af_alg algif_hash blake2b_generic rmd160";

/// Each hash has a command of its own name, which tells whose samples are whose.
///
/// Linux puts a module in the first gap that fits. So the two are of one size, and the first waits
/// for the gaps that earlier modules' init sections leave.
const SWAP: &str = r#"
insmod /modules/af_alg.ko; insmod /modules/algif_hash.ko
cp /bin/hash /bin/use-blake2b; cp /bin/hash /bin/use-rmd160
sleep 1; insmod /modules/blake2b_generic.ko
kernray record -a -F 200 $options sh -ec '
    use-blake2b blake2b-256 100; grep ^blake2b /proc/modules > loaded; rmmod blake2b_generic
    insmod /modules/rmd160.ko; grep ^rmd160 /proc/modules >> loaded
    use-rmd160 rmd160 50
    until strings -n 99 perf.data | grep -q "rmd160-.*/kallsyms"; do sleep 1; done
    rmmod rmd160'
"#;

fn read(lab: &Lab, name: &str) -> String {
    fs::read_to_string(lab.path(name)).unwrap()
}

#[track_caller]
fn assert_swap(lab: &Lab) {
    let report = lab.report("");
    let counts = report.counts("comm,dso,sym");
    for (hash, own, other) in
        [("blake2b", "blake2b_generic", "rmd160"), ("rmd160", "rmd160", "blake2b_generic")]
    {
        let samples = |prefix: String| -> u64 {
            counts.iter().filter(|(row, _)| row.starts_with(&prefix)).map(|(_, n)| n).sum()
        };
        let (all, named) = (samples(format!("use-{hash} ")), format!("use-{hash} [{own}] {hash}_"));
        assert!(all > 30 && 2 * samples(named) > all, "{counts:#?}");
        assert_eq!(samples(format!("use-{hash} [{other}]")), 0, "{counts:#?}");
    }
    let in_kernel = report.rows().filter(|row| row["mode"] == "kernel");
    let unnamed = in_kernel.filter(|row| row["sym"].is_null()).map(|row| &row["samples"]);
    let unnamed: u64 = unnamed.map(|samples| samples.as_u64().unwrap()).sum();
    assert!(20 * unnamed < report.samples(), "{counts:#?}");
    perfs().iter().for_each(|perf| assert_eq!(read_by(perf, lab).0, report.samples()));
}

#[test]
#[ignore = "needs QEMU and Debian's kernel"]
fn each_sample_gets_the_module_of_its_time() {
    let lab = Machine::X86_64.prepare(&["hash"], &format!("{HASHING} md4 tcrypt"));
    // This module does all of its work while it is being loaded, and then refuses to stay.
    let loading = "insmod /modules/md4.ko
        kernray record -g -F 99 -o init.data insmod /modules/tcrypt.ko mode=301 sec=1";
    Machine::X86_64.run(&lab, &format!("{SWAP}{loading}"));

    let loaded = read(&lab, "loaded");
    let places: Vec<_> = loaded.lines().map(|line| line.split(' ').nth(5)).collect();
    assert_eq!(places[0], places[1], "the second module must take the first one's address");
    assert_swap(&lab);
    let stacks = Stacks::of(&lab, "init.data");
    assert!(stacks.through("do_one_initcall;tcrypt_mod_init;do_test") > 100, "{stacks:#?}");

    let module = downloaded("kernel-cloud-amd64/lib/modules/6*/kernel/crypto/rmd160.ko");
    let by_file = lab.report(&format!("-v --dsos rmd160 --symbols-from {}", module.display()));
    assert!(by_file.rows().all(|row| row["source"]["path"] == module.to_str().unwrap()));
    assert_eq!(by_file.names(), lab.report("--dsos rmd160").names());
}

#[test]
#[ignore = "needs QEMU, Debian's kernel and a cross build"]
fn an_armhf_recording_is_read_here() {
    let lab = Machine::ARMHF.prepare(&["hash"], HASHING);
    Machine::ARMHF.run(&lab, &format!("options=-z {SWAP}"));
    assert_swap(&lab);
    assert_line(&lab.output("report --stdio --header"), &["arch", "armv7l"]);
}

#[test]
#[ignore = "needs QEMU, Debian's kernel and a cross build"]
fn an_arm64_recording_of_cycles_is_read_here() {
    let lab = Machine::ARM64.prepare(&["hash", "shares"], HASHING);
    let counted = "kernray record -F 99 --call-graph dwarf -e armv8_pmuv3/cpu_cycles/u -e r11:u \
                   --symbols-from /bin/shares -o counted.data shares 30";
    Machine::ARM64.run(&lab, &format!("{SWAP}{counted}"));
    assert_swap(&lab);
    assert_eq!(lab.report("").json["events"][0]["name"], "cycles");
    let events = &lab.report("counted.data").json["events"];
    assert_eq!([&events[0]["name"], &events[1]["name"]], ["armv8_pmuv3/cpu_cycles/u", "r11:u"]);
    assert!(Stacks::of(&lab, "counted.data").through("main;heavy") > 20);
}

const GUESTS: &str = r#"
for module in irqbypass kvm kvm-amd; do insmod /modules/$module.ko; done
vmm /guest.bin /one -name guest=web,debug-threads=on & web=$!
vmm /guest.bin /two -name db & db=$!
until [ -e /one -a -e /two ]; do sleep 1; done
echo $web > web; echo $db > db
for pid in $web $db; do mkdir -p /guests/$pid/proc; cp /guest.nm /guests/$pid/proc/kallsyms; done

kernray kvm --guest --guestkallsyms=/my-kernel.elf record -e cycles -F 199 --pid $web sleep 15
mv perf.data.guest given.data
kernray kvm --guest --guestmount=/guests record -F 199 -a -- sleep 15
kernray kvm --host record -F 199 -a -- sleep 2
kernray record -F 199 -a -- sleep 10
kernray kvm --guestkallsyms=/my-kernel.elf top -F 199 -a -- sleep 10 > top
kill $web $db
cp /my-kernel.elf .
"#;

#[test]
#[ignore = "needs QEMU and Debian's kernel"]
fn nested_guests_have_their_names_and_their_symbols() {
    let lab = Machine::X86_64.prepare(&["vmm"], "irqbypass kvm kvm-amd");
    let bare = "-m32 -O0 -nostdlib -static -fno-pic -Wl,-Ttext=0x100000,--build-id=none";
    compile(&lab, "cc", "nested.c", &format!("{bare} -o root/my-kernel.elf"));
    let derive = "objcopy -O binary -j .text my-kernel.elf guest.bin; nm my-kernel.elf > guest.nm";
    shell(&lab, &format!("set -e; cd root; {derive}")).success();
    Machine::X86_64.run(&lab, GUESTS);

    let guest = |name: &str| format!("guest/{} {name}", read(&lab, name).trim());
    let assert_guests = |options: &str, names: &[&str]| {
        let mut report = lab.report(options);
        let rows = report.json["events"][0]["rows"].as_array_mut().unwrap();
        rows.retain(|row| row["machine"] != "host");
        let (all, functions) =
            (report.counts("machine,machine_name"), report.counts("machine,machine_name,sym"));
        assert_eq!(all.len(), names.len(), "{all:?}");
        for name in names.iter().map(|name| guest(name)) {
            assert_rough_share(functions[&format!("{name} most")], all[&name], 0.75);
            assert_rough_share(functions[&format!("{name} rest")], all[&name], 0.25);
        }
    };
    assert_guests("given.data", &["web"]);
    assert_guests("perf.data.guest", &["web", "db"]);
    assert_guests("perf.data --guestkallsyms my-kernel.elf", &["web", "db"]);

    let has_host = |file| lab.report(file).counts("machine").contains_key("host");
    assert_eq!(["given.data", "perf.data.guest", "perf.data"].map(has_host), [false, false, true]);
    assert_eq!(lab.report("perf.data.host").counts("machine").len(), 1);
    assert!(has_host("perf.data.host"));
    assert_line(&lab.output("kvm report --stdio"), &["(web)", "most"]);

    let top = read(&lab, "top");
    ["(web)", "(db)"].iter().for_each(|name| assert_line(&top, &[name, "most"]));
    assert!(!top.contains(" host "), "{top}");
}

const LIMITS: &str = r#"
as_nobody() { name=$1; shift; su nobody -c "$* 2> $name; echo status \$? >> $name"; }
record="kernray record -e cpu-clock -F 199"
as_nobody forbidden $record true
sysctl kernel.perf_event_paranoid=2
as_nobody user-only $record -a -o user.data shares 20
as_nobody anothers $record -p 1
sysctl kernel.perf_event_paranoid=1 kernel.kptr_restrict=1
as_nobody hidden $record -o hidden.data shares 20
as_nobody locked "ulimit -l 0; $record --all-user -m 8M -o locked.data shares 20"

$record -C 1 --no-idle -o busy.data sh -c 'sleep 2; taskset 2 shares 20'
$record -C 1 -o idle.data sleep 2

kernray record -e syscalls:sys_enter_close true 2> unmounted || true
mount -t tracefs nodev /sys/kernel/tracing
kernray record -e sched:sched_process_exec sh -c '/bin/true; /bin/true; /bin/true; :'
kernray record -e sched:sched_process_exec -o - sh -c '/bin/true; :' > piped.data

mkdir /small; mount -t tmpfs -o size=$(($(wc -c < perf.data) + 40000)) none /small
$record -o /small/full.data shares 6000 2> full
cp /small/full.data .

sysctl kernel.perf_event_max_sample_rate=100
$record --all-user -o limited.data shares 20 2> limited
kernray record -e cpu-clock:u -c 500000 -o throttled.data shares 20 2> throttled
"#;

#[test]
#[ignore = "needs QEMU, perf and Debian's kernel"]
fn each_limit_is_named_and_what_is_allowed_is_recorded() {
    let lab = Machine::X86_64.prepare(&["shares"], "");
    Machine::X86_64.run(&lab, LIMITS);
    for (name, words) in [
        ("forbidden", &["is 3", "sudo sysctl kernel.perf_event_paranoid=2", "status 1"][..]),
        ("user-only", &["[machine-not-sampled]", "paranoid=0", "paranoid=1", "status 0"]),
        ("anothers", &["another user's", "status 1"]),
        ("hidden", &["[addresses-hidden]", "sudo sysctl kernel.kptr_restrict=0", "status 0"]),
        ("locked", &["[small-buffers]", "ulimit -l", "status 0"]),
        ("unmounted", &["mount -t tracefs"]),
        ("full", &["No space left", "can be read"]),
        ("limited", &["100 Hz", "perf_event_max_sample_rate=199"]),
        ("throttled", &["[throttled]"]),
    ] {
        assert_line(&read(&lab, name).replace('\n', " "), words);
    }
    assert_eq!(lab.report("user.data").counts("mode").into_keys().collect::<Vec<_>>(), ["user"]);
    assert!(lab.report("hidden.data").note("addresses-hidden")["samples"].as_u64() > Some(0));
    lab.report("throttled.data").note("throttled");

    let full = lab.report("full.data");
    full.note("truncated");
    assert!(
        full.counts("sym").keys().any(|name| name.contains("clear_user")),
        "{:?}",
        full.names()
    );

    let has_idle = |file| lab.report(file).counts("comm").contains_key("swapper");
    assert_eq!(["busy.data", "idle.data"].map(has_idle), [false, true]);
    assert_eq!(
        Report::parse(&lab.output("report --format json -s cpu busy.data")).by("cpu").len(),
        1
    );

    for (file, execs) in [("perf.data", 3), ("piped.data", 1)] {
        assert_eq!(lab.report(file).json["events"][0]["name"], "sched:sched_process_exec");
        for perf in perfs() {
            let script =
                Outcome::of(&mut lab.command(perf, &format!("script -i {file}"))).success();
            assert_eq!(script.matches("filename=/bin/true").count(), execs, "{script}");
        }
    }
}

const CGROUPS: &str = r#"
mount -t cgroup2 none /sys/fs/cgroup; mount -t tracefs none /sys/kernel/tracing
# The groups get the perf_event controller only once some other has been enabled.
echo +pids > /sys/fs/cgroup/cgroup.subtree_control
for name in one two outside; do
    mkdir /sys/fs/cgroup/$name; cp /bin/shares /bin/$name
done
# Each program has mapped its code before it joins its group.
cat > work <<'END'
for name in one two outside; do
    $name 6000 ready-$name & all="$all $!"
    until [ -e ready-$name ]; do sleep 1; done
    echo $! > /sys/fs/cgroup/$name/cgroup.procs
done
sleep 2; kill $all; rm ready-*
END
kernray record -F 99 -e cpu-clock:u -e cpu-clock/name=second/u -G one,/sys/fs/cgroup/two sh work
kernray record -G absent true 2> absent || true
kernray record -e '{cpu-clock,cs}:uS' true 2> inherited || true
kernray record -a --all-user -e 'signal:*' -e 'sys*:sys_enter_kil[l]' -o all.data sh -c 'kill -0 1'
"#;

#[test]
#[ignore = "needs QEMU and Debian's kernel"]
fn each_event_keeps_to_its_cgroup() {
    let lab = Machine::X86_64.prepare(&["shares"], "");
    lab.write("shares", fs::read(lab.path("root/bin/shares")).unwrap());
    Machine::X86_64.run(&lab, CGROUPS);
    let report = lab.report("--symbols-from shares");
    for (index, (event, comm)) in
        [("cpu-clock:u", "one"), ("second", "two")].into_iter().enumerate()
    {
        let table = &report.json["events"][index];
        let rows = table["rows"].as_array().unwrap();
        assert_eq!(table["name"], event);
        assert!(rows.iter().all(|row| row["comm"] == comm), "{table:#}");
        assert!(rows.iter().any(|row| row["sym"] == "heavy"), "{table:#}");
    }
    perfs().iter().for_each(|perf| assert_eq!(read_by(perf, &lab).0, report.samples()));
    assert_line(&read(&lab, "absent"), &["cgroup absent", "/sys/fs/cgroup"]);
    assert_line(&read(&lab, "inherited"), &["Linux 6.12", "-a"]);
    assert_line(
        &lab.output("script all.data"),
        &["sys_enter_kill: pid: 0x00000001, sig: 0x00000000"],
    );
}
