//! Expressions by what they compute, whatever a query calls their columns.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use datafusion::arrow::array::ArrayData;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue, not_impl_err};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, Volatility};
use serde::{Deserialize, Serialize};
use tukwila_algebra::Digest;

/// What a column or a placeholder stands for.
pub type Leaves<'a> = &'a dyn Fn(&Expr) -> Option<Digest>;

/// `None` if it may give another value next time, as `random()` does.
///
/// Each node is hashed as it prints once its operands are hashes, so nothing rests on how a whole expression prints.
pub fn term(expr: &Expr, leaves: Leaves) -> Option<Digest> {
    if let Expr::Column(_) = expr {
        return leaves(expr);
    }
    let mut last = None;
    let hashed = expr.clone().transform_up(|node| {
        use Expr::*;
        last = match &node {
            Column(_) | Placeholder(_) => leaves(&node),
            Literal(value, _) => value.to_array().ok().map(|array| bytes(&array.to_data())),
            ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => None,
            AggregateFunction(call) => Some(Digest::of((call.func.name(), format!("{:?}", call.params)))),
            WindowFunction(call) => Some(Digest::of((call.fun.name(), format!("{:?}", call.params)))),
            Like(like) | SimilarTo(like) => Some(Digest::of((node.variant_name(), format!("{like:?}")))),
            GroupingSet(_) | Alias(_) | BinaryExpr(_) | Not(_) | IsNotNull(_) | IsNull(_) | IsTrue(_) | IsFalse(_)
            | IsUnknown(_) | IsNotTrue(_) | IsNotFalse(_) | IsNotUnknown(_) | Negative(_) | Between(_) | Case(_)
            | Cast(_) | TryCast(_) | ScalarFunction(_) | InList(_) => {
                Some(Digest::of((node.variant_name(), node.to_string())))
            }
            _ => None,
        };
        last.map_or_else(|| not_impl_err!("no term"), |digest| Ok(Transformed::yes(named(digest))))
    });
    hashed.ok().and(last)
}

fn named(digest: Digest) -> Expr {
    Expr::Column(Column::new_unqualified(digest))
}

/// A value exactly as it is held. What it prints may be rounded or cut short.
fn bytes(value: &ArrayData) -> Digest {
    let buffers: Vec<_> = value.buffers().iter().map(|buffer| buffer.as_slice()).collect();
    let nulls = value.nulls().map(|nulls| nulls.iter().collect::<Vec<_>>());
    let children: Vec<_> = value.child_data().iter().map(bytes).collect();
    Digest::of((value.data_type(), value.offset(), value.len(), buffers, nulls, children))
}

/// A filter.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Condition {
    pub term: Digest,
    /// If it compares one value with constants: that value, and the spans that pass.
    test: Option<(Digest, Vec<Span>)>,
}

/// Between constants in Arrow's row format, whose bytes have the order of the values.
type Span = (Bound<Vec<u8>>, Bound<Vec<u8>>);

/// Two lists are compared pair by pair.
const MOST_SPANS: usize = 1000;

impl Condition {
    pub fn of(filter: &Expr, leaves: Leaves) -> Option<Self> {
        Some(Self { term: term(filter, leaves)?, test: test(filter, leaves) })
    }

    /// Whether every row that passes this passes `other`. False where comparing constants cannot show it.
    pub fn implies(&self, other: &Self) -> bool {
        self.term == other.term
            || self.test.as_ref().zip(other.test.as_ref()).is_some_and(|((subject, own), (same, theirs))| {
                subject == same && own.iter().all(|inner| theirs.iter().any(|outer| is_within(inner, outer)))
            })
    }
}

fn is_within((low, high): &Span, (least, greatest): &Span) -> bool {
    let is_inside = |inner: &Bound<Vec<u8>>, outer: &Bound<Vec<u8>>, side| match (inner, outer) {
        (_, Unbounded) => true,
        (Unbounded, _) => false,
        (Included(inner), Excluded(outer)) => inner.cmp(outer) == side,
        (Included(inner) | Excluded(inner), Included(outer) | Excluded(outer)) => {
            inner == outer || inner.cmp(outer) == side
        }
    };
    is_inside(low, least, std::cmp::Ordering::Greater) && is_inside(high, greatest, std::cmp::Ordering::Less)
}

