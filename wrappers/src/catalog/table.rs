//! A table in the catalog.

use std::time::Duration;

use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;
use tukwila_monitor::Policy;

use super::Columns;
use super::files::shard;
use super::keys::{Keys, Result, Value};
use crate::text::ColumnType;

#[derive(Debug, Clone)]
pub struct TableSpec {
    pub kind: TableKind,
    /// A hint, which overrides what the source says.
    pub rows: Option<f64>,
    /// A SQL condition that every row is promised to meet.
    pub holds: Option<String>,
    /// The same for each item of its `url`. Empty if none has one.
    pub shards_hold: Vec<Option<String>>,
    pub columns: Columns,
    pub fallback: Option<Fallback>,
}

#[derive(Debug, Clone)]
pub enum TableKind {
    /// A relation of one of the catalog's sources.
    Relation {
        source: String,
        schema: Option<String>,
        name: String,
    },
    Members(Members),
}

/// Overlapping tables or views, matched by column name.
#[derive(Debug, Clone)]
pub struct Members {
    /// Never empty. Each is a table, a view or `source.table`.
    pub members: Vec<String>,
    /// One row for each value of these columns. Empty: all rows.
    pub key: Vec<String>,
    pub prefer: Prefer,
    pub overlap: Vec<Overlap>,
    /// `All` or `Cover`.
    pub policy: Option<Policy>,
}

/// Which member's row stands for a key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Prefer {
    #[default]
    Order,
    Arrival,
}

/// This share, from 0 to 1, of the rows `of` one member is also `within` another. Both are positions in `members`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Overlap {
    pub of: usize,
    pub within: usize,
    pub share: f64,
}

/// What stands in, whole, for a table that is down.
#[derive(Debug, Clone)]
pub struct Fallback {
    /// A table, a view or `source.table`.
    pub table: String,
    /// Silence for this long counts as down. With none, only failure does.
    pub after: Option<Duration>,
}

impl TableSpec {
    /// The tables and views that it is made of or falls back on.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        let members = if let TableKind::Members(members) = &self.kind { &members.members[..] } else { &[] };
        members.iter().chain(self.fallback.as_ref().map(|fallback| &fallback.table)).map(String::as_str)
    }

    pub(super) fn read(kind: TableKind, columns: Columns, keys: &mut Keys) -> Result<Self> {
        let urls = if keys.has("url") { keys.value("url") } else { None };
        let mut shards_hold = urls.map_or(Ok(vec![]), |urls| urls.list(|item| Ok(shard(item)?.1)))?;
        if shards_hold.iter().all(Option::is_none) {
            shards_hold.clear();
        }
        Ok(Self {
            kind,
            shards_hold,
            rows: keys.get("rows", |value| value.number(f64::MAX))?,
            holds: keys.get("holds", Value::text)?,
            columns,
            fallback: keys.get("fallback", fallback)?,
        })
    }
}

impl Members {
    pub(super) fn read(keys: &mut Keys) -> Result<Self> {
        let members = keys.required("members", |value| {
            let members = value.texts()?;
            let sound = !members.is_empty() && members.iter().all_unique();
            if sound { Ok(members) } else { Err(value.expected("a list of different tables or views")) }
        })?;
        let member = |value: &Value| value.parsed("one of the members", |name| members.iter().position(|m| m == name));
        let overlap = |keys: &mut Keys| {
            let (of, within) = (keys.required("of", member)?, keys.required("in", member)?);
            if of == within {
                return Err(keys.whole.mistake("must name two different members"));
            }
            Ok(Overlap { of, within, share: keys.required("share", |value| value.number(1.0))? })
        };
        Ok(Self {
            key: keys.or_default("key", Value::texts)?,
            prefer: keys
                .or_default("prefer", |v| v.choice(&[("order", Prefer::Order), ("arrival", Prefer::Arrival)]))?,
            overlap: keys.or_default("overlap", |all| all.list(|value| value.section(overlap)))?,
            policy: keys.get("policy", |value| value.choice(&[("all", Policy::All), ("cover", Policy::Cover)]))?,
            members,
        })
    }
}

fn fallback(value: &Value) -> Result<Fallback> {
    if !value.is_section() {
        return Ok(Fallback { table: value.text()?, after: None });
    }
    value.section(|keys| {
        Ok(Fallback { table: keys.required("table", Value::text)?, after: keys.get("after", Value::duration)? })
    })
}

pub(super) fn column_type(value: &Value) -> Result<DataType> {
    let column_type = ColumnType::try_from(value.text()?).map_err(|why| value.mistake(format!("has an {why}")))?;
    Ok(column_type.0)
}
