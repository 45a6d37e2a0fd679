//! PostgreSQL's functions about its catalog and its session. They take few rows, so all work on text, a row at a time.

use std::fmt::{self, Debug, Formatter};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use datafusion::sql::sqlparser::keywords::{ALL_KEYWORDS, ALL_KEYWORDS_INDEX, RESERVED_FOR_TABLE_ALIAS};
use postgres_types::Type;

use super::DATABASE;
use super::snapshot::{Snapshot, parts};
use crate::pg::settings::VERSION;
use crate::pg::types;

type Arguments<'a> = &'a [Option<String>];

#[derive(Clone, Copy)]
enum Body {
    Text(fn(&Snapshot, Arguments) -> Option<String>),
    Number(fn(&Snapshot, Arguments) -> Option<i32>),
    Truth(fn(&Snapshot, Arguments) -> Option<bool>),
    /// Its NULL is an error, which starts like this, unless there is a second argument that says otherwise.
    Required(&'static Body, &'static str),
    Schemas,
}

use Body::*;

/// The names of functions that are alike, and whether they take asking the sources for their tables.
const FUNCTIONS: &[(&str, bool, Body)] = &[
    ("version", false, Text(|_, _| Some(format!("PostgreSQL {VERSION} (tukwila {})", env!("CARGO_PKG_VERSION"))))),
    ("current_database current_catalog", false, Text(|_, _| Some(DATABASE.into()))),
    ("current_schema", false, Text(|_, _| Some("public".into()))),
    ("current_schemas", false, Schemas),
    ("current_user current_role session_user pg_get_userbyid", false, Text(|snapshot, _| Some(snapshot.user.clone()))),
    ("current_setting", false, Required(&Text(setting), "there is no setting")),
    ("pg_backend_pid", false, Number(|snapshot, _| Some(snapshot.process))),
    ("pg_encoding_to_char pg_client_encoding", false, Text(|_, _| Some("UTF8".into()))),
    ("pg_is_in_recovery pg_is_other_temp_schema", false, Truth(|_, _| Some(false))),
    ("pg_my_temp_schema", false, Number(|_, _| Some(0))),
    ("pg_type_is_visible pg_function_is_visible pg_collation_is_visible", false, Truth(|_, _| Some(true))),
    ("pg_table_is_visible", true, Truth(|snapshot, of| Some(snapshot.tables.get(&number(of, 0)?)?.schema == "public"))),
    // Sources tell of no defaults, comments or sizes, and a view's SQL may name what its reader may not know.
    (
        "col_description obj_description shobj_description pg_get_constraintdef pg_get_expr pg_get_indexdef \
         pg_get_partkeydef pg_get_serial_sequence pg_get_viewdef pg_size_pretty pg_tablespace_location \
         pg_advisory_unlock_all",
        false,
        Text(|_, _| None),
    ),
    (
        "pg_database_size pg_indexes_size pg_relation_size pg_table_size pg_total_relation_size pg_stat_get_numscans",
        false,
        Number(|_, _| None),
    ),
    (
        "has_table_privilege has_any_column_privilege",
        true,
        Truth(|snapshot, of| privilege(snapshot, of, 1, "select", |table| snapshot.find(table).is_some())),
    ),
    (
        "has_column_privilege",
        true,
        Truth(|snapshot, of| privilege(snapshot, of, 2, "select", |table| snapshot.find(table).is_some())),
    ),
    (
        "has_schema_privilege",
        true,
        Truth(|snapshot, of| {
            let exists = |name: &str| snapshot.schemas.iter().any(|(oid, own)| own == name || name.parse() == Ok(*oid));
            privilege(snapshot, of, 1, "usage", exists)
        }),
    ),
    (
        "has_database_privilege",
        false,
        Truth(|snapshot, of| privilege(snapshot, of, 1, "connect", |name| [DATABASE, "1"].contains(&name))),
    ),
    ("pg_has_role", false, Truth(|snapshot, of| privilege(snapshot, of, 1, "", |role| is_user(snapshot, role)))),
    (
        "format_type",
        false,
        Text(|_, of| Some(types::name(&Type::from_oid(number(of, 0)? as u32)?, number(of, 1).unwrap_or(-1)))),
    ),
    ("to_regclass", true, TO_CLASS),
    ("regclass", true, Required(&TO_CLASS, "there is no table")),
    ("regclass_name", true, Text(class_name)),
    ("to_regtype", false, TO_TYPE),
    ("regtype", false, Required(&TO_TYPE, "there is no type")),
    (
        "regtype_name",
        false,
        Text(|_, of| Some(Type::from_oid(number(of, 0)? as u32).map_or("-".into(), |of| types::name(&of, -1)))),
    ),
    ("to_regnamespace", true, TO_SCHEMA),
    ("regnamespace", true, Required(&TO_SCHEMA, "there is no schema")),
    ("regnamespace_name", true, Text(|snapshot, of| snapshot.schemas.get(&number(of, 0)?).map(|name| quoted(name)))),
    // The catalog holds the names of functions, not their ids.
    ("regproc regproc_name", false, Text(|_, of| parts(text(of, 0)?).pop())),
    ("quote_ident", false, Text(|_, of| text(of, 0).map(quoted))),
    ("format", false, Required(&Text(format), "format takes only %s, %I, %L and %%, and a value for each:")),
];

