//! Sends work to the data: whole subtrees, filters, limits and keys.

use std::collections::BTreeSet;

use datafusion::logical_expr::Expr;
use tukwila_algebra::{ColumnStatistics, JoinKind, KeyFilter, Reading, Rel, Request, Scan, Table};

use crate::exprs::{cast_column, inline, is_widened_column, name, names, replace_columns, scalars_in};
use crate::knowledge::Knowledge;
use crate::prune::narrowed;

/// A table of the one database that holds everything under `rel`.
pub fn database_of(rel: &Rel) -> Option<&Table> {
    let first = rel.scans().next().filter(|scan| scan.table.source.reading() == Reading::Query)?;
    let is_there = |node: &Rel| match node {
        Rel::Scan(scan) => scan.table.source_id == first.table.source_id,
        node => !matches!(node, Rel::Stored(_) | Rel::Opaque(_)),
    };
    rel.nodes().all(is_there).then_some(&first.table)
}

pub fn request(rel: Rel) -> Rel {
    Rel::Request(Request { input: Box::new(rel), number: 0, estimated_rows: None })
}

/// Whether values from these private sources may go into a scan of `table`. A file's are applied on this machine.
pub fn may_see(table: &Table, private: &BTreeSet<usize>) -> bool {
    matches!(table.source.reading(), Reading::Columns | Reading::Whole)
        || private.iter().all(|source| *source == table.source_id)
}

impl Knowledge {
    /// Whether one database can compute all of `rel`.
    pub fn is_sendable(&self, rel: &Rel) -> bool {
        database_of(rel).is_some_and(|table| self.accepts(table, rel))
    }

    fn accepts(&self, table: &Table, rel: &Rel) -> bool {
        let mut scalars = rel.nodes().flat_map(Rel::exprs).flat_map(scalars_in);
        scalars.all(|scalar| may_see(table, &self.result(scalar).private)) && table.source.accepts(rel)
    }

    /// Not if the work is quicker here, or the reply much larger than its tables, as a many-to-many join's can be.
    pub fn is_worth_sending(&self, rel: &Rel) -> bool {
        const TOO_SMALL_TO_MATTER: f64 = 256e3;
        // A constant would come back once for every row.
        if matches!(rel, Rel::Project { columns, .. } if columns.iter().any(|(_, expr)| expr.as_literal().is_some())) {
            return false;
        }
        if self.is_quicker_here(rel) {
            return false;
        }
        if !rel.nodes().any(|node| matches!(node, Rel::Join(_))) {
            return true;
        }
        let tables = rel.nodes().filter(|node| matches!(node, Rel::Scan(_))).map(|scan| self.estimate(scan).bytes());
        self.estimate(rel).bytes() < TOO_SMALL_TO_MATTER + 3.0 * tables.sum::<f64>()
    }

    /// A request with the filters that the source takes, under those that it does not.
    pub fn send_scan(&self, mut scan: Scan) -> Rel {
        let (table, output) = (scan.table.clone(), scan.output.clone());
        if self.accepts(&table, &Rel::Scan(scan.clone())) {
            return request(Rel::Scan(scan));
        }
        let filters = std::mem::take(&mut scan.filters);
        let alone =
            |filter: &Expr| self.accepts(&table, &Rel::Scan(Scan { filters: vec![filter.clone()], ..scan.clone() }));
        let (sent, kept) = filters.into_iter().partition(alone);
        scan.filters = sent;
        scan.output = scan.reads.iter().map(|(column, _)| column.clone()).collect();
        narrowed(request(Rel::Scan(scan)).filter(kept), &output)
    }
}

/// Tells the scan under `rel` that this many rows are enough.
pub fn push_limit(rel: &mut Rel, rows: usize) {
    match rel {
        Rel::Project { input, .. } => push_limit(input, rows),
        Rel::Request(Request { input, .. }) => {
            if let Rel::Scan(scan) = input.as_ref() {
                let (table, limited) = (scan.table.clone(), Rel::Scan(Scan { limit: Some(rows), ..scan.clone() }));
                if table.source.accepts(&limited) {
                    **input = limited;
                }
            }
        }
        _ => {}
    }
}

/// Puts a key filter on every scan and stored result under `rel` where it removes only rows that it would remove above.
pub fn push_keys(rel: &mut Rel, filter: &KeyFilter, private: &BTreeSet<usize>) {
    let below = descend(rel, &filter.expr);
    if matches!(rel, Rel::Scan(scan) if !may_see(&scan.table, private)) {
        return;
    }
    if let Some(keys) = rel.keys_mut() {
        keys.push(filter.clone());
    }
    for (input, expr) in rel.inputs_mut().into_iter().zip(below) {
        if let Some(expr) = expr {
            push_keys(input, &KeyFilter { expr, ..filter.clone() }, private);
        }
    }
}

/// The table columns that keys for `expr` would arrive at; `None` for a stored result.
pub fn key_targets<'a>(rel: &'a Rel, expr: &Expr) -> Vec<Option<(&'a Table, &'a ColumnStatistics)>> {
    match rel {
        Rel::Scan(scan) => {
            let position = cast_column(expr).and_then(|name| scan.position(name));
            position.map(|at| Some((scan.table.as_ref(), &scan.table.description.columns[at]))).into_iter().collect()
        }
        Rel::Stored(_) => vec![None],
        _ => {
            let below = rel.inputs().into_iter().zip(descend(rel, expr));
            below.filter_map(|(input, expr)| Some(key_targets(input, &expr?))).flatten().collect()
        }
    }
}

/// For each input of `rel`, what stands for `expr` there, if rows may be dropped by it there.
pub fn descend(rel: &Rel, expr: &Expr) -> Vec<Option<Expr>> {
    // Lower down it meets rows that it would not have met here, so it must not be able to fail.
    let safe = |expr: Expr, input: &Rel| is_widened_column(&expr, &input.columns()).then_some(expr);
    match rel {
        Rel::Filter { .. } | Rel::Sort { fetch: None, .. } | Rel::Request(_) => vec![Some(expr.clone())],
        Rel::Project { input, columns } | Rel::Aggregate { input, groups: columns, .. } => {
            let defined = names(expr).iter().all(|name| columns.iter().any(|(column, _)| column.name() == *name));
            vec![safe(inline(expr.clone(), columns), input).filter(|_| defined)]
        }
        Rel::Union { inputs, columns } => {
            let at = columns.iter().position(|column| cast_column(expr) == Some(column.name()));
            let renamed =
                |input: &Rel| safe(replace_columns(expr.clone(), |_| Some(input.columns()[at?].expr())), input);
            inputs.iter().map(renamed).collect()
        }
        Rel::Join(join) => {
            let across = |from: usize, to: &Rel| {
                let pairs = join.on.iter().map(|(left, right)| [left, right]);
                let partner = pairs
                    .into_iter()
                    .find(|pair| name(pair[from]).is_some() && name(pair[from]) == cast_column(expr))?[1 - from];
                safe(replace_columns(expr.clone(), |_| Some(partner.clone())), to)
            };
            let (left, right) = (safe(expr.clone(), &join.left), safe(expr.clone(), &join.right));
            match join.kind {
                JoinKind::Inner => {
                    vec![left.or_else(|| across(1, &join.left)), right.or_else(|| across(0, &join.right))]
                }
                JoinKind::Left | JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => {
                    vec![left, across(0, &join.right)]
                }
                JoinKind::NotIn => vec![left],
                JoinKind::Full => vec![],
            }
        }
        _ => vec![],
    }
}
