//! A table for people, drawn while its rows still arrive.
//!
//! Columns take their widths from the first rows and grow for later ones. Only a terminal's edge cuts anything.

use std::fmt::Write;

use crossterm::style::{ContentStyle, Stylize};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::arrow::error::ArrowError;
use itertools::Itertools;
use tukwila_engine::session::type_name;
use unicode_width::UnicodeWidthStr;

use super::Encoding;
use super::value::{self, Row};
use crate::terminal::{cut, escape_line};

const NULL: &str = "NULL";

/// Rather than squeeze text below a word or two, the table leaves columns out.
const NARROWEST: usize = 12;

/// Text beyond this is printed whole but widens no column, or one long value would pad every other row.
const WIDEST: usize = 200;

/// What a column takes beside its text: a bar and two spaces.
const MARGIN: usize = 3;

pub struct Table {
    columns: Vec<Column>,
    /// The terminal's width.
    room: Option<usize>,
    colour: bool,
}

struct Column {
    name: String,
    kind: String,
    is_number: bool,
    /// Numbers and times mean little once cut.
    stays_whole: bool,
    widest_value: usize,
    width: usize,
}

impl Table {
    pub fn new(schema: &Schema, sample: &[Row], room: Option<usize>, colour: bool) -> Self {
        let mut table = Self { columns: schema.fields().iter().map(|f| Column::new(f)).collect(), room, colour };
        table.measure(sample);
        let mut needed = 1;
        let fits = |column: &&Column| {
            needed += column.width_under(NARROWEST) + MARGIN;
            room.is_none_or(|room| needed <= room)
        };
        let shown = table.columns.iter().take_while(fits).count();
        table.columns.truncate(shown.max(1));
        table.fit();
        table
    }

    pub fn columns_shown(&self) -> usize {
        self.columns.len()
    }

    pub fn header(&self) -> String {
        let mut out = self.rule(["┌", "┬", "┐"]);
        let style = ContentStyle::new();
        self.line(self.columns.iter().map(|column| (&*column.name, style.bold())), true, &mut out);
        self.line(self.columns.iter().map(|column| (&*column.kind, style.dim())), true, &mut out);
        out + &self.rule(["├", "┼", "┤"])
    }

    pub fn rows(&mut self, rows: &[Row]) -> String {
        self.measure(rows);
        let mut out = if self.fit() { self.rule(["├", "┼", "┤"]) } else { String::new() };
        let style = ContentStyle::new();
        for row in rows {
            let cells = row.iter().map(|cell| cell.as_deref().map_or((NULL, style.dim()), |text| (text, style)));
            self.line(cells, false, &mut out);
        }
        out
    }

    pub fn footer(&self) -> String {
        self.rule(["└", "┴", "┘"])
    }

    fn measure(&mut self, rows: &[Row]) {
        for row in rows {
            for (column, cell) in self.columns.iter_mut().zip(row) {
                column.widest_value = column.widest_value.max(escape_line(cell.as_deref().unwrap_or(NULL)).width());
            }
        }
    }

    /// Narrows the widest columns until all fit. Returns whether a width changed.
    fn fit(&mut self) -> bool {
        let total = |cap| 1 + self.columns.iter().map(|column| column.width_under(cap) + MARGIN).sum::<usize>();
        let cap = self.room.map_or(WIDEST, |room| (1..room).rev().find(|&cap| total(cap) <= room).unwrap_or(1));
        let mut changed = false;
        for column in &mut self.columns {
            changed |= column.width != column.width_under(cap);
            column.width = column.width_under(cap);
        }
        changed
    }

    fn rule(&self, [left, middle, right]: [&str; 3]) -> String {
        format!("{left}{}{right}\n", self.columns.iter().map(|column| "─".repeat(column.width + 2)).join(middle))
    }

    fn line<'a>(&self, cells: impl Iterator<Item = (&'a str, ContentStyle)>, is_header: bool, out: &mut String) {
        for (column, (text, style)) in self.columns.iter().zip(cells) {
            let text = escape_line(text);
            let may_cut = self.room.is_some() && (is_header || !column.stays_whole);
            let text = if may_cut { cut(&text, column.width) } else { text };
            let gap = column.width.saturating_sub(text.width());
            let (before, after) = if column.is_number { (gap, 0) } else { (0, gap) };
            let styled = if self.colour { style } else { ContentStyle::new() }.apply(text);
            write!(out, "│ {:before$}{styled}{:after$} ", "", "").ok();
        }
        out.push_str("│\n");
    }
}

impl Column {
    fn new(field: &Field) -> Self {
        let kind = field.data_type();
        Self {
            name: field.name().clone(),
            kind: type_name(kind),
            is_number: kind.is_numeric(),
            stays_whole: kind.is_numeric() || kind.is_temporal(),
            widest_value: 0,
            width: 0,
        }
    }

    fn width_under(&self, cap: usize) -> usize {
        let wanted = self.widest_value.max(escape_line(&self.name).width()).max(self.kind.width());
        wanted.min(if self.stays_whole { cap.max(self.widest_value) } else { cap })
    }
}

/// A block for each row, with a line for each column, and nothing cut.
pub const EXPANDED: Encoding = Encoding { header: |_| String::new(), rows: expanded, footer: "" };

fn expanded(batch: &RecordBatch, before: usize) -> Result<String, ArrowError> {
    let names: Vec<_> = batch.schema_ref().fields().iter().map(|field| escape_line(field.name())).collect();
    let width = names.iter().map(|name| name.width()).max().unwrap_or(0);
    let mut out = String::new();
    for (number, row) in (before + 1..).zip(value::cells(batch)?) {
        writeln!(out, "── row {number} ──").ok();
        for (name, cell) in names.iter().zip(row) {
            let gap = width - name.width();
            writeln!(out, "{name}{:gap$} │ {}", "", escape_line(cell.as_deref().unwrap_or(NULL))).ok();
        }
    }
    Ok(out)
}
