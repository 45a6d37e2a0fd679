//! What drivers ask about the server and its tables.

use std::sync::Arc;

use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{
    SqlInfoData, SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder,
};
use arrow_flight::sql::{Command, Nullable, Searchable, SqlInfo, SqlSupportedTransaction, XdbcDataType};
use datafusion::arrow::ARROW_VERSION;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;
use tonic::Status;

use super::answer::Answer;
use super::unsupported;
use crate::core::Client;
use crate::web::arrow;

const CATALOG: &str = "tukwila";
const TABLE: &str = "TABLE";
const VIEW: &str = "VIEW";

pub async fn answer(client: &Client, command: Command) -> Result<Answer, Status> {
    let rows = match command {
        Command::CommandGetCatalogs(command) => {
            let mut rows = command.into_builder();
            rows.append(CATALOG);
            rows.build()
        }
        Command::CommandGetDbSchemas(command) => {
            let (mut rows, tables) = (command.into_builder(), client.tables(false).await?);
            let schemas = tables.iter().map(|table| table.schema.as_str()).chain(["public"]);
            schemas.unique().for_each(|schema| rows.append(CATALOG, schema));
            rows.build()
        }
        Command::CommandGetTables(command) => {
            let mut rows = command.into_builder();
            for table in client.tables(rows.include_schema()).await? {
                let kind = if table.is_view { VIEW } else { TABLE };
                rows.append(CATALOG, table.schema, table.name, kind, &arrow::schema(&table.columns))?;
            }
            rows.build()
        }
        Command::CommandGetTableTypes(command) => {
            let mut rows = command.into_builder();
            [TABLE, VIEW].iter().for_each(|kind| rows.append(kind));
            rows.build()
        }
        Command::CommandGetSqlInfo(command) => command.into_builder(&server()?).build(),
        Command::CommandGetXdbcTypeInfo(command) => command.into_builder(&types()?).build(),
        Command::CommandGetPrimaryKeys(_) => {
            Ok(no_keys([column(""), vec![text("key_name", true), sequence()]].concat()))
        }
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => {
            let names = vec![sequence(), text("fk_key_name", true), text("pk_key_name", true)];
            let rules = ["update_rule", "delete_rule"].map(|name| Field::new(name, DataType::UInt8, false));
            Ok(no_keys([column("pk_"), column("fk_"), names, rules.into()].concat()))
        }
        other => return Err(unsupported(other.type_url())),
    };
    Ok(Answer::of(rows?))
}

fn server() -> Result<SqlInfoData, FlightError> {
    let mut facts = SqlInfoDataBuilder::new();
    facts.append(SqlInfo::FlightSqlServerName, CATALOG);
    facts.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    facts.append(SqlInfo::FlightSqlServerArrowVersion, ARROW_VERSION);
    facts.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    facts.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    facts.append(SqlInfo::SqlSearchStringEscape, "\\");
    for fact in [SqlInfo::FlightSqlServerReadOnly, SqlInfo::FlightSqlServerSql, SqlInfo::FlightSqlServerCancel] {
        facts.append(fact, true);
    }
    for fact in [SqlInfo::FlightSqlServerSubstrait, SqlInfo::SqlDdlCatalog, SqlInfo::SqlDdlSchema, SqlInfo::SqlDdlTable]
    {
        facts.append(fact, false);
    }
    facts.build()
}

fn types() -> Result<XdbcTypeInfoData, FlightError> {
    use XdbcDataType::*;
    let mut types = XdbcTypeInfoDataBuilder::new();
    for (name, data_type) in [
        ("boolean", XdbcBit),
        ("tinyint", XdbcTinyint),
        ("smallint", XdbcSmallint),
        ("integer", XdbcInteger),
        ("bigint", XdbcBigint),
        ("real", XdbcReal),
        ("double", XdbcDouble),
        ("decimal", XdbcDecimal),
        ("text", XdbcVarchar),
        ("bytea", XdbcVarbinary),
        ("date", XdbcDate),
        ("time", XdbcTime),
        ("timestamp", XdbcTimestamp),
        ("timestamptz", XdbcTimestamp),
        ("interval", XdbcInterval),
    ] {
        types.append(XdbcTypeInfo {
            type_name: name.into(),
            data_type,
            sql_data_type: data_type,
            nullable: Nullable::NullabilityNullable,
            case_sensitive: data_type == XdbcVarchar,
            searchable: if data_type == XdbcVarchar { Searchable::Full } else { Searchable::Basic },
            ..XdbcTypeInfo::default()
        });
    }
    types.build()
}

/// No key of a source is passed on, since nothing here enforces it.
fn no_keys(fields: Vec<Field>) -> RecordBatch {
    RecordBatch::new_empty(Arc::new(Schema::new(fields)))
}

/// The fields that name a column.
fn column(prefix: &str) -> Vec<Field> {
    let parts = [("catalog", true), ("db_schema", true), ("table", false), ("column", false)];
    parts.map(|(part, is_nullable)| text(&format!("{prefix}{part}_name"), is_nullable)).into()
}

fn text(name: &str, is_nullable: bool) -> Field {
    Field::new(name, DataType::Utf8, is_nullable)
}

fn sequence() -> Field {
    Field::new("key_sequence", DataType::Int32, false)
}
