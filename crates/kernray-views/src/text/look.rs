use std::borrow::Cow;

use kernray_model::Trust;

/// What the reader's screen allows. The default suits a file or a pipe.
#[derive(Clone, Copy, Debug, Default)]
pub struct Look {
    pub width: Option<usize>,
    pub colour: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Hot,
    Good,
    Doubtful,
    Advice,
}

impl Tone {
    pub fn of_trust(trust: Trust) -> Self {
        match trust {
            Trust::Verified => Self::Good,
            Trust::Plausible => Self::Doubtful,
            Trust::Forced => Self::Hot,
        }
    }

    /// With perf's thresholds, which its users' eyes are trained on.
    pub fn of_percent(percent: f64) -> Self {
        match percent {
            5.0.. => Self::Hot,
            0.5.. => Self::Good,
            _ => Self::Faint,
        }
    }
}

impl Look {
    pub fn paint(self, tone: Tone, text: &str) -> Cow<'_, str> {
        let code = match tone {
            _ if !self.colour || text.is_empty() => return text.into(),
            Tone::Plain => return text.into(),
            Tone::Strong => 1,
            Tone::Faint => 2,
            Tone::Hot => 31,
            Tone::Good => 32,
            Tone::Doubtful => 33,
            Tone::Advice => 36,
        };
        format!("\x1b[{code}m{text}\x1b[0m").into()
    }
}
