//! Reading and rewriting expressions over uniquely named columns.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable};
use tukwila_algebra::{Col, FragmentId, Rel, schema_of};

pub fn names(expr: &Expr) -> Vec<&str> {
    let mut names = vec![];
    visit(expr, |expr| names.extend(name(expr)));
    names
}

/// The column that `expr` is, if it is nothing more.
pub fn name(expr: &Expr) -> Option<&str> {
    expr.try_as_col().map(|column| column.name.as_str())
}

/// The scalar subqueries whose values `expr` uses.
pub fn scalars_in(expr: &Expr) -> Vec<FragmentId> {
    let mut scalars = vec![];
    visit(expr, |expr| {
        if let Expr::Placeholder(placeholder) = expr {
            scalars.extend(FragmentId::of_placeholder(placeholder));
        }
    });
    scalars
}

fn visit<'a>(expr: &'a Expr, mut look: impl FnMut(&'a Expr)) {
    let walk = expr.apply(|expr| {
        look(expr);
        Ok(TreeNodeRecursion::Continue)
    });
    walk.expect("looking does not fail");
}

/// `expr` with each part for which there is a replacement replaced.
pub fn replace(expr: Expr, replacement: impl Fn(&Expr) -> Option<Expr>) -> Expr {
    let replaced =
        expr.transform_up(|expr| Ok(replacement(&expr).map_or_else(|| Transformed::no(expr), Transformed::yes)));
    replaced.expect("replacing does not fail").data
}

pub fn replace_columns(expr: Expr, replacement: impl Fn(&str) -> Option<Expr>) -> Expr {
    replace(expr, |expr| replacement(name(expr)?))
}

/// `expr` in terms of the input of the node that defines these columns.
pub fn inline(expr: Expr, definitions: &[(Col, Expr)]) -> Expr {
    replace_columns(expr, |name| {
        definitions.iter().find(|(column, _)| column.name() == name).map(|(_, expr)| expr.clone())
    })
}

/// The column under any casts.
pub fn cast_column(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Cast(Cast { expr, .. }) => cast_column(expr),
        expr => name(expr),
    }
}

/// Whether `expr` is one of `columns`, at most cast to a type that holds all its values.
pub fn is_widened_column(expr: &Expr, columns: &[Col]) -> bool {
    let Expr::Cast(Cast { expr, field }) = expr else { return columns.iter().any(|column| column.is(expr)) };
    let Some(from) = columns.iter().find(|column| column.is(expr)).map(Col::data_type) else { return false };
    match (from, field.data_type()) {
        (DataType::Decimal128(p, s), DataType::Decimal128(wider, scale)) => {
            scale >= s && *wider as i8 - scale >= *p as i8 - s
        }
        (from, DataType::Decimal128(precision, scale)) if from.is_integer() => {
            *scale >= 0 && *precision as i8 - scale >= 20
        }
        (from, to) if from.is_integer() && to.is_signed_integer() => from.primitive_width() < to.primitive_width(),
        (from, to) => from.is_string() && to.is_string(),
    }
}

/// `rel` with these filters, inside the scan if it is one.
pub fn filtered(mut rel: Rel, predicates: Vec<Expr>) -> Rel {
    let Rel::Scan(scan) = &mut rel else { return rel.filter(predicates) };
    let (volatile, stable): (Vec<_>, Vec<_>) = predicates.into_iter().partition(Expr::is_volatile);
    scan.filters.extend(stable);
    rel.filter(volatile)
}

pub fn type_of(expr: &Expr, input: &[Col]) -> Result<DataType> {
    expr.get_type(&DFSchema::try_from(schema_of(input))?)
}
