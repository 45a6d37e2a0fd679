//! Aggregates in two levels: partial ones over parts of the rows, and totals of those.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::expr_fn::{max, min, sum};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, cast, lit, when};
use tukwila_algebra::{Col, Namer, Rel};

use crate::exprs::type_of;

pub type Definitions = Vec<(Col, Expr)>;

#[derive(Default)]
pub struct Split {
    pub partial: Definitions,
    /// Unless it `keeps_inputs`, one for each of `partial`. Totals can be totalled again in the same way.
    pub total: Definitions,
    /// The first aggregates, from the totals.
    pub results: Definitions,
    /// Some total reads the first input, not a partial aggregate.
    pub keeps_inputs: bool,
}

/// Whether an aggregate can be made of its values for parts of the rows.
pub fn has_parts(aggregate: &Expr, result: &DataType) -> bool {
    let Expr::AggregateFunction(AggregateFunction { func, params }) = aggregate else { return false };
    let is_known = match func.name() {
        // A quotient of decimals has four more places, as an average has.
        "avg" => result.is_floating() || matches!(result, DataType::Decimal128(_, 4..38)),
        name => matches!(name, "min" | "max" | "sum" | "count"),
    };
    is_known && !params.distinct && params.order_by.is_empty()
}

impl Split {
    /// Splits each aggregate that `is_below`; the others must not care how often a row is repeated.
    pub fn new(
        aggregates: &Definitions,
        is_below: impl Fn(&Expr) -> bool,
        input: &[Col],
        namer: &mut Namer,
    ) -> Result<Option<Self>> {
        let mut split = Self::default();
        for (column, expr) in aggregates {
            let Expr::AggregateFunction(AggregateFunction { func, params }) = expr else { return Ok(None) };
            let with = |func| Expr::AggregateFunction(AggregateFunction { func, params: params.clone() });
            let mut two_levels = |partial: Expr, total: fn(Expr) -> Expr| -> Result<Expr> {
                if let Some(at) = split.partial.iter().position(|(_, known)| *known == partial) {
                    let total = total(split.partial[at].0.expr());
                    return Ok(split.total.iter().find(|(_, known)| *known == total).expect("each has one").0.expr());
                }
                let part = namer.column(column.label(), type_of(&partial, input)?);
                let total = total(part.expr());
                let whole = namer.column(column.label(), type_of(&total, std::slice::from_ref(&part))?);
                split.partial.push((part, partial));
                split.total.push((whole.clone(), total));
                Ok(whole.expr())
            };
            let data_type = column.data_type().clone();
            let result = match (func.name(), is_below(expr) && has_parts(expr, &data_type)) {
                ("min", true) => two_levels(expr.clone(), min)?,
                ("max", true) => two_levels(expr.clone(), max)?,
                ("sum", true) => cast(two_levels(expr.clone(), sum)?, data_type),
                ("count", true) => {
                    let total = two_levels(expr.clone(), sum)?;
                    when(total.clone().is_null(), lit(0i64)).otherwise(total)?
                }
                ("avg", true) => {
                    let divisor = if data_type.is_floating() { data_type.clone() } else { DataType::Decimal128(20, 0) };
                    let total = two_levels(with(sum_udaf()), sum)?;
                    cast(total / cast(two_levels(with(count_udaf()), sum)?, divisor), data_type)
                }
                (name, false) if params.order_by.is_empty() && (params.distinct || matches!(name, "min" | "max")) => {
                    let whole = namer.like(column);
                    split.total.push((whole.clone(), expr.clone()));
                    split.keeps_inputs = true;
                    whole.expr()
                }
                _ => return Ok(None),
            };
            split.results.push((column.clone(), result));
        }
        Ok(Some(split))
    }

    /// The first aggregates, from an `input` that has the partial ones.
    pub fn finish(self, input: Rel, groups: Definitions) -> Rel {
        let columns = groups.iter().map(|(column, _)| (column.clone(), column.expr())).chain(self.results).collect();
        Rel::Project {
            input: Box::new(Rel::Aggregate { input: Box::new(input), groups, aggregates: self.total }),
            columns,
        }
    }
}
