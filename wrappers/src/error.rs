//! What can go wrong at a source. No message holds a secret.

use datafusion::error::DataFusionError;
use tukwila_monitor::Fault;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The source could not be reached or refused, and no rule found a way on.
    #[error(transparent)]
    Fault(#[from] Fault),
    /// What arrived cannot be read exactly. `place` names the file or table, and the line or column.
    #[error("{place}: {cause}")]
    Data { place: String, cause: String },
    #[error("{name} has no table {table}")]
    NoSuchTable { name: String, table: String },
    /// What was read so far belongs to a version that is gone, or to a schema that proved too narrow. The query can
    /// start again if no row has reached its client.
    #[error("{name}: {cause}")]
    Restart { name: String, cause: String },
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        DataFusionError::External(Box::new(error))
    }
}
