//! Orders rows a word at a time: all by the first 64 bits of their keys, then each run of equal ones by the next.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use itertools::Itertools;

/// A row, and the word that it is being sorted by.
#[derive(Clone, Copy)]
pub struct Place {
    word: u64,
    pub batch: u32,
    pub row: u32,
}

/// A part of the keys, for each batch. Under a NULL it is zero or empty.
enum Part {
    Words(Vec<Vec<u64>>),
    Bytes(Vec<BinaryViewArray>),
}

/// A word holds so many bytes, and then how many are left: one more than this if they go on.
const STRIDE: usize = 7;
const SIGN: u64 = 1 << 63;

/// All rows in order. Each key has an array for each batch, and there is at least one of either.
pub fn places(keys: &[(Vec<ArrayRef>, SortOptions)]) -> Result<Vec<Place>> {
    let parts: Vec<_> = keys.iter().map(|(arrays, options)| parts(arrays, *options)).flatten_ok().try_collect()?;
    let mut places = Vec::with_capacity(keys[0].0.iter().map(|array| array.len()).sum());
    for (array, batch) in keys[0].0.iter().zip(0..) {
        places.extend((0..array.len() as u32).map(|row| Place { word: 0, batch, row }));
    }
    let mut pending = vec![(0..places.len(), 0, 0)];
    while let Some((range, at, offset)) = pending.pop() {
        let (mut start, run, (part, is_descending)) = (range.start, &mut places[range], &parts[at]);
        let flip = if *is_descending { u64::MAX } else { 0 };
        match part {
            Part::Words(words) => {
                run.iter_mut().for_each(|it| it.word = words[it.batch as usize][it.row as usize] ^ flip)
            }
            Part::Bytes(arrays) => {
                run.iter_mut().for_each(|it| it.word = word(&arrays[it.batch as usize], it.row as usize, offset) ^ flip)
            }
        }
        run.sort_unstable_by_key(|place| place.word);
        for equal in run.chunk_by(|one, other| one.word == other.word) {
            let goes_on = matches!(part, Part::Bytes(_)) && usize::from((equal[0].word ^ flip) as u8) > STRIDE;
            let (at, offset) = if goes_on { (at, offset + STRIDE) } else { (at + 1, 0) };
            if equal.len() > 1 && at < parts.len() {
                pending.push((start..start + equal.len(), at, offset));
            }
            start += equal.len();
        }
    }
    Ok(places)
}

fn word(array: &BinaryViewArray, row: usize, offset: usize) -> u64 {
    let rest = if array.is_valid(row) { &array.value(row)[offset..] } else { &[] };
    match rest.first_chunk() {
        Some(bytes) => u64::from_be_bytes(*bytes) & !0xff | (STRIDE as u64 + 1),
        None => rest
            .iter()
            .zip((1..8).rev())
            .fold(rest.len() as u64, |word, (byte, at)| word | u64::from(*byte) << (8 * at)),
    }
}

/// The parts of one key, each with whether it descends.
fn parts(arrays: &[ArrayRef], options: SortOptions) -> Result<Vec<(Part, bool)>> {
    use DataType::*;
    let each = |to: &DataType| arrays.iter().map(|array| cast(array, to)).collect::<Result<Vec<_>, _>>();
    let data_type = arrays[0].data_type();
    let values = match data_type {
        Boolean | Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | Date32 | Date64 | Timestamp(..)
        | Time64(_) => {
            let bits = |array: &ArrayRef| {
                array.as_primitive::<Int64Type>().values().iter().map(|n| *n as u64 ^ SIGN).collect()
            };
            vec![words(&each(&Int64)?, bits)]
        }
        Float64 => {
            let ordered = |bits: u64| if bits & SIGN == 0 { bits | SIGN } else { !bits };
            vec![words(arrays, |array| {
                array.as_primitive::<Float64Type>().values().iter().map(|x| ordered(x.to_bits())).collect()
            })]
        }
        Decimal128(..) => {
            let half = |shift: u32, sign: u64| {
                words(arrays, |array| {
                    array.as_primitive::<Decimal128Type>().values().iter().map(|n| (n >> shift) as u64 ^ sign).collect()
                })
            };
            vec![half(64, SIGN), half(0, 0)]
        }
        Utf8 | Utf8View => {
            let texts = each(&Utf8View)?.into_iter().map(|array| array.as_string_view().clone().to_binary_view());
            vec![Part::Bytes(texts.collect())]
        }
        // Arrow's rows have the direction and the NULLs in them.
        _ => {
            let converter = RowConverter::new(vec![SortField::new_with_options(data_type.clone(), options)])?;
            let bytes = |array: &ArrayRef| {
                Ok(BinaryViewArray::from_iter_values(converter.convert_columns(std::slice::from_ref(array))?.iter()))
            };
            return Ok(vec![(Part::Bytes(arrays.iter().map(bytes).collect::<Result<_>>()?), false)]);
        }
    };
    let nulls = arrays.iter().any(|array| array.null_count() > 0).then(|| words(arrays, |array| vec![1; array.len()]));
    let nulls = nulls.map(|part| (part, !options.nulls_first));
    Ok(nulls.into_iter().chain(values.into_iter().map(|part| (part, options.descending))).collect())
}

