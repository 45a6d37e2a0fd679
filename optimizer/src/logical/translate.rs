//! Translates an optimized logical plan into the algebra, node by node.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, JoinType, NullEquality, Result, internal_err, not_impl_err};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{self as df, Expr, ExprSchemable, FetchType, LogicalPlan, SkipType, SortExpr};
use itertools::Itertools;
use tukwila_algebra::{Col, FragmentId, Hole, Join, JoinKind, Namer, Opaque, Rel, Scan, Stored};

use super::grouping_sets::{self, Cascade};
use super::repeats::Repeat;
use super::{Described, source_of};
use crate::exprs::filtered;
use crate::fragment::{Fragment, Role, unplanned};
use crate::split::Definitions;

/// A sort keeps up to so many top rows in a heap, which cannot spill. For more it sorts all rows, which can.
pub const MOST_TOP_ROWS: usize = 5000;

pub struct Translator<'a> {
    namer: &'a mut Namer,
    fragments: Vec<Fragment>,
    /// For each repeated body: its fragment, and its columns by name.
    bodies: Vec<(FragmentId, Vec<(String, Col)>)>,
    scalars: Vec<(Arc<LogicalPlan>, Expr)>,
}

/// A relation, and its column for each field of the plan that it came from. One column may serve several fields.
type Translated = (Rel, Vec<Col>);

/// What the columns of a node's expressions refer to.
type Scope<'a> = [(&'a DFSchemaRef, &'a [Col])];

impl<'a> Translator<'a> {
    pub fn new(namer: &'a mut Namer) -> Self {
        Self { namer, fragments: vec![], bodies: vec![], scalars: vec![] }
    }

    pub fn finish(self) -> Vec<Fragment> {
        self.fragments
    }

    /// Adds the fragment for `plan`, after those of its scalar subqueries.
    pub fn add(&mut self, plan: &LogicalPlan, role: Role) -> Result<FragmentId> {
        let mut root = self.exactly(plan)?;
        drop_idle_sorts(&mut root, role == Role::Output);
        let id = unplanned(self.fragments.len());
        if role == Role::Shared {
            let names = plan.schema().fields().iter().map(|field| field.name().clone());
            self.bodies.push((id, names.zip(root.columns()).collect()));
        }
        self.fragments.push(Fragment::new(id, root, role));
        Ok(id)
    }

    /// The relation with one column of its own for each field, in order.
    fn exactly(&mut self, plan: &LogicalPlan) -> Result<Rel> {
        let (rel, columns) = self.rel(plan)?;
        if columns.iter().all_unique() {
            return Ok(rel.select(&columns));
        }
        let copies = columns.iter().map(|column| (self.namer.like(column), column.expr()));
        Ok(Rel::Project { columns: copies.collect(), input: Box::new(rel) })
    }

