//! The pages of the column chunks of one row group, for the parquet crate to decompress.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::parquet::arrow::arrow_reader::RowGroups;
use datafusion::parquet::column::page::{PageIterator, PageReader};
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::file::reader::{ChunkReader, Length, SerializedPageReader};

use super::fetch::Fetched;
use super::footer::extent;
use crate::files::transfer::{LocalFile, Object};

/// One column chunk.
enum Chunk {
    /// Bytes by their offset in the file, with every page that will be read.
    Memory(Vec<(u64, Bytes)>),
    /// Read page by page.
    File(Arc<LocalFile>),
}

/// A local chunk up to this size is read in one piece, and a larger one page by page.
const WHOLE: u64 = 4 << 20;
/// Enough for a page header with short statistics.
const HEADER: usize = 512;

impl Fetched {
    pub fn pages(&self, leaf: usize) -> Result<Box<dyn PageReader>> {
        let (group, metadata) = (&self.group, self.group.metadata().column(leaf));
        let (range, rows) = (extent(metadata), group.metadata().num_rows() as usize);
        let chunk = match &group.file.footer.shard.object {
            Object::Local(file) if self.spans.is_empty() => match range.end - range.start {
                ..=WHOLE if group.rows.len() == rows => {
                    Chunk::Memory(vec![(range.start, file.read(range).map_err(external)?)])
                }
                _ => Chunk::File(Arc::clone(file)),
            },
            _ => Chunk::Memory(self.spans.clone()),
        };
        Ok(Box::new(SerializedPageReader::new(Arc::new(chunk), metadata, rows, group.pages(leaf).map(<[_]>::to_vec))?))
    }
}

fn external(error: crate::Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl RowGroups for Fetched {
    fn num_rows(&self) -> usize {
        self.group.metadata().num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(Some(self.pages(leaf)?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group.metadata()))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.group.file.footer.arrow.metadata()
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

impl Length for Chunk {
    fn len(&self) -> u64 {
        match self {
            Self::Memory(spans) => spans.iter().map(|(start, bytes)| start + bytes.len() as u64).max().unwrap_or(0),
            Self::File(file) => file.length(),
        }
    }
}

impl ChunkReader for Chunk {
    type T = Box<dyn Read>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(match self {
            Self::Memory(spans) => Box::new(rest(spans, start).reader()),
            Self::File(file) => Box::new(io::BufReader::with_capacity(HEADER, Cursor(Arc::clone(file), start))),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        match self {
            Self::Memory(spans) => rest(spans, start).get_bytes(0, length),
            Self::File(file) => file.read(start..start + length as u64).map_err(external),
        }
    }
}

/// The most bytes that any of `spans` has from `start` on.
fn rest(spans: &[(u64, Bytes)], start: u64) -> Bytes {
    let covering = spans.iter().filter(|(first, bytes)| (*first..first + bytes.len() as u64).contains(&start));
    covering.map(|(first, bytes)| bytes.slice((start - first) as usize..)).max_by_key(Bytes::len).unwrap_or_default()
}

struct Cursor(Arc<LocalFile>, u64);

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, offset) = self;
        let bytes = file.read(*offset..file.length().min(*offset + buffer.len() as u64)).map_err(io::Error::other)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        *offset += bytes.len() as u64;
        Ok(bytes.len())
    }
}
