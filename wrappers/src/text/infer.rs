//! Finds the notation of columns from a sample of their values: the narrowest type that holds each of them exactly.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};

use super::Options;
use super::notation::{Cell, Notation, Style};
use super::number::Numerals;

/// The ways of writing values that one table may use.
#[derive(Debug, Clone)]
pub struct Conventions {
    /// The decimal mark, if it is known.
    mark: Option<u8>,
    /// Whether `1.234` may be a thousand and more even where no value has a comma.
    continental: bool,
    date_format: Option<Arc<str>>,
    /// Numbers and dates may be written as people do, not only as programs do.
    informal: bool,
    declared: bool,
    text_nulls: Arc<[String]>,
    nulls: Arc<[String]>,
}

/// Missing values, outside text columns: there `NA` may be Namibia.
const NULLS: [&str; 14] =
    ["", "NA", "N/A", "n/a", "na", "#N/A", "NULL", "null", "Null", "None", "none", "nil", "\\N", "-"];
const DATE_FORMATS: [&str; 11] = [
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
];

impl Conventions {
    pub fn csv(options: &Options, delimiter: u8) -> Self {
        let nulls = options
            .nulls
            .clone()
            .map_or_else(|| NULLS.map(String::from).to_vec(), |nulls| [nulls, vec![String::new()]].concat());
        let mark = options.decimal.map(|mark| mark as u8);
        Self { mark, continental: delimiter == b';', informal: true, nulls: nulls.into(), ..Self::json(options) }
    }

    pub fn json(options: &Options) -> Self {
        let nulls: Arc<[String]> = options.nulls.clone().unwrap_or_default().into();
        Self {
            mark: Some(options.decimal.map_or(b'.', |mark| mark as u8)),
            continental: false,
            date_format: options.date_format.as_deref().map(Arc::from),
            informal: false,
            declared: false,
            text_nulls: Arc::clone(&nulls),
            nulls,
        }
    }

    /// For a column whose type the user has named.
    pub fn declared(&self) -> Self {
        Self { declared: true, ..self.clone() }
    }

    pub fn notation(&self, data_type: DataType, style: Style) -> Notation {
        let nulls = if data_type == DataType::Utf8View { &self.text_nulls } else { &self.nulls };
        Notation { data_type, style, nulls: Arc::clone(nulls), declared: self.declared }
    }

    pub fn text(&self) -> Notation {
        self.notation(DataType::Utf8View, Style::Standard)
    }

    /// Whether any cell says something about its type.
    pub fn tells(&self, cells: &[Cell]) -> bool {
        cells.iter().flatten().any(|text| self.nulls.iter().all(|null| null != text.trim()))
    }

    /// The ways to read `cells`: at least one, and more where they are ambiguous.
    pub fn readings(&self, cells: &[Cell], declared: Option<&DataType>) -> Vec<Notation> {
        let found = match declared {
            Some(data_type) if data_type.is_numeric() => self.declared().numbers(cells, declared),
            Some(data_type) if data_type.is_temporal() => self.declared().dates(cells, declared),
            Some(data_type) => vec![self.declared().notation(data_type.clone(), Style::Standard)],
            None if !self.tells(cells) => vec![],
            None => {
                // Dates come first, for a `date_format` such as `%Y%m%d`.
                let kinds = [Self::dates, Self::numbers, Self::booleans];
                kinds.iter().map(|kind| kind(self, cells, None)).find(|found| !found.is_empty()).unwrap_or_default()
            }
        };
        if found.is_empty() { vec![self.text()] } else { found }
    }

    pub fn booleans(&self, cells: &[Cell], _: Option<&DataType>) -> Vec<Notation> {
        self.first_fit(cells, [(DataType::Boolean, Style::Standard)]).into_iter().collect()
    }

