//! Command lines that perf's users type, each run by perf and by kernray on one real recording.

mod commands;
mod lacking;
mod report;

use crate::support::*;

/// Those of `program.c` that have names.
const FUNCTIONS: [&str; 5] = ["main", "middle", "heavy", "light", "exported"];

struct Both(Lab);

/// With `program.c` built and recorded.
pub fn lab() -> Lab {
    Both::new().0
}

impl Both {
    fn new() -> Self {
        let both = Self(Lab::empty().with("program.c", include_str!("program.c")));
        let flags = "-O0 -fno-omit-frame-pointer -Wl,--build-id program.c";
        both.run("cc", &format!("{flags} -DLIBRARY -shared -fPIC -s -o libpart.so"));
        both.run("cc", &format!("{flags} -g -o program -L. -lpart -Wl,-rpath,$ORIGIN"));
        both.record("");
        both
    }

    fn record(&self, options: &str) {
        self.perf(&format!(
            "record -o perf.data -g -N --no-bpf-event -e cpu-clock:u {options} ./program"
        ));
    }

    #[track_caller]
    fn run(&self, program: &str, arguments: &str) -> String {
        Outcome::of(&mut self.0.command(program, arguments)).success()
    }

    #[track_caller]
    fn perf(&self, arguments: &str) -> String {
        self.run("perf", arguments)
    }

    /// Checks that `read` finds something in perf's output, and the same in kernray's.
    #[track_caller]
    fn agree<T: PartialEq + std::fmt::Debug>(&self, line: &str, read: impl Fn(&str) -> Vec<T>) {
        let (theirs, ours) = (self.perf(line), self.0.output(line));
        assert!(!read(&theirs).is_empty(), "nothing in perf's `{line}`:\n{theirs}");
        assert_eq!(read(&ours), read(&theirs), "`{line}`\n{ours}\n{theirs}");
    }
}

fn is_figure(word: &str) -> bool {
    word.trim_end_matches('%').parse::<f64>().is_ok()
}
