//! Decodes one row group a window at a time, and of each column only the rows that the tests so far have passed.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{FilterBuilder, concat};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::parquet::errors::ParquetError;

use super::column::{Column, Rows, Values};
use super::fetch::Fetched;
use super::program::{Program, Step};
use crate::files::contain::contain;

pub struct GroupReader {
    fetched: Fetched,
    program: Arc<Program>,
    /// Opened when a row first needs them.
    columns: Vec<Option<Column>>,
    /// By step: what it made of its column's dictionary, once that is known.
    verdicts: Vec<Option<Verdicts>>,
    window: usize,
    next: usize,
}

/// Whether each entry of a dictionary passes, then whether NULL does. Empty if that cannot be told.
struct Verdicts(Vec<bool>);

/// A window on its way through the tests.
struct Window {
    rows: Rows,
    /// By column, for each of `rows`.
    decoded: Vec<Option<Values>>,
    /// Which of `rows` are still in, if not all.
    mask: Option<BooleanBuffer>,
}

/// With more than this share of a window left, decoding all of it and filtering once beats picking rows.
const DENSE: f64 = 0.5;
/// A dictionary is tested in place of the rows if it has fewer entries than this share of them.
const SMALL_DICTIONARY: f64 = 0.25;
/// Where few rows pass, a window is this many batches long, which spreads the fixed cost of a test.
const LONG_WINDOW: usize = 4;

impl GroupReader {
    pub fn new(fetched: Fetched, program: Arc<Program>) -> Self {
        let window = match program.share() * LONG_WINDOW as f64 {
            _ if fetched.group.file.origins.is_empty() => LONG_WINDOW,
            ..1.0 => LONG_WINDOW,
            _ => 1,
        };
        let columns = program.columns.iter().map(|_| None).collect();
        let verdicts = program.steps.iter().map(|_| None).collect();
        Self {
            next: fetched.group.rows.start,
            fetched,
            columns,
            verdicts,
            window: window * program.batch_size,
            program,
        }
    }

    /// The next rows that pass. It lets other tasks run now and then, also while none do.
    pub fn poll(&mut self, context: &mut Context) -> Poll<Option<Result<RecordBatch>>> {
        while self.next < self.fetched.group.rows.end {
            ready!(tokio::task::coop::poll_proceed(context)).made_progress();
            let rows = Rows::all(self.next, self.window.min(self.fetched.group.rows.end - self.next));
            self.next += rows.len();
            if let Some(batch) = self.read(rows).transpose() {
                return Poll::Ready(Some(batch));
            }
        }
        Poll::Ready(None)
    }

    fn read(&mut self, rows: Rows) -> Result<Option<RecordBatch>> {
        let program = Arc::clone(&self.program);
        let mut window = Window { rows, decoded: vec![None; program.columns.len()], mask: None };
        let (order, mut left) = (program.order(), window.rows.len());
        for (done, &index) in order.iter().enumerate() {
            let step = &program.steps[index];
            if !step.is_cheap() {
                window.narrow()?;
            }
            let mask = self.test(index, &mut window)?;
            let mask = window.mask.take().map_or_else(|| mask.clone(), |earlier| &earlier & &mask);
            let passed = mask.count_set_bits();
            step.count(std::mem::replace(&mut left, passed), passed);
            if passed == 0 {
                return Ok(None);
            }
            let later = |column| order[done + 1..].iter().any(|&step| program.steps[step].inputs.contains(column));
            for column in step.inputs.iter().filter(|column| !program.output.contains(column) && !later(column)) {
                window.decoded[*column] = None;
            }
            window.mask = (passed < mask.len()).then_some(mask);
            let undecoded = program.output.iter().any(|&column| window.decoded[column].is_none());
            if (passed as f64) < DENSE * window.rows.len() as f64 && (undecoded || done + 1 < order.len()) {
                window.narrow()?;
            }
        }
        for &column in &program.output {
            self.decode(column, &mut window)?;
        }
        window.filter()?;
        Ok(Some(window.batch(&program.output, &program.schema, left)?))
    }

