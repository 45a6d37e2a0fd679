//! What a result says of itself when it rests on saved rows that nothing proves to be current.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde::Serialize;

use crate::milliseconds;

/// The catalog has asked for this, with `max_age`, so it is neither a warning nor the label of a partial result.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Staleness {
    /// Of the oldest rows.
    #[serde(rename = "age_ms", serialize_with = "milliseconds")]
    pub age: Duration,
    pub tables: Vec<String>,
}

impl Display for Staleness {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let age = humantime::format_duration(Duration::from_secs(self.age.as_secs()));
        write!(f, "from a result saved {age} ago: {} may have changed since", self.tables.join(", "))
    }
}