    fn rel(&mut self, plan: &LogicalPlan) -> Result<Translated> {
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan).map_or_else(|| self.opaque(plan), Ok),
            LogicalPlan::SubqueryAlias(df::SubqueryAlias { input, .. })
            | LogicalPlan::Repartition(df::Repartition { input, .. })
            | LogicalPlan::Subquery(df::Subquery { subquery: input, .. }) => self.rel(input),
            LogicalPlan::Filter(filter) => {
                let (input, columns) = self.rel(&filter.input)?;
                let predicate = self.expr(&filter.predicate, &[(filter.input.schema(), &columns)])?;
                match filtered(input, split_conjunction_owned(predicate)) {
                    Rel::Scan(scan) if scan.is_ruled_out() => Ok((Rel::empty(scan.output), columns)),
                    rel => Ok((rel, columns)),
                }
            }
            LogicalPlan::Projection(projection) => self.projection(projection),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate, plan),
            LogicalPlan::Sort(sort) => {
                let (input, columns) = self.rel(&sort.input)?;
                let scope = [(sort.input.schema(), &columns[..])];
                let key = |key: &SortExpr| Ok(key.with_expr(self.expr(&key.expr, &scope)?));
                let order = sort.expr.iter().map(key).collect::<Result<_>>()?;
                let (fetch, is_large) = (sort.fetch, sort.fetch > Some(MOST_TOP_ROWS));
                let sorted = Rel::Sort { input: Box::new(input), order, fetch: fetch.filter(|_| !is_large) };
                Ok((if is_large { Rel::Limit { input: Box::new(sorted), skip: 0, fetch } } else { sorted }, columns))
            }
            LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                (SkipType::Literal(skip), FetchType::Literal(fetch)) => {
                    let (input, columns) = self.rel(&limit.input)?;
                    Ok((Rel::Limit { input: Box::new(input), skip, fetch }, columns))
                }
                _ => not_impl_err!("LIMIT and OFFSET take constants"),
            },
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.exactly(input)).collect::<Result<_>>()?;
                let columns = self.columns(&union.schema);
                Ok((Rel::Union { inputs, columns: columns.clone() }, columns))
            }
            LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row => {
                let columns = self.columns(&empty.schema);
                Ok((Rel::empty(columns.clone()), columns))
            }
            plan => self.opaque(plan),
        }
    }

    /// `None` for a table of DataFusion's own.
    fn scan(&mut self, scan: &df::TableScan) -> Option<Translated> {
        let columns = self.columns(&scan.projected_schema);
        let rel = if let Some(Described(table)) = source_of(scan) {
            let positions = scan.projection.clone().unwrap_or_else(|| (0..columns.len()).collect());
            let reads = columns.iter().cloned().zip(positions).collect();
            let (table, output) = (Arc::clone(table), columns.clone());
            Rel::Scan(Scan { table, reads, output, filters: vec![], keys: vec![], limit: None })
        } else {
            let (fragment, named) = &self.bodies[source_of::<Repeat>(scan)?.body];
            let there =
                |column: &Col| Some((column.clone(), named.iter().find(|(name, _)| name == column.label())?.1.clone()));
            Rel::Stored(Stored {
                fragment: *fragment,
                columns: columns.iter().map(there).collect::<Option<_>>()?,
                keys: vec![],
            })
        };
        Some((rel, columns))
    }

    fn aggregate(&mut self, aggregate: &df::Aggregate, plan: &LogicalPlan) -> Result<Translated> {
        let (keys, sets) = match &aggregate.group_expr[..] {
            [Expr::GroupingSet(sets)] => match grouping_sets::of(aggregate, sets) {
                Some(of) => (sets.distinct_expr(), Some(of)),
                None => return self.opaque(plan),
            },
            keys => (keys.iter().collect(), None),
        };
        let (input, columns) = self.rel(&aggregate.input)?;
        let scope = [(aggregate.input.schema(), &columns[..])];
        let output = aggregate.schema.fields().iter().map(|field| self.computed(field)).collect_vec();
        let mut define = |columns: &[Col], exprs: &[&Expr]| -> Result<Definitions> {
            columns.iter().zip(exprs).map(|(column, expr)| Ok((column.clone(), self.expr(expr, &scope)?))).collect()
        };
        let groups = define(&output, &keys)?;
        let calls = aggregate.aggr_expr.iter().collect_vec();
        let aggregates = define(&output[output.len() - calls.len()..], &calls)?;
        let Some(sets) = sets else {
            return Ok((Rel::Aggregate { input: Box::new(input), groups, aggregates }, output));
        };
        let mut cascade = Cascade { namer: self.namer, fragments: &mut self.fragments };
        Ok((cascade.run(input, groups, aggregates, sets, &output)?, output))
    }

    fn projection(&mut self, projection: &df::Projection) -> Result<Translated> {
        let (input, below) = self.rel(&projection.input)?;
        let (mut output, mut columns, mut computes) = (vec![], vec![], false);
        for (expr, field) in projection.expr.iter().zip(projection.schema.fields()) {
            let expr = self.expr(expr, &[(projection.input.schema(), &below)])?;
            let passed = below.iter().find(|column| column.is(&expr)).cloned();
            computes |= passed.is_none();
            let column = passed.unwrap_or_else(|| self.computed(field));
            if !output.contains(&column) {
                columns.push((column.clone(), expr));
            }
            output.push(column);
        }
        Ok((if computes { Rel::Project { input: Box::new(input), columns } } else { input }, output))
    }

    fn join(&mut self, join: &df::Join) -> Result<Translated> {
        use JoinType::*;
        let (left, left_columns) = self.rel(&join.left)?;
        let (right, right_columns) = self.rel(&join.right)?;
        let scope = [(join.left.schema(), &left_columns[..]), (join.right.schema(), &right_columns[..])];
        let key = |(left, right): &(Expr, Expr)| {
            // A correlation keeps the type that its outer column had before a union widened it.
            let types = (left.get_type(join.left.schema())?, right.get_type(join.right.schema())?);
            let common = comparison_coercion(&types.0, &types.1).unwrap_or(types.0);
            let left = left.clone().cast_to(&common, join.left.schema())?;
            let right = right.clone().cast_to(&common, join.right.schema())?;
            Ok((self.expr(&left, &scope[..1])?, self.expr(&right, &scope[1..])?))
        };
        let mut on: Vec<_> = join.on.iter().map(key).collect::<Result<_>>()?;
        let residual = join.filter.as_ref().map(|filter| self.expr(filter, &scope)).transpose()?;
        let residual = residual.map(split_conjunction_owned).unwrap_or_default();

        let mut output = match join.join_type {
            Inner | Left | Right | Full => [left_columns, right_columns].concat(),
            LeftSemi | LeftAnti | LeftMark => left_columns,
            RightSemi | RightAnti | RightMark => right_columns,
        };
        let kind = match join.join_type {
            _ if join.null_aware && (join.join_type != LeftAnti || on.len() != 1 || !residual.is_empty()) => {
                return not_impl_err!("this NOT IN cannot be run as a join; write it with NOT EXISTS");
            }
            LeftAnti if join.null_aware => JoinKind::NotIn,
            Inner => JoinKind::Inner,
            Left | Right => JoinKind::Left,
            Full => JoinKind::Full,
            LeftSemi | RightSemi => JoinKind::Semi,
            LeftAnti | RightAnti => JoinKind::Anti,
            LeftMark | RightMark => {
                let mark = self.namer.column("mark", DataType::Boolean);
                output.push(mark.clone());
                JoinKind::Mark(mark)
            }
        };
        let (left, right) = if matches!(join.join_type, Right | RightSemi | RightAnti | RightMark) {
            on.iter_mut().for_each(|(left, right)| std::mem::swap(left, right));
            (right, left)
        } else {
            (left, right)
        };
        let null_equal = join.null_equality == NullEquality::NullEqualsNull && !on.is_empty();
        Ok((Rel::Join(Box::new(Join { null_equal, ..Join::new(kind, left, right, on, residual) })), output))
    }

    /// Leaves one node to DataFusion; or a whole recursive query, which runs its inside again and again.
    fn opaque(&mut self, plan: &LogicalPlan) -> Result<Translated> {
        let rereads = matches!(plan, LogicalPlan::RecursiveQuery(_));
        let mut inputs = vec![];
        let mut hole = |plan: LogicalPlan| {
            let input = inputs.len();
            inputs.push(self.exactly(&plan)?);
            Ok(Transformed::yes(Hole::scan(input, plan.schema())))
        };
        let template = if rereads {
            plan.clone().transform_up_with_subqueries(|node| match &node {
                LogicalPlan::TableScan(scan) if source_of::<Described>(scan).is_some() => hole(node),
                _ => Ok(Transformed::no(node)),
            })?
        } else {
            plan.clone().map_children(&mut hole)?.data.map_subqueries(|subquery| subquery.map_children(&mut hole))?
        };
        let columns = self.columns(plan.schema());
        Ok((Rel::Opaque(Opaque { plan: Arc::new(template.data), inputs, columns: columns.clone(), rereads }), columns))
    }

    fn expr(&mut self, expr: &Expr, scope: &Scope) -> Result<Expr> {
        let translated = expr.clone().transform_up(|expr| {
            Ok(Transformed::yes(match expr {
                Expr::Alias(alias) => *alias.expr,
                Expr::Column(column) => {
                    let mut found = scope
                        .iter()
                        .filter_map(|(schema, columns)| Some(&columns[schema.maybe_index_of_column(&column)?]));
                    found
                        .next()
                        .map_or_else(|| internal_err!("{column} is out of scope"), |column| Ok(column.expr()))?
                }
                Expr::ScalarSubquery(subquery) if subquery.outer_ref_columns.is_empty() => {
                    self.scalar(subquery.subquery)?
                }
                Expr::ScalarSubquery(_)
                | Expr::Exists(_)
                | Expr::InSubquery(_)
                | Expr::SetComparison(_)
                | Expr::OuterReferenceColumn(..) => {
                    return not_impl_err!("this subquery cannot be turned into a join; write it as one: {expr}");
                }
                expr => expr,
            }))
        })?;
        Ok(translated.data)
    }

    fn scalar(&mut self, plan: Arc<LogicalPlan>) -> Result<Expr> {
        let volatile = plan.exists(|node| Ok(node.expressions().iter().any(Expr::is_volatile)))?;
        if let Some((_, placeholder)) = self.scalars.iter().find(|(known, _)| !volatile && *known == plan) {
            return Ok(placeholder.clone());
        }
        let placeholder = self.add(&plan, Role::Scalar)?.placeholder(plan.schema().field(0).data_type().clone());
        self.scalars.push((plan, placeholder.clone()));
        Ok(placeholder)
    }

    fn columns(&mut self, schema: &DFSchema) -> Vec<Col> {
        schema.fields().iter().map(|field| self.namer.column(field.name(), field.data_type().clone())).collect()
    }

    /// DataFusion names a computed column after its whole expression, which would make plans unreadable.
    fn computed(&mut self, field: &Field) -> Col {
        let word = field.name().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next();
        self.namer.column(word.filter(|word| !word.is_empty()).unwrap_or("value"), field.data_type().clone())
    }
}

/// Removes each ORDER BY of a view or subquery whose order nothing above it can see.
fn drop_idle_sorts(rel: &mut Rel, is_seen: bool) {
    while let Rel::Sort { input, fetch: None, .. } = rel
        && !is_seen
    {
        *rel = input.take();
    }
    let ignores_order = |expr: &Expr| matches!(expr, Expr::AggregateFunction(call) if matches!(call.func.name(), "count" | "sum" | "min" | "max" | "avg"));
    let is_seen = match rel {
        Rel::Filter { .. } | Rel::Project { .. } => is_seen,
        Rel::Aggregate { aggregates, .. } => !aggregates.iter().all(|(_, expr)| ignores_order(expr)),
        Rel::Limit { .. } | Rel::Opaque(_) => true,
        _ => false,
    };
    rel.inputs_mut().into_iter().for_each(|input| drop_idle_sorts(input, is_seen));
}
