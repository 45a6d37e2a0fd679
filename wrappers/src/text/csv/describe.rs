//! Infers a table from the start of a CSV file.

use std::borrow::Cow;

use itertools::Itertools;

use super::grid::{Grid, Record};
use super::{Csv, Dialect, header};
use crate::text::infer::{Conventions, settle};
use crate::text::layout::{Column, Sample, Syntax};
use crate::text::notation::{Cell, Notation, Style};
use crate::text::number::amount;
use crate::text::shape::Shape;
use crate::text::{Flaw, Late, MAX_COLUMNS, Options, Quoted, statistics};

/// What a spreadsheet's last row is called when it sums up the others.
const TOTALS: [&str; 4] = ["total", "totals", "grand total", "sum"];

/// `None` if there is no row in `text` yet.
pub fn describe(text: &str, whole: bool, options: &Options, late: &Late) -> Result<Option<Sample>, Flaw> {
    let dialect = Dialect::of(text, options).map_err(|cause| Flaw::new(0, cause))?;
    let conventions = Conventions::csv(options, dialect.delimiter);
    let grid = Grid::new(text, dialect, whole);
    let records: Vec<Record> = grid.records(0).collect();
    let may_have_title = options.skip.is_none() && options.header != Some(false);
    let top = if may_have_title { header::top(&grid, &records, text, &conventions) } else { 0 };
    let (first, below) = match &records[top..] {
        [] | [_] if !whole => return Ok(None),
        [first, below @ ..] => (*first, below),
        [] => {
            return grid.flaw.map_or(Ok(Some(Sample::empty(Syntax::Csv(Csv { dialect, labels: Some(vec![]) })))), Err);
        }
    };
    let mut labels = grid.fields(first);
    if labels.len() > MAX_COLUMNS {
        return Err(Flaw::new(grid.end(first), format!("there are more than {MAX_COLUMNS} columns")));
    }
    // A delimiter at the end of every line makes no column.
    let unused = |field| {
        below
            .iter()
            .all(|record| record.width <= field || grid.column(field, &[record.first], |cells| cells[0].is_none()))
    };
    while options.header != Some(false)
        && labels.len() > 1
        && labels[labels.len() - 1].is_empty()
        && unused(labels.len() - 1)
    {
        labels.pop();
    }
    // An uneven row is left for the scan to report, once it is sure that the file is not cut short here.
    let mut rows: Vec<u32> =
        below.iter().filter(|record| record.width >= labels.len()).map(|record| record.first).collect();

    let guessed = options.header.is_none();
    let has_header =
        options.header.unwrap_or_else(|| top > 0 || !is_data(&grid, &labels, &rows, options, &conventions));
    if !has_header {
        rows.insert(0, first.first);
        labels.fill(Cow::Borrowed(""));
    }
    let names = header::names(&labels);
    if let Some(unknown) =
        options.columns.keys().find(|declared| !names.iter().any(|name| name.eq_ignore_ascii_case(declared)))
    {
        let cause = format!(
            "`columns` names {}, but the file has {}",
            Quoted(unknown),
            names.iter().map(|name| Quoted(name)).join(", ")
        );
        return Err(Flaw::new(grid.end(first), cause));
    }

    let texts: Vec<Vec<Cow<str>>> =
        (0..names.len()).map(|field| rows.iter().map(|first| grid.field(*first as usize + field)).collect()).collect();
    let samples: Vec<Vec<Cell>> = (texts.iter().zip(&names))
        .map(|(texts, name)| {
            texts
                .iter()
                .map(|text| &**text)
                .chain(late.values(name))
                .map(|text| (!text.is_empty()).then_some(text))
                .collect()
        })
        .collect();
    let mut readings: Vec<_> =
        names.iter().zip(&samples).map(|(name, cells)| conventions.readings(cells, options.declared(name))).collect();
    settle(&mut readings, &samples);

    let bytes = grid.end(below.last().copied().unwrap_or(first)) - grid.end(first);
    let labels = has_header
        .then(|| labels.iter().map(|label| label.trim().to_owned()).filter(|label| !label.is_empty()).collect());
    let mut sample = Sample::empty(Syntax::Csv(Csv { dialect, labels }));
    (sample.rows, sample.bytes) = (rows.len(), bytes);
    if guessed && !has_header {
        sample.warning =
            Some("the first row looks like data, so the columns are column1 and on; set `header` to be sure".into());
    }
    let last = samples.first().and_then(|cells| *cells.get(rows.len().checked_sub(1)?)?).filter(|_| whole);
    if let Some(label) = last.filter(|label| TOTALS.contains(&label.trim_matches([' ', ':']).to_lowercase().as_str())) {
        sample.warning =
            Some(format!("the last row, {}, looks like a total, and is read like any other", Quoted(label)));
    }
    for (field, (name, cells, mut ways)) in itertools::multizip((names, &samples, readings)).enumerate() {
        let doubt = doubt(&ways, cells).map(|(row, cause)| {
            Flaw::new(rows.get(row).map_or(0, |first| grid.offset(*first as usize + field)), cause)
        });
        sample.unsure |= doubt.is_some() || !conventions.tells(cells);
        let shape = Shape::Scalar(ways.swap_remove(0));
        let profile = statistics::Profile::of(
            &cells[..rows.len()],
            shape.scalar().and_then(|way| way.convert(&cells[..rows.len()]).ok()),
        );
        let is_guessed_text = options.declared(&name).is_none() && shape.scalar().is_some_and(Notation::is_text);
        let mut column = Column::new(name, shape);
        column.caution = is_guessed_text.then(|| near_numbers(&column.name, cells, &conventions)).flatten();
        sample.columns.push((column, profile, doubt));
    }
    Ok(Some(sample))
}