    pub fn numbers(&self, cells: &[Cell], declared: Option<&DataType>) -> Vec<Notation> {
        let has = |mark| cells.iter().flatten().any(|text| text.contains(mark));
        let marks = match self.mark {
            Some(mark) => vec![mark],
            None if has(',') || (self.continental && has('.')) => vec![b'.', b','],
            None => vec![b'.'],
        };
        let numerals = |mark, grouped| Numerals { mark, grouped, declared: declared.is_some() };
        let fit = |mark: &u8| {
            let scale = cells.iter().flatten().map(|text| numerals(*mark, false).scale(text)).max().unwrap_or(0);
            let widest =
                DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale.min(DECIMAL128_MAX_PRECISION.into()) as i8);
            let types =
                declared.map_or_else(|| vec![DataType::Int64, DataType::Float64, widest], |only| vec![only.clone()]);
            let styles = [false, self.informal].map(|grouped| Style::Number(numerals(*mark, grouped)));
            self.first_fit(cells, itertools::iproduct!(types, styles))
        };
        self.or_declared(marks.iter().filter_map(fit).collect(), declared, Style::Number(numerals(marks[0], false)))
    }

    pub fn dates(&self, cells: &[Cell], declared: Option<&DataType>) -> Vec<Notation> {
        let stamps = itertools::iproduct!([TimeUnit::Microsecond, TimeUnit::Nanosecond], [None, Some("UTC".into())]);
        let all = [DataType::Date32].into_iter().chain(stamps.map(|(unit, zone)| DataType::Timestamp(unit, zone)));
        let types: Vec<DataType> = declared.map_or_else(|| all.collect(), |only| vec![only.clone()]);
        let fit =
            |style: Style| self.first_fit(cells, types.iter().map(|data_type| (data_type.clone(), style.clone())));
        let preferred = self.date_format.clone().map_or(Style::Standard, Style::Date);
        let found = match fit(preferred.clone()).or_else(|| fit(Style::Standard)) {
            Some(notation) => vec![notation],
            None if self.informal && self.date_format.is_none() => {
                DATE_FORMATS.into_iter().filter_map(|format| fit(Style::Date(format.into()))).collect()
            }
            None => vec![],
        };
        self.or_declared(found, declared, preferred)
    }

    fn first_fit(&self, cells: &[Cell], tries: impl IntoIterator<Item = (DataType, Style)>) -> Option<Notation> {
        let mut notations = tries.into_iter().map(|(data_type, style)| self.notation(data_type, style));
        notations.find(|notation| notation.convert(cells).is_ok())
    }

    /// A declared type stands even if the sample does not fit it. Reading the column then names the value.
    fn or_declared(&self, found: Vec<Notation>, declared: Option<&DataType>, style: Style) -> Vec<Notation> {
        match declared {
            Some(data_type) if found.is_empty() => vec![self.notation(data_type.clone(), style)],
            _ => found,
        }
    }
}

/// Narrows the readings of ambiguous columns to what the other columns of the table prove it to use.
pub fn settle(readings: &mut [Vec<Notation>], samples: &[Vec<Cell>]) {
    let trait_of = |notation: &Notation| match notation.style {
        Style::Number(numerals) => Style::Number(Numerals { mark: numerals.mark, ..Numerals::PLAIN }),
        ref style => style.clone(),
    };
    // Whole numbers prove nothing about the decimal mark.
    let shows = |notation: &Notation, cells: &[Cell]| {
        !notation.data_type.is_numeric() || cells.iter().flatten().any(|text| text.contains(['.', ',']))
    };
    let sure = readings.iter().zip(samples).filter(|(ways, cells)| ways.len() == 1 && shows(&ways[0], cells));
    let proved: Vec<Style> = sure.map(|(ways, _)| trait_of(&ways[0])).collect();
    for ways in readings {
        if ways.iter().any(|way| proved.contains(&trait_of(way))) {
            ways.retain(|way| proved.contains(&trait_of(way)));
        }
    }
}
