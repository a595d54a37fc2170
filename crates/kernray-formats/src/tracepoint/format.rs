//! One tracepoint's format file.

use std::ops::Range;
use std::sync::Arc;

use kernray_model::query::Key;
use kernray_model::{Namer, PrintPayload, Value};

use super::expression::{Expression, push_array, push_hex};
use super::field::{Field, Int};
use super::pointer::Pointer;
use super::printf::{Conversion, Kind, Printf, push_digits};
use super::{Kernel, LONGEST_NAME, LONGEST_TEXT, parser};

/// These are several times what the kernel's largest events need.
const MOST_FIELDS: usize = 128;
const LONGEST_ARGUMENTS: usize = 128 << 10;

#[derive(Debug)]
pub struct Format {
    /// The `config` of its event.
    pub id: u64,
    /// `system:event`
    pub name: String,
    fields: Vec<(String, Field)>,
    /// `None` if we cannot parse it.
    printf: Option<Printf>,
    labels: Vec<Label>,
    kernel: Arc<Kernel>,
}

/// How a field becomes a label: as the print format shows it.
#[derive(Debug)]
pub struct Label {
    /// The field's own, or `event.field` where that means something else in a report.
    pub name: String,
    field: Field,
    style: Style,
}

#[derive(Debug)]
enum Style {
    Plain,
    /// An array that holds a string.
    Text,
    Hex,
    Code,
    /// By these conversions.
    Spelled(Range<usize>),
}

impl Format {
    pub(super) fn parse(system: &str, text: &str, kernel: Arc<Kernel>) -> Option<Self> {
        let (head, arguments) = text.split_once("\nprint fmt:").unwrap_or((text, ""));
        let value = |key| head.lines().find_map(|line| line.strip_prefix(key));
        let is_short = |name: &&str| name.len() <= LONGEST_NAME;
        let fields = head.lines().filter_map(|line| Field::parse(line, &kernel));
        let fields = fields.filter(|(name, _)| is_short(name)).take(MOST_FIELDS);
        let fields: Vec<_> = fields.map(|(name, field)| (name.to_owned(), field)).collect();
        let printf = (arguments.len() <= LONGEST_ARGUMENTS)
            .then(|| Printf::new(parser::arguments(arguments, &fields, kernel.word)?, kernel.word))
            .flatten();
        let (id, event) = (value("ID: ")?.parse().ok()?, value("name: ").filter(is_short)?);
        let name = format!("{system}:{event}");
        let format = Self { id, name, fields, printf, labels: Vec::new(), kernel };
        let label = |(name, field): (&str, Field)| {
            let name = if Key::is_reserved(name) { format!("{event}.{name}") } else { name.into() };
            Label { name, field, style: format.style(field) }
        };
        let labels = format.own_fields().map(label).collect();
        Some(Self { labels, ..format })
    }

    pub fn field(&self, name: &str) -> Option<Field> {
        self.fields.iter().find_map(|(own, field)| (own == name).then_some(*field))
    }

    /// A field by the names that the print format has for its values or bits, if it has any.
    pub fn spell(&self, name: &str, payload: &[u8]) -> Option<String> {
        let text = self.spelled(self.spelling(self.field(name)?)?, payload)?;
        Some(String::from_utf8_lossy(&text).into())
    }

    /// The addresses that the print format shows as functions.
    pub fn code(&self, payload: &[u8]) -> impl Iterator<Item = u64> {
        let functions = self.conversions().iter().filter(|it| names_a_function(it));
        let word = Int::unsigned(self.kernel.word);
        functions.filter_map(move |it| Some(word.wrap(it.argument.number(payload)?)))
    }

    pub fn has_code(&self) -> bool {
        self.conversions().iter().any(names_a_function)
    }

    pub fn labels(&self) -> &[Label] {
        &self.labels
    }

    /// `code` gives the value for a function's address.
    pub fn value(
        &self,
        label @ Label { field, style, .. }: &Label,
        payload: &[u8],
        code: impl FnOnce(u64) -> Option<Value>,
    ) -> Option<Value> {
        let text = |text: &[u8]| Value::Text(String::from_utf8_lossy(text).into());
        if field.is_array() {
            let mut plain = Vec::new();
            push_plain(&mut plain, label, payload)?;
            plain.truncate(LONGEST_TEXT);
            return Some(text(&plain));
        }
        let number = field.number(payload)?;
        let bits = Int::unsigned(field.int.size).wrap(number);
        let styled = match style {
            Style::Plain | Style::Text => None,
            Style::Hex => Some(Value::Hex(bits)),
            Style::Code => code(bits),
            Style::Spelled(by) => self.spelled(by.clone(), payload).map(|it| text(&it)),
        };
        let fits = field.int.signed || i64::try_from(number).is_ok();
        styled.or(Some(if fits { Value::Number(number as i64) } else { Value::Hex(number) }))
    }

