//! The tables of `pg_catalog`. Their columns are PostgreSQL's own, and so are the rows of those that describe its types.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use datafusion::sql::sqlparser::ast::{Query, Statement};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion_pg_catalog::pg_catalog::{ArrowTable, PgCatalogStaticTables};
use itertools::Itertools;
use serde_json::{Value, json};
use tukwila_engine::session::{Error, Result};

use super::snapshot::{OWNER, Snapshot};
use crate::pg::types;

pub enum Relation {
    /// Made for each query.
    Made(&'static str),
    Builtin(&'static str),
    /// Of things that there are none of here, such as indexes.
    Empty(&'static str),
    View(&'static Query),
}

const MADE: [&str; 4] = ["pg_attribute", "pg_class", "pg_namespace", "pg_settings"];

/// For each table, whether its rows apply here.
static BUILTIN: LazyLock<HashMap<&str, (Arc<ArrowTable>, bool)>> = LazyLock::new(|| {
    let all = PgCatalogStaticTables::try_new().expect("the built-in tables are valid");
    macro_rules! tables {
        ($has_rows:literal: $($name:ident)*) => { [$((stringify!($name), (all.$name, $has_rows))),*] };
    }
    let whole = tables!(true: pg_am pg_get_keywords pg_language pg_range pg_tablespace pg_type);
    let empty = tables!(false: pg_aggregate pg_amop pg_amproc pg_attrdef pg_auth_members pg_cast pg_collation pg_constraint
        pg_conversion pg_db_role_setting pg_default_acl pg_depend pg_description pg_enum pg_event_trigger pg_extension
        pg_foreign_data_wrapper pg_foreign_server pg_foreign_table pg_index pg_inherits pg_init_privs pg_largeobject_metadata
        pg_opclass pg_operator pg_opfamily pg_partitioned_table pg_policy pg_proc pg_publication pg_publication_namespace
        pg_publication_rel pg_rewrite pg_seclabel pg_sequence pg_shdepend pg_shdescription pg_statistic_ext pg_subscription
        pg_trigger pg_ts_config pg_ts_dict pg_ts_parser pg_ts_template);
    whole.into_iter().chain(empty).collect()
});

static VIEWS: LazyLock<HashMap<String, Box<Query>>> = LazyLock::new(|| {
    let views = Parser::parse_sql(&PostgreSqlDialect {}, include_str!("views.sql")).expect("the views are valid");
    let view =
        |view| if let Statement::CreateView(view) = view { Some((view.name.to_string(), view.query)) } else { None };
    views.into_iter().filter_map(view).collect()
});

/// `name` is that of a table in `pg_catalog`, or starts with `information_schema.`.
pub fn relation(name: &str) -> Option<Relation> {
    if !name.starts_with("pg_") && !name.starts_with("information_schema.") {
        return None;
    }
    let builtin = || {
        let (name, (_, has_rows)) = BUILTIN.get_key_value(name)?;
        Some(if *has_rows { Relation::Builtin(name) } else { Relation::Empty(name) })
    };
    let made = MADE.into_iter().find(|made| *made == name).map(Relation::Made);
    made.or_else(|| VIEWS.get(name).map(|view| Relation::View(view))).or_else(builtin)
}

/// What a session knows it as.
pub fn registered(name: &str) -> String {
    format!("pg_catalog.{name}")
}

/// Whether it takes asking the sources for their tables.
pub fn lists(name: &str) -> bool {
    MADE.contains(&name) && name != "pg_settings"
}

pub fn table(name: &str, snapshot: &Snapshot) -> Result<Arc<dyn TableProvider>> {
    let (schema, batches) = match BUILTIN.get(name) {
        Some((table, has_rows)) => (table.schema(), if *has_rows { table.data().to_vec() } else { vec![] }),
        None => made(name, snapshot).map(|batch| (batch.schema(), vec![batch]))?,
    };
    Ok(Arc::new(MemTable::try_new(schema, vec![batches]).map_err(Error::from)?))
}

/// Each table starts from one row with the values that all its rows have, which also gives its columns' types.
fn made(name: &str, snapshot: &Snapshot) -> Result<RecordBatch> {
    let (usual, rows): (Value, Vec<Value>) = match name {
        "pg_namespace" => (
            json!({"oid": 0, "nspname": "", "nspowner": OWNER, "nspacl": []}),
            snapshot.schemas.iter().map(|(oid, name)| json!({"oid": oid, "nspname": name})).collect(),
        ),
        "pg_class" => classes(snapshot),
        "pg_attribute" => attributes(snapshot),
        _ => (
            json!({
                "name": "", "setting": "", "unit": null, "category": "", "short_desc": "", "vartype": "string",
                "source": "default", "context": "user", "boot_val": null,
            }),
            snapshot.settings.iter().map(|(name, value)| json!({"name": name, "setting": value})).collect(),
        ),
    };
    let usual = usual.as_object().into_iter().flatten().collect_vec();
    let field = |(name, value): &(&String, &Value)| {
        let of = match value {
            Value::Bool(_) => DataType::Boolean,
            Value::Number(number) if number.is_f64() => DataType::Float32,
            Value::Number(_) => DataType::Int32,
            Value::Array(_) => DataType::new_list(DataType::Utf8, true),
            _ => DataType::Utf8,
        };
        Field::new(*name, of, true)
    };
    let schema = Arc::new(Schema::new(usual.iter().map(field).collect_vec()));
    let whole = |row: &Value| {
        let given = usual.iter().filter(|(_, value)| !value.is_array());
        Value::from_iter(given.map(|(name, value)| (*name, row.get(name).unwrap_or(value).clone())))
    };
    let mut decoder = ReaderBuilder::new(Arc::clone(&schema)).build_decoder()?;
    rows.iter().try_for_each(|row| decoder.serialize(&[whole(row)]))?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema)))
}

fn classes(snapshot: &Snapshot) -> (Value, Vec<Value>) {
    let usual = json!({
        "oid": 0, "relname": "", "relnamespace": 0, "reltype": 0, "reloftype": 0, "relowner": OWNER, "relam": 0,
        "relfilenode": 0, "reltablespace": 0, "relpages": 0, "reltuples": -1.0, "relallvisible": 0, "reltoastrelid": 0,
        "relhasindex": false, "relisshared": false, "relpersistence": "p", "relkind": "", "relnatts": 0, "relchecks": 0,
        "relhasrules": false, "relhastriggers": false, "relhassubclass": false, "relrowsecurity": false,
        "relforcerowsecurity": false, "relispopulated": true, "relreplident": "d", "relispartition": false,
        "relacl": [], "reloptions": [], "relpartbound": null,
    });
    let rows = snapshot.tables.iter().map(|(oid, table)| {
        json!({
            "oid": oid, "relname": table.name, "relnamespace": snapshot.oid(&table.schema, ""),
            "relkind": if table.is_view { "v" } else { "r" }, "relnatts": table.columns.fields().len(),
        })
    });
    (usual, rows.collect())
}

fn attributes(snapshot: &Snapshot) -> (Value, Vec<Value>) {
    let usual = json!({
        "attrelid": 0, "attname": "", "atttypid": 0, "attlen": 0, "attnum": 0, "atttypmod": 0, "attndims": 0,
        "attbyval": false, "attalign": "i", "attstorage": "p", "attcompression": "", "attnotnull": false,
        "atthasdef": false, "atthasmissing": false, "attidentity": "", "attgenerated": "", "attisdropped": false,
        "attislocal": true, "attinhcount": 0, "attstattarget": -1, "attcollation": 0,
        "attacl": [], "attoptions": [], "attfdwoptions": [],
    });
    let rows = snapshot.tables.iter().flat_map(|(oid, table)| {
        table.columns.fields().iter().zip(1..).map(move |(field, number)| {
            let of = types::postgres(field.data_type());
            json!({
                "attrelid": oid, "attname": field.name(), "atttypid": of.oid(), "attlen": types::length(&of),
                "attnum": number, "atttypmod": types::modifier(field.data_type()),
                "attndims": i32::from(types::element(&of).is_some()), "attnotnull": !field.is_nullable(),
            })
        })
    });
    (usual, rows.collect())
}
