use std::io::{self, Write};

use kernray_model::query::{Key, Row, Weight};

use super::{Report, function_of};
use crate::label;
use crate::text::escaped;

impl Report<'_> {
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        // Built in memory because the csv crate's errors hide a closed pipe.
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(self.csv_headings())?;
        for table in self.tables {
            let event = defused(&self.profile.recording.events[table.event].name);
            for row in &table.rows {
                csv.write_field(&event)?;
                csv.write_record(self.csv_fields(row))?;
            }
        }
        out.write_all(&csv.into_inner().map_err(csv::IntoInnerError::into_error)?)
    }

    fn csv_headings(&self) -> Vec<&str> {
        let mut headings = vec!["event"];
        headings.extend(self.query.keys.iter().map(|key| key.name()));
        headings.extend(self.query.keys.contains(&Key::Sym).then_some("reason"));
        headings.extend(["samples", "period"]);
        if self.query.children {
            headings.extend(["total_samples", "total_period"]);
        }
        headings
    }

    fn csv_fields(&self, row: &Row) -> Vec<String> {
        let cell = |cell| defused(&label::cell(self.profile, cell).unwrap_or_default());
        let numbers = |weight: Weight| [weight.samples, weight.period].map(|n| n.to_string());
        let mut fields: Vec<_> = row.cells.iter().map(cell).collect();
        fields.extend(function_of(row).map(|id| id.err().map_or("", |why| why.code()).into()));
        fields.extend(numbers(row.own));
        if self.query.children {
            fields.extend(numbers(row.total));
        }
        fields
    }
}

/// A spreadsheet would run a cell that starts like a formula.
fn defused(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{}", if is_formula { "'" } else { "" }, escaped(text))
}

#[cfg(test)]
mod tests {
    use super::defused;

    #[test]
    fn a_name_is_never_a_formula() {
        assert_eq!(defused("=HYPERLINK(1)"), "'=HYPERLINK(1)");
        assert_eq!(defused(" @x"), "' @x");
        assert_eq!(defused("operator="), "operator=");
    }
}
