//! The board as rules see it: what names bind, and what conditions read.

use std::sync::atomic::Ordering::Relaxed;

use tukwila_rules::{Measure, PartId, Trigger, Value, World};

use super::members::Union;
use super::{Board, QUERY};
use crate::{FaultKind, Kind};

pub(super) struct View<'a> {
    board: &'a Board,
    /// The part whose event is being handled, and the names that bind it for that event.
    subject: Option<(PartId, Vec<String>)>,
}

impl<'a> View<'a> {
    pub fn new(board: &'a Board) -> Self {
        Self { board, subject: None }
    }

    pub fn during(board: &'a Board, trigger: Trigger, id: PartId) -> Self {
        // An overlapping table opens once, as its collector, and not with each table that it is made of.
        let is_once = matches!(trigger, Trigger::Opened | Trigger::Elapsed(_)) && board[id].kind == Kind::Table;
        let binds = |name: &&String| !is_once || board.unions.iter().all(|union| board.name(union.part) != *name);
        let names = board[id].names.iter().skip(usize::from(!Self::answers(board, id, trigger)));
        Self { board, subject: Some((id, names.filter(binds).cloned().collect())) }
    }

    /// Whether the part's first name binds it for this event.
    ///
    /// A source, its first copy and its table may all have one name, yet a rule on that name must fire once for one
    /// occurrence. So the copy answers for its own errors, and for its own silence if there are other copies; the table
    /// answers for all else, or the source if no table has its name.
    fn answers(board: &Board, id: PartId, trigger: Trigger) -> bool {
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

    /// The overlapping table whose collector this part means. A member with mirrors means its own.
    fn union(&self, id: PartId) -> Option<&'a Union> {
        let board = self.board;
        let has_mirrors = || board[id].source.is_some_and(|source| board.sources[&source].mirrors.len() > 1);
        board.union_of(id).filter(|_| !has_mirrors()).map(|at| &board.unions[at])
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
            || (own, kind) == (Kind::Table, Kind::Member) && self.board.union_of(part).is_some()
            || matches!((own, kind), (Kind::Join | Kind::Scan, Kind::Operator) | (Kind::Source, Kind::Collector))
    }

    fn names(&self, part: PartId) -> &[String] {
        self.subject
            .as_ref()
            .filter(|(subject, _)| *subject == part)
            .map_or(&self.board[part].names, |(_, names)| names)
    }

    fn named(&self, name: &str) -> &[PartId] {
        self.board.named.get(name).map_or(&[], Vec::as_slice)
    }

    fn measure(&self, measure: Measure, id: PartId) -> Option<Value> {
        let (board, node) = (self.board, &self.board[id]);
        let source = node.source.map(|source| &board.sources[&source]);
        let union = self.union(id);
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
            Measure::Healthy => {
                Value::Number(union.map(Union::healthy).or(source.map(|source| source.copies.healthy().count()))? as f64)
            }
            Measure::BestRate => {
                Value::Number(source?.mirrors.iter().filter_map(|id| self.rate(*id)).reduce(f64::max)?)
            }
            Measure::Copies => {
                Value::Number(union.map(|union| union.seats.len()).or(source.map(|source| source.mirrors.len()))? as f64)
            }
            Measure::Policy => {
                Value::Policy(union.map(|union| union.policy).or(source.map(|source| source.copies.policy))?)
            }
        })
    }

    fn user(&self) -> Option<&str> {
        self.board.options.user.as_deref()
    }

    fn collector_of(&self, part: PartId) -> Option<PartId> {
        self.union(part).map(|union| union.part).or(self.board[part].source)
    }

    fn next(&self, collector: PartId) -> Option<PartId> {
        if let Some(union) = self.union(collector) {
            return union.next();
        }
        let source = &self.board.sources[&self.board[collector].source?];
        let leaving = self.subject.as_ref().and_then(|(id, _)| source.mirrors.iter().position(|mirror| mirror == id));
        Some(source.mirrors[source.copies.next(leaving)?])
    }
}

impl Board {
    /// What a part and those inside it hold.
    pub(super) fn memory(&self, id: PartId) -> u64 {
        self[id].gauge.memory.load(Relaxed) + self[id].children.iter().map(|child| self.memory(*child)).sum::<u64>()
    }
}
