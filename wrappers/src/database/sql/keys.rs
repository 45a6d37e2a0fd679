//! Key filters. One may let other rows through or be left out, so each is written in its cheapest form.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::{cast, filter, is_not_null};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::Expr;
use tukwila_algebra::{ColumnStatistics, KeyFilter, Scan};

use super::arithmetic::widens;
use super::literal::{Family, number, spell_all};
use super::{Form, Purpose, Scope, Term, Writer};

/// Longer lists are shown by their size alone.
pub(super) const SHOWN_KEYS: usize = 200;
/// Integers that fill this share of their range are sent as the range.
const DENSE: f64 = 0.9;
/// For up to this many keys, a list costs the database less than a millisecond to read and plan.
const FEW_KEYS: usize = 1000;
/// Where the keys pick more than this share of a table, reading it all is faster than its index: measured on
/// PostgreSQL with a million rows in memory.
const INDEX_SHARE: f64 = 0.07;

/// Whether the keys pick so few rows of the scan that an index is the way to find them.
pub fn is_served_by_index(keys: &KeyFilter, scan: &Scan) -> bool {
    statistics(&keys.expr, scan).zip(keys.set.as_ref()).is_some_and(|(column, set)| {
        let distinct = column.distinct.or(scan.table.description.rows);
        column.indexed && distinct.is_none_or(|distinct| (set.len() as f64) < INDEX_SHARE * distinct)
    })
}

/// Whether the keys are best sent one by one, rather than as a range or a bitmap.
pub fn is_listed(keys: &KeyFilter, scan: &Scan) -> bool {
    let Some(set) = &keys.set else { return false };
    let Some(bounds) = set.bounds().filter(|_| keys.column.data_type().is_signed_integer()) else { return true };
    !is_dense(set.len(), bounds) && (is_served_by_index(keys, scan) || !suits_bitmap(set.len(), bounds))
}

/// Of the column that `expr` is, or is a cast of.
pub(super) fn statistics<'s>(expr: &Expr, scan: &'s Scan) -> Option<&'s ColumnStatistics> {
    match expr {
        Expr::Column(column) => Some(&scan.table.description.columns[scan.position(&column.name)?]),
        Expr::Cast(cast) => statistics(&cast.expr, scan),
        _ => None,
    }
}

fn is_dense(count: usize, (least, greatest): (i64, i64)) -> bool {
    count as f64 > DENSE * (greatest.abs_diff(least) as f64 + 1.0)
}

/// Written out, six bits take a character, and a key about eight.
fn suits_bitmap(count: usize, (least, greatest): (i64, i64)) -> bool {
    let span = greatest.abs_diff(least);
    span < 1 << 30 && span / 6 < 8 * count as u64
}

impl Writer<'_> {
    pub(super) fn keys(&self, keys: &KeyFilter, scan: &Scan, scope: Scope) -> Option<String> {
        (self.purpose != Purpose::Accept).then_some(())?;
        let (expr, mut term) = self.uncast(&keys.expr, scope)?;
        // The keys are read as the database's type for the term, which must then be wide enough.
        if !matches!(expr, Expr::Column(_)) && term.family()? == Family::Integer {
            term.sql = self.dialect.operand(&self.exact(&term)?, &DataType::Int64)?;
        }
        (term.form != Form::Opaque).then_some(())?;
        let Some(set) = &keys.set else {
            return (self.purpose == Purpose::Show).then(|| format!("({} IN <keys of {}>)", term.sql, keys.from));
        };

        // A key that does not fit the narrower type matches nothing.
        let values = cast(&set.values().ok()?, &term.data_type).ok()?;
        let values = filter(&values, &is_not_null(&values).ok()?).ok()?;
        if values.is_empty() {
            return Some("FALSE".to_owned());
        }
        if !term.data_type.is_signed_integer() {
            return self.key_list(&term, &values);
        }
        let integers = cast(&values, &DataType::Int64).ok()?;
        let integers = integers.as_primitive::<Int64Type>().values();
        let (least, greatest) = (*integers.first()?, *integers.last()?);
        let range =
            format!("({} BETWEEN {} AND {})", term.sql, number(&least.to_string()), number(&greatest.to_string()));
        if is_dense(integers.len(), (least, greatest)) {
            return Some(range);
        }
        let by_index = is_served_by_index(keys, scan);
        let bitmap =
            (!by_index && integers.len() > FEW_KEYS).then(|| self.key_bitmap(&term, integers, &range)).flatten();
        let list = || self.listed(&term.sql, &term, integers.len(), &mut integers.iter().map(i64::to_string));
        Some(bitmap.or_else(list).unwrap_or(range))
    }

    /// What lies under the widening casts, which would keep the database from its index.
    pub(super) fn uncast<'e>(&self, expr: &'e Expr, scope: Scope) -> Option<(&'e Expr, Term)> {
        if let Expr::Cast(cast) = expr
            && widens(&self.term(&cast.expr, scope)?.data_type, cast.field.data_type())
        {
            return self.uncast(&cast.expr, scope);
        }
        Some((expr, self.term(expr, scope)?))
    }

    fn key_list(&self, term: &Term, values: &ArrayRef) -> Option<String> {
        let spelled = spell_all(values)?;
        let as_it_is = spelled.iter().all(|key| term.form.admits(key));
        let sql = if as_it_is { term.sql.clone() } else { self.exact(term)? };
        self.listed(&sql, term, spelled.len(), &mut spelled.into_iter())
    }

    fn listed(&self, sql: &str, term: &Term, count: usize, keys: &mut dyn Iterator<Item = String>) -> Option<String> {
        let list = self.within_room(self.dialect.among(sql, &term.data_type, keys)?)?;
        Some(if self.purpose == Purpose::Show && count > SHOWN_KEYS {
            format!("({sql} IN <{count} keys>)")
        } else {
            list
        })
    }

    /// A bit for each integer in the range, where that is shorter than the list. It needs no planning, and no hash table.
    fn key_bitmap(&self, term: &Term, keys: &[i64], range: &str) -> Option<String> {
        let (least, greatest) = Some((*keys.first()?, *keys.last()?)).filter(|ends| suits_bitmap(keys.len(), *ends))?;
        let mut bits = vec![0u8; greatest.abs_diff(least) as usize / 8 + 1];
        keys.iter().map(|key| key.abs_diff(least) as usize).for_each(|bit| bits[bit / 8] |= 1 << (bit % 8));
        let test = self.within_room(self.dialect.in_bitmap(&term.sql, least, &bits)?)?;
        Some(match self.purpose {
            Purpose::Show => format!("({} IN <{} keys, as a bitmap>)", term.sql, keys.len()),
            _ => format!("(CASE WHEN {range} THEN {test} ELSE FALSE END)"),
        })
    }

    pub(super) fn within_room(&self, sql: String) -> Option<String> {
        self.room.set(self.room.get().checked_sub(sql.len())?);
        Some(sql)
    }
}
