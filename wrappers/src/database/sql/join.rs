//! Joins. Those that only test for a match are written with EXISTS, which databases plan as joins again.

use datafusion::arrow::datatypes::DataType;
use tukwila_algebra::{Join, JoinKind, Rel};

use super::select::{Select, Stage, name, pick};
use super::{Term, Writer};

impl Writer<'_> {
    pub(super) fn join(&self, join: &Join) -> Option<Select> {
        let side = |rel| {
            let select = self.rows(rel)?;
            // No clause of a full join can hold a filter of one side.
            Some(if join.kind == JoinKind::Full && !select.conditions.is_empty() { self.nest(select) } else { select })
        };
        let (mut left, mut right) = (side(&join.left)?, side(&join.right)?);
        let keys = join.on.iter().map(|(l, r)| self.term(l, &left.columns).zip(self.term(r, &right.columns)));
        let keys: Vec<(Term, Term)> = keys.collect::<Option<_>>()?;
        // Databases cannot hash on an equality that lets NULLs match, and would compare every pair of rows.
        if join.null_equal && keys.iter().any(|(l, r)| l.nullable && r.nullable) {
            return None;
        }
        let equal: Vec<String> = keys.iter().map(|(l, r)| self.equal(l, &[r])).collect::<Option<_>>()?;
        let residual = self.conditions(&join.residual, &[&left.columns[..], &right.columns].concat())?;
        let mut matches = [&equal[..], &residual].concat();

        match &join.kind {
            JoinKind::Semi => left.conditions.push(self.exists(&right, &matches)),
            JoinKind::Anti => left.conditions.push(format!("NOT {}", self.exists(&right, &matches))),
            JoinKind::Mark(mark) => {
                let found = Term::of(format!("({})", self.exists(&right, &matches)), DataType::Boolean, &[]);
                left.columns.push(name(mark, found));
                left.stage = Stage::Computed;
            }
            JoinKind::NotIn => {
                let ([(key, listed)], [equal]) = (&keys[..], &equal[..]) else { return None };
                for test in not_in(key, listed, equal, &join.right) {
                    left.conditions.push(format!("NOT {}", self.exists(&right, &[&[test][..], &residual].concat())));
                }
            }
            JoinKind::Inner => {
                left.conditions.append(&mut right.conditions);
                attach(&mut left, "JOIN", right, &matches);
            }
            JoinKind::Left => {
                matches.append(&mut right.conditions);
                right.columns.iter_mut().for_each(|(_, term)| term.nullable = true);
                attach(&mut left, "LEFT JOIN", right, &matches);
            }
            JoinKind::Full => {
                let hashable = keys.iter().any(|(l, r)| !l.is_constant() && !r.is_constant());
                (self.dialect.has_full_join() && hashable).then_some(())?;
                attach(&mut left, "FULL JOIN", right, &matches);
                left.columns.iter_mut().for_each(|(_, term)| term.nullable = true);
            }
        }
        left.columns = pick(&left.columns, &join.output)?;
        Some(left)
    }

    fn exists(&self, select: &Select, matches: &[String]) -> String {
        let mut select = select.clone();
        select.conditions.extend_from_slice(matches);
        format!("EXISTS ({})", self.text(&select, &[]))
    }
}

fn attach(left: &mut Select, keyword: &str, right: Select, matches: &[String]) {
    let table = if right.joined { format!("({})", right.from) } else { right.from };
    let on = if matches.is_empty() { "TRUE".to_owned() } else { matches.join(" AND ") };
    left.from = format!("{} {keyword} {table} ON {on}", left.from);
    left.joined = true;
    left.columns.extend(right.columns);
}

/// The tests that no row of the list may pass. Kept apart they can each be hashed or run once, but the list is then
/// written several times: it must give the same rows each time, and not multiply within itself.
fn not_in(key: &Term, listed: &Term, equal: &str, list: &Rel) -> Vec<String> {
    let once_only = list.nodes().any(|node| match node {
        Rel::Scan(scan) => scan.limit.is_some(),
        Rel::Join(join) => join.kind == JoinKind::NotIn,
        node => matches!(node, Rel::Limit { .. } | Rel::Sort { .. }),
    });
    let nulls = [listed, key].into_iter().filter(|term| term.nullable).map(|term| format!("({} IS NULL)", term.sql));
    let tests: Vec<_> = [equal.to_owned()].into_iter().chain(nulls).collect();
    if once_only { vec![format!("({})", tests.join(" OR "))] } else { tests }
}