fn words(arrays: &[ArrayRef], of: impl Fn(&ArrayRef) -> Vec<u64>) -> Part {
    let cleared = |array: &ArrayRef| {
        let mut words = of(array);
        array.nulls().inspect(|nulls| (!nulls.inner()).set_indices().for_each(|row| words[row] = 0));
        words
    };
    Part::Words(arrays.iter().map(cleared).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{BooleanArray, Float64Array, Int64Array, StringArray};
    use datafusion::arrow::compute::{LexicographicalComparator, SortColumn, nullif};
    use datafusion::arrow::datatypes::TimeUnit;
    use rand::prelude::*;

    use super::*;

    /// Few values, so that later keys count, with the extremes among them. Other values lie under its NULLs.
    fn column(rows: usize, rng: &mut StdRng) -> ArrayRef {
        use DataType::*;
        let moment = Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        let types = [
            Int16,
            Int64,
            UInt64,
            Boolean,
            Date32,
            moment,
            Decimal128(18, 2),
            Decimal128(38, 9),
            Float32,
            Float64,
            Utf8,
            Utf8View,
            Binary,
        ];
        let data_type = types.choose(rng).unwrap();
        let integers = [i64::MIN, -7, -1, 0, 1, 300, 1 << 40, i64::MAX];
        let floats = [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 1e-300, 2.0, f64::INFINITY, f64::NAN];
        let text = |rng: &mut StdRng| {
            let stem = ["", "seven c", "fourteen chars"].choose(rng).unwrap();
            (0..rng.random_range(0..3)).fold(stem.to_string(), |text, _| text + ["\0", "a", "é"].choose(rng).unwrap())
        };
        let values: ArrayRef = match data_type {
            Utf8 | Utf8View | Binary => Arc::new(StringArray::from_iter_values((0..rows).map(|_| text(rng)))),
            Float32 | Float64 => {
                Arc::new(Float64Array::from_iter_values((0..rows).map(|_| *floats.choose(rng).unwrap())))
            }
            _ => Arc::new(Int64Array::from_iter_values((0..rows).map(|_| *integers.choose(rng).unwrap()))),
        };
        let share = *[0.0, 0.3].choose(rng).unwrap();
        let nulls = BooleanArray::from_iter((0..rows).map(|_| Some(rng.random_bool(share))));
        nullif(&cast(&values, data_type).unwrap(), &nulls).unwrap()
    }

    #[test]
    fn rows_come_in_arrows_order() {
        for seed in 0..400 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let (batches, size) = (rng.random_range(1..5), rng.random_range(1..200));
            let options = |rng: &mut StdRng| SortOptions::new(rng.random(), rng.random());
            let keys = (0..rng.random_range(1..4)).map(|_| (column(batches * size, rng), options(rng))).collect_vec();
            let sliced = |values: &ArrayRef| (0..batches).map(|batch| values.slice(batch * size, size)).collect();
            let places = places(&keys.iter().map(|(values, options)| (sliced(values), *options)).collect_vec());
            let rows =
                places.unwrap().iter().map(|place| place.batch as usize * size + place.row as usize).collect_vec();
            let columns = keys.into_iter().map(|(values, options)| SortColumn { values, options: Some(options) });
            let arrow = LexicographicalComparator::try_new(&columns.collect_vec()).unwrap();
            assert!(rows.is_sorted_by(|one, other| arrow.compare(*one, *other).is_le()), "seed {seed}");
            assert!(rows.into_iter().sorted().eq(0..batches * size), "seed {seed}");
        }
    }
}
