//! `lock-wait` and `irq`.

use super::tracepoints::*;
use super::*;

#[test]
fn a_wait_for_a_lock_is_charged_to_the_function_that_wanted_it() {
    let it = &mut Traced::new(HOST_KERNEL.recording(), &LOCKS);
    let mutex = stack("__mutex_lock.constprop.0 mutex_lock pipe_read compute");
    // It spins, waits for the mutex's own spinlock, and then sleeps.
    it.by(PID, PID).within(&mutex).at(0).hit("begin", "lock_addr=0x1000 flags=33");
    it.within(&stack("queued_spin_lock_slowpath handle_io"))
        .at(3)
        .hit("begin", "lock_addr=0x1008 flags=1");
    it.at(5).hit("end", "lock_addr=0x1008");
    it.within(&mutex).at(6).hit("begin", "lock_addr=0x1000 flags=32");
    it.by(7, 7).at(7).hit("begin", "lock_addr=0x1000 flags=32");
    it.by(PID, PID).on(1).at(50).hit("end", "lock_addr=0x1000");
    let lab = lab(it);
    let expected = ["0x1000 mutex pipe_read: 1 in 50", "0x1008 spinlock handle_io: 1 in 2"];
    assert_eq!(times(&lab, "lock-wait", "lock,type,sym", ""), expected);
    assert_eq!(
        lab.stacks("--kallsyms kallsyms -e lock-wait --label type=mutex"),
        ["app;compute;pipe_read 50000"]
    );
    assert!(left_out(&lab, "lock-wait").contains("1 without an end"));
}

pub fn two_lock_waits() -> Lab {
    let it = &mut Traced::new(HOST_KERNEL.recording(), &LOCKS);
    for (start, end, function) in [(0, 5, "pipe_read"), (10, 30, "handle_io")] {
        let stack = stack(&format!("__mutex_lock.constprop.0 mutex_lock {function} compute"));
        it.by(PID, PID).within(&stack).at(start).hit("begin", "lock_addr=0x1000 flags=32");
        it.at(end).hit("end", "lock_addr=0x1000");
    }
    lab(it)
}

#[test]
fn the_locking_functions_use_up_none_of_max_stack() {
    let expected = ["handle_io: 1 in 20", "pipe_read: 1 in 5"];
    assert_eq!(times(&two_lock_waits(), "lock-wait", "sym", "--max-stack 1"), expected);
}

#[test]
fn functions_and_objects_choose_among_the_intervals_of_spans() {
    let lab = two_lock_waits();
    let names = |filter| {
        let command = format!("spans -e lock-wait --kallsyms kallsyms --format json {filter}");
        let json: Value = serde_json::from_str(&lab.output(&command)).unwrap();
        Vec::from_iter(json["regions"].as_array().unwrap().iter().map(|it| it["name"].clone()))
    };
    assert_eq!(names("-S pipe_read"), ["0x1000 mutex pipe_read"]);
    assert_eq!([names("-d vmlinux").len(), names("-d ext4").len()], [2, 0]);
}

/// Two idle CPUs handle the same interrupt at once.
pub fn interrupts() -> Lab {
    let it = &mut Traced::new(HOST_KERNEL.recording(), &IRQS);
    it.at(0).hit("handler_exit", "irq=9");
    for round in 1..=9 {
        let start = 1000 * round;
        it.on(0).at(start).hit("handler_entry", "irq=24 name=virtio0");
        it.on(1).at(start + 1).hit("handler_entry", "irq=24 name=virtio0");
        it.on(0).at(start + 10 * round).hit("handler_exit", "irq=24");
        it.on(1).at(start + 101).hit("handler_exit", "irq=24");
    }
    it.at(20_000).hit("softirq_entry", "vec=3").at(20_010).hit("timer_entry", "vector=236");
    it.at(20_015).hit("timer_exit", "vector=236").at(20_040).hit("softirq_exit", "vec=3");
    lab(it)
}

#[test]
fn handlers_are_timed_by_name_on_each_cpu() {
    let expected = [
        "hard local_timer 1: 1 in 5",
        "hard virtio0 0: 9 in 450",
        "hard virtio0 1: 9 in 900",
        "soft NET_RX 1: 1 in 40",
    ];
    assert_eq!(times(&interrupts(), "irq", "type,handler,cpu", ""), expected);
}

#[test]
fn intervals_have_a_distribution_as_timed_regions_do() {
    let lab = interrupts();
    let json: Value =
        serde_json::from_str(&lab.output("spans -e irq -C 0 --format json --strict")).unwrap();
    let [region] = &json["regions"].as_array().unwrap()[..] else { panic!("{json:#}") };
    assert_eq!([&region["name"], &region["unit"]], ["hard virtio0", "nanoseconds"]);
    assert_eq!(
        ["count", "min", "median", "max"].map(|it| &region[it]),
        [9, 10_000, 50_000, 90_000]
    );
    let outcome = lab.run("spans -e irq");
    assert_line(&outcome.stderr, &["1 without a start"]);
    assert_line(&outcome.success(), &["40.00 µs", "soft NET_RX"]);
    assert_line(&lab.run("spans").stderr, &["`--event irq`"]);
}

/// Which comes first is otherwise up to the workers.
#[test]
fn an_export_does_not_depend_on_the_order_in_which_names_are_met() {
    let exports = |names: [&str; 2]| {
        let it = &mut Traced::new(HOST_KERNEL.recording(), &[IRQS[0], IRQS[1], SWITCH]);
        for (start, name) in [0, 100].into_iter().zip(names) {
            it.by(7, 7).at(start).hit("handler_entry", &format!("name={name}"));
            it.at(start + 1).hit("handler_exit", "");
            it.at(start + 2).hit("switch", &format!("prev_pid=7 prev_comm={name} prev_state=1"));
            it.by(0, 0).at(start + 3).hit("switch", "next_pid=7");
        }
        let lab = lab(it);
        let file = std::fs::File::options().write(true).open(lab.path("perf.data")).unwrap();
        file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1 << 30)).unwrap();
        ["irq", "off-cpu"].map(|event| {
            lab.output(&format!("export --format pprof --kallsyms kallsyms -e {event} -o out"));
            std::fs::read(lab.path("out")).unwrap()
        })
    };
    assert!(exports(["disk", "net"]) == exports(["net", "disk"]));
}
