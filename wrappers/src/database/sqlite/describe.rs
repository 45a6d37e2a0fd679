//! The columns of SQLite's tables. A declared type is only a wish there, so each value is checked as it is read.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use rusqlite::{Connection, OptionalExtension, Result};

use super::dialect::SqliteSql;
use crate::database::driver::{RemoteColumn, RemoteTable};
use crate::database::sql::{Dialect, Form};

/// A guess at the bytes of a value in the file.
const VALUE_BYTES: f64 = 8.0;

pub fn table(database: &Connection, name: &str) -> Result<Option<RemoteTable>> {
    let facts = "SELECT type = 'table', strict, NOT wr, encoding = 'UTF-8', page_count * page_size, \
                   (SELECT count(*) = 0 FROM pragma_index_list(?1) WHERE origin = 'pk') \
                 FROM pragma_table_list(?1), pragma_encoding, pragma_page_count, pragma_page_size";
    let Some(facts) = database.query_row(facts, [name], |row| row.try_into()).optional()? else { return Ok(None) };
    let (is_table, is_strict, has_rowid, is_utf8, file_bytes, key_is_rowid): (bool, bool, bool, bool, f64, bool) =
        facts;
    let quoted = SqliteSql.quote(name);

    let mut columns = database.prepare(
        "SELECT c.name, upper(c.type), c.\"notnull\", c.pk > 0, EXISTS (\
           SELECT 1 FROM pragma_index_list(?1) l, pragma_index_info(l.name) i WHERE i.seqno = 0 AND i.cid = c.cid) \
         FROM pragma_table_xinfo(?1) c WHERE c.hidden <> 1 ORDER BY c.cid",
    )?;
    let mut rowid = None;
    let columns = columns.query_map([name], |row| {
        let (name, declared, not_null, is_key, indexed): (String, String, bool, bool, bool) = row.try_into()?;
        let is_rowid = is_table && has_rowid && is_key && key_is_rowid;
        rowid = rowid.take().or(is_rowid.then(|| name.clone()));
        let (data_type, form) = match map(&declared) {
            // A view may mix values of any types in a column, and UTF-16 has another order.
            (data_type, _) if !is_table || data_type == DataType::Utf8View && !is_utf8 => (data_type, Form::Opaque),
            (data_type, Form::Loose) if is_strict || is_rowid => (data_type, Form::Plain),
            mapped => mapped,
        };
        let mut column = RemoteColumn::new(&name, (data_type, form), !(is_table && not_null || is_rowid));
        column.statistics.indexed = (indexed || is_rowid) && column.form != Form::Opaque;
        Ok(column)
    })?;
    let mut table =
        RemoteTable { name: quoted.clone(), columns: columns.collect::<Result<_>>()?, ..RemoteTable::default() };
    table.plain = is_table.then(|| quoted.clone());

    if is_table && has_rowid && !table.columns.iter().any(|column| column.name.eq_ignore_ascii_case("_rowid_")) {
        let ends = format!("SELECT (SELECT min(_rowid_) FROM {quoted}), (SELECT max(_rowid_) FROM {quoted})");
        let (first, last): (Option<i64>, Option<i64>) = database.query_row(&ends, [], |row| row.try_into())?;
        table.extent = first.zip(last);
        // Row numbers may have gaps, but the rows must fit in the file.
        let row_bytes = VALUE_BYTES * table.columns.len() as f64;
        let rows = table
            .extent
            .map_or(0.0, |(first, last)| (last.abs_diff(first) as f64 + 1.0).min(2.0 * file_bytes / row_bytes));
        (table.rows, table.bytes) = (Some(rows), Some(rows * row_bytes));
        if let Some(key) = table.columns.iter_mut().find(|column| Some(&column.name) == rowid.as_ref()) {
            key.statistics.distinct = Some(rows);
            key.statistics.range = table.extent.map(|(first, last)| (ScalarValue::from(first), last.into()));
        }
    }
    Ok(Some(table))
}

/// By SQLite's own rules of affinity, in their order; then the usual names of types that it does not have.
fn map(declared: &str) -> (DataType, Form) {
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    match declared {
        _ if has(&["INT"]) => (DataType::Int64, Form::Loose),
        _ if has(&["CHAR", "CLOB", "TEXT"]) => {
            (DataType::Utf8View, Form::Folded { collation: "".into(), unicode: true, short: false })
        }
        _ if has(&["BLOB"]) => (DataType::Binary, Form::Opaque),
        _ if has(&["REAL", "FLOA", "DOUB", "NUMERIC", "DECIMAL"]) => (DataType::Float64, Form::Loose),
        "DATE" => (DataType::Date32, Form::Loose),
        "DATETIME" | "TIMESTAMP" => (DataType::Timestamp(TimeUnit::Microsecond, None), Form::Opaque),
        "BOOL" | "BOOLEAN" => (DataType::Boolean, Form::Opaque),
        _ => (DataType::Utf8View, Form::Opaque),
    }
}
