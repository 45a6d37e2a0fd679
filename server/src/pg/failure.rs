//! Errors with their SQLSTATE codes.

use datafusion::arrow::error::ArrowError;

use crate::core::{self, ErrorKind};

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Debug, Clone)]
pub struct Failure {
    pub code: &'static str,
    pub message: String,
    pub hint: Option<String>,
    /// In bytes of the statement's text.
    pub offset: Option<usize>,
    /// Whether the connection ends with it.
    pub is_fatal: bool,
}

pub const NOT_SUPPORTED: &str = "0A000";
pub const PROTOCOL_VIOLATION: &str = "08P01";
pub const INVALID_VALUE: &str = "22023";
pub const SYNTAX_ERROR: &str = "42601";
pub const UNDEFINED_OBJECT: &str = "42704";
pub const LIMIT_EXCEEDED: &str = "54000";

/// The engine's errors are sentences, many of them DataFusion's. The first of these that one holds gives its code.
const PHRASES: [(&str, &str); 30] = [
    ("syntax error", SYNTAX_ERROR),
    ("no statement starts with", SYNTAX_ERROR),
    ("only reads its sources", "25006"),
    ("has changed since the statement was prepared", NOT_SUPPORTED),
    ("there is no column", "42703"),
    ("more than one column", "42702"),
    ("must be in group by", "42803"),
    ("group by clause", "42803"),
    ("the parameter $", "42P02"),
    ("there is no setting", UNDEFINED_OBJECT),
    ("cannot be `", INVALID_VALUE),
    ("invalid function", "42883"),
    ("no function", "42883"),
    ("no table function", "42883"),
    ("cannot infer common", "42883"),
    ("cannot coerce", "42883"),
    ("is longer than", LIMIT_EXCEEDED),
    ("too deep", "54001"),
    ("too large, once", "54001"),
    ("not supported", NOT_SUPPORTED),
    ("divide by zero", "22012"),
    ("division by zero", "22012"),
    ("overflow", "22003"),
    ("out of range", "22003"),
    ("can't cast value", "22003"),
    ("cannot cast string", "22P02"),
    ("error parsing", "22007"),
    ("more than one row", "21000"),
    ("resources exhausted", "53200"),
    ("a partial result is not allowed", "58000"),
];

impl Failure {
    pub fn new(code: &'static str, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), hint: None, offset: None, is_fatal: false }
    }

    pub fn fatal(self) -> Self {
        Self { is_fatal: true, ..self }
    }

    /// For a statement that is a part of a longer text.
    pub fn shifted(self, bytes: usize) -> Self {
        Self { offset: self.offset.map(|offset| offset + bytes), ..self }
    }
}

impl From<core::Error> for Failure {
    fn from(core::Error { kind, message, help, place }: core::Error) -> Self {
        let phrased = |otherwise: &'static str| {
            let message = message.to_lowercase();
            PHRASES.iter().find(|(phrase, _)| message.contains(phrase)).map_or(otherwise, |(_, code)| *code)
        };
        let code = match kind {
            ErrorKind::Unauthenticated => "28P01",
            ErrorKind::Forbidden => "42501",
            ErrorKind::Invalid => phrased("42000"),
            ErrorKind::NotFound => "42P01",
            ErrorKind::TooLarge => LIMIT_EXCEEDED,
            ErrorKind::Busy => "53000",
            ErrorKind::Draining => "57P01",
            ErrorKind::Cancelled | ErrorKind::TimedOut => "57014",
            // Not of class 08, which pools take for a fault of their own connection.
            ErrorKind::Source => Some(phrased("")).filter(|code| code.starts_with("22")).unwrap_or("HV000"),
            ErrorKind::Failed => phrased("22000"),
        };
        let is_fatal = matches!(kind, ErrorKind::Unauthenticated | ErrorKind::Draining);
        Self { code, message, hint: help, offset: place.map(|place| place.start), is_fatal }
    }
}

impl From<tukwila_engine::session::Error> for Failure {
    fn from(error: tukwila_engine::session::Error) -> Self {
        core::Error::from(error).into()
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        core::Error::from(error).into()
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new("08006", error).fatal()
    }
}