const TO_CLASS: Body = Number(|snapshot, of| {
    // The catalog's own tables are named only to look up comments and dependencies, of which there are none.
    let own = || super::tables::relation(&parts(text(of, 0)?).pop()?).map(|_| 0);
    number(of, 0).or_else(|| snapshot.find(text(of, 0)?)).or_else(own)
});
const TO_TYPE: Body = Number(|_, of| number(of, 0).or_else(|| Some(types::named(text(of, 0)?)?.oid() as i32)));
const TO_SCHEMA: Body =
    Number(|snapshot, of| number(of, 0).or_else(|| snapshot.oid(&parts(text(of, 0)?).join("."), "")));

fn find(name: &str) -> Option<(&'static str, bool, Body)> {
    FUNCTIONS.iter().find_map(|(names, lists, body)| Some((names.split(' ').find(|own| *own == name)?, *lists, *body)))
}

pub fn known(name: &str) -> Option<&'static str> {
    find(name).map(|(name, ..)| name)
}

pub fn lists(name: &str) -> bool {
    find(name).is_some_and(|(_, lists, _)| lists)
}

pub fn function(name: &'static str, snapshot: &Arc<Snapshot>) -> ScalarUDF {
    let (.., body) = find(name).expect("only known functions are needed");
    Function { name, body, snapshot: Arc::clone(snapshot) }.into()
}

fn text<'a>(arguments: Arguments<'a>, at: usize) -> Option<&'a str> {
    arguments.get(at)?.as_deref()
}

fn number(arguments: Arguments, at: usize) -> Option<i32> {
    text(arguments, at)?.parse().ok()
}

fn setting(snapshot: &Snapshot, arguments: Arguments) -> Option<String> {
    let key = text(arguments, 0)?;
    snapshot.settings.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| value.clone())
}

fn is_user(snapshot: &Snapshot, role: &str) -> bool {
    role == snapshot.user || role.parse() == Ok(super::snapshot::OWNER)
}

/// The arguments are perhaps a user, then `words` that name an object, then privileges of which any will do. Whatever
/// `exists` may be read, and nothing more.
fn privilege(
    snapshot: &Snapshot,
    of: Arguments,
    words: usize,
    held: &str,
    exists: impl Fn(&str) -> bool,
) -> Option<bool> {
    let object = of.len().checked_sub(words + 1)?;
    let mut asked = text(of, of.len() - 1)?.split(',').map(str::trim);
    let is_held = held.is_empty() || asked.any(|privilege| privilege.eq_ignore_ascii_case(held));
    Some(exists(text(of, object)?) && is_held && (object == 0 || is_user(snapshot, text(of, 0)?)))
}

