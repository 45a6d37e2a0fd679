//! Why a session could not be opened, or a statement failed. No message holds a secret.

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use tukwila_monitor::{Fault, FaultKind};
use tukwila_rules::Mistakes;
use tukwila_wrappers::catalog::CatalogError;

use crate::sql::{SqlError, describe, mask};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// `Display` gives the cause in a line; as a [`miette::Diagnostic`] it also has the place and some help.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[non_exhaustive]
pub enum Error {
    /// A mistake in the catalog or in a setting, or a file of either kind that cannot be read.
    #[error(transparent)]
    #[diagnostic(transparent)]
    Configuration(#[from] CatalogError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Rules(#[from] Mistakes),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Sql(#[from] SqlError),
    /// A source failed, or the query was stopped.
    #[error(transparent)]
    Source(#[from] tukwila_wrappers::Error),
    /// A server's client has asked for what it may not have.
    #[error("{0}")]
    Denied(String),
    /// Anything else that ends a statement, such as a division by zero or a name that is taken.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// A bad catalog, rule file or setting, as against a query that failed.
    pub fn is_configuration(&self) -> bool {
        matches!(self, Self::Configuration(_) | Self::Rules(_))
    }

    /// The query was ended by `Monitor::cancel`, its deadline or a rule.
    pub fn is_stopped(&self) -> bool {
        matches!(self, Self::Source(tukwila_wrappers::Error::Fault(Fault { kind: FaultKind::Stopped, .. })))
    }

    /// Bad SQL in a catalog is a bad catalog.
    pub(super) fn in_catalog(self) -> Self {
        let help = miette::Diagnostic::help(&self).map(|help| help.to_string());
        Self::Configuration(CatalogError { message: self.to_string(), help })
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Source(fault.into())
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| (*cause).source());
        let from_source = causes.find_map(|cause| {
            let fault = || cause.downcast_ref::<Fault>().cloned().map(Into::into);
            cause.downcast_ref::<tukwila_wrappers::Error>().cloned().or_else(fault)
        });
        from_source.map_or_else(|| Self::Failed(mask(&describe(&error))), Self::Source)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}
