//! Reads few rows of the one input that decides the order, where the query wants only the top rows.
//!
//! If the joins above it keep every row, as many of its own top rows are enough. Otherwise the plan *wagers* on its top
//! rows, or on one end of its range. Every row that is left out sorts after those that are taken, so the wager is won if
//! enough come through.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, Operator, SortExpr, binary_expr, lit};
use tukwila_algebra::{JoinKind, Reading, Rel, Scan, Stored};

use crate::exprs::{inline, is_widened_column, name, scalars_in};
use crate::fragment::{Fragment, Role, Wager, reads, unplanned};
use crate::knowledge::Knowledge;
use crate::logical::MOST_TOP_ROWS;

/// A wager is made only on so small a share of the input that losing it costs little.
const MOST_SHARE: f64 = 0.1;
/// Values are seldom spread evenly, and reading this share of the rows costs next to nothing.
const LEAST_RANGE: f64 = 0.02;
/// A smaller file is read whole in about the time of one more fragment.
const LARGE_FILE_ROWS: f64 = 200_000.0;
const SMALL_FILE_BYTES: f64 = 16e6;

/// The rows that a wager expects to come through: a margin for wrong estimates, and more for small limits.
fn needed(wanted: usize) -> f64 {
    4.0 * wanted as f64 + 50.0
}

pub struct Tops<'a> {
    pub knowledge: &'a mut Knowledge,
    pub may_wager: bool,
    /// Those that come before the one being rewritten. Wagers are added.
    pub fragments: &'a mut Vec<Fragment>,
    /// How many names of fragments are taken.
    pub named: &'a mut usize,
}

/// The input of some joins that decides their order.
struct Lead<'a> {
    rel: &'a mut Rel,
    order: Vec<SortExpr>,
    is_joined: bool,
    /// Each of its rows gives at least one above.
    is_kept: bool,
}

impl<'a> Lead<'a> {
    fn top(rel: &'a mut Rel, order: &[SortExpr]) -> Self {
        Self { rel, order: order.to_vec(), is_joined: false, is_kept: true }
    }
}

impl Tops<'_> {
    /// Rewrites `rel` once, before its first plan.
    pub fn rewrite(&mut self, rel: &mut Rel) {
        if self.knowledge.is_sendable(rel) {
            return;
        }
        rel.inputs_mut().into_iter().for_each(|input| self.rewrite(input));
        if let Some(root) = extremes(rel).filter(|_| self.may_wager) {
            let wager = Wager { least_rows: 1, otherwise: rel.take() };
            *rel = self.wager(root, wager);
        }
        let Rel::Sort { input, order, fetch: Some(wanted) } = rel else { return };
        let (order, wanted) = (order.clone(), *wanted);
        let Some((shortened, is_sure)) = self
            .by_rows(input, &order, wanted)
            .or_else(|| Some((self.by_value(input, order.first()?, wanted)?, false)))
        else {
            return;
        };
        if is_sure {
            **input = shortened;
        } else if self.may_wager && stands_alone(input) {
            let wager = Wager { least_rows: wanted, otherwise: input.take() };
            **input = self.wager(Rel::Sort { input: Box::new(shortened), order, fetch: Some(wanted) }, wager);
        }
    }

    /// `joins` over only the top rows of their lead, and whether those are sure to be enough.
    fn by_rows(&self, joins: &Rel, order: &[SortExpr], wanted: usize) -> Option<(Rel, bool)> {
        let mut shortened = joins.clone();
        let Lead { rel: lead, order, is_kept, .. } =
            self.lead(Lead::top(&mut shortened, order)).filter(|lead| lead.is_joined)?;
        let rows = self.knowledge.estimate(lead).rows;
        let taken = if is_kept { wanted } else { (self.share(joins, wanted) * rows).max(needed(wanted)) as usize };
        *lead = Rel::Sort { input: Box::new(lead.take()), order, fetch: Some(taken) };
        let pays = self.knowledge.is_sendable(lead) && taken <= MOST_TOP_ROWS && (taken as f64) < MOST_SHARE * rows;
        (is_kept || pays).then_some((shortened, is_kept))
    }

    /// `rel` over only those rows of a columnar file that are at one end of the range of its first key. The filter
    /// spares the file's other columns, and in a sorted file most of its row groups.
    fn by_value(&self, rel: &Rel, first: &SortExpr, wanted: usize) -> Option<Rel> {
        let (mut shortened, share) = (rel.clone(), self.share(rel, wanted).max(LEAST_RANGE));
        let Lead { rel: Rel::Scan(scan), order, .. } =
            self.lead(Lead::top(&mut shortened, std::slice::from_ref(first)))?
        else {
            return None;
        };
        let SortExpr { expr: key, asc, nulls_first } = &order[0];
        let (low, high) = range(scan, key)?;
        let bound = lit(if *asc { between(low, high, share) } else { between(high, low, share) }?);
        let within = if *asc { key.clone().lt_eq(bound) } else { key.clone().gt_eq(bound) };
        scan.filters.push(if *nulls_first { within.or(key.clone().is_null()) } else { within });
        (share < MOST_SHARE).then_some(shortened)
    }

    /// The share of the rows of `rel` that a wager takes.
    fn share(&self, rel: &Rel, wanted: usize) -> f64 {
        needed(wanted) / self.knowledge.estimate(rel).rows
    }

    /// Goes down as far as one input has all the columns of the order, or to what a database can do whole.
    fn lead<'a>(&self, above: Lead<'a>) -> Option<Lead<'a>> {
        // Lower down a key meets rows that it would not have met, so it must not be able to fail.
        let is_ordered = |rel: &Rel, order: &[SortExpr]| {
            let columns = rel.columns();
            order.iter().all(|key| is_widened_column(&key.expr, &columns))
        };
        let (mut order, mut is_joined, mut is_kept) = (above.order.clone(), above.is_joined, above.is_kept);
        let side = match &*above.rel {
            rel if self.knowledge.is_sendable(rel) => None,
            Rel::Project { input, columns } => {
                order.iter_mut().for_each(|key| key.expr = inline(key.expr.clone(), columns));
                is_ordered(input, &order).then_some(0)
            }
            Rel::Filter { input, .. } if matches!(**input, Rel::Join(_)) => {
                is_kept = false;
                Some(0)
            }
            Rel::Join(join) if join.kind != JoinKind::Full => {
                is_kept &= matches!(join.kind, JoinKind::Left | JoinKind::Mark(_));
                is_joined = true;
                let sides = if join.kind == JoinKind::Inner { 2 } else { 1 };
                [&join.left, &join.right].into_iter().take(sides).position(|side| is_ordered(side, &order))
            }
            _ => None,
        };
        match side {
            Some(side) => self.lead(Lead { rel: above.rel.inputs_mut().swap_remove(side), order, is_joined, is_kept }),
            None => is_ordered(above.rel, &above.order).then_some(above),
        }
    }

    /// Makes `root` a fragment, and returns a read of it.
    fn wager(&mut self, root: Rel, wager: Wager) -> Rel {
        let id = unplanned(*self.named);
        *self.named += 1;
        self.knowledge.expect(id, &root);
        let columns = root.columns().into_iter().map(|column| (column.clone(), column)).collect();
        self.fragments.push(Fragment { wager: Some(wager), ..Fragment::new(id, root, Role::Shared) });
        Rel::Stored(Stored { fragment: id, columns, keys: vec![] })
    }
}

