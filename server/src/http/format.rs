//! The formats of a result: how each begins, holds rows, ends, and breaks off.

use axum::http::StatusCode;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::writer::StreamWriter;
use itertools::Itertools;
use serde_json::{Value, json};
use tukwila_engine::encode::{csv, json, value};
use tukwila_engine::session::{Output, type_name};

use super::problem::{Problem, Result};
use crate::core::ErrorKind;
use crate::web::{Remarks, arrow};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Ndjson,
    Csv,
    Arrow,
    /// A line of JSON for each step of the query, with every value as text. The console reads this.
    Events,
}

/// Each with its name and media type. The first is the default.
const FORMATS: [(Format, &str, &str); 5] = [
    (Format::Json, "json", "application/json"),
    (Format::Ndjson, "ndjson", "application/x-ndjson"),
    (Format::Csv, "csv", "text/csv; charset=utf-8"),
    (Format::Arrow, "arrow", "application/vnd.apache.arrow.stream"),
    (Format::Events, "events", "application/vnd.tukwila.events+ndjson"),
];

impl Format {
    pub fn named(name: &str) -> Result<Self> {
        FORMATS.iter().find(|known| known.1 == name).map(|known| known.0).ok_or_else(|| {
            Problem::new(ErrorKind::Invalid, format!("there is no format `{name}`"))
                .help(&format!("there are {}", FORMATS.iter().map(|known| known.1).join(", ")))
        })
    }

    /// The one that an `Accept` header likes best.
    pub fn accepted(header: &str) -> Result<Self> {
        let header = header.to_ascii_lowercase();
        let offers = header.split(',').filter_map(|offer| {
            let mut pieces = offer.split(';').map(str::trim);
            let wanted = pieces.next()?.replace("application/ndjson", "application/x-ndjson");
            let quality = pieces.find_map(|piece| piece.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0_f32);
            let fits = |media_type: &str| match wanted.strip_suffix('*') {
                Some(start) => start == "*/" || media_type.starts_with(start),
                None => media_type.split(';').next() == Some(&wanted),
            };
            let known = FORMATS.iter().find(|known| fits(known.2) && quality > 0.0)?;
            Some(((quality * 1000.0) as u32, !wanted.ends_with('*'), known.0))
        });
        offers.rev().max_by_key(|&(quality, is_exact, _)| (quality, is_exact)).map(|offer| offer.2).ok_or_else(|| {
            Problem::new(ErrorKind::Invalid, "the Accept header names no format of a result")
                .help(&format!("there are {}", FORMATS.iter().map(|known| known.2).join(", ")))
                .status(StatusCode::NOT_ACCEPTABLE)
        })
    }

    pub fn media_type(self) -> &'static str {
        FORMATS.iter().find(|known| known.0 == self).map_or("", |known| known.2)
    }

    /// Whether it holds only rows. Then it has no place for a label, and a part of it reads as well as the whole.
    pub fn is_bare(self) -> bool {
        matches!(self, Self::Ndjson | Self::Csv | Self::Arrow)
    }

    /// The last bytes of a result that has failed. They tell why, and but for events no parser accepts them, which
    /// warns even a reader that is not told of the broken connection, as at the end of a pipe.
    pub fn broken(self, problem: &Problem) -> Vec<u8> {
        let error = json!(problem);
        match self {
            Self::Json => format!("\n],\n\"error\":{error}\n").into(),
            Self::Ndjson => format!("error: {error}\n").into(),
            Self::Csv => format!("\"error: {}\n", error.to_string().replace('"', "\"\"")).into(),
            Self::Arrow => {
                // The start of a message that is longer than what follows.
                let text = format!("error: {error}\n");
                [&[0xff; 4], &(text.len() as u32 + 8).to_le_bytes(), text.as_bytes()].concat()
            }
            Self::Events => line(json!({ "error": error })),
        }
    }
}

/// One result that is being written.
pub struct Writer {
    format: Format,
    rows: usize,
    arrow: Option<(StreamWriter<Vec<u8>>, SchemaRef)>,
}

impl Writer {
    /// With the first bytes.
    pub fn begin(format: Format, id: u64, output: Output, schema: &SchemaRef) -> Result<(Self, Vec<u8>), ArrowError> {
        let columns = || {
            let columns = schema.fields().iter();
            Value::from_iter(columns.map(|of| json!({ "name": of.name(), "type": type_name(of.data_type()) })))
        };
        let mut writer = Self { format, rows: 0, arrow: None };
        let bytes = match format {
            Format::Json => format!("{{\"id\":{id},\"columns\":{},\"rows\":[", columns()).into(),
            Format::Ndjson => vec![],
            Format::Csv => (csv::CSV.header)(schema).into(),
            Format::Arrow => {
                let schema = arrow::schema(schema);
                std::mem::take(writer.arrow.insert((StreamWriter::try_new(vec![], &schema)?, schema)).0.get_mut())
            }
            Format::Events => line(json!({ "columns": columns(), "text": output == Output::Text })),
        };
        Ok((writer, bytes))
    }

    pub fn rows(&mut self, batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
        let before = self.rows;
        self.rows += batch.num_rows();
        if let Some((stream, schema)) = &mut self.arrow {
            stream.write(&arrow::batch(batch, schema)?)?;
            return Ok(std::mem::take(stream.get_mut()));
        }
        let encoding = match self.format {
            Format::Json => json::ARRAY,
            Format::Ndjson => json::LINES,
            Format::Csv => csv::CSV,
            _ => return Ok(line(json!({ "rows": value::cells(batch)? }))),
        };
        Ok((encoding.rows)(batch, before)?.into())
    }

    pub fn end(self, remarks: &Remarks) -> Result<Vec<u8>, ArrowError> {
        Ok(match (self.format, self.arrow) {
            (_, Some((stream, _))) => stream.into_inner()?,
            // The remarks go on with the object that `begin` opened.
            (Format::Json, _) => format!("\n],{}\n", &json!(remarks).to_string()[1..]).into(),
            (Format::Events, _) => line(json!({ "end": remarks })),
            _ => vec![],
        })
    }
}

pub fn line(json: Value) -> Vec<u8> {
    format!("{json}\n").into()
}
