//! JSON records: an array of objects, or objects one after another, as in NDJSON.

mod keys;
mod operators;
pub mod raw;
mod scanner;

use datafusion::arrow::array::RecordBatch;

pub use keys::{Keys, Members};
pub use operators::JsonOperators;
pub use scanner::Scanner;

use super::chunks::{Chunk, Framing};
use super::infer::Conventions;
use super::layout::{Column, Sample, Syntax};
use super::shape::Shape;
use super::shard::Shard;
use super::statistics::Profile;
use super::{Flaw, Late, MAX_COLUMNS, Options};

/// Infers a table from the start of a file. `None` if there is no record in it yet.
pub fn describe(text: &str, whole: bool, options: &Options, late: &Late) -> Result<Option<Sample>, Flaw> {
    let end = if whole { Some(text.len()) } else { Scanner::default().ends(text.as_bytes()).map(|ends| ends.end) };
    let Some(text) = end.map(|end| &text[..end]) else { return Ok(None) };
    let mut cursor = Cursor { text, offset: 0, in_array: is_array(text.as_bytes()), first: true, last: whole };
    let mut records = vec![];
    while let Some(record) = cursor.next(|rest| raw::members(rest, &mut |_, _| {}))? {
        records.push(record);
    }
    let sample = infer(&records, options, late).map_err(|cause| Flaw::new(0, cause))?;
    Ok(Some(Sample { bytes: text.len(), ..sample }))
}

/// Infers a table from some of its records. A column that `options` declare need not be in them.
pub fn infer(records: &[&str], options: &Options, late: &Late) -> Result<Sample, String> {
    let conventions = Conventions::json(options);
    let Members { mut keys, mut values, .. } = Members::gather(records, MAX_COLUMNS)?;
    for declared in options.columns.keys() {
        if !keys.names().iter().any(|name| name.eq_ignore_ascii_case(declared)) {
            keys.add(declared);
            values.push(vec![]);
        }
    }
    let mut sample = Sample::empty(Syntax::Json(keys.clone()));
    for (name, mut values) in keys.names().iter().zip(values) {
        let mut cells: Vec<_> = values.iter().copied().map(Some).collect();
        cells.resize(records.len(), None);
        values.extend(late.values(name));
        let shape = match Shape::infer(&values, options.declared(name), &conventions) {
            Shape::List(_) | Shape::Struct(..) if late.is_restless(name) => Shape::Scalar(conventions.text()),
            shape => shape,
        };
        sample.unsure |= values.is_empty();
        let profile = Profile::of(&cells, shape.convert(&cells).ok());
        sample.columns.push((Column::new(name.clone(), shape), profile, None));
    }
    Ok(Sample { rows: records.len(), ..sample })
}

/// Whether a file that starts so is an array.
pub fn is_array(start: &[u8]) -> bool {
    start.trim_ascii_start().starts_with(b"[")
}

pub fn decode(
    chunk: &Chunk,
    in_array: bool,
    keys: &Keys,
    shard: &Shard,
) -> datafusion::common::Result<Vec<RecordBatch>> {
    let flawed = |flaw| shard.flawed(chunk, flaw);
    let text = chunk.text().map_err(flawed)?;
    let mut cursor = Cursor { text, offset: 0, in_array, first: chunk.first, last: chunk.last };
    let mut batches = vec![];
    loop {
        let mut columns = Columns::new(keys, &|position| shard.selection.needs(position));
        while columns.rows < shard.batch_rows {
            let unknown = &mut |key: &str| shard.leave_out(key);
            if cursor.next(|rest| columns.push(rest, unknown)).map_err(flawed)?.is_none() {
                break;
            }
        }
        let convert = |position: usize, rows: &[u32]| {
            let values = columns.values(position, rows);
            let line = |row: usize| chunk.line_at(raw::offset(text, values[row].unwrap_or_default()));
            shard.layout.convert(position, &values, |row| shard.place_at(line(row)))
        };
        batches.extend(shard.selection.apply((0..columns.rows as u32).collect(), &convert)?);
        if columns.rows < shard.batch_rows {
            return Ok(batches);
        }
    }
}

