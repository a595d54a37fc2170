//! Puts the page's sources and its data into one file.
//!
//! The sources are in `web/report`. They go in as they are, so there is no build step.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::columns::Columns;
use crate::embed::{escape_all, markup, packed};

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
    include_str!("../../web/report/timeline.css"),
    include_str!("../../web/report/views.css"),
    include_str!("../../web/report/panels.css"),
);
const MODULES: &[(&str, &str)] = &modules!(
    branch calls change chips details dom facets findings flame format functions lanes lines main
    phases picker profile regions search selection source store sums table time timeline tooltip
);

pub fn write(out: &mut dyn Write, mut outline: Value, columns: &Columns) -> io::Result<()> {
    let title = markup(outline["title"].as_str().unwrap_or_default());
    escape_all(&mut outline);
    let (outline, columns) = rayon::join(
        || packed(|out| Ok(serde_json::to_writer(out, &outline)?)),
        || packed(|out| columns.write(out)),
    );
    let (outline, columns) = (outline?, columns?);
    let mut pieces = PAGE.split("<!--@");
    out.write_all(pieces.next().unwrap_or_default().as_bytes())?;
    for (slot, rest) in pieces.filter_map(|piece| piece.split_once("-->")) {
        match slot {
            "title" => write!(out, "<title>{title} – kernray</title>"),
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

/// Lets modules import one another as `#name`, though they are in one file.
fn import_map() -> Value {
    let entry = |&(name, source): &(&str, &str)| {
        let address = format!("data:text/javascript;base64,{}", BASE64_STANDARD.encode(source));
        (format!("#{name}"), address)
    };
    json!({ "imports": MODULES.iter().map(entry).collect::<Value>() })
}
