//! The board as rules see it: what names bind, and what conditions read.

use std::sync::atomic::Ordering::Relaxed;

use tukwila_rules::{Measure, PartId, Trigger, Value, World};

use super::{Board, QUERY};
use crate::{FaultKind, Kind};

pub(super) struct View<'a> {
    board: &'a Board,
    event: Option<(Trigger, PartId)>,
}

impl<'a> View<'a> {
    pub fn new(board: &'a Board) -> Self {
        Self { board, event: None }
    }

    pub fn during(board: &'a Board, trigger: Trigger, subject: PartId) -> Self {
        Self { board, event: Some((trigger, subject)) }
    }

    /// Whether the part's first name binds it for this event.
    ///
    /// A source, its first copy and its table may all have one name, yet a rule on that name must fire once for one
    /// occurrence. So the copy answers for its own errors, and for its own silence if there are other copies; the table
    /// answers for all else, or the source if no table has its name.
    fn answers(&self, id: PartId, trigger: Trigger) -> bool {
        let board = self.board;
        let Some(source_id) = board[id].source.filter(|source| board.name(*source) == board.name(id)) else {
            return true;
        };
        let source = &board.sources[&source_id];
        let first = source.mirrors[0];
        let copy_answers = match trigger {
            Trigger::Error => id == first || source.troubled == Some(0),
            Trigger::Timeout(limit) if source.mirrors.len() > 1 => {
                board[first].gauge.awaited.holders() > 0 && board.silence(first).0 >= limit
            }
            _ => false,
        };
        match board[id].kind {
            Kind::Mirror => copy_answers,
            Kind::Source => !copy_answers && !source.tables.iter().any(|table| board.name(*table) == board.name(id)),
            _ => !copy_answers,
        }
    }

    /// Rows a second. Rows are not traced back to a mirror, so its speed is put in rows of the source's mean size.
    fn rate(&self, id: PartId) -> Option<f64> {
        let (board, node) = (self.board, &self.board[id]);
        if node.kind != Kind::Mirror {
            return node.opened.and(node.gauge.rows.rate(node.ended.unwrap_or(board.now)));
        }
        let whole = &board[node.source?].gauge;
        let (rows, bytes) = (whole.rows.count() as f64, whole.bytes.count() as f64);
        node.gauge.speed(board.now).filter(|_| rows > 0.0 && bytes > 0.0).map(|speed| speed * rows / bytes)
    }
}

impl World for View<'_> {
    fn query(&self) -> PartId {
        QUERY
    }

    fn is(&self, part: PartId, kind: Kind) -> bool {
        let own = self.board[part].kind;
        own == kind
            || matches!((own, kind), (Kind::Join | Kind::Scan, Kind::Operator) | (Kind::Source, Kind::Collector))
    }

    fn names(&self, part: PartId) -> &[String] {
        let hidden = self.event.is_some_and(|(trigger, subject)| part == subject && !self.answers(part, trigger));
        &self.board[part].names[usize::from(hidden)..]
    }

    fn named(&self, name: &str) -> &[PartId] {
        self.board.named.get(name).map_or(&[], Vec::as_slice)
    }

    fn measure(&self, measure: Measure, id: PartId) -> Option<Value> {
        let (board, node) = (self.board, &self.board[id]);
        let source = node.source.map(|source| &board.sources[&source]);
        // Rows are counted for a source and not for its copies; bytes for both, and not for its scans.
        let whole = |kinds: &[Kind]| &board[node.source.filter(|_| kinds.contains(&node.kind)).unwrap_or(id)].gauge;
        Some(match measure {
            Measure::State => Value::State(node.state),
            Measure::Card => Value::Number(whole(&[Kind::Mirror]).rows.count() as f64),
            Measure::EstCard => Value::Number(node.estimate?),
            Measure::Rate => Value::Number(self.rate(id)?),
            Measure::Attempts => Value::Number(match (source, board.copy_of(id)) {
                (Some(source), Some(copy)) => source.copies.attempts(copy).into(),
                _ => u8::from(node.opened.is_some()).into(),
            }),
            Measure::Time => Value::Duration(board.now.saturating_sub(node.gauge.heard_at().max(node.opened?))),
            Measure::Age => Value::Duration(board.age(id)?),
            Measure::Memory => Value::Size(board.memory(id)),
            Measure::Bytes => Value::Size(whole(&[Kind::Scan, Kind::Table]).bytes.count()),
            Measure::Name => Value::Text(board.name(id).to_owned()),
            Measure::Cause => Value::Text(node.failure.as_ref()?.cause.clone()),
            Measure::Transient => Value::Truth(node.failure.as_ref()?.kind == FaultKind::Transient),
            Measure::Healthy => Value::Number(source?.copies.healthy().count() as f64),
            Measure::BestRate => {
                Value::Number(source?.mirrors.iter().filter_map(|id| self.rate(*id)).reduce(f64::max)?)
            }
            Measure::Copies => Value::Number(source?.mirrors.len() as f64),
            Measure::Policy => Value::Policy(source?.copies.policy),
        })
    }

    fn user(&self) -> Option<&str> {
        self.board.options.user.as_deref()
    }

    fn collector_of(&self, part: PartId) -> Option<PartId> {
        self.board[part].source
    }

    fn next(&self, collector: PartId) -> Option<PartId> {
        let source = &self.board.sources[&self.board[collector].source?];
        let leaving = self.event.and_then(|(_, subject)| source.mirrors.iter().position(|mirror| *mirror == subject));
        Some(source.mirrors[source.copies.next(leaving)?])
    }
}

impl Board {
    /// What a part and those inside it hold.
    pub(super) fn memory(&self, id: PartId) -> u64 {
        self[id].gauge.memory.load(Relaxed) + self[id].children.iter().map(|child| self.memory(*child)).sum::<u64>()
    }
}
