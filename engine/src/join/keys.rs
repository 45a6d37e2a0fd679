//! Turns the keys of a row, of any number and type, into one integer: its code.

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr_common::datum::apply_cmp;

/// The code of a row that can match nothing.
pub const NO_CODE: u64 = u64::MAX;

pub enum Coder {
    /// Each key is a digit, so rows have equal codes exactly if they have equal keys. With no keys every code is zero.
    Packed(Vec<Digit>),
    /// Equal codes must be confirmed by comparing the keys.
    Hashed { null_equal: bool },
}

/// The values that one key has in the table.
pub struct Digit {
    least: i64,
    span: u64,
}

impl Coder {
    /// Chooses for a table, given the keys of each of its batches.
    pub fn new(batches: &[Vec<ArrayRef>], null_equal: bool) -> Result<Self> {
        let hashed = Ok(Coder::Hashed { null_equal });
        let (mut digits, mut codes) = (vec![], 1u64);
        for key in 0..batches.first().map_or(0, Vec::len) {
            let (mut least, mut greatest) = (i64::MAX, i64::MIN);
            for array in batches.iter().map(|keys| &keys[key]) {
                let Some(values) = integers(array)?.filter(|_| !null_equal || array.null_count() == 0) else {
                    return hashed;
                };
                let mut see = |value: i64| (least, greatest) = (least.min(value), greatest.max(value));
                match array.nulls().filter(|nulls| nulls.null_count() > 0) {
                    Some(nulls) => nulls.valid_indices().for_each(|row| see(values[row])),
                    None => values.iter().copied().for_each(see),
                }
            }
            let span = if least <= greatest { greatest.abs_diff(least).saturating_add(1) } else { 0 };
            codes = codes.saturating_mul(span);
            if codes == NO_CODE {
                return hashed;
            }
            digits.push(Digit { least, span });
        }
        Ok(Coder::Packed(digits))
    }

    /// A bound on the codes, if they are packed.
    pub fn span(&self) -> Option<u64> {
        match self {
            Coder::Packed(digits) => Some(digits.iter().map(|digit| digit.span).product()),
            Coder::Hashed { .. } => None,
        }
    }

    pub fn codes(&self, keys: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
        let (mut codes, null_equal) = match self {
            Coder::Hashed { null_equal } => (hashes(keys, rows, 0)?, *null_equal),
            Coder::Packed(digits) => (pack(digits, keys, rows)?, false),
        };
        if !null_equal {
            each_null(keys, |row| codes[row] = NO_CODE);
        }
        Ok(codes)
    }
}

fn pack(digits: &[Digit], keys: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut codes = None::<Vec<u64>>;
    for (&Digit { least, span }, array) in digits.iter().zip(keys) {
        let Some(values) = integers(array)? else { return internal_err!("a join key changed its type") };
        let digits = values.iter().map(|value| value.wrapping_sub(least) as u64);
        match &mut codes {
            None => codes = Some(digits.map(|digit| if digit < span { digit } else { NO_CODE }).collect()),
            Some(codes) => codes.iter_mut().zip(digits).for_each(|(code, digit)| {
                let inside = (digit < span) & (*code != NO_CODE);
                *code = if inside { code.wrapping_mul(span).wrapping_add(digit) } else { NO_CODE };
            }),
        }
    }
    Ok(codes.unwrap_or_else(|| vec![0; rows]))
}

/// The bits of each value, if they fit in an integer.
fn integers(array: &ArrayRef) -> Result<Option<ScalarBuffer<i64>>> {
    let bits = |array: &ArrayRef| {
        let data = array.to_data();
        (data.buffers()[0].clone(), data.offset())
    };
    let data_type = array.data_type();
    Ok(match data_type.primitive_width() {
        Some(8) if !matches!(data_type, DataType::Interval(_)) => {
            let (buffer, offset) = bits(array);
            Some(ScalarBuffer::new(buffer, offset, array.len()))
        }
        Some(4) => {
            let (buffer, offset) = bits(array);
            Some(ScalarBuffer::<i32>::new(buffer, offset, array.len()).iter().map(|value| i64::from(*value)).collect())
        }
        _ if data_type.is_integer() || *data_type == DataType::Boolean => integers(&cast(array, &DataType::Int64)?)?,
        _ => None,
    })
}

/// A hash of each row's keys, none of them [`NO_CODE`]. Hashes of different seeds are independent.
pub fn hashes(keys: &[ArrayRef], rows: usize, seed: u64) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    create_hashes(keys, &RandomState::with_seed(seed), &mut hashes)?;
    hashes.iter_mut().for_each(|hash| *hash &= !1);
    Ok(hashes)
}

/// Visits each row that has a NULL among its keys.
pub fn each_null(keys: &[ArrayRef], visit: impl FnMut(usize)) {
    let nulls = keys.iter().fold(None, |all, key| NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref()));
    if let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) {
        (!nulls.inner()).set_indices().for_each(visit);
    }
}

/// Row by row, whether two lists of keys are the same, with NULL the same as NULL.
pub fn same(keys: impl Iterator<Item = Result<(ArrayRef, ArrayRef)>>, rows: usize) -> Result<BooleanBuffer> {
    let mut all = BooleanBuffer::new_set(rows);
    for pair in keys {
        let (these, those) = pair?;
        let same = apply_cmp(Operator::IsNotDistinctFrom, &ColumnarValue::Array(these), &ColumnarValue::Array(those))?;
        all = &all & BooleanArray::from(same.into_array(rows)?.to_data()).values();
    }
    Ok(all)
}
