//! The values that a scan's filters and keys allow in some columns. It may allow too many, never too few.

use datafusion::arrow::array::Array;
use datafusion::arrow::compute::cast;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;
use tukwila_algebra::{KeyFilter, Scan};

#[derive(Debug, Clone)]
pub struct Tuples {
    /// Positions in the table. The columns that are not here may have any value.
    pub columns: Vec<usize>,
    /// Distinct, and without NULL.
    pub rows: Vec<Vec<ScalarValue>>,
}

/// Each may become a request.
const MAX_TUPLES: usize = 5_000_000;

/// Finds the tuples of some columns in one scan.
pub struct Finder<'a> {
    pub scan: &'a Scan,
    pub columns: &'a [usize],
    /// Takes `cast(c as bigint) = 7` for `c = '7'`. That misses `'07'`, so it is only for columns that cannot be listed.
    pub through_casts: bool,
}

impl Finder<'_> {
    pub fn filters(&self) -> Result<Tuples> {
        self.scan.filters.iter().try_fold(Tuples::any(), |all, filter| all.and(self.filter(filter)?))
    }

    /// Sets of more than `most` keys are passed over.
    pub fn keys(&self, most: usize) -> Result<Tuples> {
        let bound =
            self.scan.keys.iter().filter(|key| {
                key.set.as_ref().is_some_and(|set| set.len() <= most) && self.column(&key.expr).is_some()
            });
        let by_fragment = bound.sorted_by_key(|key| key.from).chunk_by(|key| key.from);
        by_fragment.into_iter().try_fold(Tuples::any(), |all, (_, keys)| all.and(self.fragment(keys.collect())?))
    }

    /// The key sets of one fragment line up row by row.
    fn fragment(&self, keys: Vec<&KeyFilter>) -> Result<Tuples> {
        let (mut columns, mut values) = (vec![], vec![]);
        for (column, set) in
            keys.iter().filter_map(|key| self.column(&key.expr).zip(key.set.as_ref())).unique_by(|(column, _)| *column)
        {
            let arrays = if keys.len() == 1 { vec![set.values()?] } else { set.rows().to_vec() };
            let mut scalars = vec![];
            for array in arrays {
                let array = cast(&array, self.scan.table.description.schema.field(column).data_type())?;
                (0..array.len())
                    .try_for_each(|row| ScalarValue::try_from_array(&array, row).map(|value| scalars.push(value)))?;
            }
            columns.push(column);
            values.push(scalars);
        }
        let rows = (0..values.iter().map(Vec::len).min().unwrap_or(0))
            .map(|row| values.iter().map(|column| column[row].clone()).collect());
        Ok(Tuples::new(columns, rows))
    }

    fn filter(&self, filter: &Expr) -> Result<Tuples> {
        let tuples = match filter {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::And => return self.filter(left)?.and(self.filter(right)?),
                Operator::Or => return Ok(self.filter(left)?.or(self.filter(right)?)),
                Operator::Eq => self.among(left, &[right]).or_else(|| self.among(right, &[left])),
                _ => None,
            },
            Expr::InList(list) if !list.negated => self.among(&list.expr, &list.list.iter().collect_vec()),
            Expr::Not(flag) => self.among(flag, &[&Expr::Literal(false.into(), None)]),
            flag => self.among(flag, &[&Expr::Literal(true.into(), None)]),
        };
        Ok(tuples.unwrap_or_else(Tuples::any))
    }

    fn among(&self, expr: &Expr, values: &[&Expr]) -> Option<Tuples> {
        let column = self.column(expr)?;
        let data_type = self.scan.table.description.schema.field(column).data_type();
        let rows = values.iter().map(|value| Some(vec![value.as_literal()?.cast_to(data_type).ok()?]));
        Some(Tuples::new(vec![column], rows.collect::<Option<Vec<_>>>()?.into_iter()))
    }

    fn column(&self, expr: &Expr) -> Option<usize> {
        match expr {
            Expr::Column(column) => self.scan.position(&column.name).filter(|position| self.columns.contains(position)),
            Expr::Cast(cast) if self.through_casts => self.column(&cast.expr),
            _ => None,
        }
    }
}

impl Tuples {
    pub fn new(columns: Vec<usize>, rows: impl Iterator<Item = Vec<ScalarValue>>) -> Self {
        Self { columns, rows: rows.filter(|row| !row.iter().any(ScalarValue::is_null)).unique().collect() }
    }

    pub fn any() -> Self {
        Self { columns: vec![], rows: vec![vec![]] }
    }

    /// The natural join.
    pub fn and(self, other: Self) -> Result<Self> {
        let (shared, added): (Vec<usize>, Vec<usize>) =
            other.columns.iter().partition(|column| self.columns.contains(column));
        let matches = other.rows.iter().map(|row| (other.pick(row, &shared), other.pick(row, &added))).into_group_map();
        let joined = self.rows.iter().flat_map(|row| {
            matches.get(&self.pick(row, &shared)).into_iter().flatten().map(move |more| [&row[..], more].concat())
        });
        let rows = joined.take(MAX_TUPLES + 1).collect_vec();
        if rows.len() > MAX_TUPLES {
            return exec_err!("an API would be asked for more than {MAX_TUPLES} values");
        }
        Ok(Self { columns: [self.columns, added].concat(), rows })
    }

    fn or(self, other: Self) -> Self {
        let shared = self.columns.iter().copied().filter(|column| other.columns.contains(column)).collect_vec();
        let rows = [&self, &other].into_iter().flat_map(|side| side.rows.iter().map(|row| side.pick(row, &shared)));
        Self::new(shared.clone(), rows)
    }

    fn pick(&self, row: &[ScalarValue], columns: &[usize]) -> Vec<ScalarValue> {
        columns
            .iter()
            .filter_map(|column| self.columns.iter().position(|own| own == column))
            .map(|at| row[at].clone())
            .collect()
    }
}
