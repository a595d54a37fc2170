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

#[test]
fn a_thread_outside_the_container_is_not_its_namesake_inside() {
    let it = &mut app(&[SWITCH, WAKING], 0);
    it.at(0).by(APP, READER).hit("switch", "prev_pid=9051 prev_state=1");
    it.at(2).by(APP, APP).hit("waking", &format!("pid={READER}"));
    it.at(3).by(0, 0).hit("switch", &format!("next_pid={READER}"));
    it.at(70).hit("switch", "next_pid=9051");
    assert_eq!(times(&lab(it), "off-cpu", "tid,waker", ""), ["51 -: 1 in 70"]);
}

/// Two waits, and a third that never ends.
fn only_switch_records() -> Traced<'static> {
    let mut it = app(&[], HAS_SWITCH_RECORDS);
    for (out, back) in [(10, 14), (900, 950)] {
        it.by(APP, READER).at(out).notice(SWITCH_RECORD, OUT, &[]);
        it.at(back).notice(SWITCH_RECORD, 0, &[]);
    }
    it.at(1000).notice(SWITCH_RECORD, OUT, &[]);
    it
}

#[test]
fn waits_need_no_sample() {
    let lab = lab(&only_switch_records());
    assert_eq!(times(&lab, "off-cpu", "comm", ""), ["reader: 2 in 54"]);
    assert_line(&lab.run("report").stderr, &["no samples", "--event wall"]);
    lab.output("bundle -o all");
    assert_eq!(times(&lab, "off-cpu", "comm", "all"), ["reader: 2 in 54"]);
}

#[test]
fn a_recording_with_neither_samples_nor_switches_is_not_bundled() {
    let outcome = lab(&app(&[], HAS_SWITCH_RECORDS)).run("bundle");
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["no samples"]);
}

#[test]
fn shares_of_time_cover_the_switches_around_the_samples() {
    let lab = lab(only_switch_records().by(APP, APP).at(500).tick());
    assert_eq!(times(&lab, "off-cpu", "comm", "--time 0%-100%"), ["reader: 2 in 54"]);
    assert_eq!(times(&lab, "off-cpu", "comm", "--time 50%/2"), ["reader: 1 in 50"]);
}

#[test]
fn a_thread_that_hangs_with_the_last_record_is_named() {
    let it = &mut app(&[SWITCH], 0);
    switch(it, 0, (0, 0), READER);
    switch(it, 10, (READER, 2), 0);
    assert_line(&left_out(&lab(it), "off-cpu"), &["in reader (51), began with the last record"]);
}

#[test]
fn a_hybrid_processors_samples_count_on_both_kinds_of_core() {
    let it = &mut app(&[SWITCH], 0);
    it.data.events[0] = 4 * FIRST_HYBRID;
    it.data.events.push(10 * FIRST_HYBRID);
    switch(it, 0, (0, 0), APP);
    it.by(APP, APP).within(&stack("compute")).at(10).tick_of(0);
    it.within(&stack("handle_io")).at(40).tick_of(2);
    assert_eq!(times(&lab(it), "wall", "sym", ""), ["compute: 1 in 10", "handle_io: 1 in 30"]);
}

#[test]
fn a_trace_names_a_thread_by_its_last_command() {
    let it = &mut app(&[SWITCH], 0);
    switch(it, 0, (APP, 1), 0);
    switch(it, 10, (0, 0), APP);
    it.at(20).data.exec(APP, "cc1");
    switch(it, 5000, (APP, 16), 0);
    let mut tracks = Vec::from_iter(slices(&lab(it), "").into_iter().map(|it| it.0));
    tracks.dedup();
    assert_eq!(tracks, ["cc1", "cc1 50: off-cpu"]);
}

/// The reader's wait for a CPU is the shorter phase of its interval, so it has no count.
#[test]
fn a_phase_without_a_count_is_in_every_view() {
    let lab = pipe(0);
    let options = "--kallsyms kallsyms -e off-cpu --label phase=runnable --comms reader";
    let output = |command| lab.output(&format!("{command} {options}"));
    assert_line(&output("report --no-children -g folded,0"), &["schedule;pipe_read"]);
    assert_line(&output("diff perf.data perf.data --absolute"), &["10.00 µs", "schedule"]);
    assert_line(&output("annotate schedule"), &["100.00%", "+0x24"]);
}

#[test]
fn a_short_total_keeps_its_digits() {
    let it = &mut app(&[SWITCH], 0);
    switch(it, 0, (APP, 1), 0);
    switch(it, 4, (0, 0), APP);
    assert_line(&lab(it).output("report -e off-cpu"), &["1 sample", "4.00 µs"]);
}
