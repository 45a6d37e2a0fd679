//! The pages of the column chunks of one row group, for the parquet crate to decompress.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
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
    /// Its offset in the file, and its bytes.
    Memory(u64, Bytes),
    /// Too large to hold at once.
    File(Arc<LocalFile>),
}

/// A local chunk up to this size is read in one piece, and a larger one page by page.
const WHOLE: u64 = 4 << 20;
/// Enough for a page header with short statistics.
const HEADER: u64 = 512;

impl Fetched {
    pub fn pages(&self, leaf: usize) -> Result<Box<dyn PageReader>> {
        let metadata = self.group.metadata().column(leaf);
        let range = extent(metadata);
        let span =
            self.spans.iter().find(|(start, bytes)| *start <= range.start && range.end <= start + bytes.len() as u64);
        let chunk = match (span, &self.group.file.footer.shard.object) {
            (Some((start, bytes)), _) => Chunk::Memory(*start, bytes.clone()),
            (None, Object::Local(file)) if range.end - range.start > WHOLE => Chunk::File(Arc::clone(file)),
            (None, Object::Local(file)) => Chunk::Memory(range.start, file.read(range).map_err(external)?),
            (None, Object::Remote(_)) => return Err(ParquetError::General("a column was not fetched".to_owned())),
        };
        Ok(Box::new(SerializedPageReader::new(Arc::new(chunk), metadata, self.group.rows(), None)?))
    }
}

fn external(error: crate::Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl RowGroups for Fetched {
    fn num_rows(&self) -> usize {
        self.group.rows()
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
            Self::Memory(start, bytes) => start + bytes.len() as u64,
            Self::File(file) => file.length(),
        }
    }
}

impl ChunkReader for Chunk {
    type T = Box<dyn Read>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(match self {
            Self::Memory(offset, bytes) => Box::new(bytes.get_read(start - offset)?),
            Self::File(file) => {
                Box::new(io::BufReader::with_capacity(HEADER as usize, Cursor(Arc::clone(file), start)))
            }
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        match self {
            Self::Memory(offset, bytes) => bytes.get_bytes(start - offset, length),
            Self::File(file) => file.read(start..start + length as u64).map_err(external),
        }
    }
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
