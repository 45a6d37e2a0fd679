//! A table's promise about its rows, from the catalog's SQL to a condition that the optimizer can refute.

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, ident};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use itertools::Itertools;
use tukwila_algebra::disjoint;

use crate::session::{Error, Result};
use crate::sql::{Extent, Parameters, Reference, Select, SqlError, Text};

/// The condition is kept in a query of its own, so that it is read just as a user's filter is.
pub struct Holds {
    table: String,
    select: Select,
    reference: Reference,
}

impl Holds {
    pub fn parse(table: &str, condition: &str) -> Result<Self> {
        let text = Text { sql: format!("select 1 from t where ({condition}\n)").into(), view: None };
        let mut select = Select::parse(text, &Parameters::new()).map_err(|why| mistake(table, why))?;
        let mut references = vec![];
        let mut note = |reference| {
            references.push(reference);
            Ok::<_, SqlError>(Extent::default())
        };
        select.references(&mut note).map_err(|why| mistake(table, why))?;
        let reference =
            references.into_iter().exactly_one().map_err(|_| mistake(table, "it cannot read other tables"))?;
        Ok(Self { table: table.to_owned(), select, reference })
    }

    /// A guess, made before any type is known, that one of the [sketches](Select::sketches) rules the table out.
    /// Only the columns that `counts` are looked at.
    pub fn seems_refuted(&self, filters: &[Expr], counts: impl Fn(&str) -> bool) -> bool {
        let sketches = self.select.sketches(&counts);
        sketches.iter().any(|holds| filters.iter().any(|filter| disjoint(holds, filter)))
    }

    /// The condition on these fields, by their bare names. `None` where it would mean something else in another session.
    pub fn condition(&self, schema: &SchemaRef, session: &SessionState) -> Result<Option<Expr>> {
        let fields = DFSchema::try_from(schema.clone())?.into();
        let table = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: fields });
        let planned =
            self.select.plan(&[(&self.reference, &table)], session).map_err(|why| mistake(&self.table, why))?;
        let analyzed = session.analyzer().execute_and_check(planned.plan, session.config_options(), |_, _| {});
        let mut found = None;
        analyzed.map_err(|why| mistake(&self.table, Error::from(why)))?.apply(|node| {
            if let LogicalPlan::Filter(filter) = node {
                found.get_or_insert(filter.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let Some(filter) = found else { return Ok(None) };
        let scope = filter.input.schema();
        let context =
            SimplifyContext::builder().with_schema(scope.clone()).with_config_options(session.config_options().clone());
        let mut is_zoned = false;
        let bare = ExprSimplifier::new(context.build()).simplify(filter.predicate.clone())?.transform_up(|expr| {
            let Some(column) = expr.try_as_col() else { return Ok(Transformed::no(expr)) };
            let field = schema.field(scope.index_of_column(column)?);
            is_zoned |= matches!(field.data_type(), DataType::Timestamp(_, Some(_)));
            Ok(Transformed::yes(ident(field.name())))
        })?;
        let in_utc = session.config_options().execution.time_zone.as_deref().is_none_or(|zone| zone == "UTC");
        Ok((in_utc || !is_zoned).then_some(bare.data))
    }
}

fn mistake(table: &str, why: impl std::fmt::Display) -> Error {
    Error::Failed(format!("in the `holds` of {table}: {why}"))
}
