//! A GitHub-flavoured Markdown table, in which every value stays text.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::error::ArrowError;

use super::{Encoding, value};
use crate::terminal;

pub const MARKDOWN: Encoding = Encoding { header, rows, footer: "" };

fn header(schema: &Schema) -> String {
    let alignment = |is_number| if is_number { "---:" } else { "---" }.to_owned();
    line(schema.fields().iter().map(|field| escape(field.name())))
        + &line(schema.fields().iter().map(|field| alignment(field.data_type().is_numeric())))
}

fn rows(batch: &RecordBatch, _: usize) -> Result<String, ArrowError> {
    let cell = |cell: &Option<String>| cell.as_deref().map_or("NULL".to_owned(), escape);
    Ok(value::cells(batch)?.iter().map(|row| line(row.iter().map(cell))).collect())
}

fn line(cells: impl Iterator<Item = String>) -> String {
    cells.fold("|".to_owned(), |line, cell| line + " " + &cell + " |") + "\n"
}

fn escape(text: &str) -> String {
    let mut out = String::new();
    for c in terminal::escape(text).chars() {
        match c {
            '\n' => out.push_str("<br>"),
            // After a letter or a digit it cannot open emphasis, so names like `order_id` stay readable.
            '_' if out.ends_with(char::is_alphanumeric) => out.push(c),
            '\\' | '|' | '`' | '*' | '_' | '~' | '[' | '<' | '&' | '$' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out
}
