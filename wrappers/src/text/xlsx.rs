//! Excel workbooks. A sheet is written out as CSV, row for line, and read as that.

use std::io::Cursor;

use bytes::Bytes;
use calamine::{DataRef, Reader, SheetType, Xlsx};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::{Options, Quoted};
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub struct Sheet {
    name: Option<String>,
    range: Option<String>,
    /// The workbook that was described, so that it is not converted twice.
    workbook: Bytes,
    pub csv: Bytes,
}

/// A sheet is held in memory, and a small workbook can unpack to any size.
const MAX_SHEET_BYTES: usize = 1 << 30;

impl Sheet {
    pub fn open(workbook: &[u8], options: &Options) -> Result<Self, String> {
        let (name, range) = (options.sheet.clone(), options.range.clone());
        let sheet = Self { name, range, workbook: Bytes::copy_from_slice(workbook), csv: Bytes::new() };
        Ok(Self { csv: sheet.convert(workbook)?, ..sheet })
    }

    /// The CSV of this sheet in the workbook that `bytes` hold.
    pub fn read(self, place: String, bytes: BoxStream<'static, Result<Bytes>>) -> BoxStream<'static, Result<Bytes>> {
        let converted = async move {
            let workbook = bytes.map_ok(Vec::from).try_concat().await?;
            if workbook == self.workbook {
                return Ok(self.csv);
            }
            let converted = tokio::task::spawn_blocking(move || self.convert(&workbook)).await;
            converted.unwrap_or_else(|error| Err(error.to_string())).map_err(|cause| Error::Data { place, cause })
        };
        stream::once(converted).boxed()
    }

    fn convert(&self, workbook: &[u8]) -> Result<Bytes, String> {
        let unreadable = |error| format!("this is not a readable xlsx workbook: {error}");
        let mut workbook = Xlsx::new(Cursor::new(workbook)).map_err(unreadable)?;
        let sheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
        let names: Vec<String> = sheets.map(|sheet| sheet.name.clone()).collect();
        let name = match (&self.name, &names[..]) {
            (None, [only]) => Some(only),
            (wanted, _) => {
                names.iter().find(|name| wanted.as_ref().is_some_and(|wanted| wanted.eq_ignore_ascii_case(name)))
            }
        };
        let name =
            name.ok_or_else(|| format!("set `sheet` to one of {}", names.iter().map(|name| Quoted(name)).join(", ")))?;
        let bounds = |range: &String| corners(range).ok_or("`range` must be like \"B3:F200\" or \"B3:F\"");
        let [(top, left), (bottom, right)] = self.range.as_ref().map_or(Ok([(0, 0), (u32::MAX, u32::MAX)]), bounds)?;

        let too_large = || format!("the sheet is over {} MiB as text", MAX_SHEET_BYTES >> 20);
        let mut reader = workbook.worksheet_cells_reader(name).map_err(unreadable)?;
        let (mut cells, mut size) = (vec![], 0);
        while let Some(cell) = reader.next_cell().map_err(unreadable)? {
            let (row, column) = cell.get_position();
            if (top..=bottom).contains(&row) && (left..=right).contains(&column) {
                let field = field(cell.get_value());
                size += field.len();
                cells.extend((!field.is_empty()).then_some((row as usize, column as usize, field)));
            }
            if size > MAX_SHEET_BYTES {
                return Err(too_large());
            }
        }
        cells.sort_by_key(|(row, column, _)| (*row, *column));
        let (first, last) = cells.iter().map(|(_, column, _)| *column).minmax().into_option().unwrap_or_default();
        let (mut csv, mut line) = (String::new(), 0);
        for row in cells.chunk_by(|a, b| a.0 == b.0) {
            if csv.len() + (row[0].0 - line) + (last - first) > MAX_SHEET_BYTES {
                return Err(too_large());
            }
            csv += &"\n".repeat(row[0].0 - std::mem::replace(&mut line, row[0].0));
            let mut fields = vec![""; last - first + 1];
            row.iter().for_each(|(_, column, field)| fields[column - first] = field);
            csv += &fields.join(",");
        }
        Ok(csv.into())
    }
}

fn field(value: &DataRef) -> String {
    let quoted =
        |text: &str| if text.is_empty() { String::new() } else { format!("\"{}\"", text.replace('"', "\"\"")) };
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => format!("{number:?}").trim_end_matches(".0").to_owned(),
        DataRef::Bool(value) => value.to_string(),
        DataRef::Error(error) => error.to_string(),
        DataRef::SharedString(text) => quoted(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => quoted(text),
        DataRef::DateTime(moment) => match moment.as_datetime() {
            _ if moment.is_duration() || moment.as_f64() < 1.0 => {
                let seconds = (moment.as_f64().abs() * 86_400.0).round() as u64;
                let sign = if moment.as_f64() < 0.0 { "-" } else { "" };
                format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
            }
            Some(moment) => moment.to_string().trim_end_matches(" 00:00:00").to_owned(),
            None => moment.as_f64().to_string(),
        },
    }
}

/// The row and column, from zero, of the first and the last cell of a range.
fn corners(range: &str) -> Option<[(u32, u32); 2]> {
    let corner = |cell: &str, open_end: u32| {
        let cell = cell.trim().replace('$', "").to_ascii_uppercase();
        let (letters, digits) = cell.split_at(cell.bytes().take_while(u8::is_ascii_uppercase).take(3).count());
        let column =
            letters.bytes().fold(0, |column, letter| column * 26 + u32::from(letter - b'A') + 1).checked_sub(1)?;
        Some((if digits.is_empty() { open_end } else { digits.parse::<u32>().ok()?.checked_sub(1)? }, column))
    };
    let (first, last) = range.split_once(':')?;
    let (first, last) = (corner(first, 0)?, corner(last, u32::MAX)?);
    (first.0 <= last.0 && first.1 <= last.1).then_some([first, last])
}
