//! Real recordings, on which kernray must agree with perf.

use std::collections::BTreeMap;

use crate::support::*;

/// Records the workload with these options, and compares the samples of each function.
fn compare(perf: &str, record: &str, is_pipe: bool) {
    let lab = Lab::empty().with("workload.c", include_str!("workload.c"));
    let run =
        |program, arguments: &str| Outcome::of(&mut lab.command(program, arguments)).success();
    // Some versions of perf name the PLT after `_init`, so there is none.
    run("cc", "-O1 -fno-plt -fno-omit-frame-pointer -fno-inline -o workload workload.c");
    let record = format!("record -e cpu-clock -F 2000 {record}");
    if is_pipe {
        let file = std::fs::File::create(lab.path("perf.data")).unwrap();
        let mut perf = lab.command(perf, &format!("{record} -o - ./workload"));
        assert!(perf.stdout(file).output().unwrap().status.success());
    } else {
        run(perf, &format!("{record} -o perf.data ./workload"));
    }

    let table =
        run(perf, "report -i perf.data --stdio -q --no-children -g none -t ; -F sample,dso,sym");
    let (mut total, mut expected) = (0, BTreeMap::new());
    for line in table.lines().filter(|line| !line.is_empty()) {
        let [samples, dso, symbol] = line.split(';').map(str::trim).collect::<Vec<_>>()[..] else {
            panic!("perf printed {line:?}")
        };
        let (samples, (mode, symbol)) = (samples.parse::<u64>().unwrap(), symbol.split_at(4));
        total += samples;
        if (dso == "workload" || mode == "[k] ") && !symbol.starts_with("0x") {
            *expected.entry(symbol.to_string()).or_insert(0) += samples;
        }
    }
    assert!(["light", "heavy"].iter().all(|&name| expected.contains_key(name)), "{table}");

    let report = lab.report("");
    assert_eq!(report.samples(), total);
    let counts = report.counts("sym");
    for (function, samples) in expected {
        // Where code has several names the two may choose differently, but a filter takes any.
        let by_alias = || lab.report(&format!("--symbols {function}")).counts("sym").values().sum();
        assert_eq!(
            counts.get(&function).copied().unwrap_or_else(by_alias),
            samples,
            "{function}: {counts:#?}\n{table}"
        );
    }
    if record.contains("-g") {
        assert_line(&lab.stacks("").join("\n"), &[";main;middle;heavy"]);
    }
}

#[test]
#[ignore = "needs perf"]
fn a_file() {
    compare("perf", "", false);
    compare("perf", "-g", false);
}

#[test]
#[ignore = "needs perf"]
fn a_pipe() {
    compare("perf", "", true);
    compare("perf", "-g", true);
}

#[test]
#[ignore = "needs perf"]
fn compressed_records() {
    compare("perf", "-z", false);
    compare("perf", "-z -g", false);
}

#[test]
#[ignore = "needs the newest perf"]
fn the_newest_perf() {
    let perf = downloaded("perf-new/run/perf");
    let perf = perf.to_str().unwrap();
    compare(perf, "-g", false);
    compare(perf, "-z -g", true);
}
