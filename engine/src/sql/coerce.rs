//! DataFusion's type coercion, with a step before it at each expression so that the values come out as in PostgreSQL.
//!
//! The two must take turns: the type of `CASE … THEN 1 ELSE 2.5 END` is known only once that has been coerced.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRewriter};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::encoding::decode;
use datafusion::functions::math::round;
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::type_coercion::binary::binary_numeric_coercion;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, Projection, TryCast, Values, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use itertools::Itertools;

use super::zone::{convert, is_utc};

/// Takes the place of DataFusion's `TypeCoercion`.
#[derive(Debug)]
pub struct Coerce;

impl AnalyzerRule for Coerce {
    fn name(&self) -> &str {
        "coerce"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = config.execution.time_zone.as_deref().unwrap_or("UTC");
        Ok(plan.transform_up_with_subqueries(|node| coerce(node, zone).map(Transformed::yes))?.data)
    }
}

fn coerce(node: LogicalPlan, zone: &str) -> Result<LogicalPlan> {
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    let (ours, mut theirs) = (Conversions { schema: &schema, zone }, TypeCoercionRewriter::new(&schema));
    let node = node.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(|expr| theirs.f_up(ours.prepare(expr)?))?.update_data(|expr| name.restore(expr)))
    });
    let mut node = node?.data;
    match &mut node {
        LogicalPlan::Filter(filter) => {
            filter.predicate = take(&mut filter.predicate).cast_to(&DataType::Boolean, &schema)?
        }
        LogicalPlan::Join(join) => join.on.iter_mut().try_for_each(|(left, right)| ours.compare(vec![left, right]))?,
        LogicalPlan::Union(union) => {
            let is_float =
                |column| union.inputs.iter().any(|input| input.schema().field(column).data_type().is_floating());
            let floats = (0..union.schema.fields().len()).map(is_float).collect_vec();
            union.inputs.iter_mut().try_for_each(|input| widen_columns(input, &floats))?;
            // The schema that it was planned with would be coerced along with the inputs.
            let fields =
                union.schema.iter().zip(union.inputs[0].schema().fields()).map(|((qualifier, field), first)| {
                    (qualifier.cloned(), Arc::new(field.as_ref().clone().with_data_type(first.data_type().clone())))
                });
            union.schema = DFSchema::new_with_metadata(fields.collect(), union.schema.metadata().clone())?.into();
        }
        LogicalPlan::Values(values) => widen_values(values)?,
        _ => {}
    }
    theirs.coerce_plan(node)?.recompute_schema()
}

struct Conversions<'c> {
    schema: &'c DFSchema,
    zone: &'c str,
}

