//! Timed regions in an ordinary test.

use std::time::{Duration, Instant};

use kernray_probe::Probe;
use kernray_probe::host::Host;

use super::{entry, spans};
use crate::support::Lab;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[test]
fn regions_agree_with_the_systems_clock() {
    const PAUSE: Duration = Duration::from_millis(2);
    static PROBE: Probe<Host> = Probe::new();

    let (lab, start) = (Lab::empty(), Instant::now());
    let work = || {
        let _all = PROBE.span("all");
        for _ in 0..20 {
            let _pause = PROBE.span("pause");
            std::thread::sleep(PAUSE);
        }
        "done"
    };
    assert_eq!(PROBE.record(lab.path("profile.kray"), work).unwrap(), "done");
    let elapsed = start.elapsed().as_secs_f64();

    let spans = spans(&lab);
    let [all, pause] = ["all", "pause"].map(|name| entry(&spans["regions"], "name", name));
    assert_eq!((&all["count"], &pause["count"]), (&1.into(), &20.into()));
    // These bounds hold however busy the machine is: a sleep is never short.
    let seconds =
        |length: &serde_json::Value| length.as_f64().unwrap() / all["hz"].as_f64().unwrap();
    assert!(seconds(&pause["min"]) > 0.95 * PAUSE.as_secs_f64(), "{spans:#}");
    assert!(seconds(&pause["total"]) <= 1.01 * seconds(&all["total"]), "{spans:#}");
    assert!(seconds(&all["total"]) < elapsed, "{spans:#}");
}
