//! `SHOW TABLES` and `information_schema`. What a source cannot tell is left out, with a warning.

use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::datasource::MemTable;
use datafusion::sql::sqlparser::ast::Ident;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use itertools::Itertools;
use tukwila_wrappers::catalog::SourceKind;

use super::open::Resolved;
use super::resolve::{Node, Place, Resolver};
use super::run::{Run, text_columns};
use super::survey::patiently;
use super::{Error, Result, Session};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Information {
    Tables,
    Columns,
}

/// A table or a view, as `information_schema` has it.
#[derive(Debug, Clone, PartialEq)]
pub struct Listed {
    pub schema: String,
    pub name: String,
    pub is_view: bool,
    /// Empty unless they were asked for, and its source could tell.
    pub columns: SchemaRef,
}

impl Session {
    /// All tables and views, with the columns of those that `describes` picks, and warnings of what is left out.
    pub async fn tables(&self, describes: impl Fn(&Listed) -> bool) -> (Vec<Listed>, Vec<String>) {
        let run = Run::aside(self, &self.state());
        let describe = async |group: Vec<Entry>| {
            let (picked, others): (Vec<_>, Vec<_>) = group.into_iter().partition(|entry| describes(&entry.listed()));
            let mut described = columns(&run, &picked).await.into_iter();
            let listed = picked.iter().chain(&others).map(|entry| match described.next() {
                Some(columns) => Listed { columns, ..entry.listed() },
                None => entry.listed(),
            });
            listed.collect_vec()
        };
        let listed = join_all(entries(&run).await.into_iter().map(describe)).await.concat();
        (listed, run.monitor.warnings())
    }
}

/// A table or a view.
struct Entry {
    /// With none, it has a name of its own, in the schema `public`.
    source: Option<String>,
    /// Its name in the source, after its schema unless that is the default one.
    parts: Vec<String>,
    is_view: bool,
}

impl Information {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Tables, Self::Columns].into_iter().find(|table| table.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        if self == Self::Tables { "tables" } else { "columns" }
    }

    /// Boxed, since describing a table opens a query of its own.
    pub fn table(self, run: &Run) -> BoxFuture<'_, Result<Arc<MemTable>>> {
        async move {
            let groups = entries(run).await;
            let columns = if self == Self::Tables {
                let row = |entry: &Entry| entry.row(if entry.is_view { "VIEW" } else { "BASE TABLE" });
                text_columns(
                    ["table_catalog", "table_schema", "table_name", "table_type"],
                    &groups.iter().flatten().map(row).collect_vec(),
                )
            } else {
                let schemas = join_all(groups.iter().map(|group| columns(run, group))).await;
                let mut described = vec![];
                for (entry, schema) in groups.iter().zip(&schemas).flat_map(|(group, of)| group.iter().zip(of)) {
                    for (field, position) in schema.fields().iter().zip(1..) {
                        let is_nullable = if field.is_nullable() { "YES" } else { "NO" };
                        let of = [type_name(field.data_type()), is_nullable.into()];
                        described.push((entry.row(field.name()), position, of));
                    }
                }
                let (rows, positions, types): (Vec<_>, Vec<i64>, Vec<_>) = described.into_iter().multiunzip();
                let mut columns = text_columns(["table_catalog", "table_schema", "table_name", "column_name"], &rows);
                columns.push(("ordinal_position", Arc::new(Int64Array::from(positions))));
                columns.extend(text_columns(["data_type", "is_nullable"], &types));
                columns
            };
            let batch = RecordBatch::try_from_iter(columns)?;
            Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
        }
        .boxed()
    }
}

impl Entry {
    fn name(&self) -> String {
        self.source.iter().chain(&self.parts).join(".")
    }

    fn listed(&self) -> Listed {
        let [_, schema, name, _] = self.row("");
        Listed { schema, name, is_view: self.is_view, columns: Arc::new(Schema::empty()) }
    }

    /// Each source is a schema, and each further schema of a source is one named `source.schema`.
    fn row(&self, last: &str) -> [String; 4] {
        let (name, schema) = self.parts.split_last().expect("an entry has a name");
        let schema =
            self.source.as_ref().map_or("public".into(), |source| [source].into_iter().chain(schema).join("."));
        ["tukwila".into(), schema, name.clone(), last.into()]
    }
}

pub async fn show_tables(run: &Run) -> Vec<[String; 2]> {
    entries(run)
        .await
        .iter()
        .flatten()
        .map(|entry| [entry.name(), if entry.is_view { "view" } else { "table" }.into()])
        .collect()
}

