//! The tests of a scan, and the order that rejects rows most cheaply.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Operator};
use tukwila_algebra::{Col, Scan, Sieve, schema_of};

/// Shared by the partitions of a scan. Columns are known by their position in its `reads`.
pub struct Program {
    pub columns: Vec<Col>,
    pub steps: Vec<Step>,
    pub output: Vec<usize>,
    pub schema: SchemaRef,
    pub batch_size: usize,
}

/// One test, of as few columns as it needs.
pub struct Step {
    pub sieve: Sieve,
    pub inputs: Vec<usize>,
    pub schema: SchemaRef,
    /// It cannot fail, so it may run early, and on rows that another test has rejected.
    pub safe: bool,
    /// Equal values fare alike, so it may be asked about a dictionary in place of the rows.
    pub stable: bool,
    /// Work for one row, where decoding and comparing a number is 1.
    cost: f64,
    seen: AtomicUsize,
    passed: AtomicUsize,
}

impl Program {
    pub fn new(scan: &Scan, session: &SessionState) -> Result<Self> {
        let columns: Vec<Col> = scan.reads.iter().map(|(column, _)| column.clone()).collect();
        let inputs = |expr: &Expr| -> Vec<usize> {
            let named = expr.column_refs();
            (0..columns.len()).filter(|&n| named.iter().any(|column| column.name == columns[n].name())).collect()
        };
        let step = |expr: &Expr, sieve: &dyn Fn(&[Col]) -> Result<Option<Sieve>>| -> Result<Option<Step>> {
            let (inputs, stable) = (inputs(expr), !expr.is_volatile());
            let own: Vec<Col> = inputs.iter().map(|&n| columns[n].clone()).collect();
            let cost = inputs.iter().map(|&n| cost(scan, n)).sum();
            let (schema, safe, seen, passed) = (schema_of(&own), is_safe(expr), 0.into(), 0.into());
            Ok(sieve(&own)?.map(|sieve| Step { sieve, inputs, schema, safe, stable, cost, seen, passed }))
        };
        // The two ends of a range are one test.
        let mut filters: Vec<Vec<Expr>> = vec![];
        for filter in scan.filters.iter().flat_map(split_conjunction) {
            let alike = |other: &Expr| is_safe(filter) && is_safe(other) && inputs(filter) == inputs(other);
            match filters.iter_mut().find(|others| alike(&others[0])) {
                Some(others) => others.push(filter.clone()),
                None => filters.push(vec![filter.clone()]),
            }
        }
        let mut steps = vec![];
        for filter in filters.into_iter().filter_map(conjunction) {
            steps.extend(step(&filter, &|own| Sieve::filter(&filter, own, session).map(Some))?);
        }
        for key in &scan.keys {
            steps.extend(step(&key.expr, &|own| Sieve::keys(key, own, session))?);
        }
        let output = scan.output.iter().filter_map(|wanted| columns.iter().position(|own| own == wanted)).collect();
        let batch_size = session.config().batch_size();
        Ok(Self { columns, steps, output, schema: schema_of(&scan.output), batch_size })
    }

    /// The steps to take now: the safe ones by the cost of rejecting a row, then the others as they were written.
    pub fn order(&self) -> Vec<usize> {
        let rank = |step: &Step| if step.safe { step.cost / (1.001 - step.share().unwrap_or(0.0)) } else { f64::MAX };
        let mut ranked: Vec<_> = self.steps.iter().map(rank).zip(0..).collect();
        ranked.retain(|&(_, n): &(f64, usize)| !self.steps[n].sieve.is_off());
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.into_iter().map(|(_, n)| n).collect()
    }

    /// About what share of all rows is handed on.
    pub fn share(self: &Arc<Self>) -> f64 {
        self.steps.iter().filter_map(Step::share).product()
    }
}

impl Step {
    pub fn count(&self, seen: usize, passed: usize) {
        self.seen.fetch_add(seen, Relaxed);
        self.passed.fetch_add(passed, Relaxed);
    }

    fn share(&self) -> Option<f64> {
        let seen = self.seen.load(Relaxed);
        (seen > 0).then(|| (self.passed.load(Relaxed) as f64 / seen as f64).min(1.0))
    }

    /// Whether testing a row costs so little that it is not worth selecting rows for.
    pub fn is_cheap(&self) -> bool {
        self.safe && self.cost <= 2.0 * self.inputs.len() as f64
    }
}

/// Text that takes few bytes a row is in a dictionary, and then no dearer than a number.
fn cost(scan: &Scan, read: usize) -> f64 {
    let (column, position) = &scan.reads[read];
    let width = scan.table.description.columns[*position].width.unwrap_or(16.0);
    if matches!(column.data_type(), DataType::Utf8View) { width.max(0.5) } else { (width / 4.0).clamp(0.5, 2.0) }
}

fn is_safe(expr: &Expr) -> bool {
    use Operator::*;
    let unsafe_node = |node: &Expr| {
        Ok(!match node {
            Expr::BinaryExpr(binary) => {
                matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or | IsDistinctFrom | IsNotDistinctFrom)
            }
            Expr::Like(like) => matches!(*like.pattern, Expr::Literal(..)),
            other => matches!(
                other,
                Expr::Column(_)
                    | Expr::Literal(..)
                    | Expr::Not(_)
                    | Expr::IsNull(_)
                    | Expr::IsNotNull(_)
                    | Expr::InList(_)
                    | Expr::Between(_)
            ),
        })
    };
    expr.exists(unsafe_node).is_ok_and(|found| !found)
}
