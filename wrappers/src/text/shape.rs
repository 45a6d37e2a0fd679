//! The type of a column, which in JSON may be nested: objects are structs and arrays are lists.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field, Fields};

use super::infer::Conventions;
use super::json::{Keys, Members, raw};
use super::notation::{Cell, Misfit, Notation};

#[derive(Debug, Clone)]
pub enum Shape {
    /// As text, it holds anything: a string's content, or other JSON as it is written.
    Scalar(Notation),
    List(Box<Shape>),
    Struct(Keys, Vec<Shape>),
}

/// What lies deeper is JSON text.
const MAX_DEPTH: usize = 16;
/// An object with more keys than this is a dictionary, not a record.
const MAX_FIELDS: usize = 200;
/// So is one whose average key is missing from two objects in three.
const SPARSE: usize = 3;

impl Shape {
    /// The narrowest shape for these JSON values, none of which is null.
    pub fn infer(values: &[&str], declared: Option<&DataType>, conventions: &Conventions) -> Self {
        match declared {
            Some(_) => Self::Scalar(with_cells(values, |cells| conventions.readings(cells, declared).swap_remove(0))),
            None => Self::nested(values, conventions, MAX_DEPTH).unwrap_or_else(|| Self::Scalar(conventions.text())),
        }
    }

    fn nested(values: &[&str], conventions: &Conventions, depth: usize) -> Option<Self> {
        let inner = |values: &[&str]| {
            Self::nested(values, conventions, depth - 1).unwrap_or_else(|| Self::Scalar(conventions.text()))
        };
        let all = |opening: char| values.iter().all(|value| value.starts_with(opening));
        if values.is_empty() || depth == 0 {
            None
        } else if all('{') {
            let members = Members::gather(values, MAX_FIELDS).ok()?;
            let dense = members.count > 0 && members.count * SPARSE > members.values.len() * values.len();
            dense.then(|| Self::Struct(members.keys, members.values.iter().map(|values| inner(values)).collect()))
        } else if all('[') {
            let items: Vec<&str> =
                values.iter().filter_map(|value| raw::items(value)).flatten().filter_map(raw::present).collect();
            Some(Self::List(Box::new(inner(&items))))
        } else {
            // A string stays one even if it holds digits, but JSON has no other way to write a date.
            let strings = all('"');
            let quoted = values.iter().filter(|value| value.starts_with('"'));
            let mut found = with_cells(values, |cells| match strings {
                true if conventions.tells(cells) => conventions.dates(cells, None),
                false if !with_cells(&quoted.copied().collect::<Vec<_>>(), |cells| conventions.tells(cells)) => {
                    [conventions.booleans(cells, None), conventions.numbers(cells, None)].concat()
                }
                _ => vec![],
            });
            found.pop().map(Self::Scalar)
        }
    }

    pub fn scalar(&self) -> Option<&Notation> {
        if let Self::Scalar(notation) = self { Some(notation) } else { None }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Scalar(notation) => notation.data_type.clone(),
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Struct(keys, shapes) => DataType::Struct(fields(keys, shapes)),
        }
    }

    /// Converts JSON values; `None` is null or missing.
    pub fn convert(&self, values: &[Option<&str>]) -> Result<ArrayRef, Misfit> {
        let nulls = || Some(NullBuffer::from_iter(values.iter().map(Option::is_some)));
        let present = || values.iter().enumerate().filter_map(|(row, value)| Some((row, (*value)?)));
        match self {
            Self::Scalar(notation) => {
                let mut unescaped = vec![];
                let mut cells: Vec<Cell> = vec![None; values.len()];
                for (row, value) in present() {
                    match raw::content(value).ok_or(Misfit(row))? {
                        Cow::Borrowed(text) => cells[row] = Some(text),
                        Cow::Owned(text) => unescaped.push((row, text)),
                    }
                }
                unescaped.iter().for_each(|(row, text)| cells[*row] = Some(text));
                notation.convert(&cells)
            }
            Self::List(item) => {
                let (mut items, mut lengths) = (vec![], vec![0; values.len()]);
                for (row, value) in present() {
                    let list = raw::items(value).ok_or(Misfit(row))?;
                    lengths[row] = list.len();
                    items.extend(list.into_iter().map(raw::present));
                }
                let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
                let owner = |Misfit(item)| Misfit(offsets.partition_point(|start| *start as usize <= item) - 1);
                let items = item.convert(&items).map_err(owner)?;
                Ok(Arc::new(ListArray::new(
                    Arc::new(Field::new_list_field(item.data_type(), true)),
                    offsets,
                    items,
                    nulls(),
                )))
            }
            Self::Struct(keys, shapes) => {
                let mut columns = vec![vec![None; values.len()]; shapes.len()];
                for (row, value) in present() {
                    let mut known = true;
                    let read = keys.members(value, |position, _, value| match position {
                        Some(position) => columns[position][row] = value,
                        None => known &= value.is_none(),
                    });
                    read.ok().filter(|_| known).ok_or(Misfit(row))?;
                }
                let arrays = shapes.iter().zip(&columns).map(|(shape, values)| shape.convert(values));
                Ok(Arc::new(StructArray::new(fields(keys, shapes), arrays.collect::<Result<_, _>>()?, nulls())))
            }
        }
    }
}

fn fields(keys: &Keys, shapes: &[Shape]) -> Fields {
    keys.names().iter().zip(shapes).map(|(name, shape)| Field::new(name, shape.data_type(), true)).collect()
}

fn with_cells<T>(values: &[&str], read: impl FnOnce(&[Cell]) -> T) -> T {
    let contents: Vec<_> = values.iter().map(|value| raw::content(value)).collect();
    read(&contents.iter().map(Option::as_deref).collect::<Vec<_>>())
}
