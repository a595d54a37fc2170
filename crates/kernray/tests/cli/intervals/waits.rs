//! `off-cpu` and `wall`, from each thing that tells of switches.

use super::tracepoints::*;
use super::*;

const APP: u32 = 50;
const READER: u32 = 51;
const FORK: u32 = 7;
const EXIT: u32 = 4;

fn app(tracepoints: &[Tracepoint<'static>], flags: u64) -> Traced<'static> {
    let mut data = PerfData { flags, ..HOST_KERNEL.recording() };
    data.exec(APP, "writer").rename(APP, READER, "reader");
    Traced::new(data, tracepoints)
}

/// With switch records too, each comes a microsecond after its tracepoint.
fn switch(it: &mut Traced, time: u64, (prev, state): (u32, u32), next: u32) {
    let pid = |tid| if tid == 0 { 0 } else { APP };
    let values = format!("prev_pid={prev} prev_state={state} next_pid={next}");
    it.at(time).by(pid(prev), prev).hit("switch", &values);
    if it.data.flags == HAS_SWITCH_RECORDS {
        let is_preempted = if state & 255 == 0 { PREEMPTED } else { 0 };
        it.at(time + 1).notice(SWITCH_RECORD, OUT | is_preempted, &[]);
        it.by(pid(next), next).notice(SWITCH_RECORD, 0, &[]);
    }
}

/// The writer sleeps until a timer fires, wakes the reader, and is preempted by it.
pub fn pipe(flags: u64) -> Lab {
    let it = &mut app(&[SWITCH, WAKING], flags);
    switch(it, 0, (0, 0), READER);
    switch(it.within(&stack("schedule pipe_read")), 10, (READER, 1), APP);
    it.at(14).by(APP, APP).within(&stack("compute")).tick();
    switch(it.within(&stack("schedule do_nanosleep")), 20, (APP, 1), 0);
    it.at(1020).by(0, 0).hit("waking", &format!("pid={APP} common_flags=8"));
    switch(it, 1025, (0, 0), APP);
    it.at(1030).by(APP, APP).hit("waking", &format!("pid={READER}"));
    switch(it.within(&stack("schedule compute")), 1040, (APP, 256), READER);
    switch(it, 1100, (READER, 16), APP);
    switch(it, 1110, (APP, 16), 0);
    lab(it)
}

#[test]
fn a_wait_has_its_stack_state_and_waker_however_often_it_is_told() {
    for lab in [pipe(0), pipe(HAS_SWITCH_RECORDS)] {
        let expected = [
            "reader S writer blocked: 1 in 1020",
            "reader S writer runnable: 0 in 10",
            "writer R+ - runnable: 1 in 60",
            "writer S [hardirq] blocked: 1 in 1000",
            "writer S [hardirq] runnable: 0 in 5",
        ];
        assert_eq!(times(&lab, "off-cpu", "comm,state,waker,phase", ""), expected);
        let expected = [
            "reader;pipe_read;schedule 1030000",
            "writer;compute;schedule 60000",
            "writer;do_nanosleep;schedule 1005000",
        ];
        assert_eq!(lab.stacks("--kallsyms kallsyms --event off-cpu"), expected);
        // Those that ended are not waiting.
        assert!(left_out(&lab, "off-cpu").ends_with("2 intervals: 2 without a start"));
    }
}

#[test]
fn a_threads_stacks_sum_to_its_life() {
    let expected = [
        "reader;[running] 70000",
        "reader;pipe_read;schedule 1030000",
        "writer;compute 35000",
        "writer;compute;schedule 60000",
        "writer;do_nanosleep;schedule 1005000",
    ];
    assert_eq!(pipe(0).stacks("--kallsyms kallsyms --event wall"), expected);
}

#[test]
fn switch_records_alone_give_a_life_from_fork_to_exit() {
    let it = &mut app(&[], HAS_SWITCH_RECORDS);
    it.by(APP, APP).within(&stack("compute")).at(0).tick();
    it.at(5).notice(FORK, 0, &[APP, APP, 52, APP, 0, 0]).by(APP, 52);
    it.at(8).notice(SWITCH_RECORD, 0, &[]).at(10).notice(SWITCH_RECORD, OUT, &[]);
    it.at(110).notice(SWITCH_RECORD, 0, &[]).at(120).notice(SWITCH_RECORD, OUT | PREEMPTED, &[]);
    it.at(150).notice(SWITCH_RECORD, 0, &[]).at(160).notice(EXIT, 0, &[APP, 1, 52, 1, 0, 0]);
    let expected = [
        "[new] runnable: 1 in 3",
        "[off-cpu] blocked: 1 in 100",
        "[off-cpu] runnable: 1 in 30",
        "[running] running: 3 in 22",
    ];
    assert_eq!(times(&lab(it), "wall", "sym,phase", "--tid 52"), expected);
}

/// perf follows forks from before it starts the other events.
#[test]
fn a_fork_before_the_first_switch_begins_no_wait() {
    let it = &mut app(&[SWITCH], 0);
    it.by(APP, APP).at(0).notice(FORK, 0, &[APP, APP, 52, APP, 0, 0]);
    switch(it, 9000, (0, 0), 52);
    switch(it, 9004, (52, 16), 0);
    assert_eq!(times(&lab(it), "wall", "phase", ""), ["running: 1 in 4"]);
}

#[test]
fn a_thread_that_is_woken_on_its_way_out_is_runnable_at_once() {
    let it = &mut app(&[SWITCH, WAKING], 0);
    switch(it, 0, (0, 0), READER);
    it.at(9).on(1).by(APP, APP).hit("waking", &format!("pid={READER}")).on(0);
    switch(it, 10, (READER, 1), 0);
    switch(it, 16, (0, 0), READER);
    assert_eq!(times(&lab(it), "off-cpu", "waker,phase", ""), ["writer runnable: 1 in 6"]);
}

#[test]
fn a_recorder_in_a_container_has_other_ids_than_its_tracepoints() {
    let it = &mut app(&[SWITCH], 0);
    it.at(0).by(APP, READER).hit("switch", "prev_pid=9051 prev_state=1");
    it.at(7).by(0, 0).hit("switch", "next_pid=9051");
    assert_eq!(times(&lab(it), "off-cpu", "comm,tid", ""), ["reader 51: 1 in 7"]);
}

#[test]
fn switch_outs_alone_invent_no_time_and_get_a_fix() {
    let it = &mut app(&[SWITCH], 0);
    (0..5).for_each(|round| switch(it, 100 * round, (APP, 1), 0));
    let report = report(&lab(it), "off-cpu", "comm", "");
    assert_eq!(report.rows().count(), 0);
    assert_eq!(report.note("incomplete-intervals")["samples"], 5);
    assert!(report.fix("incomplete-intervals").contains("--off-cpu"));
}
