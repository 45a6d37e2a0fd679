//! Delimited text, as RFC 4180 has it, with any line ending.

mod describe;
mod dialect;
mod grid;
mod header;
mod scanner;

use std::sync::Once;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use itertools::Itertools;

pub use describe::describe;
pub use dialect::Dialect;
use grid::{Grid, Record};
pub use scanner::Scanner;

use super::chunks::Chunk;
use super::layout::Column;
use super::shard::Shard;
use super::{Flaw, Quoted};

/// What the files of one table have in common.
#[derive(Debug)]
pub struct Csv {
    pub dialect: Dialect,
    /// The names in the header that was described, blanks left out. `None` if there is no header.
    labels: Option<Vec<String>>,
}

/// Where one file keeps the table's columns.
pub struct Fields {
    /// By position in the table.
    of_column: Vec<Option<usize>>,
    width: usize,
    empty_row_warning: Once,
}

impl Csv {
    /// Looks for a file's header in its next chunk, and removes from the chunk all that is not a row.
    pub fn open(&self, chunk: &mut Chunk, shard: &Shard) -> Result<Option<Fields>, Flaw> {
        let columns = &shard.layout.columns;
        let Some(labels) = &self.labels else {
            return Ok(Some(Fields {
                of_column: (0..columns.len()).map(Some).collect(),
                width: columns.len(),
                empty_row_warning: Once::new(),
            }));
        };
        let grid = Grid::new(chunk.text()?, self.dialect, chunk.last);
        let known: foldhash::HashSet<String> = labels.iter().map(|label| label.to_lowercase()).collect();
        let matches = |record: &Record| {
            grid.fields(*record).iter().filter(|field| known.contains(&field.trim().to_lowercase())).count()
        };
        let Some(header) = grid
            .records(0)
            .take(header::MAX_TITLE_ROWS + 1)
            .find(|record| matches(record) * 2 >= known.len() + usize::from(record.width == 1 && known.len() > 1))
        else {
            let lost = grid.records(0).next().is_some()
                && (chunk.last || chunk.line_at(usize::MAX) > 2 * header::MAX_TITLE_ROWS);
            let expected = labels.iter().map(|label| Quoted(label)).join(", ");
            return if lost {
                Err(Flaw::new(0, format!("there is no header like the table's: {expected}")))
            } else {
                Ok(None)
            };
        };
        let fields = grid.fields(header);
        let names = header::names(&fields);
        let exact: foldhash::HashMap<&str, usize> = names.iter().map(String::as_str).zip(0..).collect();
        let is_free = |name: &str| columns.iter().all(|column| column.name != name);
        let alike =
            |column: &Column| names.iter().position(|name| name.eq_ignore_ascii_case(&column.name) && is_free(name));
        let of_column: Vec<_> =
            columns.iter().map(|column| exact.get(&*column.name).copied().or_else(|| alike(column))).collect();
        for (position, column) in columns.iter().enumerate() {
            if of_column[position].is_none() && shard.selection.needs(position) {
                shard.warn(format!("there is no column {}, so it is NULL here", Quoted(&column.name)));
            }
        }
        let mut unmatched: Vec<bool> = fields.iter().map(|field| !field.trim().is_empty()).collect();
        let labelled = unmatched.iter().rposition(|labelled| *labelled);
        of_column.iter().flatten().for_each(|field| unmatched[*field] = false);
        unmatched.iter().positions(|unmatched| *unmatched).for_each(|field| shard.leave_out(&names[field]));
        let width = of_column.iter().copied().chain([labelled]).flatten().max().map_or(0, |last| last + 1);

        let end = grid.end(header);
        (chunk.line, chunk.bytes) = (chunk.line_at(end), chunk.bytes.slice(end..));
        Ok(Some(Fields { of_column, width, empty_row_warning: Once::new() }))
    }

    pub fn decode(
        &self,
        chunk: &Chunk,
        fields: &Fields,
        shard: &Shard,
    ) -> datafusion::common::Result<Vec<RecordBatch>> {
        let flawed = |flaw| shard.flawed(chunk, flaw);
        let mut grid = Grid::new(chunk.text().map_err(flawed)?, self.dialect, chunk.last);
        grid.flaw.take().map_or(Ok(()), |flaw| Err(flawed(flaw)))?;
        let mut rows = vec![];
        for record in grid.records(fields.width) {
            if record.width != fields.width && !fields.admits(&grid, record).map_err(flawed)? {
                continue;
            }
            if grid.is_hollow(record) && !fields.keeps_empty_row(shard, || chunk.line_at(grid.end(record))) {
                continue;
            }
            rows.push(record.first);
        }
        let convert = |position: usize, rows: &[u32]| {
            let shape = &shard.layout.columns[position].shape;
            let (Some(field), Some(notation)) = (fields.of_column[position], shape.scalar()) else {
                return Ok(new_null_array(&shape.data_type(), rows.len()));
            };
            grid.column(field, rows, |cells| {
                notation.convert(cells).map_err(|misfit| {
                    let line = chunk.line_at(grid.offset(rows[misfit.0] as usize + field));
                    shard.layout.misfit(&shard.place_at(line), position, cells[misfit.0].unwrap_or_default())
                })
            })
        };
        rows.chunks(shard.batch_rows)
            .filter_map(|rows| shard.selection.apply(rows.to_vec(), &convert).transpose())
            .collect()
    }
}

impl Fields {
    /// A spreadsheet saves a blank row as delimiters alone, and so does a database a row of NULLs.
    #[cold]
    fn keeps_empty_row(&self, shard: &Shard, line: impl Fn() -> usize) -> bool {
        shard.layout.options.empty_rows.unwrap_or_else(|| {
            let advice = "set `empty_rows` to false to skip such lines, or to true";
            self.empty_row_warning.call_once(|| {
                shard.warn(format!("line {} has only delimiters, so it is a row of NULLs; {advice}", line()))
            });
            true
        })
    }

    /// Whether a record of another width is a row. Empty fields past the last column do no harm, and a short record
    /// with nothing in it is a blank line.
    #[cold]
    fn admits(&self, grid: &Grid, record: Record) -> Result<bool, Flaw> {
        let is_empty = |field| grid.field(record.first as usize + field).trim().is_empty();
        let first_spare = if record.width > self.width { self.width } else { 0 };
        if (first_spare..record.width).all(is_empty) {
            return Ok(record.width > self.width);
        }
        let cause = format!(
            "the row has {} field{} where the table has {}; if the file is sound, set `delimiter`, `quote` or `skip`",
            record.width,
            if record.width == 1 { "" } else { "s" },
            self.width
        );
        Err(Flaw::new(grid.offset(record.first as usize), cause))
    }
}
