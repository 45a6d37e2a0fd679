//! A plan as `EXPLAIN` prints it.

use std::fmt::{self, Display, Formatter};

use datafusion::logical_expr::Expr;
use itertools::Itertools;
use tukwila_algebra::{Col, JoinKind, KeyFilter, Reading, Rel, Side, Table};

use crate::fragment::{Fragment, Role};
use crate::planner::SearchState;

impl Display for Fragment {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(saved) = &self.saved {
            writeln!(f, "{} (saved, {} rows)", self.id, saved.contents.rows)?;
            let mut tree = String::new();
            node(&saved.skipped, 0, &mut tree);
            return tree.lines().try_for_each(|line| writeln!(f, "  skipped: {line}"));
        }
        let role = match self.role {
            Role::Output => "output, ",
            Role::Shared if self.wager.is_some() => "wager, ",
            Role::Shared => "shared, ",
            Role::Scalar => "scalar, ",
            Role::Step => "",
        };
        write!(f, "{} ({role}~{:.0} rows)", self.id, self.estimated_rows)?;
        let inputs = self.inputs().sorted().dedup().join(", ");
        if !inputs.is_empty() {
            write!(f, " after {inputs}")?;
        }
        if let Some(rival) = self.rival {
            write!(f, ", or else {rival}")?;
        }
        writeln!(f, "{}", if self.provisional { ", to be planned again" } else { "" })?;
        let mut tree = String::new();
        node(&self.root, 1, &mut tree);
        f.write_str(&tree)?;
        self.rules.iter().try_for_each(|rule| writeln!(f, "  {rule}"))
    }
}

/// A line for each size that the plan's estimates start from. The others are worked out from these.
pub fn origins(fragments: &[Fragment], kept: &SearchState, origin: impl Fn(&Table) -> String) -> String {
    let mut lines = vec![];
    for scan in fragments.iter().flat_map(|fragment| fragment.root.scans()) {
        let (name, table) = (&scan.table.name, kept.knowledge.table(scan));
        lines.push(format!("{name}: ~{:.0} rows, {}", table.rows, origin(&scan.table)));
        let statistics = |name: &str| Some(&scan.table.description.columns[scan.position(name)?]);
        let mut tested = scan.filters.iter().flat_map(crate::exprs::names).filter_map(statistics);
        let (rows, how) = match kept.knowledge.passed.get(&scan.filters) {
            _ if scan.filters.is_empty() => continue,
            Some(rows) => (*rows, "observed in an earlier query"),
            None if tested.any(|column| column.distinct.is_some() || column.range.is_some()) => {
                (table.filter(&scan.filters).rows, "from the statistics of its columns")
            }
            None => (table.filter(&scan.filters).rows, "a guess"),
        };
        lines.push(format!("{name}{}: ~{rows:.0} rows, {how}", conditions(" where ", scan.filters.iter().map(expr))));
    }
    for Fragment { id, estimated_rows, saved, .. } in fragments {
        match saved {
            Some(_) => lines.push(format!("{id}: {estimated_rows:.0} rows, counted when they were saved")),
            None if kept.recall.learned.contains(id) => {
                lines.push(format!("{id}: ~{estimated_rows:.0} rows, observed in an earlier query"))
            }
            None => {}
        }
    }
    let lines = lines.iter().unique().map(|line| format!("  {line}\n")).join("");
    if lines.is_empty() { lines } else { format!("estimates\n{lines}") }
}

fn node(rel: &Rel, depth: usize, out: &mut String) {
    let line = match rel {
        Rel::Request(request) => {
            let source = &request.table().source;
            let mut line = format!("scan{} of {}: {}", request.number, source.name(), source.explain(&request.input));
            // A database's filters and keys are in its SQL.
            if let Rel::Scan(scan) = request.input.as_ref()
                && source.reading() != Reading::Query
            {
                line += &format!(" [{}]", scan.output.iter().map(Col::label).join(", "));
                line += &conditions(" where ", scan.filters.iter().map(expr).chain(scan.keys.iter().map(keys)));
            }
            line
        }
        Rel::Scan(scan) => {
            format!("table {}{}", scan.table.name, conditions(" where ", scan.filters.iter().map(expr)))
        }
        Rel::Stored(stored) => {
            format!("read {}{}", stored.fragment, conditions(" where ", stored.keys.iter().map(keys)))
        }
        Rel::Filter { predicates, .. } => conditions("filter ", predicates.iter().map(expr)),
        Rel::Project { columns, .. } => format!("project {}", definitions(columns)),
        Rel::Join(join) => {
            let kind = match join.kind {
                JoinKind::Inner => "inner",
                JoinKind::Left => "left",
                JoinKind::Full => "full",
                JoinKind::Semi => "semi",
                JoinKind::Anti => "anti",
                JoinKind::NotIn => "not in",
                JoinKind::Mark(_) => "mark",
            };
            let build = match join.build {
                Some(Side::Left) => "builds the first",
                Some(Side::Right) => "builds the second",
                None => "double pipelined",
            };
            let equal = if join.null_equal { "is not distinct from" } else { "=" };
            let on = join.on.iter().map(|(left, right)| format!("{} {equal} {}", expr(left), expr(right)));
            let on = conditions(" on ", on.chain(join.residual.iter().map(expr)));
            match join.number {
                0 => format!("join {kind}{on}"),
                number => format!("join{number} {kind}{on} ({build}, ~{:.0} rows)", join.estimated_rows.unwrap_or(0.0)),
            }
        }
        Rel::Aggregate { groups, aggregates, .. } if aggregates.is_empty() => {
            format!("distinct {}", definitions(groups))
        }
        Rel::Aggregate { groups, aggregates, .. } if groups.is_empty() => {
            format!("aggregate {}", definitions(aggregates))
        }
        Rel::Aggregate { groups, aggregates, .. } => {
            format!("aggregate {} by {}", definitions(aggregates), definitions(groups))
        }
        Rel::Sort { order, fetch, .. } => {
            let order = order.iter().map(|key| expr(&key.expr) + if key.asc { "" } else { " desc" }).join(", ");
            format!("sort by {order}{}", fetch.map(|rows| format!(", first {rows}")).unwrap_or_default())
        }
        Rel::Limit { skip, fetch, .. } => {
            format!("limit {} offset {skip}", fetch.map_or("all".into(), |rows| rows.to_string()))
        }
        Rel::Union { .. } if rel.is_empty() => "no rows".into(),
        Rel::Union { .. } => "union all".into(),
        Rel::Opaque(opaque) => opaque.plan.display().to_string(),
    };
    out.push_str(&format!("{:indent$}{line}\n", "", indent = 2 * depth));
    if !matches!(rel, Rel::Request(_)) {
        rel.inputs().into_iter().for_each(|input| node(input, depth + 1, out));
    }
}

fn conditions(prefix: &str, mut conditions: impl Iterator<Item = String>) -> String {
    let all = conditions.join(" and ");
    if all.is_empty() { all } else { format!("{prefix}{all}") }
}

fn definitions(columns: &[(Col, Expr)]) -> String {
    columns.iter().map(|(column, value)| if column.is(value) { column.label().into() } else { expr(value) }).join(", ")
}

fn keys(filter: &KeyFilter) -> String {
    format!("{} in <keys of {}>", expr(&filter.expr), filter.from)
}

/// With columns under the names that the user gave them.
fn expr(expr: &Expr) -> String {
    let label = |name: &str| Some(Expr::Column(datafusion::common::Column::new_unqualified(name.rsplit_once('#')?.0)));
    crate::exprs::replace_columns(expr.clone(), label).human_display().to_string()
}
