//! Every part's gauge at one moment, for live progress and for `EXPLAIN ANALYZE`.

use std::time::Duration;

use tukwila_rules::PartId;

use super::Board;
use crate::{Kind, Span, State};

/// One part at one moment. Times count from the start of the query.
#[derive(Debug, Clone)]
pub struct Reading {
    /// Its position in the snapshot, which never changes. `parent` and `source` are such positions.
    pub id: usize,
    pub parent: Option<usize>,
    /// Of a scan, a table or a mirror.
    pub source: Option<usize>,
    pub kind: Kind,
    pub name: String,
    /// What a scan reads.
    pub tables: Vec<String>,
    /// Of a fragment, those whose results it reads.
    pub inputs: Vec<usize>,
    pub state: State,
    /// Whether it was stopped for being no longer needed.
    pub discarded: bool,
    pub rows: u64,
    pub estimate: Option<f64>,
    /// Received from a source or a mirror.
    pub bytes: u64,
    pub memory: u64,
    /// Rows a second, lately.
    pub rate: f64,
    /// For how long it has been waited on since it last sent anything.
    pub silence: Duration,
    /// For how long it has been waited on in all.
    pub awaited: Duration,
    /// When it became active but could not start yet.
    pub ready: Option<Duration>,
    pub opened: Option<Duration>,
    pub ended: Option<Duration>,
    /// When it was waited on and sent nothing.
    pub waits: Vec<Span>,
    /// When a source or a mirror had requests running.
    pub busy: Vec<Span>,
    /// Why it last failed.
    pub failure: Option<String>,
}

impl Board {
    pub fn snapshot(&self) -> Vec<Reading> {
        self.ids().map(|id| self.reading(id)).collect()
    }

    fn reading(&self, id: PartId) -> Reading {
        let (node, gauge) = (&self[id], &self[id].gauge);
        Reading {
            id: id.0,
            parent: node.parent.map(|parent| parent.0),
            source: node.source.filter(|source| *source != id).map(|source| source.0),
            kind: node.kind,
            name: self.name(id).to_owned(),
            tables: node.tables.iter().map(|table| self.name(*table).to_owned()).collect(),
            inputs: node.inputs.iter().map(|input| input.0).collect(),
            state: node.state,
            discarded: node.discarded,
            rows: gauge.rows.count(),
            estimate: node.estimate,
            bytes: gauge.bytes.count(),
            memory: self.memory(id),
            rate: gauge.rows.rate(node.ended.unwrap_or(self.now)).unwrap_or_default(),
            silence: self.silence(id).0,
            awaited: gauge.awaited.read(self.now),
            ready: node.ready,
            opened: node.opened,
            ended: node.ended,
            waits: gauge.waits(self.now),
            busy: match (node.kind, node.source.zip(self.copy_of(id))) {
                (Kind::Source, _) => self.sources[&id].load.spans(self.now),
                (Kind::Mirror, Some((source, copy))) => self.sources[&source].copies.busy(copy, self.now),
                _ => vec![],
            },
            failure: node.failure.as_ref().map(ToString::to_string),
        }
    }
}
