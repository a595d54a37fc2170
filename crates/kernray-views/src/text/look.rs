use std::borrow::Cow;

use kernray_model::Trust;

/// What the reader's screen allows. The default suits a file or a pipe.
#[derive(Clone, Copy, Debug, Default)]
pub struct Look {
    pub width: Option<usize>,
    pub colour: bool,
}

/// Each has the number of its SGR escape sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain = 0,
    Strong = 1,
    Faint = 2,
    Hot = 31,
    Good = 32,
    Doubtful = 33,
    Advice = 36,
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
        if !self.colour || text.is_empty() || tone == Tone::Plain {
            return text.into();
        }
        format!("\x1b[{}m{text}\x1b[0m", tone as u8).into()
    }

    /// The same for someone else's text, which is escaped first.
    pub fn paint_name(self, tone: Tone, text: &str) -> String {
        self.paint(tone, &super::escaped(text)).into()
    }

    pub fn narrowed(self, by: usize) -> Self {
        Self { width: self.width.map(|width| width.saturating_sub(by)), ..self }
    }
}
