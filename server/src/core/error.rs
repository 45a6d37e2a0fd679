//! What a client is told when something fails, and what an operator is told when the server cannot start.

use std::ops::Range;

use miette::Diagnostic;
use tukwila_engine::session::Error as EngineError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// It holds no secret, and nothing that its user may not know.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub help: Option<String>,
    /// The bytes of the statement that are at fault.
    pub place: Option<Range<usize>>,
}

/// What each door turns into a code of its protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    Unauthenticated,
    Forbidden,
    /// Bad SQL, or a bad setting or parameter.
    Invalid,
    NotFound,
    TooLarge,
    /// The queue is full, or there are too many connections. It may be tried again.
    Busy,
    Draining,
    Cancelled,
    TimedOut,
    /// A source failed, or sent what cannot be read.
    Source,
    /// Anything else, such as a division by zero, a rule's `fail`, or a partial result that is not allowed.
    Failed,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), help: None, place: None }
    }

    pub fn draining() -> Self {
        Self::new(ErrorKind::Draining, "the server is shutting down")
    }
}

impl From<EngineError> for Error {
    fn from(error: EngineError) -> Self {
        let kind = match &error {
            EngineError::Sql(mistake) if mistake.is_missing() && !mistake.to_string().contains("parameter $") => {
                ErrorKind::NotFound
            }
            EngineError::Sql(_) | EngineError::Configuration(_) | EngineError::Rules(_) => ErrorKind::Invalid,
            EngineError::Denied(_) => ErrorKind::Forbidden,
            EngineError::Source(_) if !error.is_stopped() => ErrorKind::Source,
            _ => ErrorKind::Failed,
        };
        let (place, is_in_view) = match &error {
            EngineError::Sql(mistake) => (mistake.bytes(), mistake.is_in_view()),
            _ => (None, false),
        };
        // The help for a mistake in a view lists what the view could have read.
        let help = error.help().filter(|_| !is_in_view).map(|help| help.to_string());
        Self { kind, message: error.to_string(), help, place }
    }
}

impl From<datafusion::arrow::error::ArrowError> for Error {
    fn from(error: datafusion::arrow::error::ArrowError) -> Self {
        EngineError::from(error).into()
    }
}

/// Why a server cannot start or reload.
#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum SetupError {
    #[error(transparent)]
    #[diagnostic(transparent)]
    Session(#[from] EngineError),
    #[error("{0}")]
    Other(String),
}