/// For `min` and `max` of a whole columnar file: the same over only the rows at the ends of its ranges, which gives its
/// row only if those ends are there.
fn extremes(rel: &Rel) -> Option<Rel> {
    let Rel::Aggregate { input, groups, aggregates } = rel else { return None };
    let Rel::Scan(scan) = input.as_ref() else { return None };
    (groups.is_empty() && scan.filters.is_empty()).then_some(())?;
    let (mut at_an_end, mut found) = (vec![], vec![]);
    for (result, call) in aggregates {
        let Expr::AggregateFunction(AggregateFunction { func, params }) = call else { return None };
        let ([column], None) = (&params.args[..], &params.filter) else { return None };
        // Statistics leave out NaN, and may cut text short.
        let is_exact = !result.data_type().is_floating() && !result.data_type().is_string();
        let (low, high) = range(scan, column).filter(|_| is_exact)?;
        let (reaches, end) = match func.name() {
            "min" => (Operator::LtEq, low),
            "max" => (Operator::GtEq, high),
            _ => return None,
        };
        at_an_end.push(binary_expr(column.clone(), reaches, lit(end.clone())));
        found.push(binary_expr(result.expr(), reaches, lit(end.clone())));
    }
    let input = Box::new(Rel::Scan(Scan { filters: vec![disjunction(at_an_end)?], ..scan.clone() }));
    Some(Rel::Aggregate { input, groups: vec![], aggregates: aggregates.clone() }.filter(found))
}

/// What a large columnar file says of the least and the greatest value of a column.
fn range<'a>(scan: &'a Scan, column: &Expr) -> Option<&'a (ScalarValue, ScalarValue)> {
    let (at, table) = (scan.position(name(column)?)?, &scan.table.description);
    let is_large = scan.table.source.reading() == Reading::Columns && table.rows > Some(LARGE_FILE_ROWS);
    table.columns[at]
        .range
        .as_ref()
        .filter(|(low, _)| is_large && low.data_type() == *table.schema.field(at).data_type())
}

/// Whether it can be put aside and run later: it needs no other fragment, gives the same rows again, and has no file
/// that keys cannot shorten and that is dear to read twice or, like a long pipe, cannot be.
fn stands_alone(rel: &Rel) -> bool {
    let mut whole = rel.scans().filter(|scan| scan.table.source.reading() == Reading::Whole);
    whole.all(|scan| scan.table.description.bytes.is_some_and(|bytes| bytes < SMALL_FILE_BYTES))
        && reads(rel).next().is_none()
        && rel.nodes().flat_map(Rel::exprs).all(|expr| scalars_in(expr).is_empty() && !expr.is_volatile())
}

/// A value this share of the way between two others of its type.
fn between(from: &ScalarValue, to: &ScalarValue, share: f64) -> Option<ScalarValue> {
    let own = from.data_type();
    let through = if own.is_temporal() { DataType::Int64 } else { Some(own.clone()).filter(DataType::is_numeric)? };
    let number =
        |value: &ScalarValue| f64::try_from(value.cast_to(&through).ok()?.cast_to(&DataType::Float64).ok()?).ok();
    let value = Some(number(from)? + (number(to)? - number(from)?) * share).filter(|value| value.is_finite())?;
    ScalarValue::from(value).cast_to(&through).ok()?.cast_to(&own).ok()
}