fn class_name(snapshot: &Snapshot, arguments: Arguments) -> Option<String> {
    Some(match snapshot.tables.get(&number(arguments, 0)?) {
        Some(table) if table.schema == "public" => quoted(&table.name),
        Some(table) => format!("{}.{}", quoted(&table.schema), quoted(&table.name)),
        None => text(arguments, 0)?.into(),
    })
}

fn quoted(name: &str) -> String {
    let keyword = ALL_KEYWORDS.binary_search(&name.to_uppercase().as_str()).map(|at| ALL_KEYWORDS_INDEX[at]);
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && !keyword.is_ok_and(|keyword| RESERVED_FOR_TABLE_ALIAS.contains(&keyword));
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn format(_: &Snapshot, arguments: Arguments) -> Option<String> {
    let (mut pattern, mut values, mut out) = (text(arguments, 0)?.chars(), arguments[1..].iter(), String::new());
    while let Some(c) = pattern.next() {
        match if c == '%' { pattern.next()? } else { '\0' } {
            '\0' | '%' => out.push(c),
            's' => out.extend(values.next()?.as_deref()),
            'I' => out += &quoted(values.next()?.as_deref()?),
            'L' => {
                out += &values.next()?.as_ref().map_or("NULL".into(), |text| format!("'{}'", text.replace('\'', "''")))
            }
            _ => return None,
        }
    }
    Some(out)
}

impl Body {
    fn call(self, snapshot: &Snapshot, arguments: Arguments) -> Result<ScalarValue> {
        Ok(match self {
            Text(body) => ScalarValue::Utf8(body(snapshot, arguments)),
            Number(body) => body(snapshot, arguments).into(),
            Truth(body) => body(snapshot, arguments).into(),
            Required(body, complaint) => match (body.call(snapshot, arguments)?, text(arguments, 0)) {
                (value, Some(first)) if value.is_null() && text(arguments, 1) != Some("true") => {
                    return Err(exec_datafusion_err!("{complaint} `{first}`"));
                }
                (value, _) => value,
            },
            Schemas => {
                let schemas = ["pg_catalog".into(), "public".into()];
                let first = usize::from(text(arguments, 0) != Some("true"));
                ScalarValue::List(ScalarValue::new_list_nullable(&schemas[first..], &DataType::Utf8))
            }
        })
    }

    fn returns(self) -> DataType {
        match self {
            Text(_) => DataType::Utf8,
            Number(_) => DataType::Int32,
            Truth(_) => DataType::Boolean,
            Required(body, _) => body.returns(),
            Schemas => DataType::new_list(DataType::Utf8, true),
        }
    }
}

struct Function {
    name: &'static str,
    body: Body,
    snapshot: Arc<Snapshot>,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> = LazyLock::new(|| {
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Stable)
        });
        &ANY
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.body.returns())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns =
            call.args.iter().map(|argument| argument.cast_to(&DataType::Utf8, None)?.into_array(call.number_rows));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let value = |row| {
            let text = |column: &ArrayRef| {
                Ok(ScalarValue::try_from_array(column, row)?.try_as_str().flatten().map(str::to_owned))
            };
            self.body.call(&self.snapshot, &columns.iter().map(text).collect::<Result<Vec<_>>>()?)
        };
        let values = (0..call.number_rows).map(value).collect::<Result<Vec<_>>>()?;
        let array =
            if values.is_empty() { new_empty_array(call.return_type()) } else { ScalarValue::iter_to_array(values)? };
        Ok(ColumnarValue::Array(array))
    }
}

impl Debug for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && Arc::ptr_eq(&self.snapshot, &other.snapshot)
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
