//! Puts the rows of several members together as one table.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Column, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::functions::string::expr_fn::uuid;
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::type_coercion::binary::type_union_coercion;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Union, ident, lit, when};
use itertools::Itertools;
use tukwila_wrappers::catalog::{Columns, Prefer};

use super::agreed::AGREED;

/// The column that says which member a row came from.
pub const ORIGIN: &str = "_member";
/// A member's place in the list, and what sets apart the rows that have no key.
const RANK: &str = "_member rank";
const KEYLESS: &str = "_member keyless";

/// A member whose columns are known.
pub struct Described<'m> {
    pub name: &'m str,
    pub plan: LogicalPlan,
    /// An earlier member has all its keys. It adds no column then, so that the table is the same whether or not it is read.
    pub is_covered: bool,
}

/// Every column of any of the members, in a type that holds the values of all; or in the type that is declared for it.
pub fn columns(table: &str, members: &[Described], declared: &Columns) -> Result<SchemaRef> {
    let mut columns = Columns::new();
    for Described { name: member, plan, is_covered } in members {
        let own = names(plan);
        for (at, field) in plan.schema().fields().iter().enumerate() {
            let (name, theirs) = (field.name(), field.data_type());
            if name.eq_ignore_ascii_case(ORIGIN) {
                return plan_err!("{member} cannot be part of {table}: it has a column `{ORIGIN}` of its own");
            }
            match columns.iter_mut().find(|(known, _)| position(&own, known) == Some(at)) {
                None if *is_covered => {}
                None => columns.push((name.clone(), theirs.clone())),
                Some(_) if declared.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)) => {}
                Some((_, ours)) => {
                    let clash = || {
                        plan_datafusion_err!(
                            "`{name}` is {theirs} in {member} and {ours} elsewhere in {table}: give it a type in `columns`"
                        )
                    };
                    *ours = type_union_coercion(ours, theirs).ok_or_else(clash)?;
                }
            }
        }
    }
    for (name, data_type) in declared {
        match position(&columns.iter().map(|(known, _)| known.as_str()).collect_vec(), name) {
            Some(at) => columns[at].1 = data_type.clone(),
            None => columns.push((name.clone(), data_type.clone())),
        }
    }
    if columns.is_empty() {
        return plan_err!("no member of {table} has said what its columns are: declare them in `columns`");
    }
    Ok(Arc::new(Schema::new(
        columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect_vec(),
    )))
}

/// The table with the columns of `schema`, and then [`ORIGIN`]. `members` are in order of preference.
pub fn merge(
    table: &str,
    members: Vec<(&str, LogicalPlan)>,
    schema: &Schema,
    key: &[String],
    prefer: Prefer,
) -> Result<LogicalPlan> {
    let mut inputs = vec![];
    for (rank, (member, plan)) in members.into_iter().enumerate() {
        if let Some(missing) = key.iter().find(|column| position(&names(&plan), column).is_none()) {
            return plan_err!("{member} has no column `{missing}`, which is in the key of {table}");
        }
        inputs.push(Arc::new(conform(member, rank, plan, schema)?));
    }
    let all = match &inputs[..] {
        [only] => LogicalPlanBuilder::new_from_arc(Arc::clone(only)),
        _ => LogicalPlanBuilder::new(LogicalPlan::Union(Union::try_new(inputs)?)),
    };
    let output = schema.fields().iter().map(|field| field.name().as_str()).chain([ORIGIN]).collect_vec();
    if key.is_empty() {
        return all.project(output.into_iter().map(ident))?.build();
    }

    // The optimizers move only predicates on the groups below an aggregate, and no limit: just what the order needs.
    let key = key.iter().filter_map(|column| position(&output, column)).unique().map(|at| output[at]).collect_vec();
    let has_no_key = key.iter().map(|column| ident(*column).is_null()).reduce(Expr::or).unwrap_or_default();
    let groups = key.iter().map(|column| ident(*column)).chain([when(has_no_key, uuid()).end()?.alias(KEYLESS)]);
    let qualifier = if prefer == Prefer::Arrival { AGREED } else { "_first" };
    let winner = |column: &&str| {
        first_value(ident(*column), vec![ident(RANK).sort(true, false)]).alias_qualified(Some(qualifier), *column)
    };
    let winners = output.iter().filter(|column| !key.contains(column)).map(winner);
    let shown = |column: &&str| {
        if key.contains(column) {
            ident(*column)
        } else {
            Expr::from(Column::new(Some(qualifier), *column)).alias(*column)
        }
    };
    all.aggregate(groups, winners)?.project(output.iter().map(shown))?.build()
}

/// One member with the table's columns, NULL where it has none of that name.
fn conform(member: &str, rank: usize, plan: LogicalPlan, schema: &Schema) -> Result<LogicalPlan> {
    let (own, theirs) = (names(&plan), plan.schema().columns());
    let column = |field: &Arc<Field>| {
        let value = match position(&own, field.name()) {
            Some(at) => Expr::from(theirs[at].clone()).cast_to(field.data_type(), plan.schema().as_ref())?,
            None => lit(ScalarValue::try_new_null(field.data_type())?),
        };
        Ok(value.alias(field.name()))
    };
    let origin = lit(ScalarValue::from(member).cast_to(&DataType::Utf8View)?).alias(ORIGIN);
    let columns: Vec<_> = schema
        .fields()
        .iter()
        .map(column)
        .chain([Ok(origin), Ok(lit(rank as u32).alias(RANK))])
        .collect::<Result<_>>()?;
    LogicalPlanBuilder::new(plan).project(columns)?.build()
}

fn names(plan: &LogicalPlan) -> Vec<&str> {
    plan.schema().fields().iter().map(|field| field.name().as_str()).collect()
}

/// The column that is spelled just so, or else the only one that matches in any letter case.
fn position(columns: &[&str], name: &str) -> Option<usize> {
    let alike = || columns.iter().positions(|column| column.eq_ignore_ascii_case(name)).exactly_one().ok();
    columns.iter().position(|column| *column == name).or_else(alike)
}
