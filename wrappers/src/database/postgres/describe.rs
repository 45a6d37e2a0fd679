//! Asks for the columns and statistics of tables, in statements that a new server process answers quickly.

use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;

use super::dialect::string;
use super::types;
use super::wire::Greeting;
use crate::Relation;
use crate::database::decode::scalar;
use crate::database::driver::{RemoteColumn, RemoteTable, Row};
use crate::database::sql::Form;

/// What a prepared `SELECT *` gives. It needs no privileges, and sees through domains.
pub struct Field {
    pub table: u32,
    pub name: String,
    pub oid: u32,
    pub modifier: i32,
}

/// For a table that was never analyzed: the bytes that a row takes in a page beside its values, and a guess at a value.
const ROW_HEADER: f64 = 28.0;
const VALUE_BYTES: f64 = 10.0;
const DEFAULT_COLLATION: &str = "100";
const FIRST_USER_OID: u32 = 16384;
/// Only a transaction can change what a reader of this table sees. That is not so for a view, for row security,
/// for an unlogged table, which a crash empties, or where rows may lie on other servers, as with Citus.
const IS_PLAIN: &str = "NOT relrowsecurity AND relpersistence = 'p' \
    AND to_regclass('pg_catalog.pg_dist_partition') IS NULL AND CASE WHEN relkind <> 'p' THEN relam = 2 AND NOT relhassubclass \
    ELSE (SELECT bool_and((SELECT relam = 2 AND relpersistence = 'p' FROM pg_class WHERE oid = relid)) IS NOT FALSE \
            FROM pg_partition_tree(c.oid) WHERE isleaf) END";

/// Statements whose rows each begin with a word that says what they are. `names` are the tables' names in SQL.
pub fn questions(relations: &[Relation], names: &[String], server: &Greeting) -> String {
    let oids = names.iter().map(|name| format!("{}::regclass::oid", string(name))).join(", ");
    let bare_names = relations.iter().map(|relation| string(&relation.name)).join(", ");
    let since = |version, sql| if server.major_version >= version { sql } else { "" };
    let not_icu = since(15, "AND datlocprovider <> 'i'");
    let validated =
        since(18, "AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND NOT convalidated)");
    format!(
        "SELECT 'bytewise' FROM pg_database WHERE datname = current_database() AND datcollate IN ('C', 'POSIX') {not_icu}; \
         SELECT 'table', oid, (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), relkind, relhassubclass, \
                reltuples, relpages, current_setting('block_size'), CASE WHEN relkind <> 'p' THEN pg_relation_size(oid) \
                ELSE (SELECT sum(pg_relation_size(relid))::int8 FROM pg_partition_tree(oid)) END, \
                oid >= {FIRST_USER_OID} AND {IS_PLAIN} \
           FROM pg_class c WHERE oid IN ({oids}); \
         SELECT 'column', attrelid, attname, attnotnull {validated}, attcollation, \
                (SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation), \
                EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indkey[0] = attnum AND indpred IS NULL) \
           FROM pg_attribute WHERE attrelid IN ({oids}) AND attnum > 0; \
         SELECT 'values', schemaname, tablename, attname, null_frac, avg_width, n_distinct, \
                CASE WHEN avg_width > 12 THEN '' WHEN histogram_bounds IS NULL THEN most_common_vals::text \
                     ELSE split_part(histogram_bounds::text, ',', 1) || ',' || \
                          reverse(split_part(reverse(histogram_bounds::text), ',', 1)) END \
           FROM pg_stats WHERE tablename IN ({bare_names}); \
         SELECT 'rewritten' FROM pg_lock_status() WHERE pid = pg_backend_pid() AND relation >= {FIRST_USER_OID} \
            AND pg_relation_filenode(relation) IS DISTINCT FROM \
                (SELECT nullif(relfilenode, 0) FROM pg_class WHERE oid = relation)"
    )
}

/// Whether a table was truncated, rewritten or made anew after the snapshot and before we had locked it. At that snapshot
/// it would seem to be empty.
pub fn is_outdated(tables: &[Vec<Field>], rows: &[Row]) -> bool {
    let is_known = |field: &Field| rows.iter().any(|row| row.starts_with(&["table".into(), field.table.to_string()]));
    rows.iter().any(|row| row[..] == ["rewritten"]) || !tables.iter().filter_map(|fields| fields.first()).all(is_known)
}

