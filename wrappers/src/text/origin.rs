//! All that a layout was inferred from, so that another process can infer the very same.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::layout::{Late, Layout};
use super::{Head, Reader, UNSURE_SAMPLE_BYTES};
use crate::Result;

#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    reader: String,
    late: Late,
    place: String,
    head: Vec<u8>,
    whole: bool,
    length: Option<u64>,
}

impl Reader {
    /// `None` for a head so long that it is not worth keeping.
    pub(super) fn origin(&self, Head { place, bytes, whole, length }: Head) -> Option<Origin> {
        (bytes.len() <= 2 * UNSURE_SAMPLE_BYTES).then(|| Origin {
            reader: self.signature(),
            late: self.late.lock().clone(),
            place: place.to_owned(),
            head: bytes.to_vec(),
            whole,
            length,
        })
    }

    /// The layout that came of `origin`, or `None` if that was under other options.
    pub fn redescribe(&self, origin: &Origin) -> Result<Option<Arc<Layout>>> {
        if origin.reader != self.signature() {
            return Ok(None);
        }
        self.late.lock().clone_from(&origin.late);
        self.describe(Head { place: &origin.place, bytes: &origin.head, whole: origin.whole, length: origin.length })
    }

    fn signature(&self) -> String {
        format!("{:?} {:?}", self.format, self.options)
    }
}

impl std::fmt::Debug for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes of {}", self.head.len(), self.place)
    }
}
