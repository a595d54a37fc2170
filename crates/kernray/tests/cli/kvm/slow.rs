//! Every kind of guest and of ending, in the emulated host.

use super::host::*;
use crate::support::*;

const LAYOUTS: [(&str, &str); 7] = [
    ("hosted32", "--paging none"),
    ("hosted32", "--paging none --no-gdt"),
    ("hosted32", "--paging 32"),
    ("hosted32", "--paging pae"),
    ("hosted64", "--paging 4 --no-gdt"),
    ("hosted64", "--paging 4 --huge"),
    ("hosted64", "--paging 5"),
];

#[test]
#[ignore = "needs QEMU, clang, lld and Debian's kernel"]
fn the_ram_is_found_with_every_kind_of_paging() {
    let mut script = "echo 2 > /proc/sys/vm/nr_hugepages\n".to_string();
    for (index, (machine, options)) in LAYOUTS.into_iter().enumerate() {
        script += &format!(
            "guest g{index} {machine}-steady {options}
             record {index} 8000 --pid $g{index} --symbols-from /{machine}-steady.elf
             kill $g{index}\n"
        );
    }
    let lab = Host::new(&["hosted32-steady", "hosted64-steady"]).run(&script);
    for (index, layout) in LAYOUTS.into_iter().enumerate() {
        println!("{layout:?}");
        assert_steady(&Stacks::of(&lab, &format!("{index}.kray")), "kernel");
    }
}

/// Does nothing but hold a process's main thread.
const DEBUGGER: &str = "#include <stdlib.h>
#include <sys/ptrace.h>
#include <unistd.h>
int main(int count, char **words) { return ptrace(PTRACE_SEIZE, atoi(words[1]), 0, 0) || pause(); }";

const DEMANDING_VMMS: &str = r#"
files="--symbols-from /hosted64-exits.elf"

for use in once always; do
    guest $use hosted64-exits --sync-regs $use
    record $use 40000 --pid $(cat $use) $files
    advances $use exits
    await status_has $use valid=1
    kill $(cat $use)
done

guest napping hosted64-exits --nap
await status_has napping exits=59
record napping 1000 --pid $napping $files
kill $napping

guest busy hosted64-exits --signals
start signals -F 1000 --pid $busy $files
await has_bytes signals.kray 1000
for round in $(seq 10); do
    kill -STOP $recorder
    advances busy exits
    advances busy signals
    kill -CONT $recorder
    grow 2000
done
kill -STOP $busy; sleep 1; kill -CONT $busy
grow 2000
kill $busy
wait $recorder

guest plugged hosted64-exits
start plugged --pid $plugged $files
grow 3000
kill -USR1 $plugged
has_second_cpu() { kernray script plugged.kray 2> /dev/null | grep -q '\[001\]'; }
await has_second_cpu
kill -USR2 $plugged
advances plugged exits
grow 3000
finish
advances plugged exits

debugger $plugged &
await grep -q "TracerPid:.$!" /proc/$plugged/status
refused debugged kernray vm --pid $plugged
kill $!

guest steady hosted64-steady
kernray top --vm -E 100 --pid $plugged,$steady --symbols-from $steady=/hosted64-steady.elf > top &
await grep -q 'heavy' top
await grep -q 'emulate_device' top
kill $! $plugged $steady

printf '#!/bin/sh\nvmm "$@"\ntrue\n' > /bin/wrapper; chmod +x /bin/wrapper
record launched 8000 --method kvm --symbols-from /hosted64-steady.elf -- \
    wrapper /hosted64-steady.elf --name launched
[ -z "$(pidof vmm)" ]
"#;

#[test]
#[ignore = "needs QEMU, clang, lld and Debian's kernel"]
fn a_vmm_keeps_its_signals_its_page_and_its_vcpus() {
    let host = Host::new(&["hosted64-exits", "hosted64-steady"]);
    host.0.write("debugger.c", DEBUGGER);
    host.shell("cc -o root/bin/debugger debugger.c");
    let lab = host.run(DEMANDING_VMMS);

    assert_exits(&Stacks::of(&lab, "once.kray"));
    // With only its own registers to go by, the guest's part of such a stack is one frame.
    let always = Stacks::of(&lab, "always.kray");
    assert!(always.ending_in("_start;kernel_main;work;compute") > 0, "{always:#?}");
    assert!(always.through("notify_device;[exit: port 0x510 write]") > 0, "{always:#?}");

    assert_line(&read(&lab, "always.log"), &["callers are missing", "kvm_valid_regs"]);
    let napping = Stacks::of(&lab, "napping.kray");
    assert!(napping.0.keys().all(|stack| stack.ends_with(";[idle];")), "{napping:#?}");

    assert_line(&read(&lab, "signals.log"), &["the guest has ended"]);
    assert_line(&read(&lab, "debugged"), &["a debugger (debugger, process", "detach it"]);
    assert_line(&read(&lab, "top"), &["(steady)", "heavy"]);
    assert_steady(&Stacks::of(&lab, "launched.kray"), "kernel");
}

