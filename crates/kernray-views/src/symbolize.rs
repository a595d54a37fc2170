//! The answers of `symbolize`: added to the text that asked, or as lines of JSON.

use std::io::{self, Write};

use kernray_model::Line;
use kernray_model::lookup::{Reference, Request, Response, Symbolized};
use serde_json::{Value, json};

use crate::label;
use crate::text::{Look, Tone, escaped, width};

/// One address that a line mentions, with its response.
pub struct Reply<'a> {
    pub question: &'a Request,
    pub answer: &'a Response,
    /// How many characters stand before it.
    pub column: usize,
    /// Nothing else stands on its line.
    pub is_alone: bool,
}

/// Beyond this, what is added under a line no longer starts below its mention.
const DEEPEST_INDENT: usize = 24;

/// Writes a line as it came. The locations follow a lone address, and go below anything else.
pub fn write_text(
    out: &mut dyn Write,
    line: &[u8],
    replies: &[Reply],
    look: Look,
) -> io::Result<()> {
    let body = line.strip_suffix(b"\n").unwrap_or(line);
    let body = body.strip_suffix(b"\r").unwrap_or(body);
    let ending = if body.len() < line.len() { &line[body.len()..] } else { b"\n" };
    out.write_all(body)?;
    for reply in replies {
        let added = additions(reply, look);
        if reply.is_alone {
            let indent = " ".repeat(width(&String::from_utf8_lossy(body)));
            for (index, text) in added.iter().enumerate() {
                if index > 0 {
                    out.write_all(ending)?;
                    out.write_all(indent.as_bytes())?;
                }
                write!(out, "  {text}")?;
            }
            continue;
        }
        // Among several numbers, each answer must say whose it is.
        let label = match reply.question.reference {
            Reference::Address(address) if replies.len() > 1 => format!("{address}  "),
            _ => String::new(),
        };
        let indent = replies[0].column.min(DEEPEST_INDENT) + 2;
        for (index, text) in added.iter().enumerate() {
            let own = if index == 0 { &*label } else { "" };
            out.write_all(ending)?;
            write!(out, "{:indent$}{own:room$}{text}", "", room = label.len())?;
        }
    }
    out.write_all(ending)
}

fn additions(reply: &Reply, look: Look) -> Vec<String> {
    let is_named = matches!(reply.question.reference, Reference::Named { .. });
    let found = match reply.answer {
        Ok(Symbolized { frames, .. }) if is_named && matches!(frames[..], [(_, None)]) => {
            return Vec::new();
        }
        Ok(found) => found,
        Err(reason) if reply.is_alone || is_named && reply.question.is_certain => {
            return vec![look.paint(Tone::Doubtful, &label::unnamed(*reason)).into()];
        }
        Err(_) => return Vec::new(),
    };
    let frame = |(index, (name, line)): (usize, &(String, Option<Line>))| {
        let mut text = look.paint(Tone::Strong, &escaped(name)).into_owned();
        if index + 1 < found.frames.len() {
            text += " (inlined)";
        } else {
            text += &format!("+{:#x}", found.offset);
            text.extend(found.module.as_ref().map(|module| format!(" [{}]", escaped(module))));
        }
        let at = |line| format!(" at {}", look.paint(Tone::Advice, &escaped(&label::line(line))));
        text.extend(line.as_ref().map(at));
        text
    };
    found.frames.iter().enumerate().map(frame).collect()
}

/// A line for each address, but for the numbers that turned out to be no code.
pub fn write_json(out: &mut dyn Write, replies: &[Reply]) -> io::Result<()> {
    for Reply { question, answer, .. } in replies {
        let mut value = match (answer, &question.reference) {
            (Ok(found), _) => found_json(found),
            (Err(_), _) if !question.is_certain => continue,
            (Err(reason), reference) => {
                let address = if let Reference::Address(it) = reference {
                    Some(it.to_string())
                } else {
                    None
                };
                json!({ "address": address, "frames": [], "reason": reason.code() })
            }
        };
        if let Reference::Named(name) = &question.reference {
            value["asked"] = format!("{}+{:#x}", name.function, name.offset).into();
        }
        serde_json::to_writer(&mut *out, &value)?;
        writeln!(out)?;
    }
    Ok(())
}

fn found_json(found: &Symbolized) -> Value {
    let frame = |(name, line): &(String, Option<Line>)| {
        let (file, number) = line.as_ref().map(|line| (&*line.file, line.number)).unzip();
        json!({ "sym": name, "file": file, "line": number })
    };
    let mut value = json!({ "address": found.address.to_string() });
    value["frames"] = found.frames.iter().map(frame).collect();
    value["offset"] = found.offset.into();
    if let Some(module) = &found.module {
        value["dso"] = format!("[{module}]").into();
    }
    value
}