impl Conversions<'_> {
    fn prepare(&self, mut expr: Expr) -> Result<Expr> {
        use Operator::*;
        match &mut expr {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
                right,
            }) => self.compare(vec![left, right])?,
            Expr::Between(between) => self.compare(vec![&mut between.expr, &mut between.low, &mut between.high])?,
            Expr::InList(list) => self.compare([&mut *list.expr].into_iter().chain(&mut list.list).collect())?,
            Expr::Case(case) => {
                let (tests, results): (Vec<_>, Vec<_>) =
                    case.when_then_expr.iter_mut().map(|(a, b)| (&mut **a, &mut **b)).unzip();
                self.compare(tests.into_iter().chain(case.expr.as_deref_mut()).collect())?;
                self.mix(results.into_iter().chain(case.else_expr.as_deref_mut()).collect())?;
            }
            Expr::InSubquery(InSubquery { expr, subquery, .. })
            | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
                widen_columns(&mut subquery.subquery, &[expr.get_type(self.schema)?.is_floating()])?;
                self.widen(&mut [
                    expr,
                    &mut lit(ScalarValue::try_from(subquery.subquery.schema().field(0).data_type())?),
                ])?;
            }
            // In nanoseconds it would pull whatever it meets into a range that ends in the year 2262.
            Expr::ScalarFunction(call) if call.name() == "now" => {
                return Ok(cast(expr, DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone.into()))));
            }
            Expr::ScalarFunction(call) if MIXING.contains(&call.name()) => self.mix(call.args.iter_mut().collect())?,
            // Its first argument is only tested, so says nothing about the quoted ones.
            Expr::ScalarFunction(call) if call.name() == "nvl2" => {
                self.widen(&mut call.args.iter_mut().collect_vec())?;
            }
            // Its scale is that of the result only if it is a literal. Under a cast it would become one too late, when
            // a CASE or a UNION around it has settled its types.
            Expr::ScalarFunction(call) if call.name() == "round" => {
                if let Some(Expr::Literal(places @ ScalarValue::Int64(_), _)) = call.args.get_mut(1) {
                    *places = places.cast_to(&DataType::Int32)?;
                }
            }
            // They panic unless the elements have Arrow's usual name, which those from Parquet do not.
            Expr::ScalarFunction(call) if call.name().starts_with("array_") => {
                for list in &mut call.args {
                    let usual = with_usual_names(&list.get_type(self.schema)?);
                    *list = take(list).cast_to(&usual, self.schema)?;
                }
            }
            Expr::AggregateFunction(call) => {
                call.params.args.iter_mut().for_each(unalias);
                // `first_value` panics on a key that is repeated.
                call.params.order_by =
                    take(&mut call.params.order_by).into_iter().unique_by(|key| key.expr.clone()).collect();
            }
            Expr::WindowFunction(call) => {
                call.params.args.iter_mut().for_each(unalias);
                // DataFusion would cut the default down to the type of the values.
                if let ("lag" | "lead", [value, _, default]) = (call.fun.name(), &mut call.params.args[..])
                    && let [own, other] = &self.widen(&mut [value, default])?[..]
                    && !own.is_floating()
                    && (other.is_decimal() || other.is_floating())
                    && let Some(common) = binary_numeric_coercion(&value.get_type(self.schema)?, other)
                {
                    *value = take(value).cast_to(&common, self.schema)?;
                }
            }
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                self.before_cast(expr, field.data_type())?
            }
            _ => {}
        }
        Ok(expr)
    }

    /// Among floats, decimals become floats. DataFusion would round the floats to 15 places, and fail on large ones.
    fn widen(&self, values: &mut [&mut Expr]) -> Result<Vec<DataType>> {
        let types: Vec<_> = values.iter().map(|value| value.get_type(self.schema)).try_collect()?;
        if types.iter().any(DataType::is_floating) {
            let decimals = values.iter_mut().zip(&types).filter(|(_, data_type)| data_type.is_decimal());
            decimals.for_each(|(value, _)| **value = cast(take(*value), DataType::Float64));
        }
        Ok(types)
    }

    /// For values of which one is the result. DataFusion would make text of `1` beside `'2'`, which then sorts as text.
    fn mix(&self, mut values: Vec<&mut Expr>) -> Result<()> {
        let is_text = |value: &Expr| value.get_type(self.schema).is_ok_and(|data_type| data_type.is_string());
        if self.has_number(&values) {
            let texts = values.iter_mut().filter(|value| is_text(value)).collect_vec();
            let mut numbers = texts.iter().map(|text| Expr::clone(text)).collect_vec();
            numbers.iter_mut().for_each(read_number);
            if !numbers.iter().any(is_text) {
                texts.into_iter().zip(numbers).for_each(|(text, number)| **text = number);
            }
        }
        self.widen(&mut values).map(drop)
    }

    fn has_number(&self, values: &[&mut Expr]) -> bool {
        values.iter().any(|value| value.get_type(self.schema).is_ok_and(|data_type| data_type.is_numeric()))
    }

    fn compare(&self, mut values: Vec<&mut Expr>) -> Result<()> {
        if self.has_number(&values) {
            // Cast to a column's type, '1.005' would be an error or be rounded.
            values.iter_mut().for_each(|value| read_number(value));
        }
        let types = self.widen(&mut values)?;
        let stamps = types.iter().filter_map(|data_type| match data_type {
            DataType::Timestamp(unit, tz) => Some((*unit.max(&TimeUnit::Microsecond), tz.clone())),
            _ => None,
        });
        let common = stamps.reduce(|a, b| (a.0.max(b.0), a.1.or(b.1))).filter(|_| !types.iter().all_equal());
        let Some(common) = common.map(|(unit, tz)| DataType::Timestamp(unit, tz)) else { return Ok(()) };
        for (value, data_type) in values.into_iter().zip(&types) {
            if *data_type != common && (data_type.is_temporal() || data_type.is_string()) {
                self.before_cast(value, &common)?;
                *value = cast(take(value), common.clone());
            }
        }
        Ok(())
    }

    /// Does the part of a cast that Arrow does differently. It cuts fractions off, drops a time zone as if it were UTC,
    /// fails on the hour at which clocks change, and wants seconds.
    fn before_cast(&self, value: &mut Expr, to: &DataType) -> Result<()> {
        use DataType::*;
        if let (Expr::Literal(ScalarValue::Utf8(Some(text)), _), Timestamp(unit, tz)) = (&*value, to)
            && let Some((local, offset)) = split_timestamp(text)
        {
            *value = if tz.is_some() && !offset.is_empty() {
                lit(local + offset)
            } else {
                cast(lit(local), Timestamp(*unit, None))
            };
        }
        if let (Expr::Literal(ScalarValue::Utf8(Some(text)), _), Binary) = (&*value, to)
            && let Some(digits) = text.strip_prefix("\\x")
        {
            *value = decode().call(vec![lit(digits.as_bytes().to_vec()), lit("hex")]);
        }
        match (value.get_type(self.schema)?, to) {
            (Decimal128(_, 1..) | Decimal256(_, 1..) | Float32 | Float64, _) if to.is_integer() => {
                *value = round().call(vec![take(value)])
            }
            (Timestamp(_, Some(_)), Timestamp(_, None)) if !is_utc(self.zone) => {
                *value = self.convert(take(value), Some(self.zone))
            }
            (Timestamp(_, None) | Date32, Timestamp(_, Some(_))) if !is_utc(self.zone) => {
                *value = self.convert(take(value), None)
            }
            _ => {}
        }
        Ok(())
    }

    /// Between an instant, which has a zone, and the session's clocks.
    fn convert(&self, value: Expr, own: Option<&str>) -> Expr {
        convert()
            .call(vec![lit(self.zone), cast(value, DataType::Timestamp(TimeUnit::Microsecond, own.map(Arc::from)))])
    }
}

