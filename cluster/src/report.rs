//! What a worker tells the coordinator. Reports travel among the rows, in a column of their own, so the last one proves
//! that all rows have come.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{Array, AsArray, BinaryArray, RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{DataFusionError, Result};
use serde::{Deserialize, Serialize};
use tukwila_engine::session;
use tukwila_monitor::{Entry, Kind, Reading};

use crate::parcel::{pack, unpack};

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub task: usize,
    /// Of the task's result, so far.
    pub rows: usize,
    pub gauges: Vec<Gauge>,
    /// Since the last report.
    pub happenings: Vec<Happening>,
    pub warnings: Vec<String>,
    pub end: Option<Result<(), Trouble>>,
}

/// One scan, join or source.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Gauge {
    pub name: String,
    pub is_source: bool,
    /// A source's bytes, or an operator's rows.
    pub count: u64,
    pub memory: u64,
    pub awaited: Duration,
}

/// The entries of a worker's trace that the coordinator's lacks.
#[derive(Serialize, Deserialize)]
pub enum Happening {
    Request { source: String, text: String },
    Event { event: String, target: String, part: String, detail: String },
    Rule { rule: String, on: String, values: Vec<String>, actions: Vec<String>, refused: Vec<String> },
}

/// Why a task did not finish.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
pub enum Trouble {
    /// A connection broke. Another attempt may go better.
    #[error("{0}")]
    Lost(String),
    /// The worker cannot read a source as it was pinned. The coordinator may, or else it will know what to do.
    #[error("{0}")]
    Declined(String),
    /// The query is at fault, and would fail anywhere.
    #[error("{0}")]
    Failed(String),
}

/// Openings and closings are left out: the coordinator raises those for all workers together.
const EVENTS: [&str; 5] = ["error", "timeout", "out_of_memory", "throttled", "hedged"];
/// Marks the errors that carry a [`Trouble`] from stage to stage.
const TAG: &str = "tukwila trouble: ";

impl Gauge {
    pub fn of(reading: Reading) -> Option<Self> {
        let Reading { name, kind, rows, bytes, memory, awaited, opened, .. } = reading;
        let (is_source, is_shown) = (kind == Kind::Source, matches!(kind, Kind::Source | Kind::Scan | Kind::Join));
        let count = if is_source { bytes } else { rows };
        (is_shown && opened.is_some()).then_some(Self { name, is_source, count, memory, awaited })
    }
}

impl Happening {
    pub fn of(entry: Entry) -> Option<Self> {
        Some(match entry {
            Entry::Request { source, text, .. } => Self::Request { source, text },
            Entry::Event { event, target, part, detail } if EVENTS.contains(&event) => {
                Self::Event { event: event.into(), target, part: part.into(), detail }
            }
            Entry::Rule { rule, on, values, actions, refused } => Self::Rule { rule, on, values, actions, refused },
            _ => return None,
        })
    }

    pub fn entry(self, worker: &str) -> Option<Entry> {
        Some(match self {
            Self::Request { source, text } => Entry::Request { source, text, worker: Some(worker.into()) },
            Self::Event { event, target, part, detail } => Entry::Event {
                event: EVENTS.into_iter().find(|known| *known == event)?,
                part: Kind::from_word(&part)?.word(),
                detail: format!("{detail} on {worker}").trim_start().into(),
                target,
            },
            Self::Rule { rule, on, values, actions, refused } => {
                Entry::Rule { rule, on: format!("{on} on {worker}"), values, actions, refused }
            }
        })
    }
}

impl Trouble {
    /// The one that `error` stands for, if any.
    pub fn within(error: &DataFusionError) -> Option<Self> {
        causes(error).find_map(|cause| cause.downcast_ref::<Self>()).cloned()
    }

    /// Of an error that arose in this worker, or has passed through its operators.
    pub fn of(error: DataFusionError) -> Self {
        let is_bug = matches!(error.find_root(), DataFusionError::Internal(_) | DataFusionError::NotImplemented(_));
        Self::within(&error).unwrap_or_else(|| match session::Error::from(error) {
            session::Error::Failed(cause) if !is_bug => Self::Failed(cause),
            error => Self::Declined(error.to_string()),
        })
    }

    /// In a form that survives the way to the next stage.
    pub fn sent(&self) -> DataFusionError {
        DataFusionError::Execution(format!("{TAG}{}", serde_json::json!(self)))
    }

    /// Of an error that has come over a connection, or from it.
    pub fn received(error: DataFusionError) -> DataFusionError {
        let sent = match error.find_root() {
            DataFusionError::Execution(text) => text.strip_prefix(TAG).and_then(|json| serde_json::from_str(json).ok()),
            _ => None,
        };
        sent.unwrap_or_else(|| Self::Lost(innermost(&error))).into()
    }
}

impl From<Trouble> for DataFusionError {
    fn from(trouble: Trouble) -> Self {
        Self::External(Box::new(trouble))
    }
}

/// What went wrong with a connection, without the layers around it.
pub fn innermost(error: &DataFusionError) -> String {
    let cause = causes(error).last().unwrap_or(error);
    cause.downcast_ref::<tonic::Status>().map_or_else(|| cause.to_string(), |status| status.message().to_owned())
}

fn causes(error: &DataFusionError) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &(dyn Error + 'static)), |cause| (*cause).source())
}

/// One batch from the last stage.
pub enum Reply {
    Rows(RecordBatch),
    Report(Box<Report>),
}

impl Reply {
    pub fn schema(rows: &SchemaRef) -> SchemaRef {
        let report = Arc::new(Field::new("report", DataType::Binary, true));
        Arc::new(Schema::new(rows.fields().iter().cloned().chain([report]).collect::<Vec<_>>()))
    }

    pub fn encode(self, schema: &SchemaRef) -> Result<RecordBatch> {
        let columns = match self {
            Self::Rows(rows) => [rows.columns(), &[new_null_array(&DataType::Binary, rows.num_rows())]].concat(),
            Self::Report(report) => {
                let fields = &schema.fields()[..schema.fields().len() - 1];
                let report = Arc::new(BinaryArray::from_vec(vec![&pack(&report)?]));
                fields.iter().map(|field| new_null_array(field.data_type(), 1)).chain([report as _]).collect()
            }
        };
        Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
    }

    pub fn decode(mut batch: RecordBatch) -> Result<Self> {
        let reports = batch.remove_column(batch.num_columns() - 1);
        Ok(match reports.as_binary::<i32>() {
            reports if reports.null_count() < reports.len() => Self::Report(unpack(reports.value(0))?),
            _ => Self::Rows(batch),
        })
    }
}
