//! Turns a scan's filters and keys into the listings to ask for. Whatever comes back is checked again here.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;
use serde_json::Value;
use tukwila_algebra::Scan;

use super::request::Request;
use super::table::Table;
use super::tuples::{Finder, Tuples};
use crate::Error;
use crate::catalog::{Comparison, Encoding, Lookup};

/// A column whose values the service takes.
#[derive(Debug, Clone)]
pub struct Input {
    pub column: usize,
    pub lookup: Lookup,
    pub in_path: bool,
    /// From the endpoint's `params`. Only a filter replaces it: keys must never change an answer.
    pub default: Option<ScalarValue>,
}

/// The rows that have one of these values in each of these inputs. No row is in two listings of a scan.
#[derive(Debug, Clone, Default)]
pub struct Listing {
    pub request: Request,
    pub values: Vec<(Input, Vec<ScalarValue>)>,
}

/// What listing a table of unknown length is taken to cost, against lookups.
const UNKNOWN_PAGES: usize = 1000;

pub fn listings(table: &Table, scan: &Scan) -> Result<Vec<Listing>> {
    let (required, optional): (Vec<&Input>, Vec<&Input>) = table.inputs.iter().partition(|input| input.lookup.required);
    let mut listings = vec![Listing::default()];
    let pages = table.pages.unwrap_or(UNKNOWN_PAGES);
    if !required.is_empty() {
        listings = batches(required_tuples(table, scan, &required)?, &table.inputs);
    }
    let mut choices = vec![];
    for input in optional.into_iter().filter(|input| input.lookup.param.is_some()) {
        let columns = [input.column];
        let finder = Finder { scan, columns: &columns, through_casts: false };
        let most = pages.saturating_mul(input.lookup.max_values);
        let tuples = finder.filters()?.and(if input.default.is_none() { finder.keys(most)? } else { Tuples::any() })?;
        choices.extend((!tuples.columns.is_empty()).then(|| (input, batches(tuples, &table.inputs))));
    }
    let mut narrowed = !required.is_empty();
    for (input, batches) in choices.into_iter().sorted_by_key(|(_, batches)| batches.len()) {
        // A table that came whole with its description needs no more requests.
        let pays = if narrowed { batches.len() <= 1 } else { batches.len() < pages };
        if pays || input.default.is_some() {
            let both = |(one, other): (&Listing, &Listing)| [&one.values[..], &other.values].concat();
            listings = listings.iter().cartesian_product(&batches).map(both).map(Listing::of).collect();
            narrowed = true;
        }
    }
    for (param, value) in table.inputs.iter().flat_map(|input| bounds(input, scan)) {
        if narrowed || pages > 1 || table.resource.endpoint.params.iter().any(|(name, _)| *name == param) {
            listings.iter_mut().for_each(|listing| listing.request.params.push((param.clone(), value.clone())));
        }
    }
    Ok(listings)
}

fn required_tuples(table: &Table, scan: &Scan, inputs: &[&Input]) -> Result<Tuples> {
    let columns =
        |keep: fn(&Input) -> bool| inputs.iter().filter(|input| keep(input)).map(|input| input.column).collect_vec();
    let filters = Finder { scan, columns: &columns(|_| true), through_casts: true }.filters()?;
    let keys =
        Finder { scan, columns: &columns(|input| input.default.is_none()), through_casts: true }.keys(usize::MAX)?;
    let mut tuples = filters.and(keys)?;
    for input in inputs {
        match &input.default {
            _ if tuples.columns.contains(&input.column) => {}
            Some(default) => {
                tuples = tuples.and(Tuples { columns: vec![input.column], rows: vec![vec![default.clone()]] })?
            }
            None => {
                let cause = format!(
                    "it cannot be listed without `{0}`: add `where {0} = …`, or join on it",
                    input.lookup.column
                );
                return Err(Error::Data { place: table.resource.name.clone(), cause }.into());
            }
        }
    }
    Ok(tuples)
}

/// One listing a tuple, except that the values of one column are asked for together where the service allows it.
fn batches(tuples: Tuples, inputs: &[Input]) -> Vec<Listing> {
    let inputs =
        tuples.columns.iter().filter_map(|column| inputs.iter().find(|input| input.column == *column)).collect_vec();
    let Some(batched) = inputs.iter().position_max_by_key(|input| input.lookup.max_values) else { return vec![] };
    let text = |value: &ScalarValue| value.try_as_str().flatten().map(str::to_owned);
    let has_no_url =
        |(input, value): (&&Input, &ScalarValue)| input.in_path && text(value).is_some_and(|text| is_nameless(&text));
    let rows = tuples.rows.into_iter().filter(|row| !inputs.iter().zip(row).any(has_no_url));
    let mut groups: Vec<(Vec<ScalarValue>, Vec<ScalarValue>)> = vec![];
    let mut open = foldhash::HashMap::default();
    for mut row in rows {
        let value = std::mem::replace(&mut row[batched], ScalarValue::Null);
        let joins = text(&value).is_none_or(|text| !text.is_empty() && !text.contains(','));
        let has_room = |group: &usize| joins && groups[*group].1.len() < inputs[batched].lookup.max_values;
        match open.get(&row).copied().filter(has_room) {
            Some(group) => groups[group].1.push(value),
            None => {
                open.extend(joins.then(|| (row.clone(), groups.len())));
                groups.push((row, vec![value]));
            }
        }
    }
    let listing = |(row, batch): (Vec<ScalarValue>, Vec<ScalarValue>)| {
        let mut values = inputs.iter().zip(row).map(|(input, value)| ((*input).clone(), vec![value])).collect_vec();
        values[batched].1 = batch;
        Listing::of(values)
    };
    groups.into_iter().map(listing).collect()
}

