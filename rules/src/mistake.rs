//! Mistakes and warnings, each with its place, and how they are shown.

use std::fmt::{self, Display};
use std::ops::Range;

use miette::{
    Diagnostic, LabeledSpan, MietteDiagnostic, MietteError, MietteSpanContents, Severity, SourceCode, SourceSpan,
    SpanContents,
};

use crate::MAX_NESTING;

/// Every mistake in a text, each with its place. `Display` lists them a line each; miette underlines them.
#[derive(Debug, thiserror::Error)]
pub struct Mistakes {
    origin: String,
    shown: Vec<Shown>,
    /// Says how many are not shown.
    rest: Option<Box<MietteDiagnostic>>,
}

/// One thing that is wrong, or with `warning` only doubtful, at a range of bytes.
#[derive(Debug, Clone, PartialEq)]
pub struct Mistake {
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
    pub warning: bool,
}

impl Mistake {
    pub(crate) fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None, warning: false }
    }

    pub(crate) fn warning(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::new(span, message) }
    }

    pub(crate) fn too_deep(span: Range<usize>) -> Self {
        Self::new(span, format!("nested more than {MAX_NESTING} deep"))
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Offers the valid word that `word` may be a slip for; if there is none, the help stays as it is.
    pub(crate) fn nearest<'a>(self, word: &str, valid: impl IntoIterator<Item = &'a str>) -> Self {
        let word = word.to_lowercase();
        let reach = (word.len() / 3).clamp(1, 4);
        let near = valid.into_iter().filter(|valid| valid.len().abs_diff(word.len()) <= reach);
        match near.map(|valid| (strsim::osa_distance(&word, &valid.to_lowercase()), valid)).min() {
            Some((distance, valid)) if distance <= reach => self.help(format!("did you mean `{valid}`?")),
            _ => self,
        }
    }
}

/// Lists alternatives as a sentence does.
pub(crate) fn either(words: &[&str]) -> String {
    match words {
        [rest @ .., last] if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => words.concat(),
    }
}

impl Mistakes {
    /// More than a person will read: such a file is not a rule file at all.
    const MOST: usize = 100;

    pub fn new(origin: &str, text: &str, mistakes: &[Mistake]) -> Self {
        let shown = mistakes.iter().take(Self::MOST).map(|mistake| Shown::new(origin, text, mistake)).collect();
        let rest = mistakes.len().checked_sub(Self::MOST).filter(|rest| *rest > 0);
        let rest = rest.map(|rest| Box::new(MietteDiagnostic::new(format!("and {rest} more in {origin}"))));
        Self { origin: origin.to_owned(), shown, rest }
    }

    /// Each on its own, for a caller that draws them.
    pub fn each(&self) -> impl Iterator<Item = &dyn Diagnostic> {
        self.shown.iter().map(|shown| shown as _).chain(self.rest.as_deref().map(|rest| rest as _))
    }
}

impl Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "bad rules in {}", self.origin)?;
        for Shown { origin, line, column, mistake, .. } in &self.shown {
            write!(f, "\n{origin}:{}:{}: {}", line + 1, column + 1, mistake.message)?;
            mistake.help.iter().try_for_each(|help| write!(f, " ({help})"))?;
        }
        self.rest.iter().try_for_each(|rest| write!(f, "\n{rest}"))
    }
}

impl Diagnostic for Mistakes {
    fn related(&self) -> Option<Box<dyn Iterator<Item = &dyn Diagnostic> + '_>> {
        Some(Box::new(self.each()))
    }
}

/// A mistake with the piece of its line that is drawn.
#[derive(Debug, thiserror::Error)]
#[error("{}", mistake.message)]
struct Shown {
    mistake: Mistake,
    origin: String,
    line: usize,
    column: usize,
    excerpt: String,
    underlined: Range<usize>,
}

impl Shown {
    /// Characters drawn on either side of the place, so that a very long line does not flood the terminal.
    const REACH: usize = 120;

    fn new(origin: &str, text: &str, mistake: &Mistake) -> Self {
        let (before, after) = text.split_at(mistake.span.start);
        let start = before.rsplit('\n').next().unwrap_or_default().trim_start_matches('\u{feff}');
        let column = start.chars().count();
        let harmless = |c: char| if c.is_control() && c != '\t' { '\u{fffd}' } else { c };
        let mut excerpt: String = start.chars().skip(column.saturating_sub(Self::REACH)).map(harmless).collect();
        let mut underlined = excerpt.len()..excerpt.len();
        for (at, c) in after.char_indices().take_while(|(_, c)| !matches!(c, '\r' | '\n')).take(Self::REACH) {
            excerpt.push(harmless(c));
            if at < mistake.span.len() {
                underlined.end = excerpt.len();
            }
        }
        let line = before.matches('\n').count();
        Self { mistake: mistake.clone(), origin: origin.to_owned(), line, column, excerpt, underlined }
    }
}

impl Diagnostic for Shown {
    fn severity(&self) -> Option<Severity> {
        self.mistake.warning.then_some(Severity::Warning)
    }

    fn help(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(self.mistake.help.as_ref()?))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        Some(Box::new(std::iter::once(LabeledSpan::underline(self.underlined.clone()))))
    }
}

impl SourceCode for Shown {
    fn read_span(&self, _: &SourceSpan, _: usize, _: usize) -> Result<Box<dyn SpanContents<'_> + '_>, MietteError> {
        let (data, whole) = (self.excerpt.as_bytes(), (0..self.excerpt.len()).into());
        Ok(Box::new(MietteSpanContents::new_named(self.origin.clone(), data, whole, self.line, self.column, 1)))
    }
}
