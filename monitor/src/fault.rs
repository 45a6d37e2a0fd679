//! Why something failed, and whether trying again can help.

use std::time::Duration;

use crate::redact;

/// Why an attempt or a query failed. The collector puts the copy's name in front of the cause.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub struct Fault {
    pub cause: String,
    pub kind: FaultKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultKind {
    /// Trying again may help: a reset, a refused connection, a 503.
    Transient,
    /// The source said when to come back.
    Throttled(Duration),
    /// This copy will say the same again (401, 404, bad SQL); another may not.
    Permanent,
    /// A rule gave the source up.
    GivenUp,
    /// The query was ended by a rule, its deadline or its user.
    Stopped,
}

impl Fault {
    pub fn transient(cause: impl ToString) -> Self {
        Self::new(cause, FaultKind::Transient)
    }

    pub fn permanent(cause: impl ToString) -> Self {
        Self::new(cause, FaultKind::Permanent)
    }

    pub fn throttled(cause: impl ToString, wait: Duration) -> Self {
        Self::new(cause, FaultKind::Throttled(wait))
    }

    pub(crate) fn new(cause: impl ToString, kind: FaultKind) -> Self {
        Self { cause: redact(&cause.to_string()).into(), kind }
    }
}
