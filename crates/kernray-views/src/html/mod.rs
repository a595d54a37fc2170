//! The web report: one file that holds a profile and the page that shows it.
//!
//! The page's sources are in `web/report`. They go in as they are, so there is no build step.

mod clock;
mod columns;
mod data;
mod regions;

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use kernray_model::query::Filter;
use kernray_model::{EventId, Line, Profile};
use serde_json::{Value, json};

use crate::flame::svg::markup;

macro_rules! modules {
    ($($name:ident)*) => {
        [$((
            stringify!($name),
            include_str!(concat!("../../web/report/", stringify!($name), ".js")),
        )),*]
    };
}

const PAGE: &str = include_str!("../../web/report/page.html");
const STYLE: &str = concat!(
    include_str!("../../web/report/base.css"),
    include_str!("../../web/report/frame.css"),
    include_str!("../../web/report/views.css"),
    include_str!("../../web/report/panels.css"),
);
const MODULES: &[(&str, &str)] = &modules!(
    branch details dom findings flame format functions lines main profile regions store sums table
    timeline tooltip
);

pub struct Page<'a> {
    pub profile: &'a Profile,
    pub filter: &'a Filter,
    /// All of them, if none is named.
    pub event: Option<EventId>,
    pub title: &'a str,
    /// The text of a source line, if it is to be shown.
    pub source: &'a dyn Fn(&Line) -> Option<String>,
}

impl Page<'_> {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (outline, columns) = data::gather(self)?;
        let outline = serde_json::to_vec(&outline)?;
        let (outline, columns) = rayon::join(|| packed(&outline), || packed(&columns.bytes));
        let (outline, columns) = (outline?, columns?);
        let mut pieces = PAGE.split("<!--@");
        out.write_all(pieces.next().unwrap_or_default().as_bytes())?;
        for (slot, rest) in pieces.filter_map(|piece| piece.split_once("-->")) {
            match slot {
                "title" => write!(out, "<title>{} – kernray</title>", markup(self.title)),
                "style" => write!(out, "<style>\n{STYLE}</style>"),
                "modules" => write!(out, r#"<script type="importmap">{}</script>"#, import_map()),
                "outline" => out.write_all(outline.as_bytes()),
                "columns" => out.write_all(columns.as_bytes()),
                _ => unreachable!("the page has a slot called {slot}"),
            }?;
            out.write_all(rest.as_bytes())?;
        }
        Ok(())
    }
}

/// As Base64, no name in a recording ever meets the HTML parser.
fn packed(bytes: &[u8]) -> io::Result<String> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(3));
    encoder.write_all(bytes)?;
    Ok(BASE64_STANDARD.encode(encoder.finish()?))
}

/// Lets modules import one another as `#name`, though they are in one file.
fn import_map() -> Value {
    let entry = |&(name, source): &(&str, &str)| {
        let address = format!("data:text/javascript;base64,{}", BASE64_STANDARD.encode(source));
        (format!("#{name}"), address)
    };
    json!({ "imports": MODULES.iter().map(entry).collect::<Value>() })
}
