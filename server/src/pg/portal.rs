//! A query whose rows are fetched some at a time.

use std::sync::Arc;

use bytes::BufMut;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::TryStreamExt;
use itertools::Itertools;

use super::failure::{Failure, LIMIT_EXCEEDED, Result};
use super::message::Formats;
use super::statement::Query;
use super::wire::{BUFFER, Wire, put_text};
use super::{encode, types};
use crate::core::Running;

pub struct Rows {
    pub query: Arc<Query>,
    pub running: Running,
    pub schema: SchemaRef,
    zone: String,
    /// The batch in hand, and those of its rows that are still to be sent.
    columns: Vec<ArrayRef>,
    left: std::ops::Range<usize>,
    /// The warnings and labels that the client has been told.
    told: Vec<String>,
}

impl Rows {
    /// Waits for the first rows, since only then are their types known.
    pub async fn start(query: Arc<Query>, mut running: Running, zone: String, wire: &mut Wire) -> Result<Self> {
        let schema = wire.during(running.schema()).await?;
        if schema.fields().len() > i16::MAX as usize {
            return Err(Failure::new(LIMIT_EXCEEDED, format!("a result has at most {} columns", i16::MAX)));
        }
        Ok(Self { query, running, schema, zone, columns: vec![], left: 0..0, told: vec![] })
    }

    /// Holds the rows to the types that the client expects. Two of Arrow's types that it sees as one are the same.
    pub fn keep_to(&mut self, announced: &SchemaRef) {
        let field = |(at, told): (usize, &Arc<Field>)| {
            let own = self.schema.fields().get(at).map(|own| own.data_type());
            let of =
                own.filter(|own| types::postgres(own) == types::postgres(told.data_type())).unwrap_or(told.data_type());
            // One that is called by its text has the values of its parameters in its name.
            let name = if self.query.names.get(at).is_some_and(Option::is_some) { "$" } else { told.name() };
            Field::new(name, if of.is_null() { DataType::Utf8 } else { of.clone() }, true)
        };
        if *announced != self.schema {
            self.schema = Schema::new(announced.fields().iter().enumerate().map(field).collect_vec()).into();
            self.running.conform(Arc::clone(&self.schema));
        }
    }

    /// Sends up to `limit` rows, or with no formats, skips them. Gives their number.
    pub async fn send(&mut self, limit: Option<usize>, formats: Option<&Formats>, wire: &mut Wire) -> Result<usize> {
        let (mut sent, limit) = (0, limit.unwrap_or(usize::MAX));
        while sent < limit {
            if self.left.is_empty() {
                let Some(batch) = wire.during(self.running.try_next()).await? else { break };
                (self.columns, self.left) = (encode::plain(&batch, &self.zone)?, 0..batch.num_rows());
            }
            let wanted = self.left.start..self.left.end.min(self.left.start.saturating_add(limit - sent));
            let next = match formats {
                Some(formats) => encode::rows(&self.columns, wanted, formats, &mut wire.output)?,
                None => wanted.end,
            };
            sent += next - std::mem::replace(&mut self.left.start, next);
            if wire.output.len() >= BUFFER {
                wire.flush().await?;
            }
            // A client that takes its rows in small sips is still reading.
            self.running.attend();
        }
        for remark in self.running.remarks() {
            if !self.told.contains(&remark) {
                wire.warn(&remark);
                self.told.push(remark);
            }
        }
        Ok(sent)
    }
}

/// Tells the client the columns of a result.
pub fn announce(query: &Query, schema: &Schema, formats: &Formats, wire: &mut Wire) {
    wire.send(b'T', |body| {
        body.put_i16(schema.fields().len() as i16);
        for (at, field) in schema.fields().iter().enumerate() {
            let of = types::postgres(field.data_type());
            put_text(body, query.names.get(at).and_then(Option::as_ref).unwrap_or(field.name()));
            // It is of no table.
            body.put_bytes(0, 6);
            body.put_u32(of.oid());
            body.put_i16(types::length(&of));
            body.put_i32(types::modifier(field.data_type()));
            body.put_i16(formats.is_binary(at).into());
        }
    });
}