/// No URL can name these in its path: they would lead to another one.
pub fn is_nameless(value: &str) -> bool {
    matches!(value, "" | "." | "..")
}

impl Listing {
    pub fn of(values: Vec<(Input, Vec<ScalarValue>)>) -> Self {
        let mut request = Request::default();
        for (input, values) in &values {
            let mut encoded = values.iter().map(|value| encode(value, input.lookup.encode, false));
            let value =
                if input.lookup.max_values > 1 { encoded.collect() } else { encoded.next().unwrap_or_default() };
            match &input.lookup.param {
                Some(param) if !input.in_path => request.params.push((param.clone(), value)),
                _ => request.path.push((input.lookup.column.clone(), value)),
            }
        }
        Self { request, values }
    }
}

/// The range parameters that the filters imply. Text has none, as the service may order it differently.
fn bounds(input: &Input, scan: &Scan) -> Vec<(String, Value)> {
    use {Comparison::*, Operator::*};
    let is_column =
        |expr: &Expr| matches!(expr, Expr::Column(column) if scan.position(&column.name) == Some(input.column));
    let comparisons = scan.filters.iter().flat_map(split_conjunction).flat_map(|filter| match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_column(left) => vec![(Some(*op), right)],
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_column(right) => vec![(op.swap(), left)],
        Expr::Between(range) if !range.negated && is_column(&range.expr) => {
            vec![(Some(GtEq), &range.low), (Some(LtEq), &range.high)]
        }
        _ => vec![],
    });
    let literals = comparisons.filter_map(|(op, value)| Some((op?, value.as_literal()?)));
    let literals = literals.filter(|(_, value)| !value.is_null() && value.try_as_str().is_none()).collect_vec();
    let side = |upper: bool| {
        let (strict, loose, strict_op, loose_op) =
            if upper { (Less, LessOrEqual, Lt, LtEq) } else { (Greater, GreaterOrEqual, Gt, GtEq) };
        let limits = literals.iter().filter(|(op, _)| [strict_op, loose_op, Eq].contains(op));
        let (op, limit) = limits.reduce(|a, b| if (b.1 < a.1) == upper { b } else { a })?;
        let param =
            |wanted| input.lookup.bounds.iter().find(|(bound, _)| *bound == wanted).map(|(_, param)| param.clone());
        let value = encode(limit, input.lookup.encode, upper);
        let exact = if *op == strict_op { param(strict).or(param(loose)) } else { param(loose) };
        // `<= 7` is `< 8` in whole numbers. For a time, a second more will do.
        let is_whole = limit.data_type().is_integer() || input.lookup.encode.is_some();
        let past = || match limit.data_type() {
            _ if is_whole => value.as_i64()?.checked_add(if upper { 1 } else { -1 }).map(Value::from),
            DataType::Timestamp(..) => {
                let second = ScalarValue::new_interval_dt(0, if upper { 1000 } else { -1000 });
                Some(encode(&limit.add_checked(second).ok()?, None, upper))
            }
            _ => None,
        };
        exact.map(|param| (param, value.clone())).or_else(|| Some((param(strict)?, past()?)))
    };
    [false, true].into_iter().filter_map(side).collect()
}

/// A value as the service takes it. An instant that its encoding cannot hold is rounded `up`, or else down.
fn encode(value: &ScalarValue, encoding: Option<Encoding>, up: bool) -> Value {
    let data_type = value.data_type();
    let instant = data_type.is_temporal().then(|| value.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, None)));
    match (instant, encoding) {
        (Some(Ok(ScalarValue::TimestampMicrosecond(Some(micros), _))), Some(encoding)) => {
            let unit = encoding.nanoseconds() / 1000;
            (micros.div_euclid(unit) + i64::from(up && micros % unit != 0)).into()
        }
        _ => {
            let text = value.cast_to(&DataType::Utf8).unwrap_or_else(|_| value.clone()).to_string();
            let is_bare = data_type.is_numeric() || data_type == DataType::Boolean;
            is_bare
                .then(|| serde_json::from_str(&text).ok())
                .flatten()
                .filter(|bare: &Value| *bare.to_string() == text)
                .unwrap_or(text.into())
        }
    }
}
