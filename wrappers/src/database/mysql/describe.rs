//! The columns and statistics of MySQL's tables.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use itertools::Itertools;

use super::dialect::{identifier, string};
use crate::Relation;
use crate::database::driver::{RemoteColumn, RemoteTable, Row};
use crate::database::sql::Form;

/// How many results [`questions`] has.
pub const ANSWERS: usize = 3;

pub fn questions(relation: &Relation) -> String {
    let (name, schema) = (name(relation), relation.schema.as_deref().map_or("database()".into(), string));
    format!(
        "SHOW FULL COLUMNS FROM {name}; SHOW INDEX FROM {name}; \
         SELECT table_rows, data_length FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {}",
        string(&relation.name)
    )
}

pub fn table(relation: &Relation, [columns, indexes, sizes]: &[Vec<Row>; ANSWERS]) -> RemoteTable {
    let number = |row: Option<&Row>, at: usize| row?.get(at)?.parse::<f64>().ok();
    let column = |row: &Row| {
        let (name, declared, collation, nullable) = row.iter().next_tuple()?;
        let mut column = RemoteColumn::new(name, map(declared, collation), nullable != "NO");
        let index = indexes.iter().find(|index| index.get(3..5).is_some_and(|first| first == ["1", name]));
        column.statistics.indexed = index.is_some() && !matches!(column.form, Form::Printed | Form::Opaque);
        column.statistics.distinct = number(index, 6).filter(|distinct| *distinct > 0.0);
        Some(column)
    };
    RemoteTable {
        plain: None,
        name: name(relation),
        columns: columns.iter().filter_map(column).collect(),
        rows: number(sizes.first(), 0),
        bytes: number(sizes.first(), 1),
        extent: None,
    }
}

fn name(relation: &Relation) -> String {
    relation.schema.iter().chain([&relation.name]).map(|part| identifier(part)).join(".")
}

/// From a type as SHOW COLUMNS writes it: `int(10) unsigned`, `decimal(15,2)`.
fn map(declared: &str, collation: &str) -> (DataType, Form) {
    use DataType::*;
    let mut words = declared.split(['(', ',', ')', ' ']);
    let name = words.next().unwrap_or_default();
    let numbers: Vec<u32> = words.map_while(|word| word.parse().ok()).collect();
    let folded = |short| Form::Folded { collation: collation.into(), unicode: collation.starts_with("utf8mb4"), short };
    match (name, &numbers[..], declared.contains(" unsigned")) {
        ("tinyint", ..) | ("smallint", _, false) => (Int16, Form::Plain),
        ("smallint" | "mediumint", ..) | ("int", _, false) => (Int32, Form::Plain),
        ("int", ..) | ("bigint", _, false) => (Int64, Form::Plain),
        ("bigint", ..) => (UInt64, Form::Plain),
        ("float", [], _) => (Float32, Form::Plain),
        ("double", [], _) => (Float64, Form::Plain),
        // With a number of places, they are compared to within those.
        ("float" | "double", ..) => (Float64, Form::Opaque),
        ("decimal", &[precision @ ..=38, scale], _) => (Decimal128(precision as u8, scale as i8), Form::Plain),
        ("decimal", &[precision, scale], _) => (Decimal256(precision as u8, scale as i8), Form::Opaque),
        ("char" | "varchar", [length, ..], _) => (Utf8View, folded(*length <= 255)),
        ("enum" | "tinytext", ..) => (Utf8View, folded(true)),
        ("text" | "mediumtext" | "longtext", ..) => (Utf8View, folded(false)),
        ("set" | "json" | "uuid" | "inet4" | "inet6", ..) => (Utf8View, Form::Printed),
        ("date", ..) => (Date32, Form::Plain),
        ("datetime", ..) => (Timestamp(TimeUnit::Microsecond, None), Form::Plain),
        ("timestamp", ..) => (Timestamp(TimeUnit::Microsecond, Some("UTC".into())), Form::Plain),
        ("time", ..) => (Time64(TimeUnit::Microsecond), Form::Opaque),
        // It takes 70 for 1970 in comparisons.
        ("year", ..) => (Int16, Form::Opaque),
        _ => (Binary, Form::Opaque),
    }
}