fn test(filter: &Expr, leaves: Leaves) -> Option<(Digest, Vec<Span>)> {
    let any_of = |tests: &mut dyn Iterator<Item = Option<(Digest, Vec<Span>)>>| {
        let (subject, mut spans) = tests.next()??;
        for test in tests {
            spans.extend(test.filter(|(same, _)| *same == subject && spans.len() < MOST_SPANS)?.1);
        }
        Some((subject, spans))
    };
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            any_of(&mut [left, right].into_iter().map(|side| test(side, leaves)))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (left.as_literal(), right.as_literal()) {
            (_, Some(constant)) => comparison(left, *op, constant, leaves),
            (Some(constant), _) => comparison(right, op.swap()?, constant, leaves),
            _ => None,
        },
        Expr::InList(InList { expr, list, negated: false }) => {
            any_of(&mut list.iter().map(|item| comparison(expr, Operator::Eq, item.as_literal()?, leaves)))
        }
        _ => None,
    }
}

fn comparison(subject: &Expr, op: Operator, constant: &ScalarValue, leaves: Leaves) -> Option<(Digest, Vec<Span>)> {
    let of = constant.data_type();
    // Whether 0.0 equals -0.0, and where NaN lies, depends on who compares them.
    let is_ordered = match constant {
        ScalarValue::Float64(Some(value)) => value.is_normal(),
        ScalarValue::Float32(Some(value)) => value.is_normal(),
        _ => tukwila_algebra::KeySet::supports(&of) && !constant.is_null(),
    };
    is_ordered.then_some(())?;
    let converter = RowConverter::new(vec![SortField::new(of.clone())]).ok()?;
    let value = converter.convert_columns(&[constant.to_array().ok()?]).ok()?.row(0).data().to_vec();
    let spans = match op {
        Operator::Eq => vec![(Included(value.clone()), Included(value))],
        Operator::NotEq => vec![(Unbounded, Excluded(value.clone())), (Excluded(value), Unbounded)],
        Operator::Lt => vec![(Unbounded, Excluded(value))],
        Operator::LtEq => vec![(Unbounded, Included(value))],
        Operator::Gt => vec![(Excluded(value), Unbounded)],
        Operator::GtEq => vec![(Included(value), Unbounded)],
        _ => return None,
    };
    Some((Digest::of((term(subject, leaves)?, of)), spans))
}

#[cfg(test)]
mod tests {
    use datafusion::functions::expr_fn::random;
    use datafusion::logical_expr::{binary_expr, col, lit};
    use itertools::Itertools;

    use super::*;

    fn by_name(column: &Expr) -> Option<Digest> {
        Some(Digest::of(column.to_string()))
    }

    /// Every pair of comparisons with -2, 0 and 2, against what the numbers from -3 to 3 make of them.
    #[test]
    fn a_comparison_implies_another_exactly_when_no_value_passes_only_the_first() {
        use Operator::*;
        type Passes = fn(&i64, &i64) -> bool;
        let operators: [(Operator, Passes); 6] =
            [(Eq, i64::eq), (NotEq, i64::ne), (Lt, i64::lt), (LtEq, i64::le), (Gt, i64::gt), (GtEq, i64::ge)];
        let tests = operators.into_iter().cartesian_product([-2i64, 0, 2]).collect_vec();
        for (((one, passes), a), ((other, also), b)) in tests.iter().cartesian_product(&tests) {
            let filters = [binary_expr(col("x"), *one, lit(*a)), binary_expr(lit(*b), other.swap().unwrap(), col("x"))];
            let [one, other] = filters.each_ref().map(|filter| Condition::of(filter, &by_name).unwrap());
            assert_eq!(one.implies(&other), (-3..=3).all(|x| !passes(&x, a) || also(&x, b)), "{filters:?}");
        }
    }

    #[test]
    fn expressions_that_print_alike_have_different_terms() {
        let long = |last: u8| lit(ScalarValue::Binary(Some([vec![0; 40], vec![last]].concat())));
        let (a, b, c) = (|| col("a"), || col("b"), || col("c"));
        let exprs = [a() - (b() - c()), (a() - b()) - c(), long(0), long(1), lit(0.0), lit(-0.0), lit(1i32), lit(1u32)];
        assert!(exprs.iter().map(|expr| term(expr, &by_name).unwrap()).all_unique());
        assert_eq!(term(&(a() + random()), &by_name), None);
    }
}
