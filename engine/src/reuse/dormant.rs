//! A source as an earlier query found it, so that a query can be planned before it is known to need the source at all.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use serde::{Deserialize, Serialize};
use tukwila_algebra::{Abilities, Batches, Description, Link, Reading, Rel, Version};
use tukwila_wrappers::{Error, ScanContext, Source};

use super::entry::age;
use super::notes::Notes;

/// A table as it was described.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Shape {
    /// Names and types.
    pub columns: Vec<(String, String)>,
    pub rows: Option<f64>,
    pub reading: Reading,
    /// It is made of files on another machine, which opening starts to download.
    pub is_download: bool,
    /// The state that results were last saved in, and the time as of which it was so.
    pub saved: Option<(Option<Version>, SystemTime)>,
}

#[derive(Debug)]
pub struct Dormant {
    name: String,
    /// By relation.
    tables: Vec<(Shape, Description)>,
    /// Each of its tables has a saved result that its `max_age` allows, so it need not even be checked.
    pub is_young: bool,
}

impl Shape {
    pub fn of(source: &dyn Source, description: &Description) -> Self {
        let fields = description.schema.fields().iter();
        let reading = source.reading();
        Self {
            columns: fields.map(|field| (field.name().clone(), field.data_type().to_string())).collect(),
            rows: description.rows,
            reading,
            is_download: source.link().is_some() && matches!(reading, Reading::Columns | Reading::Whole),
            saved: None,
        }
    }

    fn description(&self) -> Option<Description> {
        let field = |(name, of): &(String, String)| Some(Field::new(name, of.parse::<DataType>().ok()?, true));
        let schema = Schema::new(self.columns.iter().map(field).collect::<Option<Vec<_>>>()?);
        Some(Description { rows: self.rows, ..Description::new(Arc::new(schema)) })
    }
}

impl Dormant {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), tables: vec![], is_young: true }
    }

    /// Adds its next relation. `None` if that has not been seen before.
    pub fn with(mut self, notes: &Notes, max_age: Option<Duration>) -> Option<Self> {
        let shape = notes.shape.as_ref()?.value.clone();
        self.is_young &= shape.saved.as_ref().zip(max_age).is_some_and(|((_, as_of), most)| age(*as_of) <= most);
        let description = shape.description()?;
        self.tables.push((shape, description));
        Some(self)
    }

    /// The version to ask its wrapper about, where that costs less than opening it.
    pub fn to_check(&self) -> Option<&Version> {
        let [(Shape { is_download: true, saved: Some((version, _)), .. }, _)] = &self.tables[..] else { return None };
        version.as_ref()
    }
}

impl Abilities for Dormant {
    fn name(&self) -> &str {
        &self.name
    }

    fn reading(&self) -> Reading {
        self.tables[0].0.reading
    }

    fn link(&self) -> Option<Link> {
        None
    }

    fn accepts(&self, request: &Rel) -> bool {
        matches!(request, Rel::Scan(_))
    }

    fn explain(&self, _: &Rel) -> String {
        "not opened".to_owned()
    }
}

impl Source for Dormant {
    fn describe(&self, relation: usize) -> Description {
        self.tables[relation].1.clone()
    }

    /// A query runs on this version only once the wrapper has confirmed it.
    fn version(&self, relation: usize) -> Result<Version, &'static str> {
        let saved = self.tables[relation].0.saved.as_ref().filter(|_| !self.is_young);
        saved.and_then(|(version, _)| version.clone()).ok_or("it was not checked")
    }

    fn scan(self: Arc<Self>, _: Rel, _: ScanContext) -> Result<Vec<Batches>> {
        Err(Error::Restart { name: self.name.clone(), cause: "a saved result of it is gone".into() }.into())
    }
}
