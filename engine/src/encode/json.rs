//! JSON: an object for each row, in one array or one to a line.

use std::collections::HashSet;
use std::ops::Range;

use datafusion::arrow::array::{Array, AsArray, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::arrow::error::ArrowError;

use super::Encoding;
use super::value::Values;

type Result<T, E = ArrowError> = std::result::Result<T, E>;

pub const ARRAY: Encoding = Encoding {
    header: |_| "[".to_owned(),
    rows: |batch, before| objects(batch, |row| if before + row == 0 { "\n" } else { ",\n" }, ""),
    footer: "\n]\n",
};

pub const LINES: Encoding =
    Encoding { header: |_| String::new(), rows: |batch, _| objects(batch, |_| "", "\n"), footer: "" };

fn objects(batch: &RecordBatch, before: impl Fn(usize) -> &'static str, after: &str) -> Result<String> {
    let rows = StructArray::from(batch.clone());
    let (json, mut out) = (Json::new(&rows)?, String::new());
    for row in 0..batch.num_rows() {
        out.push_str(before(row));
        json.write(row, &mut out)?;
        out.push_str(after);
    }
    Ok(out)
}

/// A column that is ready to be written. Arrow's own writer would turn NaN and the infinities into null.
pub struct Json<'a> {
    values: Values<'a>,
    shape: Shape<'a>,
}

enum Shape<'a> {
    /// A number or a boolean.
    Bare,
    Text,
    /// Each key is quoted and has its colon.
    Object(Vec<(String, Json<'a>)>),
    /// Row `n` holds the items from offset `n` to offset `n + 1`.
    List(Vec<usize>, Box<Json<'a>>),
    Map(Vec<usize>, Values<'a>, Box<Json<'a>>),
    Dictionary(Vec<usize>, Box<Json<'a>>),
}

impl<'a> Json<'a> {
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        let inner = |array| Self::new(array).map(Box::new);
        let offsets = |offsets: &[i32]| offsets.iter().map(|&offset| offset as usize).collect();
        let shape = match array.data_type() {
            kind if kind.is_numeric() || *kind == DataType::Boolean => Shape::Bare,
            DataType::Struct(fields) => {
                let members = keys(fields).into_iter().zip(array.as_struct().columns());
                Shape::Object(members.map(|(key, column)| Ok((key, Self::new(column)?))).collect::<Result<_>>()?)
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Shape::List(offsets(list.offsets()), inner(list.values())?)
            }
            DataType::LargeList(_) => {
                let list = array.as_list::<i64>();
                Shape::List(list.offsets().iter().map(|&offset| offset as usize).collect(), inner(list.values())?)
            }
            &DataType::FixedSizeList(_, size) => {
                let offsets = (0..=array.len()).map(|row| row * size as usize).collect();
                Shape::List(offsets, inner(array.as_fixed_size_list().values())?)
            }
            DataType::Map(..) => {
                let map = array.as_map();
                Shape::Map(offsets(map.offsets()), Values::new(map.keys())?, inner(map.values())?)
            }
            DataType::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
                let dictionary = array.as_any_dictionary();
                Shape::Dictionary(dictionary.normalized_keys(), inner(dictionary.values())?)
            }
            _ => Shape::Text,
        };
        Ok(Self { values: Values::new(array)?, shape })
    }

    pub fn write(&self, row: usize, out: &mut String) -> Result<()> {
        let start = out.len();
        match &self.shape {
            _ if self.values.is_null(row) => out.push_str("null"),
            Shape::Bare => {
                self.values.write(row, out)?;
                if matches!(&out[start..], "NaN" | "Infinity" | "-Infinity") {
                    quote(out, start);
                }
            }
            Shape::Text => text(&self.values, row, out)?,
            Shape::Object(members) => enclose(['{', '}'], 0..members.len(), out, &|member, out| {
                out.push_str(&members[member].0);
                members[member].1.write(row, out)
            })?,
            Shape::List(offsets, items) => {
                enclose(['[', ']'], offsets[row]..offsets[row + 1], out, &|item, out| items.write(item, out))?
            }
            Shape::Map(offsets, keys, values) => {
                enclose(['{', '}'], offsets[row]..offsets[row + 1], out, &|entry, out| {
                    text(keys, entry, out)?;
                    out.push(':');
                    values.write(entry, out)
                })?
            }
            Shape::Dictionary(keys, values) => values.write(keys[row], out)?,
        }
        Ok(())
    }
}

fn enclose(
    brackets: [char; 2],
    items: Range<usize>,
    out: &mut String,
    write: &dyn Fn(usize, &mut String) -> Result<()>,
) -> Result<()> {
    out.push(brackets[0]);
    for item in items.clone() {
        if item > items.start {
            out.push(',');
        }
        write(item, out)?;
    }
    out.push(brackets[1]);
    Ok(())
}

/// A repeated name gets a suffix, as in `id` and `id_2`, since most readers would keep only one of the two values.
fn keys(fields: &Fields) -> Vec<String> {
    let mut taken: HashSet<_> = fields.iter().map(|field| field.name().clone()).collect();
    let mut seen = HashSet::new();
    let key = |name: &'_ String| {
        let mut others = (2..).map(|number| format!("{name}_{number}"));
        let mut key = match seen.insert(name.clone()) {
            true => name.clone(),
            false => others.find(|other| taken.insert(other.clone())).unwrap_or_default(),
        };
        quote(&mut key, 0);
        key + ":"
    };
    fields.iter().map(|field| field.name()).map(key).collect()
}

fn text(values: &Values, row: usize, out: &mut String) -> Result<()> {
    let start = out.len();
    values.write(row, out)?;
    quote(out, start);
    Ok(())
}

/// Makes a JSON string of the text that begins at `start`.
fn quote(out: &mut String, start: usize) {
    if out.as_bytes()[start..].iter().any(|&byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        let quoted = serde_json::Value::from(&out[start..]).to_string();
        out.replace_range(start.., &quoted);
    } else {
        out.insert(start, '"');
        out.push('"');
    }
}
