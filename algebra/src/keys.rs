//! The keys of a closed fragment, as a filter for the other side of a join.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_empty_array};
use datafusion::arrow::buffer::{BooleanBuffer, ScalarBuffer};
use datafusion::arrow::compute::{cast, concat, partition, sort, take};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Expr;

use crate::bitmap::{lookup, lookup_narrow};
use crate::{Col, FragmentId};

/// Says that a row whose `expr` is NULL, or not among the values of a fragment's column, will be discarded anyway.
/// Applying it, in whole or in part, is optional.
#[derive(Debug, Clone)]
pub struct KeyFilter {
    /// Usually a column, or a widening cast of one. It has the type of `column`.
    pub expr: Expr,
    pub from: FragmentId,
    pub column: Col,
    /// Filled in when the fragment that holds this filter starts. Sets from one fragment line up row by row.
    pub set: Option<Arc<KeySet>>,
}

/// The values of one column.
pub struct KeySet {
    data_type: DataType,
    rows: Vec<ArrayRef>,
    /// For integers and dates that are not all NULL.
    bounds: Option<(i64, i64)>,
    members: Members,
    distinct: usize,
    values: OnceLock<ArrayRef>,
}

enum Members {
    /// Exact: one bit for each integer from `least`.
    Bitmap { least: i64, words: Vec<u64> },
    /// Four bits of one word for each hash, which lets under 1% of strangers through.
    Bloom { words: Vec<u64> },
}

/// A bitmap this small stays in a core's cache, however few keys it holds.
const SMALL_BITMAP_BITS: u64 = 1 << 23;
const BLOOM_BITS_PER_KEY: usize = 16;
/// Up to this size a filter has a word for each key, so that a few keys do not bring many times as many strangers.
const SMALL_BLOOM_WORDS: usize = 1 << 12;

impl KeySet {
    /// Whether equal values of this type are equal bit for bit. Floats are not: `0.0 = -0.0`.
    pub fn supports(data_type: &DataType) -> bool {
        use DataType::*;
        data_type.is_integer()
            || matches!(data_type, Utf8 | LargeUtf8 | Utf8View | Date32 | Timestamp(..) | Decimal128(..))
    }

    pub fn new(data_type: DataType, rows: Vec<ArrayRef>) -> Result<Self> {
        let count: usize = rows.iter().map(|array| array.len() - array.null_count()).sum();
        let mut bounds = None;
        for array in &rows {
            if let Some(integers) = Integers::of(array)? {
                let (mut least, mut greatest) = bounds.unwrap_or((i64::MAX, i64::MIN));
                integers.each_valid(array, |key| (least, greatest) = (least.min(key), greatest.max(key)));
                bounds = (least <= greatest).then_some((least, greatest));
            }
        }
        let dense =
            bounds.filter(|(least, greatest)| greatest.abs_diff(*least) < SMALL_BITMAP_BITS.max(64 * count as u64));
        let (members, distinct) = match dense {
            Some((least, greatest)) => {
                let mut words = vec![0u64; (greatest.abs_diff(least) / 64 + 1) as usize];
                for array in &rows {
                    if let Some(integers) = Integers::of(array)? {
                        integers.each_valid(array, |key| {
                            let bit = key.abs_diff(least);
                            words[(bit / 64) as usize] |= 1 << (bit % 64);
                        });
                    }
                }
                let distinct = words.iter().map(|word| word.count_ones() as usize).sum();
                (Members::Bitmap { least, words }, distinct)
            }
            None => {
                let mut words =
                    vec![
                        0u64;
                        (count * BLOOM_BITS_PER_KEY / 64).max(count.clamp(64, SMALL_BLOOM_WORDS)).next_power_of_two()
                    ];
                let mut distinct = 0;
                for array in &rows {
                    for (row, hash) in hashes(array)?.into_iter().enumerate() {
                        let (word, bits) = bloom_bits(hash, words.len());
                        if array.is_valid(row) {
                            distinct += usize::from(words[word] & bits != bits);
                            words[word] |= bits;
                        }
                    }
                }
                (Members::Bloom { words }, distinct)
            }
        };
        Ok(Self { data_type, rows, bounds, members, distinct, values: OnceLock::new() })
    }

    /// How many distinct values there are, not counting NULL. At most 2% low, and zero only if there is none.
    pub fn len(&self) -> usize {
        self.distinct
    }

