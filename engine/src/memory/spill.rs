//! Spill files. They have no name in any directory, so no other user can open one, and the operating system frees
//! them however the process ends.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{self, SpillWriter, TempFileFactory};
use futures::{Stream, stream};
use parking_lot::Mutex;

use super::footprint;

/// An append-only file, made by the first write and freed with the last handle.
#[derive(Debug, Clone, Default)]
pub struct SpillFile(Arc<Mutex<Contents>>);

#[derive(Debug, Default)]
struct Contents {
    file: Option<File>,
    len: u64,
}

/// A batch, in memory or on disk.
#[derive(Debug, Clone)]
pub enum Kept {
    Memory(RecordBatch),
    Disk { file: SpillFile, offset: u64, len: u64, schema: SchemaRef, rows: usize },
}

impl Kept {
    pub fn rows(&self) -> usize {
        match self {
            Kept::Memory(batch) => batch.num_rows(),
            Kept::Disk { rows, .. } => *rows,
        }
    }

    /// About what it takes in memory, where each string has a view of 16 bytes instead of an offset of 4.
    pub fn bytes(&self) -> usize {
        match self {
            Kept::Memory(batch) => footprint(batch),
            Kept::Disk { len, schema, rows, .. } => {
                let text = schema.fields().iter().filter(|field| *field.data_type() == DataType::Utf8View);
                *len as usize + 12 * rows * text.count()
            }
        }
    }

    pub fn resident(&self) -> Option<&RecordBatch> {
        if let Kept::Memory(batch) = self { Some(batch) } else { None }
    }

    /// Moves it to `file`, unless it is on disk already.
    pub fn spill(&mut self, file: &SpillFile) -> Result<()> {
        if let Kept::Memory(batch) = self {
            let bytes = encode(batch)?;
            let (offset, len) = (file.append(&bytes)?, bytes.len() as u64);
            *self = Kept::Disk { file: file.clone(), offset, len, schema: batch.schema(), rows: batch.num_rows() };
        }
        Ok(())
    }

    pub fn load(&self) -> Result<RecordBatch> {
        match self {
            Kept::Memory(batch) => Ok(batch.clone()),
            Kept::Disk { file, offset, len, schema, .. } => decode(file.read(*offset, *len)?, schema),
        }
    }
}

/// One Arrow IPC stream. Text goes as offsets, which drops garbage, saves 12 bytes a row and is validated in bulk.
fn encode(batch: &RecordBatch) -> Result<Vec<u8>> {
    let pack = |array: &ArrayRef| match array.as_string_view_opt() {
        Some(text) if i32::try_from(text.lengths().map(u64::from).sum::<u64>()).is_ok() => cast(array, &DataType::Utf8),
        _ => Ok(Arc::clone(array)),
    };
    let columns: Vec<_> = batch.columns().iter().map(pack).collect::<Result<_, _>>()?;
    let fields: Vec<_> = columns.iter().map(|array| Field::new("", array.data_type().clone(), true)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    let packed = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
    let room = footprint(&packed) + (batch.num_columns() + 1) * (512 + batch.num_rows() / 8);
    let mut writer = StreamWriter::try_new(Vec::with_capacity(room), packed.schema_ref())?;
    writer.write(&packed)?;
    Ok(writer.into_inner()?)
}

fn decode(bytes: Vec<u8>, schema: &SchemaRef) -> Result<RecordBatch> {
    let packed = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))?;
    let packed = packed.ok_or_else(|| internal_datafusion_err!("a spill file is cut short"))?;
    let columns = packed.columns().iter().zip(schema.fields()).map(|(array, field)| cast(array, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(packed.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_, _>>()?, &options)?)
}

impl SpillFile {
    /// Returns where the bytes went.
    fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        let mut contents = self.0.lock();
        let offset = contents.len;
        contents.at(offset).and_then(|file| file.write_all(bytes)).map_err(explain)?;
        contents.len += bytes.len() as u64;
        Ok(offset)
    }

    /// Fewer bytes than `len` only at the end of the file.
    fn read(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len as usize);
        self.0.lock().at(offset).and_then(|file| file.take(len).read_to_end(&mut bytes)).map_err(explain)?;
        Ok(bytes)
    }
}

impl Contents {
    fn at(&mut self, offset: u64) -> io::Result<&mut File> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }
}

fn explain(error: io::Error) -> io::Error {
    let directory = tempfile::env::temp_dir();
    let advice = "set TMPDIR to a directory with room, or raise the memory limit";
    io::Error::new(error.kind(), format!("cannot spill to {}: {error}; {advice}", directory.display()))
}

/// Gives DataFusion's aggregates and sorts the same kind of file.
pub struct Factory;

/// What DataFusion reads at a time from a spill file of its own.
const READ_BYTES: u64 = 128 << 10;

impl TempFileFactory for Factory {
    fn create_temp_file(&self, _description: &str) -> Result<Arc<dyn execution::SpillFile>> {
        Ok(Arc::new(SpillFile::default()))
    }
}

impl execution::SpillFile for SpillFile {
    fn size(&self) -> Option<u64> {
        Some(self.0.lock().len)
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        Ok(Box::pin(stream::try_unfold((self.clone(), 0), |(file, offset)| async move {
            let bytes = file.read(offset, READ_BYTES)?;
            let end = offset + bytes.len() as u64;
            Ok((end > offset).then(|| (bytes.into(), (file, end))))
        })))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for SpillFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|_| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for SpillFile {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_names_the_directory_and_the_way_out() {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let file = SpillFile(Arc::new(Mutex::new(Contents { file: Some(full), len: 0 })));
        let error = file.append(b"rows").unwrap_err().to_string();
        assert!(error.starts_with("cannot spill to ") && error.contains("No space left"), "{error}");
        assert!(error.contains("TMPDIR"), "{error}");
    }
}
