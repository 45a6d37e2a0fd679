//! CSV as in RFC 4180, with lines that end in a line feed. NULL is an empty field, and the empty string is `""`.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::error::ArrowError;

use super::{Encoding, value};

pub const CSV: Encoding = Encoding { header, rows, footer: "" };

fn header(schema: &Schema) -> String {
    let mut out = String::new();
    for field in schema.fields() {
        let start = out.len();
        out.push_str(field.name());
        quote(&mut out, start);
        out.push(',');
    }
    out.pop();
    out + "\n"
}

fn rows(batch: &RecordBatch, _: usize) -> Result<String, ArrowError> {
    let plain = |kind: &DataType| kind.is_numeric() || matches!(kind, DataType::Date32 | DataType::Timestamp(..));
    let may_need_quotes = batch.columns().iter().map(|column| !plain(column.data_type()));
    let columns: Vec<_> = value::columns(batch)?.into_iter().zip(may_need_quotes).collect();
    // Most fields are shorter than this, so the buffer seldom has to be moved.
    let mut out = String::with_capacity(16 * batch.num_rows() * columns.len());
    for row in 0..batch.num_rows() {
        for (position, (values, may_need_quotes)) in columns.iter().enumerate() {
            if position > 0 {
                out.push(',');
            }
            if !values.is_null(row) {
                let start = out.len();
                values.write(row, &mut out)?;
                if *may_need_quotes {
                    quote(&mut out, start);
                }
            }
        }
        out.push('\n');
    }
    Ok(out)
}

/// Quotes the field that begins at `start`, if it needs it.
fn quote(out: &mut String, start: usize) {
    let field = &out.as_bytes()[start..];
    // With no early exit, this loop is vectorized.
    let special = |found, &byte| found | (byte == b',') | (byte == b'"') | (byte == b'\n') | (byte == b'\r');
    if field.iter().fold(field.is_empty(), special) {
        if field.contains(&b'"') {
            let doubled = out[start..].replace('"', "\"\"");
            out.replace_range(start.., &doubled);
        }
        out.insert(start, '"');
        out.push('"');
    }
}