    fn decode(&mut self, column: usize, window: &mut Window) -> Result<()> {
        if window.decoded[column].is_some() {
            return Ok(());
        }
        let (fetched, wanted) = (&self.fetched, &self.program.columns[column]);
        let read = || {
            let reader = match &mut self.columns[column] {
                Some(reader) => reader,
                slot => slot.insert(Column::open(fetched, &fetched.group.file.origins[column], self.window)?),
            };
            reader.read(&window.rows)?.typed(wanted.data_type())
        };
        let values = contain(read).map_err(|error| match error {
            ParquetError::External(error) if error.is::<crate::Error>() => *error.downcast().expect("it was checked"),
            error => fetched.group.file.footer.shard.unreadable(format!("column {:?}: {error}", wanted.label())),
        })?;
        window.decoded[column] = Some(values);
        Ok(())
    }

    /// Which of the window's rows pass a step.
    fn test(&mut self, index: usize, window: &mut Window) -> Result<BooleanBuffer> {
        let program = Arc::clone(&self.program);
        let step = &program.steps[index];
        step.inputs.iter().try_for_each(|&column| self.decode(column, window))?;
        if let [column] = step.inputs[..]
            && let Some(Values::Coded { codes, dictionary }) = &window.decoded[column]
            && step.stable
            && (dictionary.len() as f64) < SMALL_DICTIONARY * self.fetched.group.rows.len() as f64
            && let [passes @ .., null] =
                &self.verdicts[index].get_or_insert_with(|| Verdicts::of(step, dictionary)).0[..]
        {
            let mask = bits(codes.values(), passes);
            return Ok(match codes.nulls().map(|nulls| nulls.inner()) {
                None => mask,
                Some(valid) if *null => &mask | &!valid,
                Some(valid) => &mask & valid,
            });
        }
        let batch = window.batch(&step.inputs, &step.schema, window.rows.len())?;
        Ok(step.sieve.test(&batch)?.into_parts().0)
    }
}

impl Verdicts {
    /// A test may fail on an entry that no row reaches it with, so a failure only leaves the matter to the rows.
    fn of(step: &Step, dictionary: &ArrayRef) -> Self {
        let test = || -> Result<BooleanArray> {
            let entries = concat(&[dictionary, &new_null_array(dictionary.data_type(), 1)])?;
            step.sieve.test(&RecordBatch::try_new(Arc::clone(&step.schema), vec![entries])?)
        };
        Self(test().map(|passes| passes.values().iter().collect()).unwrap_or_default())
    }
}

impl Window {
    /// Drops the rows that are out, so that no further column is decoded for them.
    fn narrow(&mut self) -> Result<()> {
        if let Some(mask) = &self.mask {
            self.rows.retain(mask);
        }
        self.filter()
    }

    fn filter(&mut self) -> Result<()> {
        let (Some(mask), count @ 1..) = (self.mask.take(), self.decoded.iter().flatten().count()) else {
            return Ok(());
        };
        let filter = FilterBuilder::new(&BooleanArray::new(mask, None));
        let filter = if count > 1 { filter.optimize() } else { filter }.build();
        self.decoded.iter_mut().flatten().try_for_each(|values| values.filter(&filter))
    }

    fn batch(&self, columns: &[usize], schema: &SchemaRef, rows: usize) -> Result<RecordBatch> {
        let arrays = columns.iter().flat_map(|&column| &self.decoded[column]).map(Values::array);
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(schema), arrays.collect::<Result<_, _>>()?, &options)?)
    }
}

/// The verdict on each code. One multiplication gathers the low bits of eight bytes.
fn bits(codes: &[u32], passes: &[bool]) -> BooleanBuffer {
    let byte = |codes: &[u32]| {
        let mut verdicts = [0; 8];
        for (verdict, &code) in verdicts.iter_mut().zip(codes) {
            *verdict = passes.get(code as usize).map_or(0, |&passes| u8::from(passes));
        }
        (u64::from_le_bytes(verdicts).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
    };
    let (whole, rest) = codes.as_chunks::<8>();
    let bytes: Vec<u8> = whole.iter().map(|codes| byte(codes)).chain([byte(rest)]).collect();
    BooleanBuffer::new(bytes.into(), 0, codes.len())
}
