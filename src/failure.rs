//! Why the command stops early: what it says then, and its exit status.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use crossterm::style::Stylize;
use datafusion::arrow::error::ArrowError;
use miette::{Diagnostic, GraphicalReportHandler, GraphicalTheme, Severity};
use tokio::signal::unix::SignalKind;

use crate::terminal::{self, Stream};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum Failure {
    #[error(transparent)]
    #[diagnostic(transparent)]
    Session(#[from] tukwila::Error),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Server(#[from] tukwila_server::SetupError),
    #[error("{0}")]
    Usage(String),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("cannot print the result: {0}")]
    Print(#[from] ArrowError),
    #[error("{0} (an error under --strict)")]
    Strict(String),
    #[error("cancelled")]
    Signal(SignalKind),
    #[error("{failure}")]
    InScript { place: String, failure: Box<Failure> },
    /// The user said `\q`, or the reader of the output has had enough, as `head` does.
    #[error("done")]
    Done,
}

impl Failure {
    pub fn io(action: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action: action.to_string(), cause }
    }

    /// For a file that the user named.
    pub fn opening(path: &std::path::Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Usage(format!("cannot open {}: {cause}", path.display()))
    }

    pub fn writing(cause: io::Error) -> Self {
        if cause.kind() == io::ErrorKind::BrokenPipe { Self::Done } else { Self::io("write the result")(cause) }
    }

    /// Adds the place in a script, if it has a name and no script that it includes has given one.
    pub fn at(self, script: Option<&str>, line: usize) -> Self {
        match (script, &self) {
            (None, _) | (_, Self::Done | Self::InScript { .. }) => self,
            (Some(script), _) => Self::InScript { place: format!("line {line} of {script}"), failure: self.into() },
        }
    }

    pub fn status(&self) -> ExitCode {
        match self {
            Self::Done => ExitCode::SUCCESS,
            Self::Usage(_) | Self::Server(_) => 2.into(),
            Self::Session(error) if error.is_configuration() => 2.into(),
            Self::Signal(signal) => (128 + signal.as_raw_value() as u8).into(),
            Self::InScript { failure, .. } => failure.status(),
            _ => ExitCode::FAILURE,
        }
    }

    pub fn report(&self) {
        match self {
            Self::Done => {}
            Self::InScript { place, failure } => {
                failure.report();
                terminal::tell(format_args!("  at {}", terminal::escape_line(place)));
            }
            _ => report(self),
        }
    }
}

/// Shows an error with its place underlined.
pub fn report(error: &dyn Diagnostic) {
    if let Some(mistakes) = error.related() {
        return mistakes.for_each(report);
    }
    // Drawn without colour, so that any escape sequence in it can only have come from a source or from the SQL.
    let mut theme = GraphicalTheme::unicode_nocolor();
    theme.characters.error.clear();
    theme.characters.warning.clear();
    let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false).with_links(false);
    let mut text = String::new();
    if handler.without_cause_chain().render_report(&mut text, error).is_err() {
        text = error.to_string();
    }
    let heading = if error.severity() == Some(Severity::Warning) { "warning:".yellow() } else { "error:".red() };
    let heading = Stream::Stderr.paint(heading.bold());
    terminal::tell(format_args!("{heading} {}", terminal::escape(text.trim())));
}
