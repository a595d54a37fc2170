//! Known exits, sleeps and contention in Debian's kernel, recorded by kernray and read by perf too.

use super::machine::Machine;
use super::{compile, shell};
use crate::support::*;

const SCRIPT: &str = r#"
for module in irqbypass kvm kvm-amd; do insmod /modules/$module.ko; done
mount -t tracefs nodev /sys/kernel/tracing
kernray kvm stat record -e cpu-clock -F 99 -g --symbols-from guest=/guest.elf vmm /guest.bin /ready
SLOW=1 kernray kvm stat live -d 0.2 --duration 1 --symbols-from guest=/guest.elf vmm /guest.bin /ready > live
kernray record -a --off-cpu -e 'cpu-clock/freq=99/,lock:contention_*,irq:softirq_e*' waiting
sysctl kernel.perf_event_paranoid=1
su nobody -c 'kernray record --off-cpu -e cpu-clock -F 99 -o own.data waiting'
"#;

/// Count and nanoseconds of the rows whose cells are these.
fn sum(report: &Report, cells: &[(&str, &str)]) -> (u64, f64) {
    let rows = report.rows().filter(|row| cells.iter().all(|(key, value)| row[key] == *value));
    rows.fold((0, 0.0), |(count, time), row| {
        (count + row["samples"].as_u64().unwrap(), time + row["period"].as_f64().unwrap())
    })
}

fn report(lab: &Lab, options: &str) -> Report {
    Report::parse(&lab.output(&format!("report --format json --no-children {options}")))
}

/// The words of each line that perf prints, on either stream.
fn perf(lab: &Lab, arguments: &str) -> Vec<Vec<String>> {
    let text = shell(lab, &format!("perf {arguments} 2>&1")).success();
    text.lines().map(|line| line.split_whitespace().map(String::from).collect()).collect()
}

fn number(word: &str) -> f64 {
    word.trim_end_matches("us").parse().unwrap()
}

#[track_caller]
fn assert_close(ours: f64, perfs: f64) {
    assert!((ours / perfs - 1.0).abs() < 0.01, "{ours} against perf's {perfs}");
}

fn assert_exits(lab: &Lab) {
    let ours = report(lab, "perf.data.guest -e vm-exit -s exit,sym,phase");
    let perfs = perf(lab, "kvm stat report");
    let known = [
        ("cpuid", "probe", 300),
        ("io", "post", 200),
        ("npf", "ring", 100),
        ("msr", "ask", 50),
        ("hlt", "idle", 10),
    ];
    for (exit, function, count) in known {
        // The guest's first touch of its own pages is an `npf` too, in any of its functions.
        let (found, most) = (
            sum(&ours, &[("exit", exit), ("sym", function)]).0,
            count + 2 * u64::from(exit == "npf"),
        );
        assert!((count..=most).contains(&found), "{exit} in {function}: {found}");
        let (count, time) = sum(&ours, &[("exit", exit)]);
        let line = perfs.iter().find(|line| line.first().is_some_and(|it| it == exit)).unwrap();
        assert_eq!(count.to_string(), line[1]);
        assert_close(time / count as f64, 1000.0 * number(&line[6]));
    }
    assert!(sum(&ours, &[("sym", "idle"), ("phase", "halted")]).1 > 0.5e9);
    assert!(sum(&ours, &[("sym", "post"), ("phase", "vmm")]).1 > 0.0);
    assert_eq!(sum(&ours, &[("exit", "cpuid"), ("phase", "vmm")]), (0, 0.0));

    for (event, key, count) in [("ioport", "0x80:POUT", 200), ("mmio", "0x20000000:W", 100)] {
        let json = lab.output(&format!("kvm stat report --event {event} --format json"));
        let row = &serde_json::from_str::<serde_json::Value>(&json).unwrap()["rows"][0];
        let perfs = perf(lab, &format!("kvm stat report --event {event}"));
        let line = perfs.iter().find(|line| line.first().is_some_and(|it| it == key)).unwrap();
        assert!(row["samples"] == count && line[1] == count.to_string(), "{row} {line:?}");
        assert_close(row["max"].as_f64().unwrap(), 1000.0 * number(&line[5]));
    }
    let stacks = lab.stacks("perf.data.guest -e vm-exit-host");
    assert!(
        stacks.iter().any(|it| it.contains("];") && it.contains(";kvm_vcpu_ioctl;")),
        "{stacks:#?}"
    );

    // Halts outlast refreshes, and must still be counted.
    let live = std::fs::read_to_string(lab.path("live")).unwrap();
    for (cause, count) in [("cpuid, in probe", 300), ("hlt, in idle", 10)] {
        let lines = live.lines().filter(|line| line.ends_with(cause) && line.contains('%'));
        let counts =
            lines.map(|line| line.split_whitespace().next().unwrap().parse::<u64>().unwrap());
        assert_eq!(counts.sum::<u64>(), count, "{live}");
    }
    assert!(live.matches("hlt, in idle").count() > 1, "{live}");
    assert_line(&live, &["vCPU 0", "took", "cpuid"]);
}

