//! From a source in the catalog to its wrapper.

use std::sync::Arc;

use super::{ApiSpec, SourceKind, SourceSpec};
use crate::{Result, Wrapper};

impl SourceSpec {
    /// Builds the wrapper, which contacts nothing yet. A session does so once, when a query first needs the source.
    pub fn wrapper(&self) -> Result<Arc<dyn Wrapper>> {
        match &self.kind {
            SourceKind::Database(spec) => Ok(Arc::new(crate::database::Database::new(spec)?)),

            SourceKind::Files(spec) => Ok(Arc::new(crate::files::Files::new((**spec).clone()))),

            SourceKind::Api(spec) => Ok(Arc::new(crate::rest::Rest::new(ApiSpec::clone(spec)))),
        }
    }
}