/// Whether the first row is of a kind with the others: some column is not text, and each such has a value in it.
fn is_data(grid: &Grid, first: &[Cow<str>], rows: &[u32], options: &Options, conventions: &Conventions) -> bool {
    if first.iter().any(|label| options.declared(label.trim()).is_some())
        || !first.iter().any(|field| header::is_value(field, conventions))
    {
        return false;
    }
    let typed = |field| grid.column(field, rows, |cells| !conventions.readings(cells, None)[0].is_text());
    let fits = |field: &str| header::is_value(field, conventions) || !conventions.tells(&[Some(field)]);
    // The years in `country,2023,2024` are labels, though they would fit their columns.
    let years =
        first.iter().filter(|field| header::is_value(field, conventions)).map(|field| field.trim().parse::<u16>());
    let are_years = years
        .tuple_windows()
        .map(|pair| matches!(pair, (Ok(a @ 1800..2200), Ok(b)) if a.abs_diff(b) == 1))
        .all_equal_value()
        == Ok(true);
    !are_years && (0..first.len()).any(typed) && (0..first.len()).all(|field| fits(&first[field]) || !typed(field))
}

/// A warning for a column that is text only because of how some of its numbers are written, or of errors or a unit
/// among them.
fn near_numbers(name: &str, cells: &[Cell], conventions: &Conventions) -> Option<String> {
    let unit = cells.first().copied().flatten().filter(|text| !text.contains(char::is_numeric));
    let unit = unit.filter(|_| cells.len() > 2 && !cells[1..].contains(&unit));
    let is_foreign = |text: &str| text.contains(|char: char| char.is_numeric() && !char.is_ascii());
    let is_error =
        |text: &str| text.starts_with('#') && text.ends_with(['!', '?']) || Some(text) == unit || is_foreign(text);
    let odd = *cells.iter().flatten().find(|text| is_error(text) || amount(text.trim()).is_some())?;
    let number = |text: &&str| amount(text.trim()).unwrap_or_else(|| (*text).to_owned());
    let numbers = cells.iter().flatten().filter(|text| !is_error(text)).map(number).collect_vec();
    let numbers = numbers.iter().map(|number| Some(number.as_str())).collect_vec();
    (conventions.tells(&numbers) && !conventions.numbers(&numbers, None).is_empty()).then(|| {
        let remedy = if is_foreign(odd) {
            "write it in ASCII"
        } else if is_error(odd) {
            "list that in `nulls`"
        } else {
            "declare it in `columns`"
        };
        format!("column {} is text because of {}; for numbers, {remedy}", Quoted(name), Quoted(odd))
    })
}

/// The first value that two readings disagree on, and the option that would settle it.
fn doubt(ways: &[Notation], cells: &[Cell]) -> Option<(usize, String)> {
    let [one, other, ..] = ways else { return None };
    let differs = |cell: &Cell| one.convert(&[*cell]).ok() != other.convert(&[*cell]).ok();
    let marked = |cell: &Cell| cell.is_some_and(|text| text.contains(['.', ',']));
    let row = match one.style {
        Style::Date(_) => cells.iter().position(differs).or(cells.iter().position(Option::is_some))?,
        _ => cells.iter().position(marked)?,
    };
    let value = Quoted(cells[row]?);
    Some(match (&one.style, &other.style) {
        (Style::Date(one), Style::Date(other)) => {
            (row, format!("{value} may have the day or the month first: set `date_format` to \"{one}\" or \"{other}\""))
        }
        _ => {
            (row, format!("{value} may have a decimal mark or a thousands separator: set `decimal` to \".\" or \",\""))
        }
    })
}