    pub fn is_empty(&self) -> bool {
        self.distinct == 0
    }

    /// The column as it came, with repeats and NULLs.
    pub fn rows(&self) -> &[ArrayRef] {
        &self.rows
    }

    /// The least and the greatest key, if they are integers or days.
    pub fn bounds(&self) -> Option<(i64, i64)> {
        self.bounds
    }

    /// The distinct values in ascending order, without NULL.
    pub fn values(&self) -> Result<ArrayRef> {
        if let Some(values) = self.values.get() {
            return Ok(Arc::clone(values));
        }
        let values = if self.is_empty() {
            new_empty_array(&self.data_type)
        } else {
            let all = concat(&self.rows.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
            let sorted = sort(&all, None)?.slice(all.null_count(), all.len() - all.null_count());
            let firsts = partition(&[Arc::clone(&sorted)])?.ranges().into_iter().map(|run| run.start as u32);
            take(&sorted, &UInt32Array::from_iter_values(firsts), None)?
        };
        Ok(Arc::clone(self.values.get_or_init(|| values)))
    }

    /// Whether a key may lie between these two values of the set's type, both included.
    pub fn overlaps(&self, low: &ScalarValue, high: &ScalarValue) -> Result<bool> {
        let values = self.values()?;
        let (mut first, mut end) = (0, values.len());
        while first < end {
            let middle = first.midpoint(end);
            if ScalarValue::try_from_array(&values, middle)? < *low { first = middle + 1 } else { end = middle }
        }
        Ok(first < values.len() && ScalarValue::try_from_array(&values, first)? <= *high)
    }

    /// True for every value of `array` that is in the set, and maybe for a few that are not. Never NULL.
    pub fn contains(&self, array: &ArrayRef) -> Result<BooleanArray> {
        let found = match (&self.members, Integers::of(array)?) {
            (Members::Bitmap { least, words }, Some(Integers::Narrow(keys))) => lookup_narrow(&keys, *least, words),
            (Members::Bitmap { least, words }, Some(Integers::Wide(keys))) => lookup(&keys, *least, words),
            (Members::Bloom { words }, _) if *array.data_type() == self.data_type => {
                let hashes = hashes(array)?;
                BooleanBuffer::collect_bool(hashes.len(), |row| {
                    let (word, bits) = bloom_bits(hashes[row], words.len());
                    words[word] & bits == bits
                })
            }
            _ => return self.contains(&cast(array, &self.data_type)?),
        };
        Ok(BooleanArray::new(array.nulls().map_or_else(|| found.clone(), |nulls| &found & nulls.inner()), None))
    }
}

impl fmt::Debug for KeySet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} keys", self.distinct)
    }
}

enum Integers {
    Narrow(ScalarBuffer<i32>),
    Wide(ScalarBuffer<i64>),
}

impl Integers {
    fn of(array: &ArrayRef) -> Result<Option<Self>> {
        use DataType::*;
        Ok(match array.data_type() {
            Int32 | Date32 => {
                let data = array.to_data();
                Some(Self::Narrow(ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())))
            }
            Int8 | Int16 | Int64 | UInt8 | UInt16 | UInt32 => {
                Some(Self::Wide(cast(array, &Int64)?.as_primitive::<Int64Type>().values().clone()))
            }
            _ => None,
        })
    }

    fn each_valid(&self, array: &ArrayRef, mut visit: impl FnMut(i64)) {
        match (self, array.nulls().filter(|nulls| nulls.null_count() > 0)) {
            (Self::Narrow(keys), None) => keys.iter().for_each(|key| visit((*key).into())),
            (Self::Wide(keys), None) => keys.iter().for_each(|key| visit(*key)),
            (Self::Narrow(keys), Some(nulls)) => nulls.valid_indices().for_each(|row| visit(keys[row].into())),
            (Self::Wide(keys), Some(nulls)) => nulls.valid_indices().for_each(|row| visit(keys[row])),
        }
    }
}

fn hashes(array: &ArrayRef) -> Result<Vec<u64>> {
    let mut hashes = vec![0; array.len()];
    create_hashes([array], &RandomState::with_seed(0), &mut hashes)?;
    Ok(hashes)
}

fn bloom_bits(hash: u64, words: usize) -> (usize, u64) {
    let hash = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let bits = [40, 46, 52, 58].into_iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
    ((hash >> 14) as usize & (words - 1), bits)
}
