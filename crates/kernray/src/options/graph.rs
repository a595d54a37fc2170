//! The words of perf's `report -g`.

use std::str::FromStr;

use kernray_model::query::{Direction, Form, Graph, Measure};
use kernray_views::report::Layout;

const LEAST_PERCENT: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GraphChoice {
    hidden: bool,
    direction: Option<Direction>,
    form: Form,
    least_percent: Option<f64>,
    most_chains: Option<usize>,
    value: Measure,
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
            form: self.form,
            least_percent: self.least_percent.unwrap_or(LEAST_PERCENT),
        }
    }

    /// Callers above what they call.
    pub fn inverted(self) -> Self {
        Self { direction: Some(Direction::Down), ..self }
    }

    pub fn layout(self, layout: Layout) -> Layout {
        Layout { graph_value: self.value, most_chains: self.most_chains, ..layout }
    }

    /// Whether the browser cannot show it.
    pub fn needs_text(self) -> bool {
        self.form != Form::Graph || self.value != Measure::default()
    }
}

impl FromStr for GraphChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut choice = Self::default();
        for word in text.split(',') {
            match (word, word.parse::<f64>()) {
                ("" | "function", _) => {}
                ("graph", _) => choice.form = Form::Graph,
                ("fractal", _) => choice.form = Form::Fractal,
                ("flat", _) => choice.form = Form::Flat,
                ("folded", _) => choice.form = Form::Folded,
                ("percent", _) => choice.value = Measure::default(),
                ("count", _) => choice.value = Measure::Samples,
                ("period", _) => choice.value = Measure::Period,
                ("none", _) => choice.hidden = true,
                ("caller", _) => choice.direction = Some(Direction::Down),
                ("callee", _) => choice.direction = Some(Direction::Up),
                (_, Ok(percent @ 0.0..)) if choice.least_percent.is_none() => {
                    choice.least_percent = Some(percent)
                }
                (_, Ok(most @ 0.0..)) => {
                    choice.most_chains = Some(most as usize).filter(|&it| it > 0)
                }
                _ => {
                    let words = "none, graph, fractal, flat, folded, caller, callee, percent, \
                                 count, period and a least percentage";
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