/// All tables and views, in groups that are described together.
async fn entries(run: &Run) -> Vec<Vec<Entry>> {
    let state = &run.state;
    let own = |name: &String| {
        vec![Entry { source: None, parts: vec![name.clone()], is_view: state.catalog.views.contains_key(name) }]
    };
    let databases = state.catalog.sources.iter().filter(|(_, source)| matches!(source.kind, SourceKind::Database(_)));
    let sources = databases.map(|(name, _)| name).chain(state.own_sources().map(|(name, _)| name));
    let sources = sources.filter(|source| state.may_enter(source)).collect_vec();
    let listed = join_all(sources.into_iter().map(|source| listed(run, source))).await;
    run.session.shared.seen.lock().0.extend(listed.iter().flatten().map(Entry::name));
    state.tables().filter(|name| state.may_read(name)).sorted().map(own).chain(listed).collect()
}

async fn listed(run: &Run, source: &str) -> Vec<Entry> {
    let aside = Run::aside(&run.session, &run.state);
    let relations = patiently(async {
        let wrapper = run.session.wrapper(&run.state, source)?;
        Ok(wrapper.list(aside.monitor.collector(&wrapper.copies(), None)).await?)
    });
    let relations =
        relations.await.map_err(|why| run.monitor.warn(format!("the tables of {source} are left out: {why}")));
    let parts = relations
        .into_iter()
        .flatten()
        .filter(|relation| run.state.may_list(source, relation))
        .map(|relation| relation.schema.into_iter().chain([relation.name]).collect_vec());
    parts.sorted().map(|parts| Entry { source: Some(source.into()), parts, is_view: false }).collect()
}

/// Those of each entry, or of none.
async fn columns(run: &Run, group: &[Entry]) -> Vec<SchemaRef> {
    if group.is_empty() {
        return vec![];
    }
    let aside = Run::aside(&run.session, &run.state);
    let described = patiently(async {
        let (mut resolver, mut nodes) = (Resolver::new(&run.state, &run.parameters, Some(&aside.monitor)), vec![]);
        for entry in group {
            let parts = entry.parts.iter().map(|part| Ident::with_quote('"', part)).collect_vec();
            nodes.push(match &entry.source {
                Some(source) => resolver.relation(source, &parts, &Place::nowhere())?,
                None => resolver.declared(&entry.parts[0], &Place::nowhere())?,
            });
        }
        if resolver.nodes.iter().any(|node| matches!(node, Node::Information(Information::Columns))) {
            return Err(Error::Failed("it reads information_schema.columns itself".into()));
        }
        let resolved = Resolved::new(&aside, resolver).await?;
        let opened = resolved.open().await?;
        let schemas = nodes.into_iter().map(|node| &opened.plans[node]).map(|planned| {
            let fields = planned.names.iter().zip(planned.plan.schema().fields());
            let fields = fields.map(|(name, field)| Field::new(name, field.data_type().clone(), field.is_nullable()));
            Arc::new(Schema::new(fields.collect_vec()))
        });
        Ok(schemas.collect())
    });
    described.await.unwrap_or_else(|why| {
        let name = group.iter().take(1).map(|entry| entry.source.clone().unwrap_or_else(|| entry.name())).join("");
        run.monitor.warn(format!("the columns of {name} are left out: {why}"));
        vec![]
    })
}

/// A type as SQL names it.
pub fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    let name = match data_type {
        Null => "null",
        Boolean => "boolean",
        Int8 => "tinyint",
        Int16 => "smallint",
        Int32 => "integer",
        Int64 => "bigint",
        UInt8 => "tinyint unsigned",
        UInt16 => "smallint unsigned",
        UInt32 => "integer unsigned",
        UInt64 => "bigint unsigned",
        Float16 | Float32 => "real",
        Float64 => "double",
        Utf8 | LargeUtf8 | Utf8View => "text",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "bytea",
        Date32 | Date64 => "date",
        Time32(_) | Time64(_) => "time",
        Timestamp(_, None) => "timestamp",
        Timestamp(_, Some(_)) => "timestamptz",
        Interval(_) | Duration(_) => "interval",
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => return format!("decimal({p},{s})"),
        List(item) | LargeList(item) | FixedSizeList(item, _) => return format!("{}[]", type_name(item.data_type())),
        Dictionary(_, value) => return type_name(value),
        Struct(fields) => {
            return format!(
                "struct({})",
                fields.iter().map(|f| format!("{} {}", f.name(), type_name(f.data_type()))).join(", ")
            );
        }
        other => return other.to_string(),
    };
    name.into()
}
