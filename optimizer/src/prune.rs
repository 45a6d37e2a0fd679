//! Drops the columns that nobody reads, across fragments.

use datafusion::logical_expr::Expr;
use foldhash::{HashMap, HashSet};
use tukwila_algebra::{Col, FragmentId, Rel};

use crate::exprs::names;
use crate::fragment::{Fragment, Role};

/// Narrows every fragment but those that are `fixed`. Readers come after what they read, so it goes backwards.
pub fn prune(fragments: &mut [Fragment], fixed: impl Fn(FragmentId) -> bool) {
    let mut wanted: HashMap<FragmentId, HashSet<Col>> = HashMap::default();
    for fragment in fragments.iter_mut().rev().filter(|fragment| !fixed(fragment.id)) {
        let mut columns = fragment.root.columns();
        if matches!(fragment.role, Role::Step | Role::Shared) {
            let read = [Some(fragment.id), fragment.rival].map(|id| wanted.get(&id?));
            columns.retain(|column| read.iter().flatten().any(|read| read.contains(column)));
        }
        fragment.root = narrowed(fragment.root.take(), &columns);
        for node in fragment.root.nodes() {
            for keys in node.keys() {
                wanted.entry(keys.from).or_default().insert(keys.column.clone());
            }
            if let Rel::Stored(stored) = node {
                wanted
                    .entry(stored.fragment)
                    .or_default()
                    .extend(stored.columns.iter().map(|(_, there)| there.clone()));
            }
        }
    }
}

/// `rel` giving exactly `columns`, and computing nothing else.
pub fn narrowed(mut rel: Rel, columns: &[Col]) -> Rel {
    if let Rel::Request(request) = &mut rel {
        *request.input = narrowed(request.input.take(), columns);
        return rel;
    }
    narrow(&mut rel, &columns.iter().map(|column| column.name().to_owned()).collect());
    rel.select(columns)
}

/// Afterwards `rel` gives the `wanted` among its columns, and few others.
fn narrow(rel: &mut Rel, wanted: &HashSet<String>) {
    let keep = |column: &Col| wanted.contains(column.name());
    match rel {
        Rel::Scan(scan) => scan.output.retain(keep),
        Rel::Project { columns, .. } => columns.retain(|(column, _)| keep(column)),
        Rel::Join(join) => join.output.retain(keep),
        Rel::Union { inputs, columns } => {
            for input in inputs {
                let kept = input.columns().into_iter().zip(&*columns).filter(|(_, column)| keep(column));
                *input = narrowed(input.take(), &kept.map(|(own, _)| own).collect::<Vec<_>>());
            }
            return columns.retain(keep);
        }
        Rel::Opaque(opaque) => {
            for input in &mut opaque.inputs {
                let columns = input.columns();
                *input = narrowed(input.take(), &columns);
            }
            return;
        }
        Rel::Request(_) => {
            let columns: Vec<Col> = rel.columns().into_iter().filter(keep).collect();
            *rel = narrowed(rel.take(), &columns);
            return;
        }
        Rel::Aggregate { .. } | Rel::Filter { .. } | Rel::Sort { .. } | Rel::Limit { .. } | Rel::Stored(_) => {}
    }

    let used = rel.exprs().into_iter().chain(rel.keys().iter().map(|keys| &keys.expr));
    let mut below: HashSet<String> = used.flat_map(|expr: &Expr| names(expr)).map(str::to_owned).collect();
    match rel {
        Rel::Scan(scan) => scan.reads.retain(|(column, _)| keep(column) || below.contains(column.name())),
        Rel::Stored(stored) => stored.columns.retain(|(column, _)| keep(column) || below.contains(column.name())),
        Rel::Project { .. } | Rel::Aggregate { .. } => {}
        _ => below.extend(wanted.iter().cloned()),
    }
    rel.inputs_mut().into_iter().for_each(|input| narrow(input, &below));

    // A projection that computes nothing hides a scan or a join from the passes that look for one.
    if let Rel::Project { input, columns } = rel
        && columns.iter().all(|(column, expr)| column.is(expr))
    {
        *rel = input.take();
    }
}
