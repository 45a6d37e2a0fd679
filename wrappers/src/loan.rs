//! Lending a scan to workers.
//!
//! The coordinator's source gives a [`Pin`]: which files, at which versions, or which snapshot of a database. Each
//! worker opens the source of that name in its own catalog at the pin, and reads one [`Share`]. A pin holds no address
//! and no credential, and a worker that cannot prove that it sees the same data refuses.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use tukwila_monitor::{Collector, Fault};

use crate::catalog::{SourceKind, SourceSpec};
use crate::{Error, Result, Source, database, files};

/// The right to read one request on workers.
pub struct Loan {
    pub pin: Pin,
    /// How many workers may read at once; at least 1.
    pub shares: usize,
    /// What keeps the pin valid, and the workers' connections counted.
    pub(crate) _held: Box<dyn Any + Send + Sync>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pin(pub(crate) Pinned);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Pinned {
    Files(files::Pin),
    Database(database::Pin),
}

/// One of `count` parts of a table, which together hold each row once.
#[derive(Debug, Clone, Copy)]
pub struct Share {
    pub index: usize,
    pub count: usize,
}

impl Share {
    /// Whether the unit with this number is dealt to it.
    pub fn has(self, unit: usize) -> bool {
        unit % self.count == self.index
    }
}

impl SourceSpec {
    /// The source with one relation, of which a scan gives only `share`. `schema` is what the coordinator saw.
    pub async fn borrow(
        &self,
        pin: &Pin,
        share: Share,
        schema: &SchemaRef,
        collector: Collector,
    ) -> Result<Arc<dyn Source>> {
        let source = match (&self.kind, &pin.0) {
            (SourceKind::Files(spec), Pinned::Files(pin)) => pin.open(spec, share, schema, collector).await?,
            (SourceKind::Database(spec), Pinned::Database(pin)) => pin.open(spec, share, collector).await?,
            _ => return Err(unlike(self.copies()[0], "is another kind of source")),
        };
        let columns = |schema: &SchemaRef| {
            schema.fields().iter().map(|field| (field.name().clone(), field.data_type().clone())).collect::<Vec<_>>()
        };
        if columns(&source.describe(0).schema) != columns(schema) {
            return Err(unlike(source.name(), "has other columns"));
        }
        Ok(source)
    }
}

pub(crate) fn unlike(name: &str, how: &str) -> Error {
    Fault::permanent(format!("{name} {how} here than at the coordinator")).into()
}
