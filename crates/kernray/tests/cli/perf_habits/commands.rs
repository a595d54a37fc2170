//! The commands besides `report`, `script` and `record`.

use std::fs;

use itertools::Itertools;

use super::*;

#[test]
#[ignore = "needs perf and objdump"]
fn annotate() {
    let both = Both::new();
    // Each function in turn, with the shares of its sampled instructions.
    let shares = |text: &str| {
        let mut functions: Vec<(String, Vec<String>)> = Vec::new();
        for words in text.lines().map(|line| line.split_whitespace().collect_vec()) {
            match words[..] {
                [.., name] if name.ends_with(">:") => {
                    functions.push((name.trim_matches(['<', '>', ':']).into(), Vec::new()))
                }
                [name, "at", _] => functions.push((name.into(), Vec::new())),
                [share, mark, ..] if is_figure(share) && share != "0.00" => {
                    if let Some((_, shares)) =
                        functions.last_mut().filter(|_| mark == ":" || mark.starts_with("+0x"))
                    {
                        shares.push(share.trim_end_matches('%').into());
                    }
                }
                _ => {}
            }
        }
        functions.retain(|(name, _)| ["heavy", "light", "middle"].contains(&&**name));
        functions.into_iter().sorted().collect()
    };
    both.agree("annotate --stdio --dsos program", shares);
    both.agree("annotate --stdio -s heavy", shares);
    both.agree("annotate --stdio --no-source --symbol light", shares);

    let all = both.0.output("annotate --stdio");
    assert_line(&all, &["exported in libpart.so"]);
    let titles = all.lines().filter_map(|line| line.split_once(" samples, ")?.1.split_once('%'));
    let shares = titles.map(|(share, _)| -share.parse::<f64>().unwrap()).collect_vec();
    assert!(shares.len() >= 2 && shares.is_sorted(), "{all}");
    assert!(all.contains("SPIN(25)") && !both.0.output("annotate --no-source").contains("SPIN"));
}

#[test]
#[ignore = "needs perf"]
fn diff() {
    let both = Both::new();
    both.record("");
    for (method, field, decimals) in [("ratio", "ratio", 6), ("wdiff:2,3", "wdiff", 0)] {
        let theirs = both.perf(&format!("diff -c {method}"));
        let ours = both.0.output(&format!("diff -c {method} --format json"));
        let ours: serde_json::Value = serde_json::from_str(&ours).unwrap();
        let text = both.0.output(&format!("diff -c {method} --symbols heavy,light"));
        for name in ["heavy", "light"] {
            let row = ours["rows"].as_array().unwrap().iter().find(|row| row["sym"] == name);
            let figure = format!(" {:.decimals$} ", row.unwrap()[field].as_f64().unwrap());
            assert_line(&theirs, &[&figure, name]);
            assert_line(&text, &[&figure, name]);
        }
    }
}

#[test]
#[ignore = "needs perf"]
fn evlist() {
    let both = Both::new();
    // A newer perf adds each number's name in parentheses, and says when `config` is 0.
    let members = |text: &str| {
        let member = |it: &str| it.split(" (").next().unwrap().split(['|', ' ']).sorted().join(" ");
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        lines.flat_map(|line| line.split(", ")).map(member).filter(|it| it != "0 config:").collect()
    };
    for options in ["", "-c 5000000 -k mono -d -e page-faults:u --call-graph dwarf,64"] {
        both.record(options);
        ["evlist", "evlist -F", "evlist -v"].into_iter().for_each(|line| both.agree(line, members));
    }
}

#[test]
#[ignore = "needs perf"]
fn list() {
    let both = Both(Lab::empty());
    let ours = both.0.output("list sw");
    let theirs = both.perf("list sw");
    let events = |text: &str| {
        let lines = text.lines().filter(|line| line.ends_with("[Software event]"));
        lines.map(|line| line.split_whitespace().join(" ")).collect_vec()
    };
    assert!(events(&theirs).len() >= 9, "{theirs}");
    assert!(events(&theirs).iter().all(|event| events(&ours).contains(event)), "{ours}\n{theirs}");
    assert_eq!(events(&ours).len(), ours.lines().count());

    let names = |which| {
        let text = both.0.output(&format!("list {which}"));
        text.lines().map(|line| line.split_whitespace().next().unwrap()).join(" ")
    };
    assert_eq!(names("m??or-f*"), "major-faults minor-faults");
    assert_eq!(names("task-cloc emulation-f"), "emulation-faults task-clock");
    // Those of the processor that it lists are there.
    for event in names("hw cache").split_whitespace() {
        assert_line(&both.perf("list hw cache"), &[event]);
    }
}

#[test]
#[ignore = "needs perf, tar and bzip2"]
fn perf_reads_an_archive_on_another_machine() {
    let both = Both::new();
    assert_line(&both.0.run("archive").stderr, &["tar xf perf.data.tar.bz2 -C ~/.debug"]);
    let there = Both(Lab::empty().with("home/.debug/.keep", ""));
    for file in ["perf.data", "perf.data.tar.bz2"] {
        fs::copy(both.0.path(file), there.0.path(file)).unwrap();
    }
    drop(both);
    let names = || {
        let line = "report --stdio --no-children -g none";
        [there.perf(line), there.0.output(line)]
            .map(|text| text.contains("heavy") && text.contains("exported"))
    };
    assert_eq!(names(), [false; 2]);
    there.run("tar", "xf perf.data.tar.bz2 -C home/.debug");
    assert_eq!(names(), [true; 2]);
}

#[test]
fn an_archive_holds_only_what_has_a_build_id() {
    let (lab, symbols) = (crate::views::lab(), crate::views::SYMBOLS);
    let outcome = lab.run(&format!("archive {symbols}"));
    assert_eq!(outcome.status, Some(1), "{outcome:?}");
    assert_line(&outcome.stderr, &["left out", "bin/app", "kernray bundle"]);
    assert!(!lab.path("perf.data.tar.bz2").exists());
}

#[test]
fn version() {
    let expected = format!("kernray version {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(Lab::empty().output("version"), expected);
}
