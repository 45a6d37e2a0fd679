//! Stands for a source that has not described itself, so that a query can be planned without it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use tukwila_algebra::{Abilities, Batches, Description, Link, Reading, Rel, schema_of};
use tukwila_monitor::Fault;
use tukwila_wrappers::{Error, ScanContext, Source};

/// Its scans fail. For a source that a rule has given up, the scheduler makes a label of that.
#[derive(Debug)]
pub struct Absent {
    pub name: String,
}

impl Abilities for Absent {
    fn name(&self) -> &str {
        &self.name
    }

    fn reading(&self) -> Reading {
        Reading::Whole
    }

    fn link(&self) -> Option<Link> {
        None
    }

    fn accepts(&self, request: &Rel) -> bool {
        matches!(request, Rel::Scan(_))
    }

    fn explain(&self, _: &Rel) -> String {
        "given up".to_owned()
    }
}

impl Source for Absent {
    fn describe(&self, _: usize) -> Description {
        Description::new(schema_of(&[]))
    }

    fn scan(self: Arc<Self>, request: Rel, _: ScanContext) -> Result<Vec<Batches>> {
        let failure = Error::from(Fault::permanent(format!("{} was not contacted", self.name)));
        let batches = futures::stream::iter([Err(failure.into())]);
        Ok(vec![Box::pin(RecordBatchStreamAdapter::new(schema_of(&request.columns()), batches))])
    }
}
