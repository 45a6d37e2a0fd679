//! Fits the columns of typed files, Parquet and Arrow, to one table.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::binary::comparison_coercion;
use itertools::Itertools;

use crate::catalog::Columns;

/// The type that the engine works with, for one that a file states.
pub fn plain(stored: &DataType) -> DataType {
    match stored {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Dictionary(_, values) => plain(values),
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(*precision, *scale)
        }
        other => other.clone(),
    }
}

/// Every column of any of `schemas`, by name, in a type that holds them all, or as declared.
pub fn merge<'a>(schemas: impl IntoIterator<Item = &'a SchemaRef>, declared: &Columns) -> Result<SchemaRef, String> {
    let mut columns: Vec<(&String, DataType)> = vec![];
    let mut positions = HashMap::new();
    for schema in schemas {
        if let Some(name) = schema.fields().iter().map(|field| field.name()).duplicates().next() {
            return Err(format!("two columns are named {name:?}"));
        }
        for field in schema.fields() {
            let stated = declared.iter().find(|(name, _)| name == field.name());
            let theirs = stated.map_or_else(|| plain(field.data_type()), |(_, declared)| declared.clone());
            let position = *positions.entry(field.name()).or_insert(columns.len());
            let Some((name, ours)) = columns.get_mut(position) else {
                columns.push((field.name(), theirs));
                continue;
            };
            *ours = match comparison_coercion(ours, &theirs) {
                _ if *ours == DataType::Utf8View || theirs == DataType::Utf8View => DataType::Utf8View,
                Some(common) => common,
                None => return Err(format!("column {name:?} is {ours} in one file and {theirs} in another")),
            };
        }
    }
    Ok(Arc::new(Schema::new(columns.into_iter().map(|(name, of)| Field::new(name, of, true)).collect::<Vec<_>>())))
}

/// The warning for a column that only a later shard has.
pub fn left_out(table: &str, column: &str) -> String {
    format!("{table}: column {column:?} is left out, as the files that described the table lack it")
}

/// The same values in another type, or an error if any would be lost or rounded.
pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, String> {
    let from = plain(array.data_type());
    let cast = |array: &ArrayRef, to: &DataType| {
        cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() }).map_err(|e| e.to_string())
    };
    let array = if *array.data_type() == from { Arc::clone(array) } else { cast(array, &from)? };
    if from == *to {
        return Ok(array);
    }
    let converted = cast(&array, to)?;
    let printed = matches!(from, DataType::Utf8View | DataType::Null) || *to == DataType::Utf8View;
    if !printed && *cast(&converted, &from)? != *array {
        return Err(format!("its {from} values do not fit {to}: declare a wider type under `columns`"));
    }
    Ok(converted)
}
