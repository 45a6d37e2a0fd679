//! SUM with checked additions. Its types, and all of it for floats, are DataFusion's.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, AsArray, BooleanArray, PrimitiveArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::sum_checked;
use datafusion::arrow::datatypes::{self, ArrowPrimitiveType, DataType, FieldRef, IntervalUnit, TimeUnit};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};
use datafusion::physical_expr::NullState;

use super::within_precision;

/// Puts the checked SUM in the place of DataFusion's, and says whether `function` was that.
pub fn replace(function: &mut Arc<AggregateUDF>) -> bool {
    static CHECKED: LazyLock<Arc<AggregateUDF>> = LazyLock::new(|| Arc::new(CheckedSum(Sum::new()).into()));
    let is_sum = (function.inner().as_ref() as &dyn std::any::Any).is::<Sum>();
    if is_sum {
        *function = Arc::clone(&CHECKED);
    }
    is_sum
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedSum(Sum);

/// Makes the two kinds of accumulator for one type.
type Makers =
    (fn(DataType, Option<Box<dyn Accumulator>>) -> Box<dyn Accumulator>, fn(DataType) -> Box<dyn GroupsAccumulator>);

fn makers(data_type: &DataType) -> Option<Makers> {
    fn of<T: ArrowPrimitiveType + Send + std::fmt::Debug>() -> Option<Makers> {
        Some((
            |data_type, distinct| Box::new(Total::<T> { data_type, sum: T::Native::ZERO, count: 0, distinct }),
            |data_type| Box::new(Totals::<T> { data_type, sums: vec![], seen: NullState::new() }),
        ))
    }
    match data_type {
        DataType::Int64 => of::<datatypes::Int64Type>(),
        DataType::UInt64 => of::<datatypes::UInt64Type>(),
        DataType::Decimal32(..) => of::<datatypes::Decimal32Type>(),
        DataType::Decimal64(..) => of::<datatypes::Decimal64Type>(),
        DataType::Decimal128(..) => of::<datatypes::Decimal128Type>(),
        DataType::Decimal256(..) => of::<datatypes::Decimal256Type>(),
        DataType::Duration(TimeUnit::Second) => of::<datatypes::DurationSecondType>(),
        DataType::Duration(TimeUnit::Millisecond) => of::<datatypes::DurationMillisecondType>(),
        DataType::Duration(TimeUnit::Microsecond) => of::<datatypes::DurationMicrosecondType>(),
        DataType::Duration(TimeUnit::Nanosecond) => of::<datatypes::DurationNanosecondType>(),
        DataType::Interval(IntervalUnit::YearMonth) => of::<datatypes::IntervalYearMonthType>(),
        DataType::Interval(IntervalUnit::DayTime) => of::<datatypes::IntervalDayTimeType>(),
        DataType::Interval(IntervalUnit::MonthDayNano) => of::<datatypes::IntervalMonthDayNanoType>(),
        _ => None,
    }
}

/// A checked accumulator for a single total, with `plain` to find the distinct values if they are asked for.
fn total(
    args: AccumulatorArgs,
    plain: impl FnOnce(AccumulatorArgs) -> Result<Box<dyn Accumulator>>,
) -> Result<Box<dyn Accumulator>> {
    let data_type = args.return_type().clone();
    match makers(&data_type) {
        Some((make, _)) => Ok(make(data_type, args.is_distinct.then(|| plain(args)).transpose()?)),
        None => plain(args),
    }
}

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        self.0.return_type(arg_types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        total(args, |args| self.0.accumulator(args))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        total(args, |args| self.0.create_sliding_accumulator(args))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        match makers(args.return_type()) {
            Some((_, make)) => Ok(make(args.return_type().clone())),
            None => self.0.create_groups_accumulator(args),
        }
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        self.0.reverse_expr()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }
}

fn overflow(data_type: &DataType) -> DataFusionError {
    ArrowError::ArithmeticOverflow(format!("a sum does not fit in {data_type}; cast its argument to a wider type"))
        .into()
}

/// One sum, of all rows or of a window's frame.
#[derive(Debug)]
struct Total<T: ArrowPrimitiveType> {
    data_type: DataType,
    sum: T::Native,
    count: usize,
    /// For SUM(DISTINCT), DataFusion's accumulator, whose state is the list of the distinct values.
    distinct: Option<Box<dyn Accumulator>>,
}

/// Checked addition or subtraction.
type Step<N> = fn(N, N) -> Result<N, ArrowError>;

impl<T: ArrowPrimitiveType> Total<T> {
    fn fold(&mut self, values: &ArrayRef, step: Step<T::Native>) -> Result<usize> {
        let sum = sum_checked(values.as_primitive::<T>()).and_then(|sum| step(self.sum, sum.unwrap_or_default()));
        self.sum = sum.map_err(|_| overflow(&self.data_type))?;
        Ok(values.len() - values.null_count())
    }
}

impl<T: ArrowPrimitiveType + std::fmt::Debug> Accumulator for Total<T> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        match &mut self.distinct {
            Some(distinct) => distinct.update_batch(values)?,
            None => self.count += self.fold(&values[0], T::Native::add_checked)?,
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        match &mut self.distinct {
            Some(distinct) => distinct.retract_batch(values)?,
            None => self.count -= self.fold(&values[0], T::Native::sub_checked)?,
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.distinct.as_ref().is_none_or(|distinct| distinct.supports_retract_batch())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        match &mut self.distinct {
            Some(distinct) => distinct.merge_batch(states),
            None => self.update_batch(states),
        }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        match &mut self.distinct {
            Some(distinct) => distinct.state(),
            None => Ok(vec![self.evaluate()?]),
        }
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if let Some(distinct) = &mut self.distinct
            && let [ScalarValue::List(values)] = distinct.state()?.as_slice()
        {
            self.sum = T::Native::ZERO;
            self.count = self.fold(values.values(), T::Native::add_checked)?;
        }
        let sum = ScalarValue::new_primitive::<T>((self.count > 0).then_some(self.sum), &self.data_type)?;
        if self.data_type.is_decimal() {
            within_precision(sum.to_array()?)?;
        }
        Ok(sum)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.distinct.as_ref().map_or(0, |distinct| distinct.size())
    }
}

/// A sum for each group.
struct Totals<T: ArrowPrimitiveType> {
    data_type: DataType,
    sums: Vec<T::Native>,
    seen: NullState,
}

impl<T: ArrowPrimitiveType + Send> GroupsAccumulator for Totals<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sums.resize(group_count, T::Native::ZERO);
        let (sums, mut fits) = (self.sums.as_mut_slice(), true);
        self.seen.accumulate(groups, values[0].as_primitive::<T>(), filter, group_count, |group, value| {
            match sums[group].add_checked(value) {
                Ok(sum) => sums[group] = sum,
                Err(_) => fits = false,
            }
        });
        if fits { Ok(()) } else { Err(overflow(&self.data_type)) }
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let sums = PrimitiveArray::<T>::new(emit.take_needed(&mut self.sums).into(), self.seen.build(emit));
        Ok(vec![Arc::new(sums.with_data_type(self.data_type.clone()))])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(within_precision(self.state(emit)?.remove(0))?)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let values = values[0].as_primitive::<T>();
        let passed = filter.and_then(|filter| NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls()));
        let sums =
            PrimitiveArray::<T>::new(values.values().clone(), NullBuffer::union(values.nulls(), passed.as_ref()));
        Ok(vec![Arc::new(sums.with_data_type(self.data_type.clone()))])
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<T::Native>() + self.seen.size()
    }
}
