//! Fills in what a fragment has waited for: key sets, and the values of scalar subqueries.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use foldhash::HashMap;
use tukwila_algebra::{FragmentId, Rel};
use tukwila_optimizer::{replace, scalars_in};

use super::outcome::Outcome;

pub async fn bind(root: &mut Rel, inputs: &HashMap<FragmentId, Arc<Outcome>>) -> Result<()> {
    let (mut sets, mut values) = (HashMap::default(), HashMap::default());
    for node in root.nodes().collect::<Vec<_>>() {
        for keys in node.keys() {
            sets.insert((keys.from, keys.column.clone()), inputs[&keys.from].keys(&keys.column).await?);
        }
        for scalar in node.exprs().into_iter().flat_map(scalars_in).collect::<Vec<_>>() {
            values.insert(scalar, inputs[&scalar].scalar().await?);
        }
    }
    let value = |expr: &Expr| match expr {
        Expr::Placeholder(placeholder) => {
            Some(Expr::Literal(values.get(&FragmentId::of_placeholder(placeholder)?)?.clone(), None))
        }
        // A source prunes, or uses an index, only by a bare constant.
        Expr::Cast(cast) => Some(Expr::Literal(cast.expr.as_literal()?.cast_to(cast.field.data_type()).ok()?, None)),
        _ => None,
    };
    root.edit(&mut |node| {
        for keys in node.keys_mut().into_iter().flatten() {
            keys.set = sets[&(keys.from, keys.column.clone())].clone();
        }
        for expr in node.exprs_mut().into_iter().filter(|_| !values.is_empty()) {
            *expr = replace(expr.clone(), value);
        }
        Ok(())
    })
}
