//! Reads numbers, durations, sizes, texts and names.

use std::time::Duration;

use super::{Checker, cited, source};
use crate::Value;
use crate::syntax::{Node, Syntax};

/// A century: any clock can still add this to the present.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

impl Checker<'_> {
    pub(super) fn quantity(&mut self, node: &Node) -> Option<Value> {
        quantity(node.as_str()).or_else(|| {
            let mistake = self.at(node, format!("{} is not a number, a duration or a size", cited(node.as_str())));
            self.refuse(mistake.help("write it like 50_000, 1.5, 500ms, 2min or 64MiB"))
        })
    }

    pub(super) fn duration(&mut self, node: &Node) -> Option<Duration> {
        self.amount(node, "a duration, such as 500ms", |value| match value {
            Value::Duration(duration) => Some(duration),
            _ => None,
        })
    }

    pub(super) fn size(&mut self, node: &Node) -> Option<u64> {
        self.amount(node, "a size, such as 64MiB", |value| match value {
            Value::Size(bytes) => Some(bytes),
            _ => None,
        })
    }

    pub(super) fn rows(&mut self, node: &Node) -> Option<u64> {
        self.amount(node, "a whole number of rows", |value| match value {
            Value::Number(rows) if rows.fract() == 0.0 => Some(rows as u64),
            _ => None,
        })
    }

    fn amount<T>(&mut self, node: &Node, what: &str, pick: fn(Value) -> Option<T>) -> Option<T> {
        let value = if node.as_rule() == Syntax::quantity { Some(self.quantity(node)?) } else { None };
        value.and_then(pick).or_else(|| self.refuse(self.at(node, format!("expected {what}"))))
    }

    pub(super) fn text(&mut self, node: &Node) -> Option<String> {
        if node.as_rule() != Syntax::text {
            return self.refuse(self.at(node, "expected a text in double quotes"));
        }
        serde_json::from_str(node.as_str()).ok().or_else(|| {
            let mistake = self.at(node, "this text has a bad escape or a control character");
            self.refuse(mistake.help(r#"the escapes are those of JSON, such as \", \\, \t and \n"#))
        })
    }

    pub(super) fn name(&mut self, node: &Node) -> Option<String> {
        if node.as_rule() == Syntax::text { self.text(node) } else { Some(source(node).to_owned()) }
    }
}

fn quantity(text: &str) -> Option<Value> {
    let plain = text.replace('_', "").to_lowercase();
    if let Ok(number) = plain.parse::<f64>() {
        number.is_finite().then_some(Value::Number(number))
    } else if plain.ends_with('b') {
        plain.parse().ok().map(|size: bytesize::ByteSize| Value::Size(size.as_u64()))
    } else if text.ends_with('M') {
        // A million, a megabyte, a minute or a month?
        None
    } else {
        humantime::parse_duration(&plain).ok().filter(|duration| *duration <= LONGEST).map(Value::Duration)
    }
}
