//! This kernel's own tracepoints, printed by perf and by kernray.

use crate::record::events::with_tracefs;
use crate::support::*;

const EVENTS: &str = "sched:sched_process_*,sched:sched_switch,signal:*,raw_syscalls:*,kmem:kmalloc,\
                      kmem:kfree,kmem:mm_page_alloc,syscalls:sys_*_openat";

#[test]
#[ignore = "needs root and perf"]
fn script_prints_the_lines_that_perf_does_whichever_of_them_recorded() {
    let lab = Lab::empty().with("work", "trap : USR1; kill -USR1 $$; ls /; sleep 0.01");
    for recorder in ["perf", "$kernray"] {
        with_tracefs(&lab, &format!("{recorder} record -N -o perf.data -m 8M -e {EVENTS} sh work"))
            .success();
        let perfs = Outcome::of(&mut lab.command("perf", "script")).success();
        let ours = lab.output("script");
        assert_eq!(ours.lines().count(), perfs.lines().count());
        for (ours, perfs) in ours.lines().zip(perfs.lines()) {
            // Before its exec, perf's child has a name that only perf knows.
            assert_eq!(ours[16..], perfs[16..]);
        }
        assert_line(&ours, &["kmem:kmalloc: call_site=", "+0x", "GFP_KERNEL"]);
        assert_line(&ours, &["signal:signal_generate: sig=10"]);
    }
}
