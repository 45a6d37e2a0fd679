//! Keys of several columns that come from one fragment. Each column's own filter lets every combination through, so
//! where those are many more than the keys, the keys also go as tuples.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{and, cast, concat, filter_record_batch, is_not_null};
use itertools::Itertools;
use tukwila_algebra::{KeyFilter, KeySet, Scan};

use super::keys::{SHOWN_KEYS, statistics};
use super::literal::spell_all;
use super::{Form, Purpose, Scope, Writer};

/// The rows that are expected without the tuples, for each tuple, from which they are sent. Columns that go together
/// make the estimate far too high, and the tuples then cost a tenth of the reply at most.
const ROWS_PER_TUPLE: f64 = 10.0;
/// Beyond this many rows, finding the distinct tuples takes longer than it is likely to save.
const MOST_ROWS: usize = 1 << 20;

impl Writer<'_> {
    pub(super) fn tuples(&self, scan: &Scan, scope: Scope) -> Vec<String> {
        let bound = scan.keys.iter().filter_map(|keys| Some((keys, keys.set.as_deref()?)));
        let by_fragment = bound.sorted_by_key(|(keys, _)| keys.from).chunk_by(|(keys, _)| keys.from);
        by_fragment
            .into_iter()
            .filter_map(|(_, columns)| self.tuple_list(&columns.collect_vec(), scan, scope))
            .collect()
    }

    fn tuple_list(&self, columns: &[(&KeyFilter, &KeySet)], scan: &Scan, scope: Scope) -> Option<String> {
        let share = |(keys, set): &(&KeyFilter, &KeySet)| {
            Some((set.len() as f64 / statistics(&keys.expr, scan)?.distinct?).min(1.0))
        };
        let rows = scan.table.description.rows.unwrap_or(f64::MAX) * columns.iter().filter_map(share).product::<f64>();
        let combinations: f64 = columns.iter().map(|(_, set)| set.len() as f64).product();
        let pays = |tuples: usize| (ROWS_PER_TUPLE * tuples as f64) < rows && (2.0 * tuples as f64) < combinations;
        let given: usize = columns[0].1.rows().iter().map(|rows| rows.len()).sum();
        if self.purpose == Purpose::Accept || given > MOST_ROWS || !pays(columns.iter().map(|c| c.1.len()).max()?) {
            return None;
        }

        let (mut terms, mut arrays) = (vec![], vec![]);
        for (keys, set) in columns {
            let (_, term) = self.uncast(&keys.expr, scope)?;
            let values = concat(&set.rows().iter().map(AsRef::as_ref).collect_vec()).ok()?;
            arrays.push(("", cast(&values, &term.data_type).ok()?));
            terms.push((if term.form == Form::Loose { term.sql.clone() } else { self.exact(&term)? }, term.data_type));
        }
        let tuples = distinct(arrays).filter(|tuples| pays(tuples.len()))?;
        if tuples.is_empty() {
            return Some("FALSE".to_owned());
        }
        let list = self.within_room(self.dialect.among_tuples(&terms, &tuples)?)?;
        Some(match self.purpose {
            Purpose::Show if tuples.len() > SHOWN_KEYS => {
                format!("(({}) IN <{} tuples>)", terms.iter().map(|(sql, _)| sql).join(", "), tuples.len())
            }
            _ => list,
        })
    }
}

/// The rows without a NULL, spelled.
fn distinct(columns: Vec<(&str, ArrayRef)>) -> Option<Vec<Vec<String>>> {
    let all = RecordBatch::try_from_iter(columns).ok()?;
    let valid = all.columns().iter().map(|column| is_not_null(column)).reduce(|a, b| and(&a?, &b?))?.ok()?;
    let whole = filter_record_batch(&all, &valid).ok()?;
    let mut columns: Vec<_> = whole.columns().iter().map(spell_all).collect::<Option<_>>()?;
    let tuple = |row| columns.iter_mut().map(|column: &mut Vec<String>| std::mem::take(&mut column[row])).collect_vec();
    Some((0..whole.num_rows()).map(tuple).sorted_unstable().dedup().collect())
}