/// One table, from its fields and the rows that answer [`questions`].
pub fn table(relation: &Relation, name: String, fields: &[Field], rows: &[Row], server: &Greeting) -> RemoteTable {
    let find = |start: &[&str]| {
        let row = rows.iter().find(|row| row.iter().take(start.len()).eq(start));
        row.map(|row| row[start.len()..].iter().map(String::as_str).collect_vec()).unwrap_or_default()
    };
    let oid = fields.first().map(|field| field.table.to_string()).unwrap_or_default();
    let [schema, kind, has_children, tuples, pages, page_bytes, bytes, is_plain] = find(&["table", &oid])[..] else {
        return RemoteTable { name, ..RemoteTable::default() };
    };
    let [tuples, pages, page_bytes, bytes] = [tuples, pages, page_bytes, bytes].map(|text| text.parse().unwrap_or(0.0));
    let is_stored = matches!(kind, "r" | "m" | "p");
    let is_alone = is_stored && has_children == "f" && kind != "p";
    let count = match (tuples > 0.0, pages > 0.0 && is_alone) {
        // As the planner does, for a table that has grown since it was counted.
        (true, true) => tuples * bytes / (pages * page_bytes),
        (true, false) => tuples,
        (false, _) => bytes / (ROW_HEADER + VALUE_BYTES * fields.len() as f64),
    };
    let count = (is_alone || count > 0.0).then_some(count.round());
    let is_bytewise = rows.iter().any(|row| row[..] == ["bytewise"]);

    let column = |field: &Field| {
        let facts = find(&["column", &oid, &field.name]);
        let [not_null, collation, deterministic, indexed] = facts.try_into().unwrap_or_default();
        let collated = match collation {
            _ if deterministic == "f" => Form::Folded { collation: collation.into(), unicode: true, short: false },
            DEFAULT_COLLATION if is_bytewise => Form::Plain,
            _ => Form::Collated(collation.into()),
        };
        let (data_type, form) = types::map(field.oid, field.modifier, collated);
        // Another encoding has another order, and cannot hold every literal.
        let form = if data_type == DataType::Utf8View && !server.is_utf8 { Form::Opaque } else { form };
        // Nothing enforces NOT NULL on a foreign table, or on a child that has dropped it.
        let nullable = not_null != "t" || !(is_alone || kind == "p");
        let is_indexed = indexed == "t" && !matches!(form, Form::Printed | Form::Opaque);
        let mut column = RemoteColumn::new(&field.name, (data_type, form), nullable);
        column.is_guessed = types::is_guessed(field.oid, field.modifier);
        column.statistics.indexed = is_indexed;
        if let [nulls, width, distinct, values] = find(&["values", schema, &relation.name, &field.name])[..] {
            add_statistics(&mut column, [nulls, width, distinct].map(|text| text.parse().ok()), values, count);
        }
        column
    };
    RemoteTable {
        name,
        columns: fields.iter().map(column).collect(),
        rows: count,
        bytes: is_stored.then_some(bytes),
        // Earlier servers read a whole table to find a range of its pages.
        extent: (is_alone && server.major_version >= 14).then(|| (0, (bytes / page_bytes) as i64)),
        plain: (is_plain == "t").then(|| oid.clone()),
    }
}

fn add_statistics(column: &mut RemoteColumn, numbers: [Option<f64>; 3], values: &str, rows: Option<f64>) {
    let ([nulls, stored_width, distinct], statistics) = (numbers, &mut column.statistics);
    statistics.nulls = nulls;
    // Below zero, it is a share of the rows.
    statistics.distinct = distinct.and_then(|n| if n < 0.0 { Some(-n * rows?) } else { Some(n) }).filter(|n| *n > 0.0);
    statistics.width = stored_width;
    if column.data_type.is_numeric() || column.data_type.is_temporal() {
        let texts = values.trim_matches(['{', '}']).split(',').map(|text| text.trim_matches('"'));
        let parsed = texts.filter_map(|text| Some((scalar(&column.data_type, text.as_bytes())?, text.len())));
        if let Some((least, greatest)) = parsed.minmax().into_option() {
            statistics.width = Some(least.1.max(greatest.1) as f64 + 1.0);
            statistics.range = Some((least.0, greatest.0));
        }
    }
}