    /// Without those that every event has, which the sample's record repeats.
    fn own_fields(&self) -> impl Iterator<Item = (&str, Field)> {
        let fields = self.fields.iter().map(|(name, field)| (&**name, *field));
        fields.filter(|(name, _)| !name.starts_with("common_"))
    }

    fn conversions(&self) -> &[Conversion] {
        self.printf.as_ref().map_or(&[], |printf| &printf.conversions)
    }

    fn style(&self, field: Field) -> Style {
        if field.is_array() {
            let prints_it = |it: &Conversion| it.kind == Kind::Text && it.argument.mentions(field);
            let is_text = field.is_text || self.conversions().iter().any(prints_it);
            return if is_text { Style::Text } else { Style::Plain };
        }
        if let Some(conversions) = self.spelling(field) {
            return Style::Spelled(conversions);
        }
        let shown = self.conversions().iter().position(|it| it.argument.field() == Some(field));
        match shown.map(|index| (index, self.conversions()[index].kind)) {
            Some((_, Kind::Pointer(Pointer::Function { .. }))) => Style::Code,
            Some((index, Kind::Text)) => Style::Spelled(index..index + 1),
            Some((_, Kind::Pointer(_) | Kind::Integer(_, b'x' | b'X'))) => Style::Hex,
            _ if field.is_pointer => Style::Hex,
            _ => Style::Plain,
        }
    }

    /// The conversion that looks a field up, and those that add to its word, as in `R+`.
    fn spelling(&self, field: Field) -> Option<Range<usize>> {
        let first = self.conversions().iter().position(|it| it.argument.spells(field))?;
        let adds = |it: &&Conversion| {
            it.before.is_empty() && it.kind == Kind::Text && it.argument.mentions(field)
        };
        Some(first..first + 1 + self.conversions()[first + 1..].iter().take_while(adds).count())
    }

    fn spelled(&self, conversions: Range<usize>, payload: &[u8]) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        let push = |argument: &Expression| argument.text(payload, &self.kernel, &mut text);
        self.conversions()[conversions].iter().map(|it| &it.argument).try_for_each(push)?;
        text.truncate(LONGEST_TEXT);
        Some(text)
    }

    fn print_plain(&self, payload: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        for ((name, _), label) in self.own_fields().zip(&self.labels) {
            out.extend((out.len() > start).then_some(b' '));
            out.extend(name.bytes().chain([b'=']));
            if push_plain(out, label, payload).is_none() {
                out.push(b'?');
            }
            if out.len() - start >= LONGEST_TEXT {
                break;
            }
        }
    }
}

impl PrintPayload for Format {
    /// By the print format, or as `name=value` where that cannot be evaluated.
    fn print(&self, payload: &[u8], namer: Namer, out: &mut Vec<u8>) {
        let start = out.len();
        let printf = self.printf.as_ref();
        if printf.and_then(|it| it.print(payload, &self.kernel, namer, out)).is_none() {
            out.truncate(start);
            self.print_plain(payload, out);
        }
        out.truncate(start + LONGEST_TEXT);
    }
}

fn names_a_function(conversion: &Conversion) -> bool {
    matches!(conversion.kind, Kind::Pointer(Pointer::Function { .. }))
}

fn push_plain(out: &mut Vec<u8>, label: &Label, payload: &[u8]) -> Option<()> {
    let field = label.field;
    if matches!(label.style, Style::Text) {
        out.extend(field.text(payload)?);
    } else if field.is_array() {
        let int = Int::unsigned(field.int.size);
        let len = field.bytes(payload)?.len() / usize::from(int.size);
        push_array(out, (0..len as u64).map(|index| field.element(payload, index, int)))?;
    } else if field.is_pointer {
        push_hex(out, field.number(payload)?);
    } else {
        let number = field.number(payload)?;
        let is_negative = field.int.signed && (number as i64) < 0;
        out.extend(is_negative.then_some(b'-'));
        push_digits::<10>(out, if is_negative { number.wrapping_neg() } else { number }, 1);
    }
    Some(())
}
