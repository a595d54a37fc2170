//! What it takes to tell how long threads wait, where, and who wakes them.

use kernray_model::Note;

use super::{Config, Event, Stacks, advice};

/// Of each list the first that is allowed is taken.
const BLOCKING: [&str; 2] =
    ["sched:sched_switch/period=1/", "context-switches/period=1,name=context-switches/"];
const WAKING: [&str; 1] = ["sched:sched_waking/period=1,call-graph=no/"];

impl Config {
    /// The switch records, which anyone may have, give the times. The note says what else is lacking.
    pub fn add_off_cpu(&mut self) -> Option<Note> {
        self.switch_events = true;
        self.stacks.get_or_insert(Stacks::FramePointers(0));
        let [blocking, waking] = [&BLOCKING[..], &WAKING].map(|choices| {
            let event = choices.iter().find_map(|spelling| Event::if_allowed(spelling));
            event.map(|event| self.add_event(event)).is_some()
        });
        (!blocking || !waking).then(|| advice::waits_unexplained(blocking))
    }
}
