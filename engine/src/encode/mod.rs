//! Batches as text, the same on standard output as in a file that COPY writes.

pub mod csv;
pub mod json;
pub mod value;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::error::ArrowError;

/// A format that needs to know no more than a batch and how many rows came before it.
#[derive(Clone, Copy)]
pub struct Encoding {
    pub header: fn(&Schema) -> String,
    pub rows: fn(&RecordBatch, usize) -> Result<String, ArrowError>,
    pub footer: &'static str,
}
