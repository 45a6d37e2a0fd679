//! Mistakes in SQL, with the place underlined and no secret in the quoted text.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::{Column, DataFusionError, SchemaError};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Span};
use miette::{Diagnostic, LabeledSpan, NamedSource, SourceCode};
use tukwila_monitor::redact;
use tukwila_wrappers::catalog::nearest;

use super::MAX_NESTING;

/// A statement that cannot be parsed or planned.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SqlError {
    message: String,
    help: Option<String>,
    place: Option<Box<(NamedSource<String>, Range<usize>)>>,
    /// The bytes of the statement that are at fault, unless the fault is in a view.
    bytes: Option<Range<usize>>,
    is_in_view: bool,
    /// It names a table or a parameter that is not there, but may be later.
    pub(crate) is_missing: bool,
}

impl SqlError {
    pub fn bytes(&self) -> Option<Range<usize>> {
        self.bytes.clone()
    }

    pub fn is_in_view(&self) -> bool {
        self.is_in_view
    }

    /// Whether it names a table or a parameter that is not there.
    pub fn is_missing(&self) -> bool {
        self.is_missing
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(crate) fn missing(self) -> Self {
        Self { is_missing: true, ..self }
    }

    pub(crate) fn offering<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self { help: nearest(name, known).map(|near| format!("did you mean `{near}`?")).or(self.help), ..self }
    }
}

impl Diagnostic for SqlError {
    fn help(&self) -> Option<Box<dyn std::fmt::Display + '_>> {
        self.help.as_ref().map(|help| Box::new(help) as _)
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        self.place.as_ref().map(|place| &place.0 as _)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        self.place.as_ref().map(|place| Box::new([LabeledSpan::underline(place.1.clone())].into_iter()) as _)
    }
}

/// SQL, and the view that it defines, if any.
#[derive(Clone)]
pub struct Text {
    pub sql: Arc<str>,
    pub view: Option<String>,
}

impl Text {
    /// With an empty span, no place is shown.
    pub fn mistake(&self, span: Span, message: impl AsRef<str>) -> SqlError {
        let mut message = mask(message.as_ref());
        if let Some((cut, _)) = message.char_indices().nth(1000) {
            message.replace_range(cut.., "…");
        }
        if let Some(view) = &self.view {
            message = format!("in the view {view}: {message}");
        }
        SqlError {
            message,
            help: None,
            place: (span.start.line > 0).then(|| self.excerpt(span).into()),
            bytes: (span.start.line > 0 && self.view.is_none()).then(|| self.offset(span.start)..self.offset(span.end)),
            is_in_view: self.view.is_some(),
            is_missing: false,
        }
    }

    /// The byte at which a line and column are.
    pub fn offset(&self, at: Location) -> usize {
        let lines = self.sql.split_inclusive('\n').take(at.line.saturating_sub(1) as usize);
        let start: usize = lines.map(str::len).sum();
        let column = self.sql[start..].char_indices().nth(at.column.saturating_sub(1) as usize);
        column.map_or(self.sql.len(), |(column, _)| start + column)
    }

    /// The whole text, unless some line is too long to print.
    fn excerpt(&self, span: Span) -> (NamedSource<String>, Range<usize>) {
        let (sql, start, end) = (mask(&self.sql), self.offset(span.start), self.offset(span.end));
        let whole = sql.lines().all(|line| line.len() <= 300) && end.saturating_sub(start) <= 300;
        let reach = if whole { sql.len() } else { 50 };
        let (from, to) = (sql.floor_char_boundary(start.saturating_sub(reach)), sql.ceil_char_boundary(start + reach));
        let name = self.view.as_deref().unwrap_or("sql");
        (NamedSource::new(name, sql[from..to].to_owned()), start - from..end.clamp(start, to) - from)
    }

    /// `next` is the token at which the parser stopped.
    pub(super) fn syntax(&self, error: ParserError, next: Span) -> SqlError {
        let (ParserError::TokenizerError(message) | ParserError::ParserError(message)) = error else {
            return self
                .mistake(next, format!("the statement is nested too deeply; the limit is {MAX_NESTING} levels"));
        };
        let placed = message.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        let (message, start) = placed.unwrap_or_else(|| {
            let lines = self.sql.trim_end().split('\n').zip(1..);
            (&message, lines.last().map_or(next.start, |(line, n)| Location::new(n, line.chars().count() as u64)))
        });
        let word =
            super::script::words(&self.sql[self.offset(start)..]).next().map_or(0, |(_, word)| word.chars().count());
        let message =
            message.replace("Expected:", "expected").replace("found: EOF", "found the end").replace("found:", "found");
        self.mistake(
            Span::new(start, Location::new(start.line, start.column + word as u64)),
            format!("syntax error: {message}"),
        )
    }