#[track_caller]
fn assert_naps(lab: &Lab, file: &str) {
    let naps = report(lab, &format!("{file} -e off-cpu -s comm --through do_nanosleep"));
    let (count, time) = sum(&naps, &[("comm", "napper")]);
    assert!(count >= 10 && time > 1e9, "{count} naps of {time} ns");
}

fn assert_waits(lab: &Lab) {
    ["perf.data", "own.data"].into_iter().for_each(|file| assert_naps(lab, file));
    let ours = report(lab, "perf.data -e off-cpu -s comm,state,waker");
    assert_eq!(sum(&ours, &[("comm", "napper"), ("state", "S"), ("waker", "[hardirq]")]).0, 10);
    assert!(sum(&ours, &[("comm", "reader"), ("waker", "napper")]).1 > 0.8e9);

    // perf has a line for each run but a thread's last: its time, CPU and thread, and the
    // milliseconds of the wait before it.
    let perfs = perf(lab, "sched timehist --no-call-graph");
    for comm in ["napper", "reader"] {
        let runs = perfs.iter().filter(|line| line.len() == 6 && line[2].starts_with(comm));
        let perfs: Vec<_> = runs.map(|line| 1e6 * number(&line[3])).collect();
        let ours = lab.output(&format!("script -e off-cpu -c {comm} -G -F period"));
        let ours: Vec<_> = ours.split_whitespace().map(number).collect();
        // The first run's wait, if any, began under another name.
        assert!(perfs.len() >= 10 && ours.len() == perfs.len(), "{ours:?} {perfs:?}");
        let agree = ours.iter().zip(&perfs[1..]).all(|(ours, perfs)| (ours - perfs).abs() < 1000.0);
        assert!(agree, "{ours:?} {perfs:?}");
    }
}

fn assert_contention(lab: &Lab) {
    let ours = report(lab, "perf.data -e lock-wait -s lock,type,sym,comm");
    let hottest = ours.rows().find(|row| row["comm"] == "rival").unwrap();
    assert_eq!([&hottest["type"], &hottest["sym"]], ["mutex", "__fdget_pos"]);
    let (count, time) = sum(&ours, &[("lock", hottest["lock"].as_str().unwrap())]);

    // perf names no lock that lies in the heap, so this one is known by having the most time.
    let perfs = perf(lab, "lock report -F contended,wait_total -k wait_total");
    let line = &perfs.iter().find(|line| line.len() == 4 && line[0] == "Unknown").unwrap()[1..];
    let unit =
        [("us", 1e3), ("ms", 1e6), ("s", 1e9)].into_iter().find(|it| it.0 == line[2]).unwrap().1;
    assert_eq!(count.to_string(), line[0]);
    assert_close(time, unit * number(&line[1]));

    let timers = sum(&report(lab, "perf.data -e irq -s handler"), &[("handler", "TIMER")]).0;
    let printed = perf(lab, "script -G -F event,trace");
    let is_timer = |line: &&Vec<String>| line.concat().contains("softirq_exit:vec=1[");
    assert!(timers > 0 && timers.abs_diff(printed.iter().filter(is_timer).count() as u64) <= 2);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs QEMU, perf and Debian's kernel"]
    fn known_exits_sleeps_and_contention_agree_with_perf() {
        let lab = Machine::X86_64.prepare(&["vmm", "waiting"], "irqbypass kvm kvm-amd");
        let bare = "-m32 -O0 -nostdlib -static -fno-pic -Wl,-Ttext=0x100000";
        compile(&lab, "cc", "exiting.c", &format!("{bare} -o root/guest.elf"));
        shell(&lab, "objcopy -O binary -j .text root/guest.elf root/guest.bin").success();
        Machine::X86_64.run(&lab, SCRIPT);
        assert_exits(&lab);
        assert_waits(&lab);
        assert_contention(&lab);
    }
}
