//! What is known of a table once the start of it has been seen, and what to do when a later value proves that wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tukwila_algebra::Description;

use super::csv::Csv;
use super::infer::Conventions;
use super::json::{Keys, raw};
use super::notation::Misfit;
use super::shape::Shape;
use super::statistics::Profile;
use super::xlsx::Sheet;
use super::{Flaw, Options, Origin, Quoted};
use crate::{Error, Result};

/// A table as one query sees it.
#[derive(Debug)]
pub struct Layout {
    pub(crate) syntax: Syntax,
    pub(crate) columns: Vec<Column>,
    pub(super) options: Options,
    pub(super) warning: Option<String>,
    pub(super) sheet: Option<Sheet>,
    pub(crate) origin: Option<Origin>,
    description: Description,
    late: Arc<Mutex<Late>>,
}

#[derive(Debug)]
pub enum Syntax {
    Csv(Csv),
    Json(Keys),
}

#[derive(Debug)]
pub struct Column {
    pub name: String,
    pub shape: Shape,

    /// Its values can be read in two ways, so it is not read at all.
    pub doubt: Option<Error>,
    /// What a query that reads it is warned of.
    pub caution: Option<String>,
    /// This query has found a value that widens it.
    outgrown: AtomicBool,
}

/// What the first records show.
pub struct Sample {
    pub syntax: Syntax,
    /// Each with its doubt.
    pub columns: Vec<(Column, Profile, Option<Flaw>)>,
    pub rows: usize,
    pub bytes: usize,
    /// More rows might settle the type of some column.
    pub unsure: bool,
    pub warning: Option<String>,
}

/// The values, by column, that did not fit the type inferred without them. They join every later sample.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Late(HashMap<String, Vec<String>>);

/// Each widening costs a restart, so a nested column that has needed this many is read as JSON text.
const RESTLESS: usize = 3;

impl Late {
    pub fn values(&self, column: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.0.get(column).into_iter().flatten().map(String::as_str)
    }

    pub fn is_restless(&self, column: &str) -> bool {
        self.values(column).count() >= RESTLESS
    }
}

impl Sample {
    pub fn empty(syntax: Syntax) -> Self {
        Self { syntax, columns: vec![], rows: 0, bytes: 0, unsure: false, warning: None }
    }
}

impl Column {
    pub fn new(name: String, shape: Shape) -> Self {
        Self { name, shape, doubt: None, caution: None, outgrown: false.into() }
    }
}

impl Layout {
    /// For a table of about `rows`.
    pub(crate) fn new(sample: Sample, rows: Option<f64>, options: &Options, late: &Arc<Mutex<Late>>) -> Self {
        let bytes = rows.map(|rows| rows * sample.bytes as f64 / sample.rows.max(1) as f64);
        let (columns, statistics): (Vec<_>, _) =
            sample.columns.into_iter().map(|(column, profile, _)| (column, profile.estimate(rows))).unzip();
        let fields: Vec<_> =
            columns.iter().map(|column| Field::new(&column.name, column.shape.data_type(), true)).collect();
        let description = Description {
            schema: Arc::new(Schema::new(fields)),
            rows,
            bytes,
            columns: statistics,
            holds: None,
            shards_hold: vec![],
        };
        let (options, late) = (options.clone(), Arc::clone(late));
        let Sample { syntax, warning, .. } = sample;
        Self { syntax, columns, options, warning, sheet: None, origin: None, description, late }
    }

    pub(super) fn inferred_from(self, origin: Option<Origin>) -> Self {
        Self { origin, ..self }
    }

    pub fn description(&self) -> Description {
        self.description.clone()
    }

    /// Converts the JSON values of one column. `place` names where one of them is.
    pub(crate) fn convert(
        &self,
        position: usize,
        values: &[Option<&str>],
        place: impl Fn(usize) -> String,
    ) -> Result<ArrayRef> {
        let converted = self.columns[position].shape.convert(values);
        converted.map_err(|Misfit(row)| self.misfit(&place(row), position, values[row].unwrap_or_default()))
    }

    /// The error for a value that does not fit its column: a restart if a wider type of the same kind would hold it.
    ///
    /// A column never becomes text unasked, since that would change what comparing and sorting it mean.
    pub(crate) fn misfit(&self, place: &str, position: usize, value: &str) -> Error {
        let column = &self.columns[position];
        let data_type = column.shape.data_type();
        let declared = column.shape.scalar().is_some_and(|notation| notation.declared);
        let wider = self.wider(column, value).filter(|_| !declared);
        let place = format!("{place}, column {}", Quoted(&column.name));
        let misfit = format!("{} does not fit {}", Quoted(value), type_name(&data_type));
        let cause = match declared {
            true => format!("{misfit}, the declared type; declare another, such as text"),
            false => format!(
                "{misfit}, the type of the first rows; set `columns = {{ {:?} = \"{}\" }}`",
                column.name,
                wider.unwrap_or("text")
            ),
        };
        if wider.is_none() {
            return Error::Data { place, cause };
        }
        if !column.outgrown.swap(true, Relaxed) {
            self.late.lock().0.entry(column.name.clone()).or_default().push(value.to_owned());
        }
        Error::Restart { name: place, cause }
    }

    fn wider(&self, column: &Column, value: &str) -> Option<&'static str> {
        let Some(notation) = column.shape.scalar() else { return Some("json") };
        let (conventions, text) = match &self.syntax {
            Syntax::Csv(csv) => (Conventions::csv(&self.options, csv.dialect.delimiter), value.into()),
            Syntax::Json(_) if notation.data_type.is_numeric() => (Conventions::json(&self.options), value.into()),
            Syntax::Json(_) => (Conventions::json(&self.options), raw::content(value)?),
        };
        let readings = conventions.readings(&[Some(&text)], None);
        let same_kind = readings.iter().find(|reading| match &reading.data_type {
            number if number.is_numeric() => notation.data_type.is_numeric(),
            DataType::Timestamp(_, zone) if reading.style == notation.style => match &notation.data_type {
                DataType::Timestamp(_, known) => known == zone,
                other => *other == DataType::Date32 && zone.is_none(),
            },
            _ => false,
        });
        same_kind.map(|reading| match &reading.data_type {
            DataType::Int64 => "double",
            DataType::Decimal128(..) => "text",
            other => type_name(other),
        })
    }
}

fn type_name(data_type: &DataType) -> &'static str {
    match data_type {
        DataType::Boolean => "boolean",
        DataType::Int64 => "bigint",
        DataType::Float64 => "double",
        DataType::Decimal128(..) => "decimal",
        DataType::Date32 => "date",
        DataType::Timestamp(_, None) => "timestamp",
        DataType::Timestamp(..) => "timestamptz",
        DataType::List(_) => "list",
        DataType::Struct(_) => "struct",
        _ => "text",
    }
}