/// The values of records, as text, under those keys that are wanted.
pub struct Columns<'a> {
    keys: &'a Keys,
    values: Vec<Option<Vec<Option<&'a str>>>>,
    pub rows: usize,
}

impl<'a> Columns<'a> {
    pub fn new(keys: &'a Keys, wanted: &dyn Fn(usize) -> bool) -> Self {
        Self {
            keys,
            values: (0..keys.names().len()).map(|position| wanted(position).then(Vec::new)).collect(),
            rows: 0,
        }
    }

    /// Adds the record that `text` starts with, and gives its length.
    pub fn push(&mut self, text: &'a str, unknown: &mut dyn FnMut(&str)) -> serde_json::Result<usize> {
        self.rows += 1;
        self.keys.members(text, |position, key, value| match position.map(|position| &mut self.values[position]) {
            Some(Some(values)) => {
                values.resize(self.rows - 1, None);
                values.push(value);
            }
            None if value.is_some() => unknown(key),
            _ => {}
        })
    }

    pub fn values(&self, position: usize, rows: &[u32]) -> Vec<Option<&'a str>> {
        let values = self.values[position].as_deref().unwrap_or_default();
        rows.iter().map(|row| values.get(*row as usize).copied().flatten()).collect()
    }
}

/// Steps from record to record in text that starts at the start of a file or just after a record.
struct Cursor<'a> {
    text: &'a str,
    offset: usize,
    in_array: bool,
    /// No record of the file lies before `offset`.
    first: bool,
    /// The file ends with `text`.
    last: bool,
}

impl<'a> Cursor<'a> {
    /// The next record, whose length `read` gives.
    fn next(&mut self, read: impl FnOnce(&'a str) -> serde_json::Result<usize>) -> Result<Option<&'a str>, Flaw> {
        if self.in_array {
            let first = std::mem::take(&mut self.first) && self.eat('[');
            if self.eat(']') {
                return if self.rest().is_empty() { Ok(None) } else { Err(self.flaw("text follows the array")) };
            } else if self.rest().is_empty() {
                return if self.last { Err(self.flaw("the array is never closed")) } else { Ok(None) };
            } else if !first && !self.eat(',') {
                return Err(self.flaw("expected `,` or `]`"));
            }
        } else if self.rest().is_empty() {
            return Ok(None);
        }
        let rest = self.rest();
        let length = read(rest).map_err(|error| {
            let line: usize = rest.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
            let there = rest.get((line + error.column()).saturating_sub(1)..).filter(|_| error.is_syntax());
            let word =
                there.and_then(|there| there.split([',', ' ', '\r', '\n']).next()).filter(|word| !word.is_empty());
            let found = word.map(|word| format!(", at {}", super::Quoted(word))).unwrap_or_default();
            Flaw::new(self.offset + if error.is_eof() { 0 } else { line }, cause(&error) + &found)
        })?;
        self.offset += length;
        Ok(Some(&rest[..length]))
    }

    /// What follows, after blanks.
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.offset..].trim_ascii_start();
        self.offset = self.text.len() - rest.len();
        rest
    }

    fn eat(&mut self, sign: char) -> bool {
        let found = self.rest().starts_with(sign);
        self.offset += usize::from(found);
        found
    }

    fn flaw(&self, cause: &str) -> Flaw {
        Flaw::new(self.offset, format!("invalid JSON: {cause}"))
    }
}

/// What is wrong, without the parser's position, which counts from the start of the record.
pub fn cause(error: &serde_json::Error) -> String {
    match error.to_string().split(" at line ").next() {
        Some(cause) if !error.is_data() => format!("invalid JSON: {cause}"),
        _ => "a record must be a JSON object".into(),
    }
}
