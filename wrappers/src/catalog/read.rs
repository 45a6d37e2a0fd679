//! From TOML to a catalog: decides what kind of thing each section is, and checks the names that they give each other.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tukwila_algebra::Digest;

use super::files::{self, S3Spec};
use super::keys::{Keys, Result, Value};
use super::site::Site;
use super::table::column_type;
use super::{
    ApiSpec, Catalog, Columns, DatabaseKind, Keeping, Location, Members, Replica, SourceKind, SourceSpec, TableKind,
    TableSpec, database,
};

/// Adds what a text declares to a catalog.
pub(super) fn read(catalog: &mut Catalog, root: &Value) -> Result<()> {
    let mut keys = root.keys()?;
    let [sources, tables, views] = ["sources", "tables", "views"].map(|key| keys.or_default(key, Value::entries));
    let (sources, tables, views) = (sources?, tables?, views?);
    keys.finish()?;

    let mut reader = Reader { names: catalog.names().map(String::from).collect(), catalog, hosts: BTreeMap::new() };
    for (name, value) in sources.iter().chain(&tables).chain(&views) {
        reader.claim(name, value)?;
    }
    for (name, value) in &sources {
        value.section(|keys| reader.source(name, keys).and_then(|()| reader.keep(name, value, Some(keys), true)))?;
    }
    for (name, value) in &tables {
        let table = value.section(|keys| {
            let table = reader.table(name, keys)?;
            reader.keep(name, value, Some(keys), false).map(|()| table)
        })?;
        reader.catalog.tables.insert(name.clone(), Arc::new(table));
    }
    for (name, value) in &views {
        let sql = if value.is_section() {
            value.section(|keys| reader.keep(name, value, Some(keys), false).and(keys.required("sql", Value::sql)))
        } else {
            reader.keep(name, value, None, false).and(value.sql())
        };
        reader.catalog.views.insert(name.clone(), sql?.into());
    }
    for (name, Host { api, site, .. }) in reader.hosts {
        if let Some(api) = api.filter(|api| !api.endpoints.is_empty()) {
            catalog
                .sources
                .insert(name, Arc::new(SourceSpec { kind: SourceKind::Api(api), share_keys: site.share_keys }));
        }
    }
    tables.iter().try_for_each(|(name, value)| check_parts(catalog, name, value))
}

struct Reader<'c> {
    catalog: &'c mut Catalog,
    names: HashSet<String>,
    hosts: BTreeMap<String, Host>,
}

/// A source that is no database. Its tables decide whether it is an API or a place for files.
struct Host {
    site: Site<Vec<Location>>,
    s3: S3Spec,
    api: Option<ApiSpec>,
}

