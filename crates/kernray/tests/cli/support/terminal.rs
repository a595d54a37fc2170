//! A real terminal: tmux on a socket in the lab, with a shell in it.

use std::fs;
use std::os::unix::fs::symlink;

use super::running::eventually;
use super::{Lab, Outcome, send, wait_for};

pub struct Terminal<'a> {
    lab: &'a Lab,
}

impl<'a> Terminal<'a> {
    /// With a shell that has job control and edits no lines, and so repairs nothing.
    pub fn new(lab: &'a Lab) -> Self {
        symlink(env!("CARGO_BIN_EXE_kernray"), lab.path("kernray")).unwrap();
        let terminal = Self { lab };
        let size = ["-x", "120", "-y", "40"];
        terminal.tmux(
            &[&["new-session", "-d"], &size[..], &["env", "PS1=ready> ", "sh", "-i"]].concat(),
        );
        terminal.wait_for_prompt();
        terminal
    }

    /// Runs kernray, and waits for its browser.
    #[track_caller]
    pub fn running(lab: &'a Lab, arguments: &str) -> Self {
        let terminal = Self::new(lab);
        terminal.start(arguments);
        terminal.wait_for(&["? help"]);
        terminal
    }

    /// Leaves the terminal's settings in the file `before`, and kernray's process id in `pid`.
    pub fn start(&self, arguments: &str) {
        self.lab.write("run", format!("echo $$ >pid; ulimit -c 0; exec ./kernray {arguments}"));
        self.enter("stty -g >before; sh run");
    }

    pub fn pid(&self) -> String {
        fs::read_to_string(self.lab.path("pid")).unwrap().trim().into()
    }

    pub fn signal(&self, name: &str) {
        send(name, &self.pid());
    }

    /// Types a line.
    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line, ";", "send-keys", "Enter"]);
    }

    /// `keys` are tmux's names, split at white space.
    pub fn press(&self, keys: &str) -> &Self {
        self.tmux(&["send-keys"].into_iter().chain(keys.split_whitespace()).collect::<Vec<_>>());
        self
    }

    /// Waits until one line has all of the words, and returns the screen.
    #[track_caller]
    pub fn wait_for(&self, words: &[&str]) -> String {
        let has_all = |line: &str| words.iter().all(|word| line.contains(word));
        self.wait_until(&format!("a line with {words:?}"), |screen| screen.lines().any(has_all))
    }

    /// Waits until the line under the cursor has all of the words.
    #[track_caller]
    pub fn wait_for_cursor(&self, words: &[&str]) {
        let is_there = |screen: &str| {
            // The title bar is in reverse video too.
            let mut marked =
                screen.lines().skip(1).filter(|line| line.contains("[7m") || line.contains(";7m"));
            marked.any(|line| words.iter().all(|word| line.contains(word)))
        };
        let screen = || self.tmux(&["capture-pane", "-p", "-e"]);
        let found = eventually(|| is_there(&screen()).then_some(()));
        assert!(found.is_some(), "the cursor is not on {words:?}:\n{}", screen());
    }

    #[track_caller]
    pub fn wait_for_no(&self, word: &str) -> String {
        self.wait_until(&format!("no {word:?}"), |screen| !screen.contains(word))
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let screen = || self.tmux(&["capture-pane", "-p"]);
        let found = eventually(|| {
            holds(&screen()).then(|| self.wait_for_whole_frame())?;
            Some(screen()).filter(|screen| holds(screen))
        });
        found.unwrap_or_else(|| panic!("waited in vain for {what}:\n{}", screen()))
    }

    /// tmux may have read only the top of a frame. A frame is one write, and a terminal takes one
    /// write at a time, so it is whole once a marker that is written after it has arrived.
    fn wait_for_whole_frame(&self) {
        let both = self.property("#{pane_tty} #{pane_path}.");
        let (tty, before) = both.split_once(' ').unwrap();
        let marker = if before == "tick." { "tock" } else { "tick" };
        fs::write(tty, format!("\x1b]7;{marker}\x07")).unwrap();
        wait_for("the marker", || (self.property("#{pane_path}") == marker).then_some(()));
    }

    /// Checks that the shell has the terminal back as [`Self::start`] found it.
    #[track_caller]
    pub fn assert_restored(&self) {
        self.wait_for_prompt();
        assert_eq!(self.property("#{alternate_on} #{cursor_flag}"), "0 1");
        let mut stty = self.lab.command("stty", &format!("-g -F {}", self.property("#{pane_tty}")));
        let before = fs::read_to_string(self.lab.path("before")).unwrap();
        assert_eq!(Outcome::of(&mut stty).success(), before);
    }

    /// Checks that kernray ends so, with the terminal restored, and clears the screen.
    #[track_caller]
    pub fn assert_ends_with(&self, status: i32) {
        self.assert_restored();
        self.enter("echo status $?.");
        self.wait_for(&[&format!("status {status}.")]);
        self.wait_for_prompt();
        self.tmux(&["send-keys", "-R"]);
    }

    #[track_caller]
    pub fn wait_for_prompt(&self) -> String {
        self.wait_until("the prompt", |screen| screen.trim_end().ends_with("ready>"))
    }

    pub fn property(&self, format: &str) -> String {
        self.tmux(&["display-message", "-p", format]).trim().into()
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = self.lab.command("tmux", "-u -f /dev/null -S tmux.socket");
        Outcome::of(tmux.env("LC_ALL", "C.UTF-8").args(arguments)).success()
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        _ = self.lab.command("tmux", "-S tmux.socket kill-server").output();
    }
}
