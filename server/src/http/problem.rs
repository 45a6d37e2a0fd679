//! An error as the API tells it.

use std::ops::Range;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;

use crate::core::{Error, ErrorKind};

pub type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Debug, Serialize)]
pub struct Problem {
    #[serde(skip)]
    status: StatusCode,
    code: ErrorKind,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    help: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    span: Option<Range<usize>>,
}

impl Problem {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Error::new(kind, message).into()
    }

    /// With the place in `sql` that the error is about.
    pub fn about(sql: &str, error: Error) -> Self {
        let units = |bytes: usize| Some(sql.get(..bytes)?.encode_utf16().count());
        let span = error.place.as_ref().and_then(|place| Some(units(place.start)?..units(place.end)?));
        let problem = Self { span, ..error.into() };
        // It is a table that is missing, and not the path.
        if problem.code == ErrorKind::NotFound { problem.status(StatusCode::BAD_REQUEST) } else { problem }
    }

    pub fn help(self, help: &str) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }
}

impl From<Error> for Problem {
    fn from(Error { kind, message, help, .. }: Error) -> Self {
        let status = match kind {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Cancelled => StatusCode::CONFLICT,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::Failed => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::Source => StatusCode::BAD_GATEWAY,
            ErrorKind::Busy => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Draining => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::TimedOut => StatusCode::GATEWAY_TIMEOUT,
        };
        Self { status, code: kind, message, help, span: None }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, r#"Basic realm="tukwila", charset="UTF-8""#)),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        let advice = advice.map(|(name, value)| [(name, HeaderValue::from_static(value))]);
        (self.status, advice, Json(json!({ "error": self }))).into_response()
    }
}