    /// `spelled` gives a column's name as its table has it.
    pub(super) fn planning(&self, error: &DataFusionError, spelled: &dyn Fn(&Column) -> String) -> SqlError {
        let error = error.iter().next().unwrap_or(error);
        let place = |span: Option<datafusion::common::Span>| {
            let at = |at: datafusion::common::Location| Location::new(at.line, at.column);
            span.or(error.diagnostic().and_then(|d| d.span))
                .map_or(Span::empty(), |s| Span::new(at(s.start), at(s.end)))
        };
        let DataFusionError::SchemaError(problem, _) = error.find_root() else {
            let message = describe(error);
            // DataFusion offers its nearest function however far off that is.
            let ["Invalid function ", name, .., nearest, _] = message.split('\'').collect::<Vec<_>>()[..] else {
                return self.mistake(place(None), message);
            };
            return self.mistake(place(None), format!("there is no function `{name}`")).offering(name, [nearest]);
        };
        match &**problem {
            SchemaError::FieldNotFound { field, valid_fields } => {
                let elsewhere = valid_fields.iter().find(|valid| valid.name == field.name);
                let mistake = self.mistake(place(field.spans().first()), format!("there is no column `{field}`"));
                match elsewhere {
                    Some(column) => mistake.help(format!("did you mean `{column}`?")),
                    None => {
                        let names: Vec<_> = valid_fields.iter().map(spelled).collect();
                        let listed = (1..=30).contains(&names.len()).then(|| format!("there are {}", names.join(", ")));
                        SqlError { help: listed, ..mistake }.offering(&field.name, names.iter().map(String::as_str))
                    }
                }
            }
            SchemaError::AmbiguousReference { field } => self
                .mistake(place(field.spans().first()), format!("more than one column is named `{}`", field.name))
                .help("put the table's name before it, or give one of them another name with AS"),
            SchemaError::DuplicateQualifiedField { qualifier, .. } => self
                .mistake(place(None), format!("the name `{qualifier}` is used twice"))
                .help("give one another name with AS"),
            SchemaError::DuplicateUnqualifiedField { .. } => self.mistake(place(None), describe(error)),
        }
    }
}

/// What went wrong inside DataFusion, without its layers of context and its dumps of syntax trees.
pub fn describe(error: &DataFusionError) -> String {
    let root = error.find_root();
    let message = root.message();
    let message = message.split("\nThis issue was likely caused").next().unwrap_or_default();
    if let Some((_, rest)) = message.split_once("aggregate function: While expanding wildcard, column \"") {
        let column = rest.split('"').next().unwrap_or_default();
        return format!("`{column}` must be in GROUP BY or inside an aggregate function");
    }
    if !matches!(root, DataFusionError::NotImplemented(_)) {
        return message.replace(".\nDid you mean", "; did you mean");
    }
    let what = match message.strip_prefix("Unsupported ast node ") {
        Some(node) => node.trim_start_matches("in sqltorel: ").split(|c: char| !c.is_alphanumeric()).next(),
        None if message.contains("span: Span(") => message.split(':').next(),
        None => Some(message),
    };
    format!("not supported: {}", what.unwrap_or_default())
}

/// Stars out the credentials and the query string of each URL, and what a view has taken from the environment. It
/// goes byte for byte, so that offsets stay as they are.
pub fn mask(text: &str) -> String {
    let (mut masked, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(start) = rest.find("://").map(|at| at + 3) {
        masked += &rest[..start];
        rest = &rest[start..];
        // A URL in SQL runs to the end of its string, in which a quote is doubled.
        let end = rest.split("''").take_while(|part| !part.contains('\'')).map(|part| part.len() + 2).sum::<usize>();
        let end = rest.get(end..).and_then(|tail| tail.find('\'')).map_or(rest.len(), |quote| end + quote);
        let url = &rest[..end];
        let (host, query) = (url.rfind('@').unwrap_or(0), url.find(['?', '#']).unwrap_or(end));
        for (at, c) in url.char_indices() {
            if (at < host || at > query) && c != '\n' { masked += &"*".repeat(c.len_utf8()) } else { masked.push(c) }
        }
        rest = &rest[end..];
    }
    redact(&(masked + rest)).into()
}

#[cfg(test)]
mod tests {
    use super::mask;

    #[test]
    fn masks_urls_and_nothing_else() {
        assert_eq!(mask("'pg://u:it''s@h/d' as 'x@y?z'"), "'pg://*******@h/d' as 'x@y?z'");
        assert_eq!(mask("'http://h/é.csv?k=é', 's3://b/k"), "'http://h/é.csv?****', 's3://b/k");
        assert_eq!(mask("://''"), "://''");
    }
}