impl Reader<'_> {
    fn claim(&mut self, name: &str, value: &Value) -> Result<()> {
        if name.is_empty() || name.contains(char::is_control) {
            return Err(value.mistake("needs a name that can be printed"));
        }
        if !self.names.insert(name.into()) {
            return Err(
                value.mistake(format!("uses the name `{name}`, which a source, table, view or mirror already has"))
            );
        }
        Ok(())
    }

    /// A table's entry takes in that of its source, which may be no more than a place for its files.
    fn keep(&mut self, name: &str, value: &Value, mut keys: Option<&mut Keys>, is_source: bool) -> Result<()> {
        let source = keys.as_mut().filter(|keys| keys.has("source") && value.path.starts_with("tables"));
        let source = source.map(|keys| keys.required("source", Value::text)).transpose()?;
        let mut keeping = Keeping::read(value, keys, is_source)?;
        if let Some(source) = source.and_then(|source| self.catalog.keeping.get(&source)) {
            keeping.entry = Digest::of((keeping.entry, source.entry));
            keeping.max_age = keeping.max_age.or(source.max_age);
        }
        self.catalog.keeping.insert(name.into(), keeping);
        Ok(())
    }

    fn claim_mirrors<T>(&mut self, copies: &[Replica<T>], keys: &Keys) -> Result<()> {
        copies[1..].iter().try_for_each(|mirror| self.claim(&mirror.name, &keys.whole))
    }

    fn source(&mut self, name: &str, keys: &mut Keys) -> Result<()> {
        if is_database(keys)? { self.database(name, keys) } else { self.host(name, true, keys) }
    }

    fn database(&mut self, name: &str, keys: &mut Keys) -> Result<()> {
        let source = database::read(name, keys)?;
        if let SourceKind::Database(database) = &source.kind {
            self.claim_mirrors(&database.copies, keys)?;
        }
        self.catalog.sources.insert(name.into(), Arc::new(source));
        Ok(())
    }

    fn host(&mut self, name: &str, may_be_api: bool, keys: &mut Keys) -> Result<()> {
        let site = Site::read(name, keys, true, files::shards)?;
        self.claim_mirrors(&site.copies, keys)?;
        let api = if may_be_api { ApiSpec::read(name, &site, keys)? } else { None };
        self.hosts.insert(name.into(), Host { site, s3: keys.or_default("s3", files::s3)?, api });
        Ok(())
    }

    fn table(&mut self, name: &str, keys: &mut Keys) -> Result<TableSpec> {
        let columns = keys.or_default("columns", |all| all.map(|_, value| column_type(value)))?;
        let kind = if keys.has("members") {
            TableKind::Members(Members::read(keys)?)
        } else if let Some(value) = keys.value("source") {
            let source = value.text()?;
            if self.hosts.contains_key(&source) && !self.catalog.tables.contains_key(&source) {
                let is_http = matches!(self.hosts[&source].site.copies[0].at[0], Location::Http(_));
                let path = |item: &Value| {
                    files::shard(item).and_then(|(at, _)| if is_http { at.url_path() } else { at.text() })
                };
                let paths = keys.required("url", |url| url.list(path))?;
                self.hosted(name, &source, Some(paths), &columns, keys)?
            } else {
                self.relation(name, source.clone(), &columns, keys)?.ok_or_else(|| {
                    let known = self.catalog.sources.keys().chain(self.hosts.keys()).map(String::as_str);
                    value.mistake("names no source").offering(&source, known.filter(|known| *known != source))
                })?
            }
        } else if !keys.has("url") {
            return Err(keys.lacks(&["url", "source", "members"]));
        } else if is_database(keys)? {
            self.database(name, keys)?;
            self.relation(name, name.into(), &columns, keys)?.expect("the database was just added")
        } else {
            self.host(name, keys.has("rest"), keys)?;
            self.hosted(name, name, None, &columns, keys)?
        };
        TableSpec::read(kind, columns, keys)
    }

    /// A table of `source`, if that is a database.
    fn relation(
        &mut self,
        name: &str,
        source: String,
        columns: &Columns,
        keys: &mut Keys,
    ) -> Result<Option<TableKind>> {
        let spec = self.catalog.sources.get_mut(&source).map(Arc::make_mut);
        let Some(SourceSpec { kind: SourceKind::Database(database), .. }) = spec else { return Ok(None) };
        let table = keys.get("table", Value::text)?.unwrap_or_else(|| name.into());
        let (schema, name) = match (keys.get("schema", Value::text)?, table.split_once('.')) {
            (None, Some((schema, name))) => (Some(schema.into()), name.into()),
            (schema, _) => (schema, table),
        };
        if !columns.is_empty() {
            database.columns.entry(name.clone()).or_default().extend_from_slice(columns);
        }
        Ok(Some(TableKind::Relation { source, schema, name }))
    }

    /// A table at `paths` below a host, or with none, at the host's own URL.
    fn hosted(
        &mut self,
        name: &str,
        source: &str,
        paths: Option<Vec<String>>,
        columns: &Columns,
        keys: &mut Keys,
    ) -> Result<TableKind> {
        let host = self.hosts.get_mut(source).expect("the host was read before its tables");
        let mut site = host.site.clone();
        if let Some(paths) = paths {
            for copy in &mut site.copies {
                let below = copy.at.iter().flat_map(|base| paths.iter().map(|path| base.join(path)));
                let below = below.collect::<Option<Vec<_>>>().filter(|below| !below.is_empty());
                copy.at =
                    below.ok_or_else(|| keys.whole.mistake("has a `source`, so its `url` must be a path below it"))?;
            }
        }
        let is_rest = keys.value("rest").is_some();
        let source = if is_rest {
            let (Some(api), Some(urls)) = (&mut host.api, site.copies.iter().map(Replica::url).collect()) else {
                return Err(keys.whole.mistake("has `rest`, so it needs one http:// or https:// URL"));
            };
            api.add(name, urls, host.site.concurrency, columns, keys)?;
            source
        } else {
            site.copies[0].name = name.into();
            let files = files::read(name, site, host.s3.clone(), columns, keys)?;
            self.catalog.sources.insert(name.into(), Arc::new(files));
            name
        };
        Ok(TableKind::Relation { source: source.into(), schema: None, name: name.into() })
    }
}

fn is_database(keys: &mut Keys) -> Result<bool> {
    let url = keys.required("url", |url| url.items().first().map(|item| files::shard(item)?.0.text()).transpose())?;
    Ok(url.as_deref().and_then(DatabaseKind::of).is_some())
}

/// Members and fallbacks must exist. Cycles, which may pass through views, are found where SQL is understood.
fn check_parts(catalog: &Catalog, name: &str, value: &Value) -> Result<()> {
    let known = || catalog.tables.keys().chain(catalog.views.keys()).map(String::as_str);
    let exists = |part: &str| {
        let in_source = part.split_once('.').is_some_and(|(source, _)| catalog.sources.contains_key(source));
        in_source || catalog.tables.contains_key(part) || catalog.views.contains_key(part)
    };
    match catalog.tables[name].parts().find(|part| !exists(part)) {
        Some(part) => Err(value
            .mistake(format!("names `{}`, which is no table or view", part.escape_debug()))
            .offering(part, known())),
        None => Ok(()),
    }
}
