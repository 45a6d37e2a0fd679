//! ROLLUP, CUBE and GROUPING SETS as plain aggregates. The rows are grouped once, by all the keys, which a database can do
//! itself; each set is then made from the smallest finer one.

use std::cmp::Reverse;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{self as df, Expr, GroupingSet, lit};
use itertools::Itertools;
use tukwila_algebra::{Col, Namer, Rel, Stored};

use crate::exprs::{replace_columns, type_of};
use crate::fragment::{Fragment, Role, unplanned};
use crate::split::{Definitions, Split, has_parts};

/// Which of the keys a set groups by.
pub type Set = Vec<bool>;

/// Each costs a fragment or an operator. Beyond a CUBE of six keys they are left to DataFusion.
const MOST_SETS: usize = 64;

/// `None` if the sets cannot be made from each other.
pub fn of(aggregate: &df::Aggregate, sets: &GroupingSet) -> Option<Vec<Set>> {
    let keys = sets.distinct_expr();
    let count = keys.len();
    let sets: Vec<Set> = match sets {
        GroupingSet::Rollup(_) => (0..=count).map(|end| (0..count).map(|key| key < end).collect()).collect(),
        GroupingSet::Cube(_) => {
            vec![[true, false]; count].into_iter().multi_cartesian_product().take(MOST_SETS + 1).collect()
        }
        GroupingSet::GroupingSets(sets) => {
            sets.iter().map(|set| keys.iter().map(|key| set.contains(key)).collect()).collect()
        }
    };
    let mut results = aggregate.aggr_expr.iter().rev().zip(aggregate.schema.fields().iter().rev());
    let splits = results.all(|(call, field)| has_parts(&call.clone().unalias_nested().data, field.data_type()));
    (splits && (1..=MOST_SETS).contains(&sets.len()) && count < 64 && keys.iter().all_unique()).then_some(sets)
}

pub struct Cascade<'a> {
    pub namer: &'a mut Namer,
    pub fragments: &'a mut Vec<Fragment>,
}

/// The rows grouped by one set: its keys, then a column for each partial aggregate.
struct Level {
    set: Set,
    rel: Rel,
}

impl Cascade<'_> {
    /// `output` has the keys, the number from which GROUPING is computed, and the aggregates.
    pub fn run(
        &mut self,
        input: Rel,
        keys: Definitions,
        mut aggregates: Definitions,
        sets: Vec<Set>,
        output: &[Col],
    ) -> Result<Rel> {
        let wanted = aggregates.len();
        if wanted == 0 {
            // The empty set needs one to give its row.
            aggregates.push((self.namer.column("count", DataType::Int64), count(lit(1i64))));
        }
        let Some(split) = Split::new(&aggregates, |_| true, &input.columns(), self.namer)? else {
            return internal_err!("an aggregate of grouping sets has no parts");
        };
        let groups = keys.iter().map(|(column, expr)| (self.namer.like(column), expr.clone())).collect();
        let finest = Rel::Aggregate { input: Box::new(input), groups, aggregates: split.partial.clone() };
        let mut levels = vec![Level { set: vec![true; keys.len()], rel: finest }];
        for set in sets.iter().unique().filter(|set| size(set) < keys.len()).sorted_by_key(|set| Reverse(size(set))) {
            let covers = |level: &&mut Level| level.set.iter().zip(set).all(|(finer, own)| finer >= own);
            let finer = levels.iter_mut().rfind(covers).expect("the first has all keys");
            let rel = self.coarsen(finer, set, &split)?;
            levels.push(Level { set: set.clone(), rel });
        }

        let mut inputs = vec![];
        for (at, set) in sets.iter().enumerate() {
            let level = levels.iter_mut().find(|level| level.set == *set).expect("each set has a level");
            let is_repeated = sets.iter().filter(|other| *other == set).count() > 1;
            let is_last_use = !is_repeated && !matches!(level.rel, Rel::Stored(_));
            let input = if is_last_use { level.rel.take() } else { self.read(level) };
            let own = input.columns();
            let (mut present, totals) = (own.iter(), &own[size(set)..]);
            let key = |(is_in, (column, _)): (&bool, &(Col, Expr))| match is_in {
                true => Ok(present.next().expect("it has each key of its set").expr()),
                false => ScalarValue::try_from(column.data_type()).map(lit),
            };
            let mut exprs: Vec<Expr> = set.iter().zip(&keys).map(key).try_collect()?;
            // A bit for each key that is left out, below the number of equal sets before it.
            let repeats = sets[..at].iter().filter(|other| *other == set).count() as u64;
            let number = set.iter().fold(repeats, |number, is_in| number << 1 | u64::from(!is_in));
            exprs.push(lit(ScalarValue::from(number).cast_to(output[keys.len()].data_type())?));
            exprs.extend(split.results[..wanted].iter().map(|(_, result)| over(result, &split.total, totals)));
            let columns = output.iter().map(|column| self.namer.like(column)).zip(exprs).collect();
            inputs.push(Rel::Project { input: Box::new(input), columns });
        }
        Ok(Rel::Union { inputs, columns: output.to_vec() })
    }

    fn coarsen(&mut self, finer: &mut Level, set: &Set, split: &Split) -> Result<Rel> {
        let input = self.read(finer);
        let own = input.columns();
        let kept = finer.set.iter().zip(set).filter(|(is_in, _)| **is_in).zip(&own).filter(|((_, stays), _)| **stays);
        let groups = kept.map(|(_, column)| (self.namer.like(column), column.expr())).collect();
        let mut aggregates = vec![];
        for (column, total) in &split.total {
            let total = over(total, &split.partial, &own[size(&finer.set)..]);
            aggregates.push((self.namer.column(column.label(), type_of(&total, &own)?), total));
        }
        Ok(Rel::Aggregate { input: Box::new(input), groups, aggregates })
    }

    /// One more read of a level, which becomes a fragment with the first.
    fn read(&mut self, level: &mut Level) -> Rel {
        if !matches!(level.rel, Rel::Stored(_)) {
            let fragment = unplanned(self.fragments.len());
            let columns = level.rel.columns().into_iter().map(|column| (column.clone(), column)).collect();
            let root = std::mem::replace(&mut level.rel, Rel::Stored(Stored { fragment, columns, keys: vec![] }));
            self.fragments.push(Fragment::new(fragment, root, Role::Shared));
        }
        let mut read = level.rel.clone();
        if let Rel::Stored(stored) = &mut read {
            stored.columns.iter_mut().for_each(|(here, _)| *here = self.namer.like(here));
        }
        read
    }
}

fn size(set: &Set) -> usize {
    set.iter().filter(|is_in| **is_in).count()
}

/// `expr`, which is over the columns of `defined`, over those that stand in their places.
fn over(expr: &Expr, defined: &Definitions, places: &[Col]) -> Expr {
    replace_columns(expr.clone(), |name| Some(places[defined.iter().position(|(it, _)| it.name() == name)?].expr()))
}
