use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};

use super::*;

/// The Firefox Profiler's reader with `out.json` loaded, answering on a socket in the lab.
pub struct Profiler<'a> {
    lab: &'a Lab,
    server: Child,
}

impl<'a> Profiler<'a> {
    /// Its own `load` would detach the server, and give up on it after half a second.
    pub fn load(lab: &'a Lab) -> Self {
        let server = command(lab, "--daemon out.json").stdout(Stdio::null()).spawn().unwrap();
        let (profiler, start) = (Self { lab, server }, Instant::now());
        // A question that comes before it listens would remove its session.
        let log =
            || fs::read_to_string(lab.path("home/.profiler-cli/test.log")).unwrap_or_default();
        let answers = || Outcome::of(&mut command(lab, "thread list")).status == Some(0);
        while !(log().contains("Daemon ready") && answers()) {
            assert!(start.elapsed() < Duration::from_secs(90), "{}", log());
            thread::sleep(Duration::from_millis(50));
        }
        profiler
    }

    pub fn ask(&self, question: &str) -> Value {
        let answer = output_of(&mut command(self.lab, &format!("{question} --json")));
        serde_json::from_str(&answer).unwrap()
    }

    pub fn threads(&self) -> Vec<Value> {
        self.ask("thread list --limit 100")["threads"].as_array().unwrap().clone()
    }

    /// The samples of each function, in the threads of these processes together.
    pub fn functions(&self, is_wanted: impl Fn(&str) -> bool) -> Counts {
        let mut threads = self.threads();
        threads.retain(|thread| is_wanted(thread["processName"].as_str().unwrap()));
        let handles: Vec<_> =
            threads.iter().map(|it| it["threadHandle"].as_str().unwrap()).collect();
        let answer = self.ask(&format!("thread functions --thread {}", handles.join(",")));
        let mut counts = Counts::new();
        for function in answer["functions"].as_array().unwrap() {
            let name = function["name"].as_str().unwrap().into();
            *counts.entry(name).or_default() += function["selfSamples"].as_u64().unwrap();
        }
        counts
    }
}

impl Drop for Profiler<'_> {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
    }
}

fn command(lab: &Lab, arguments: &str) -> Command {
    let program = downloaded("firefox-profiler/node_modules/.bin/profiler-cli");
    let mut command = lab.command(program, &format!("{arguments} --session test"));
    command.env("PROFILER_CLI_NO_SYMBOLICATE", "1");
    command
}

#[test]
#[ignore = "needs the Firefox Profiler"]
fn hosts_and_guests_have_the_samples_that_report_gives() {
    let lab = example::lab();
    lab.output(&format!("export --format firefox -o out.json {EXAMPLE}"));
    let profiler = Profiler::load(&lab);
    assert_eq!(profiler.functions(|_| true), reported(&lab, "", &[]));
    let in_guest = profiler.functions(|process| process == "guest/102");
    assert_eq!(in_guest, reported(&lab, "--machines guest/102", &[]));

    // The first and last samples' times, by `perf script`'s layout.
    let script = lab.output(&format!("script -G {EXAMPLE}"));
    let time = |line: &str| {
        line.split(": ").next().unwrap().rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    let seconds = time(script.lines().last().unwrap()) - time(script.lines().next().unwrap());
    let range = &profiler.ask("profile meta")["context"]["rootRange"];
    let milliseconds = range["end"].as_f64().unwrap() - range["start"].as_f64().unwrap();
    assert!((milliseconds - seconds * 1000.0).abs() < 20.0, "{range} for {seconds} s");
}

#[test]
#[ignore = "needs the Firefox Profiler and binutils"]
fn a_stack_has_its_inlined_functions_and_lines() {
    let lab = inlining_lab();
    lab.output("export --format firefox -o out.json --symbols-from kernel.elf log");
    let profiler = Profiler::load(&lab);
    let tree = profiler.ask("thread samples-top-down");
    let mut node = &tree["regularCallTree"];
    for name in ["_start", "outer", "inner"] {
        node = &node["children"][0];
        assert_eq!((&node["name"], &node["totalSamples"]), (&json!(name), &json!(2)), "{tree:#}");
        assert_eq!(node["inlineStatus"] == "inlined", name == "inner", "{tree:#}");
    }
    let handle = node["functionHandle"].as_str().unwrap();
    let source = &profiler.ask(&format!("function annotate {handle} --mode src"))["srcAnnotation"];
    assert!(source["filename"].as_str().unwrap().ends_with("code.c"), "{source}");
    let mut lines = source["lines"].as_array().unwrap().iter();
    assert_eq!(lines.find(|line| line["selfSamples"] == 2).unwrap()["lineNumber"], 2);
}

#[test]
#[ignore = "needs the Firefox Profiler"]
fn hostile_names_stay_text() {
    let lab = hostile_lab();
    lab.output("export --format firefox -o out.json --symbols-from program");
    let found = Profiler::load(&lab).functions(|process| process == HOSTILE_ESCAPED);
    assert_eq!(found, Counts::from([(HOSTILE_ESCAPED.into(), 3)]));
}
