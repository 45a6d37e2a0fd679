//! Window functions whose value at a row follows from the rows of its partition so far.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray, UInt64Array};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options, interleave};
use datafusion::arrow::datatypes::{ArrowNativeType, ArrowPrimitiveType, DataType, Decimal128Type, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::Result;

use super::{Start, spread};

pub trait Running: Send {
    /// Takes in the next rows, and gives its values at those that are `wanted`, which include the last.
    fn advance(&mut self, argument: &ArrayRef, starts: &[u8], wanted: &[u32]) -> Result<ArrayRef>;
}

/// `None` for a function, or a type, that is left to DataFusion.
pub fn running(name: &str, argument: &DataType, result: &DataType) -> Option<Box<dyn Running>> {
    use DataType::{Decimal128, Float64};
    let counter = |counts| Some(Box::new(Counter { counts, rows: 0, value: 0 }) as Box<dyn Running>);
    let fold = match name {
        "row_number" => return counter(Counts::Rows),
        "rank" => return counter(Counts::RowsBeforePeers),
        "dense_rank" => return counter(Counts::PeerGroups),
        "count" => return counter(Counts::Values),
        "first_value" => return Some(Box::new(First(None))),
        "last_value" => return Some(Box::new(Last)),
        "sum" => Fold::Sum,
        "avg" => Fold::Average,
        "min" => Fold::Least,
        "max" => Fold::Greatest,
        _ => return None,
    };
    match (argument, result) {
        (_, Float64) => Some(Total::<Float64Type>::boxed(fold, [Float64, Float64], result, 1.0)),
        (Decimal128(_, from), Decimal128(_, to)) => {
            let unit = 10i128.checked_pow(to.checked_sub(*from)?.try_into().ok()?)?;
            Some(Total::<Decimal128Type>::boxed(fold, [argument.clone(), Decimal128(38, *to)], result, unit))
        }
        _ if argument.is_integer() && result.is_integer() => {
            Some(Total::<Decimal128Type>::boxed(fold, [Decimal128(38, 0), Decimal128(38, 0)], result, 1))
        }
        _ => None,
    }
}

/// With the value of the partition that the last batch ended in.
struct First(Option<ArrayRef>);

impl Running for First {
    fn advance(&mut self, argument: &ArrayRef, starts: &[u8], wanted: &[u32]) -> Result<ArrayRef> {
        let (mut origin, mut origins) = ((1, 0), Vec::with_capacity(wanted.len()));
        for (row, &start) in starts.iter().enumerate() {
            if start == Start::Partition as u8 {
                origin = (0, row);
            }
            if wanted[origins.len()] == row as u32 {
                origins.push(origin);
            }
        }
        let values = interleave(&[argument, self.0.as_ref().unwrap_or(argument)], &origins)?;
        self.0 = Some(values.slice(values.len() - 1, 1));
        Ok(values)
    }
}

struct Last;

impl Running for Last {
    fn advance(&mut self, argument: &ArrayRef, _: &[u8], wanted: &[u32]) -> Result<ArrayRef> {
        spread(argument, wanted.to_vec())
    }
}

#[derive(Clone, Copy)]
enum Counts {
    Rows,
    RowsBeforePeers,
    PeerGroups,
    Values,
}

struct Counter {
    counts: Counts,
    rows: u64,
    value: u64,
}

impl Running for Counter {
    fn advance(&mut self, argument: &ArrayRef, starts: &[u8], wanted: &[u32]) -> Result<ArrayRef> {
        let (nulls, mut values) = (argument.logical_nulls(), Vec::with_capacity(wanted.len()));
        for (row, &start) in starts.iter().enumerate() {
            if start == Start::Partition as u8 {
                (self.rows, self.value) = (0, 0);
            }
            self.rows += 1;
            let has_new_peers = start >= Start::Peers as u8;
            self.value = match self.counts {
                Counts::RowsBeforePeers if !has_new_peers => self.value,
                Counts::Rows | Counts::RowsBeforePeers => self.rows,
                Counts::PeerGroups => self.value + u64::from(has_new_peers),
                Counts::Values => self.value + u64::from(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))),
            };
            if wanted[values.len()] == row as u32 {
                values.push(self.value);
            }
        }
        Ok(Arc::new(UInt64Array::from(values)))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fold {
    Sum,
    Average,
    Least,
    Greatest,
}

struct Total<T: ArrowPrimitiveType> {
    fold: Fold,
    /// The types of `T` that the argument and the values are computed in.
    lanes: [DataType; 2],
    result: DataType,
    /// One of the argument's last place, in the result's.
    unit: T::Native,
    value: T::Native,
    count: usize,
}

impl<T: ArrowPrimitiveType> Total<T> {
    fn boxed(fold: Fold, lanes: [DataType; 2], result: &DataType, unit: T::Native) -> Box<dyn Running> {
        Box::new(Self { fold, lanes, result: result.clone(), unit, value: T::Native::ZERO, count: 0 })
    }

    fn compute(&mut self, argument: &PrimitiveArray<T>, starts: &[u8], wanted: &[u32]) -> Result<ArrayRef, ArrowError> {
        let mut values = Vec::with_capacity(wanted.len());
        for (row, (next, &start)) in argument.iter().zip(starts).enumerate() {
            if start == Start::Partition as u8 {
                self.count = 0;
            }
            if let Some(next) = next {
                self.value = match self.fold {
                    _ if self.count == 0 => next,
                    Fold::Sum | Fold::Average => self.value.add_checked(next)?,
                    Fold::Least if next.is_lt(self.value) => next,
                    Fold::Greatest if next.is_gt(self.value) => next,
                    Fold::Least | Fold::Greatest => self.value,
                };
                self.count += 1;
            }
            if wanted[values.len()] == row as u32 {
                values.push(match self.fold {
                    _ if self.count == 0 => None,
                    Fold::Average => {
                        Some(self.value.mul_checked(self.unit)?.div_wrapping(T::Native::usize_as(self.count)))
                    }
                    _ => Some(self.value),
                });
            }
        }
        let values = PrimitiveArray::<T>::from_iter(values).with_data_type(self.lanes[1].clone());
        if let Some(decimals) = (&values as &dyn Array).as_primitive_opt::<Decimal128Type>() {
            decimals.validate_decimal_precision(38)?;
        }
        cast_with_options(&values, &self.result, &CastOptions { safe: false, ..CastOptions::default() })
    }
}

impl<T: ArrowPrimitiveType> Running for Total<T> {
    fn advance(&mut self, argument: &ArrayRef, starts: &[u8], wanted: &[u32]) -> Result<ArrayRef> {
        let values = self.compute(cast(argument, &self.lanes[0])?.as_primitive(), starts, wanted);
        values.map_err(|_| ArrowError::ArithmeticOverflow(format!("a sum does not fit in {}", self.result)).into())
    }
}
