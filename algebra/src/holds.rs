//! Whether a filter asks only for rows that a table has promised not to hold.

use std::cmp::Ordering;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, ident};

use crate::Scan;

impl Scan {
    /// Whether its filters contradict what its table `holds`, so that it has no rows.
    pub fn is_ruled_out(&self) -> bool {
        self.table.description.holds.as_ref().is_some_and(|holds| self.contradicts(holds))
    }

    /// Whether its filters contradict a condition on the fields of its table.
    pub fn contradicts(&self, holds: &Expr) -> bool {
        let in_table_terms = |expr: Expr| {
            let position = expr.try_as_col().and_then(|column| self.position(&column.name));
            let field = position.map(|position| self.table.description.schema.field(position));
            Ok(field.map_or(Transformed::no(expr), |field| Transformed::yes(ident(field.name()))))
        };
        self.filters.iter().any(|filter| {
            filter.clone().transform_up(in_table_terms).data().is_ok_and(|filter| disjoint(holds, &filter))
        })
    }
}

/// Whether no row can make both conditions true. False where that cannot be shown by comparisons with constants.
pub fn disjoint(one: &Expr, other: &Expr) -> bool {
    use Operator::{And, Or};
    for operator in [Or, And] {
        for (split, rest) in [(one, other), (other, one)] {
            if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = split
                && *op == operator
            {
                let left = disjoint(left, rest);
                return if operator == Or { left && disjoint(right, rest) } else { left || disjoint(right, rest) };
            }
        }
    }
    match (Test::of(one), Test::of(other)) {
        (Some((subject, ones)), Some((same, others))) if subject == same && !subject.is_volatile() => {
            ones.iter().all(|one| others.iter().all(|other| one.excludes(other) || other.excludes(one)))
        }
        _ => false,
    }
}

/// What a simple condition asks of one value.
enum Test<'a> {
    Null,
    NotNull,
    Compare(Operator, &'a ScalarValue),
}

impl<'a> Test<'a> {
    /// The value that a condition tests, and the tests of which it must pass one.
    fn of(condition: &'a Expr) -> Option<(&'a Expr, Vec<Self>)> {
        use Operator::*;
        // Whether 0.0 equals -0.0 depends on who compares them.
        let sure = |value: &&ScalarValue| !(value.is_null() || value.data_type().is_floating() && is_zero(value));
        let compare = |operator, constant: &'a Expr| Some(Self::Compare(operator, constant.as_literal().filter(sure)?));
        match condition {
            Expr::IsNull(subject) => Some((subject, vec![Self::Null])),
            Expr::IsNotNull(subject) => Some((subject, vec![Self::NotNull])),
            Expr::InList(InList { expr, list, negated: false }) => {
                Some((expr, list.iter().map(|constant| compare(Eq, constant)).collect::<Option<_>>()?))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right }) => {
                let forward = compare(*op, right).map(|test| (&**left, vec![test]));
                forward.or_else(|| Some((right, vec![compare(op.swap()?, left)?])))
            }
            _ => None,
        }
    }

    /// Covers each pair of tests in one of its two orders.
    fn excludes(&self, other: &Self) -> bool {
        use Operator::*;
        let (Self::Compare(mine, a), Self::Compare(theirs, b)) = (self, other) else {
            return matches!((self, other), (Self::Null, Self::NotNull | Self::Compare(..)));
        };
        let order = a.partial_cmp(b).filter(|_| a.data_type() == b.data_type() && !a.data_type().is_nested());
        matches!(
            (mine, theirs, order),
            (Eq | Lt | LtEq, Eq | Gt | GtEq, Some(Ordering::Less))
                | (Eq, NotEq, Some(Ordering::Equal))
                | (Lt, Eq | Gt | GtEq, Some(Ordering::Equal))
                | (Eq | LtEq, Gt, Some(Ordering::Equal))
        )
    }
}

fn is_zero(value: &ScalarValue) -> bool {
    matches!(value.cast_to(&DataType::Float64), Ok(ScalarValue::Float64(Some(0.0))))
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::{binary_expr, col, lit};

    use super::*;

    /// Every pair of comparisons with 2, 4 and 6, against what the numbers from 1 to 7 make of them.
    #[test]
    fn comparisons_are_disjoint_exactly_when_no_value_passes_both() {
        use Operator::*;
        type Passes = fn(&i64, &i64) -> bool;
        let operators: [(Operator, Passes); 6] =
            [(Eq, i64::eq), (NotEq, i64::ne), (Lt, i64::lt), (LtEq, i64::le), (Gt, i64::gt), (GtEq, i64::ge)];
        let tests: Vec<_> =
            operators.iter().flat_map(|operator| [2, 4, 6].map(|constant| (operator, constant))).collect();
        for ((one, passes), a) in &tests {
            for ((other, also), b) in &tests {
                let (one, other) =
                    (binary_expr(col("x"), *one, lit(*a)), binary_expr(lit(*b), other.swap().unwrap(), col("x")));
                assert_eq!(disjoint(&one, &other), !(1..=7).any(|x| passes(&x, a) && also(&x, b)), "{one} and {other}");
            }
        }
    }

    #[test]
    fn compound_conditions_are_taken_apart() {
        let holds = col("x").gt_eq(lit(10)).and(col("x").lt(lit(20)));
        assert!(disjoint(&holds, &col("x").lt(lit(5)).or(col("x").in_list(vec![lit(20), lit(30)], false))));
        assert!(disjoint(&holds, &col("y").eq(lit(1)).and(col("x").is_null())));
        assert!(!disjoint(&holds, &col("x").lt(lit(5)).or(col("y").eq(lit(1)))));
        assert!(!disjoint(&holds, &col("x").in_list(vec![lit(5), lit(15)], false)));
        assert!(!disjoint(&holds, &col("x").eq(lit("5"))));
        assert!(!disjoint(&col("x").gt_eq(lit(0.0)), &col("x").eq(lit(-0.0))));
    }
}