fn with_usual_names(data_type: &DataType) -> DataType {
    let element = |field: &Field| Arc::new(Field::new_list_field(with_usual_names(field.data_type()), true));
    match data_type {
        DataType::List(field) => DataType::List(element(field)),
        DataType::LargeList(field) => DataType::LargeList(element(field)),
        DataType::FixedSizeList(field, length) => DataType::FixedSizeList(element(field), *length),
        _ => data_type.clone(),
    }
}

/// The functions whose arguments get one type.
const MIXING: [&str; 6] = ["coalesce", "nullif", "greatest", "least", "nvl", "make_array"];

/// Makes the decimal columns of `plan` floats where `floats` says so.
fn widen_columns(plan: &mut Arc<LogicalPlan>, floats: &[bool]) -> Result<()> {
    let columns = || {
        plan.schema()
            .iter()
            .zip(floats)
            .map(|(column, is_float)| (column, *is_float && column.1.data_type().is_decimal()))
    };
    if columns().any(|(_, widens)| widens) {
        let columns = columns().map(|(column @ (qualifier, field), widens)| match widens {
            true => cast(column.into(), DataType::Float64).alias_qualified(qualifier.cloned(), field.name()),
            false => column.into(),
        });
        *plan = LogicalPlan::Projection(Projection::try_new(columns.collect(), Arc::clone(plan))?).into();
    }
    Ok(())
}

/// VALUES is coerced as it is planned, so here the casts of floats to DataFusion's stand-in decimals are undone.
fn widen_values(Values { schema, values }: &mut Values) -> Result<()> {
    let is_rounded = |value: &Expr| {
        matches!(value, Expr::Cast(Cast { expr, field })
            if matches!(field.data_type(), DataType::Decimal128(30, 15) | DataType::Decimal128(14, 7))
                && expr.get_type(schema).is_ok_and(|from| from.is_floating()))
    };
    let mut fields = schema.fields().to_vec();
    for (column, field) in fields.iter_mut().enumerate() {
        if values.iter().any(|row| is_rounded(&row[column])) {
            for value in values.iter_mut().map(|row| &mut row[column]) {
                let exact = if let Expr::Cast(rounded) = value { take(&mut *rounded.expr) } else { take(value) };
                *value = cast(exact, DataType::Float64);
            }
            Arc::make_mut(field).set_data_type(DataType::Float64);
        }
    }
    *schema = DFSchema::from_unqualified_fields(fields.into(), schema.metadata().clone())?.into();
    Ok(())
}

fn unalias(expr: &mut Expr) {
    *expr = take(expr).unalias();
}

/// `2025-03-01 20:00+09` as `2025-03-01 20:00:00` and `+09`.
fn split_timestamp(text: &str) -> Option<(String, &str)> {
    let (date, rest) = text.trim().split_once([' ', 'T']).unwrap_or((text.trim(), "00:00"));
    let (time, offset) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != ':' && c != '.').unwrap_or(rest.len()));
    let is_offset =
        offset.trim().starts_with(['+', '-']) || ["", "Z", "UTC"].contains(&offset.trim()) || offset.contains('/');
    let seconds = if time.len() == "20:00".len() { ":00" } else { "" };
    (date.len() == "2025-03-01".len() && is_offset).then(|| (format!("{date} {time}{seconds}"), offset))
}

/// Makes a text literal into the number that it would be without its quotes.
pub fn read_number(expr: &mut Expr) {
    let Expr::Literal(ScalarValue::Utf8(Some(text)), _) = expr else { return };
    let text = text.trim();
    let decimal = || {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits = whole.trim_start_matches(['-', '+']).len() + fraction.len();
        let value =
            format!("{whole}{fraction}").parse().ok().filter(|_| digits <= 38 && !fraction.starts_with(['-', '+']))?;
        Some(ScalarValue::Decimal128(Some(value), digits as u8, fraction.len() as i8))
    };
    if let Some(number) = text.parse::<i64>().ok().map(ScalarValue::from).or_else(decimal) {
        *expr = lit(number);
    }
}
