//! The words of perf's `report -g`.

use std::str::FromStr;

use kernray_model::query::{Direction, Graph};

const LEAST_PERCENT: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GraphChoice {
    hidden: bool,
    direction: Option<Direction>,
    least_percent: Option<f64>,
}

impl GraphChoice {
    pub fn graph(self, children: bool) -> Option<Graph> {
        (!self.hidden).then(|| self.even_if_hidden(children))
    }

    /// Total time is explained by callees, and a function's own time by its callers.
    pub fn even_if_hidden(self, children: bool) -> Graph {
        let natural = if children { Direction::Down } else { Direction::Up };
        Graph {
            direction: self.direction.unwrap_or(natural),
            least_percent: self.least_percent.unwrap_or(LEAST_PERCENT),
        }
    }
}

impl FromStr for GraphChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut choice = Self::default();
        for word in text.split(',') {
            match (word, word.parse::<f64>()) {
                // These are perf's defaults, and all that is drawn here.
                ("" | "graph" | "function" | "percent", _) => {}
                ("none", _) => choice.hidden = true,
                ("caller", _) => choice.direction = Some(Direction::Down),
                ("callee", _) => choice.direction = Some(Direction::Up),
                // perf's second number limits the lines printed; the first is the threshold.
                (_, Ok(percent @ 0.0..)) => _ = choice.least_percent.get_or_insert(percent),
                _ => {
                    let words = "none, graph, caller, callee and a least percentage";
                    return Err(format!("-g takes {words}, but not `{word}`"));
                }
            }
        }
        Ok(choice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn graph(text: &str, children: bool) -> Option<(Direction, f64)> {
        let graph = text.parse::<GraphChoice>().unwrap().graph(children)?;
        Some((graph.direction, graph.least_percent))
    }

    #[test]
    fn words_come_in_any_order() {
        assert_eq!(graph("graph,2,caller", false), Some((Direction::Down, 2.0)));
        assert_eq!(graph("callee,0", true), Some((Direction::Up, 0.0)));
        assert_eq!(graph("graph", true), Some((Direction::Down, 0.5)));
        assert_eq!(graph("none", true), None);
        assert!("perf.data".parse::<GraphChoice>().is_err());
    }
}