/// At this rate a vCPU is held for most of the time. The second fifty take the tracer too, which
/// then cannot hide an interruption from the VMM.
const KILLS: &str = r#"
guest victim hosted64-exits --signals --lenient
for round in $(seq 100); do
    rm -f killed.kray*
    start killed -F 100000 --pid $victim
    await has_bytes killed.kray 1
    tracer=$(cat /proc/$recorder/task/$recorder/children)
    usleep $((RANDOM * 3))
    if [ $round -gt 50 ]; then kill -9 $tracer $recorder; else kill -9 $recorder; fi
    wait $recorder || true
    advances victim exits
    [ $round -gt 50 ] || await status_has victim 'valid=0 stored=0'
    echo $round > rounds
done
advances victim signals
"#;

#[test]
#[ignore = "needs QEMU, clang, lld and Debian's kernel"]
fn a_hundred_kills_leave_the_guest_running() {
    let lab = Host::new(&["hosted64-exits"]).run(KILLS);
    assert_eq!(read(&lab, "rounds"), "100\n");
}

/// Most of Linux's RAM lies above 4 GiB.
const QEMU: &str = r#"
qemu="qemu-system-x86_64 -enable-kvm -L /firmware -nodefaults -nic none -display none"
record ours 16000 -- $qemu -smp 2 -kernel /x86_64-untimed.elf

mkfifo monitor.in monitor.out
$qemu -cpu host -machine max-ram-below-4g=128M -m 512 -serial file:guest.log -monitor pipe:monitor \
    -kernel /linux/vmlinuz -initrd /linux/initrd \
    -append 'console=ttyS0 quiet cryptomgr.notests tsc=reliable no_timer_check' &
linux=$!
has_booted() { [ $(grep -cs 'guest: working\|Kernel panic' guest.log) -ge $1 ]; }
touch guest.log
await has_booted 1
record linux 50000 --pid $linux

start rebooted -F 10 --pid $linux
grow 4000
echo system_reset > monitor.in
await has_booted 2
grow 4000
finish
rm monitor.*
"#;

#[test]
#[ignore = "needs QEMU, clang, lld, cpio and Debian's kernel"]
fn under_qemu_a_kernel_of_ours_and_linux_with_no_files_have_their_stacks() {
    let host = Host::new(&["x86_64-untimed"]).with_qemu();
    host.0.write("init.c", include_str!("init.c"));
    host.shell(&format!(
        "cc -static -o init init.c; mkdir root/linux; cp '{}' root/linux/vmlinuz
         echo init | cpio -o -H newc > root/linux/initrd",
        downloaded("kernel-cloud-amd64/boot/vmlinuz*").display()
    ));
    let lab = host.run(QEMU);

    assert_line(&read(&lab, "ours.log"), &["from the host, through KVM"]);
    let stacks = Stacks::of(&lab, "ours.kray");
    let work = stacks.through("_start;kernel_main;work");
    assert!(100 * work >= 95 * stacks.through("work"), "{stacks:#?}");
    assert_rough_share(stacks.through("work;heavy"), work, 0.6);
    assert_rough_share(stacks.through("work;light"), work, 0.3);
    // The second CPU is never started.
    assert!(stacks.ending_in("[idle]") >= work * 9 / 10, "{stacks:#?}");

    let stacks = Stacks::of(&lab, "linux.kray");
    let whole = |call: &str| {
        let frames =
            [";init;", ";entry_SYSCALL_64_after_hwframe;", call, ";get_random_bytes_user;"];
        stacks.count(|stack| frames.iter().all(|frame| stack.contains(frame)))
    };
    let [by_call, by_file] = [";__x64_sys_getrandom;", ";vfs_read;"].map(whole);
    let innermost = ";chacha_permute;";
    assert!(
        100 * whole(innermost) >= 90 * stacks.count(|it| it.contains(innermost)),
        "{stacks:#?}"
    );
    assert_rough_share(by_call, by_call + by_file, 0.75);
    let idle = stacks.count(|stack| stack.contains(";do_idle;") && stack.ends_with(";[idle];"));
    assert!(idle > 0 && 100 * idle >= 90 * stacks.through("[idle]"), "{stacks:#?}");
    let in_qemu = |stack: &str| {
        let rest = stack.split_once(";io_serial_out;[exit: port 0x3f");
        rest.is_some_and(|it| it.1.contains(";kvm_cpu_exec;"))
    };
    assert!(stacks.count(in_qemu) > 0, "{stacks:#?}");

    let report = lab.report("rebooted.kray");
    assert_line(report.note("rebooted")["message"].as_str().unwrap(), &["1 time"]);
}
