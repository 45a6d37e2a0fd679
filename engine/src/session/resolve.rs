//! What each name in a query stands for, through its views, and so which sources it needs. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::Span;
use itertools::Itertools;
use tukwila_monitor::Monitor;
use tukwila_wrappers::Relation;
use tukwila_wrappers::catalog::{DatabaseKind, Format, Location, SourceKind, SourceSpec, TableKind, TableSpec};

use super::composed::Composed;
use super::information::Information;
use super::refresh::Refreshed;
use super::state::{Registered, State};
use super::{Error, Result};
use crate::mediator::Holds;
use crate::sql::{Extent, Parameters, Reference, Select, SqlError, Target, Text, first_free};

/// How many views, members and fallbacks may lie within one another.
const MAX_NESTING: usize = 32;

pub struct Resolver<'s> {
    pub(super) state: &'s State,
    parameters: &'s Parameters,
    /// It chooses among members, and says which tables are down. Without one, all that could be read is resolved.
    pub(super) monitor: Option<&'s Monitor>,
    /// Sketches of the filters met so far, if members that they seem to rule out are to be deferred.
    pub filters: Option<Vec<Expr>>,
    /// Whether a `*` has been met so far.
    pub has_wildcard: bool,
    /// What is read in the place of a table or view of this name.
    pub copies: BTreeMap<String, Refreshed>,
    pub sources: Vec<Needed>,
    /// Each comes after those that it reads.
    pub nodes: Vec<Node>,
    /// Those that a client has named, and that are made of tables which it may not read.
    pub veiled: Vec<NodeId>,
    /// For each node, its extent and the names of the sources' tables that it reads.
    reaches: Vec<(Extent, Vec<String>)>,
    named: HashMap<String, NodeId>,
    /// The names that are being resolved, outermost first.
    within: Vec<String>,
}

pub type NodeId = usize;

/// One table or view, however often it is named.
pub enum Node {
    Table(Leaf),
    View(Box<Bound>),
    Composed(Composed),
    Provider { name: String, table: Arc<dyn TableProvider> },
    Information(Information),
}

/// A relation of a source.
pub struct Leaf {
    pub name: String,
    /// Its positions in [`Resolver::sources`] and in [`Needed::relations`].
    pub source: usize,
    pub relation: usize,
    pub spec: Option<Arc<TableSpec>>,
    /// Where it is first named.
    pub place: Place,
}

/// A query, and what each of its tables stands for.
pub struct Bound {
    pub select: Select,
    pub tables: Vec<(Reference, NodeId)>,
    extent: Extent,
}

/// A source to open.
pub struct Needed {
    pub name: String,
    /// For a path or URL in the query, which is no source of the session.
    pub spec: Option<SourceSpec>,
    /// For a table or view that is refreshed, which is none either.
    pub copy: Option<Refreshed>,
    pub relations: Vec<Relation>,
    /// What the query calls them.
    pub tables: Vec<String>,
}

#[derive(Clone)]
pub struct Place {
    pub text: Text,
    pub span: Span,
}

impl Place {
    /// For a name that no SQL holds.
    pub fn nowhere() -> Self {
        Self { text: Text { sql: "".into(), view: None }, span: Span::empty() }
    }

    pub fn mistake(&self, message: String) -> SqlError {
        self.text.mistake(self.span, message)
    }
}

impl<'s> Resolver<'s> {
    pub fn new(state: &'s State, parameters: &'s Parameters, monitor: Option<&'s Monitor>) -> Self {
        Self {
            state,
            parameters,
            monitor,
            filters: None,
            copies: BTreeMap::new(),
            has_wildcard: false,
            reaches: vec![],
            sources: vec![],
            nodes: vec![],
            veiled: vec![],
            named: HashMap::new(),
            within: vec![],
        }
    }

    /// Finds the views that cannot be parsed, and the names that lie within themselves or too deep. A table or a
    /// parameter that is missing may yet be supplied.
    pub fn check(state: &State) -> Result<()> {
        let parameters = Parameters::new();
        let mut resolver = Resolver::new(state, &parameters, None);
        for (name, table) in &state.catalog.tables {
            for holds in table.shards_hold.iter().chain([&table.holds]).flatten() {
                Holds::parse(name, holds)?;
            }
        }
        let composed = state.catalog.tables.iter().filter(|(_, table)| table.parts().next().is_some());
        for name in state.catalog.views.keys().chain(composed.map(|(name, _)| name)) {
            match resolver.declared(name, &Place::nowhere()) {
                Err(Error::Sql(mistake)) if mistake.is_missing => {}
                outcome => drop(outcome?),
            }
        }
        Ok(())
    }

    /// Resolves a whole query, and counts its uses of each relation.
    pub fn query(&mut self, select: Select) -> Result<NodeId> {
        let bound = self.bind(select)?;
        let root = self.add(Node::View(bound));
        self.count_use(root);
        self.give_examples();
        Ok(root)
    }

    fn give_examples(&mut self) {
        for needed in &mut self.sources {
            if let Some(SourceSpec { kind: SourceKind::Api(_), .. }) =
                self.state.catalog.sources.get(&needed.name).map(|spec| &**spec)
            {
                let views =
                    self.nodes.iter().filter_map(|node| if let Node::View(view) = node { Some(view) } else { None });
                let constants = views.flat_map(|view| view.select.constants()).collect_vec();
                needed.relations.iter_mut().for_each(|relation| relation.examples.clone_from(&constants));
            }
        }
    }

    pub fn count_use(&mut self, node: NodeId) {
        let mut uses = vec![node];
        while let Some(node) = uses.pop() {
            match &self.nodes[node] {
                Node::Table(leaf) => self.sources[leaf.source].relations[leaf.relation].uses += 1,
                Node::View(view) => uses.extend(view.tables.iter().map(|(_, table)| table)),
                Node::Composed(composed) => uses.extend(composed.nodes()),
                Node::Provider { .. } | Node::Information(_) => {}
            }
        }
    }

    fn bind(&mut self, mut select: Select) -> Result<Box<Bound>> {
        let (text, mut tables) = (select.text.clone(), vec![]);
        // A copy does not say which member each row came from.
        self.copies.retain(|_, _| !select.mentions(crate::mediator::ORIGIN));
        self.filters.iter_mut().for_each(|filters| filters.extend(select.sketches(&|_| true)));
        self.has_wildcard |= self.filters.is_some() && select.has_wildcard();
        let extent = select.references::<Error>(&mut |reference| {
            let place = Place { text: text.clone(), span: reference.span };
            let node = match &reference.target {
                Target::Name(parts) => self.name(parts, &place)?,
                Target::File { name, location, format } => self.file(name, location, *format, &place)?,
            };
            let is_whole = matches!(self.nodes[node], Node::Table(_));
            if !is_whole && self.reaches[node].1.iter().any(|table| !self.may_name(table)) {
                self.veiled.push(node);
            }
            tables.push((reference, node));
            Ok(self.reaches[node].0)
        })?;
        Ok(Box::new(Bound { select, tables, extent }))
    }

    /// What the catalog itself names is open to whoever may read the view or the table that names it.
    fn may_name(&self, table: &str) -> bool {
        !self.within.is_empty() || self.state.may_read(table)
    }

    fn name(&mut self, parts: &[Ident], place: &Place) -> Result<NodeId> {
        let (state, is_declared) = (self.state, !self.within.is_empty());
        let sources = || state.catalog.sources.keys().chain(state.own_sources().map(|(name, _)| name));
        let sources = || sources().filter(|source| is_declared || state.may_enter(source));
        let tables = || state.tables().filter(|table| is_declared || state.may_read(table));
        let is = |part: &Ident, word: &str| part.value.eq_ignore_ascii_case(word);
        let missing =
            |what: &str, name: &Ident| place.mistake(format!("there is no {what} `{}`", name.value)).missing();
        match (parts, find(&parts[0], sources())) {
            ([name], source) => match find(name, tables()) {
                Some(name) => self.declared(name, place),
                None if source.is_some() => {
                    Err(missing("table", name).help(format!("it is a source; write {name}.TABLE")).into())
                }
                None if name.value.contains(['.', '/']) => {
                    Err(missing("table", name).help("a path goes in single quotes").into())
                }
                None => {
                    let mistake = missing("table", name).help("SHOW TABLES lists those that there are");
                    Err(mistake.offering(&name.value, tables().map(String::as_str)).into())
                }
            },
            ([_, rest @ ..], Some(source)) => self.relation(source, rest, place),
            ([first, rest @ ..], None) if is(first, "public") || is(first, "tukwila") => self.name(rest, place),
            ([first, name], None) if is(first, "information_schema") => {
                let information = Information::named(&name.value)
                    .ok_or_else(|| missing("table", name).help("there are tables and columns"))?;
                self.once(format!("information_schema.{}", name.value), |_| Ok(Node::Information(information)))
            }
            // As `information_schema` names the further schemas of a source.
            ([first, name], None) if first.value.contains('.') => {
                let outer = first.value.splitn(2, '.').map(|part| Ident::with_quote('"', part));
                self.name(&outer.chain([name.clone()]).collect_vec(), place)
            }
            _ => Err(missing("source", &parts[0]).offering(&parts[0].value, sources().map(String::as_str)).into()),
        }
    }

    /// A name that the catalog gives, such as that of a member: a table, a view or `source.table`.
    pub fn declared(&mut self, name: &str, place: &Place) -> Result<NodeId> {
        if let Some(start) = self.within.iter().position(|outer| outer == name) {
            return Err(place
                .mistake(format!("`{name}` is made from itself: {} → {name}", self.within[start..].join(" → ")))
                .into());
        }
        if self.within.len() >= MAX_NESTING {
            return Err(place
                .mistake(format!("`{}` has more than {MAX_NESTING} levels of views", self.within[0]))
                .into());
        }
        let node = if self.state.has_table(name) {
            self.within.push(name.into());
            let node = self.once(name.into(), |resolver| resolver.define(name, place));
            self.within.pop();
            node?
        } else {
            self.name(&name.splitn(3, '.').map(|part| Ident::with_quote('"', part)).collect_vec(), place)?
        };
        self.monitor.inspect(|monitor| monitor.bind(name, &self.reaches[node].1));
        Ok(node)
    }

    fn define(&mut self, name: &str, place: &Place) -> Result<Node> {
        if let Some((copy, monitor)) = self.copies.get(name).cloned().zip(self.monitor) {
            if !self.state.may_read(name) {
                monitor.veil();
            }
            monitor.considered(
                vec![name.into()],
                Some(copy.rows.count()),
                "its refreshed copy is within its max_age".into(),
            );
            monitor.stale(name, copy.age());
            let relation = Relation { schema: None, name: name.into(), uses: 0, examples: vec![] };
            let leaf = self.leaf(name.into(), &format!("the copy of {name}"), relation, place);
            self.sources[leaf.source].copy = Some(copy);
            return Ok(Node::Table(leaf));
        }
        let catalog = &self.state.catalog;
        if let Some(sql) = catalog.views.get(name) {
            let select = Select::parse(Text { sql: Arc::clone(sql), view: Some(name.into()) }, self.parameters)?;
            return self.bind(select).map(Node::View);
        }
        let spec = catalog.tables.get(name);
        if let Some(composed) = spec.map(|spec| self.compose(name, spec, place)).transpose()?.flatten() {
            return Ok(composed);
        }
        let (source, schema, relation) = match (spec.map(|spec| &spec.kind), self.state.registered.get(name)) {
            (Some(TableKind::Relation { source, schema, name }), _) => (source.as_str(), schema.clone(), name.as_str()),
            (None, Some(Registered::Table(table))) => {
                return Ok(Node::Provider { name: name.into(), table: Arc::clone(table) });
            }
            _ => (name, None, name),
        };
        let leaf = self.leaf(
            name.into(),
            source,
            Relation { schema, name: relation.into(), uses: 0, examples: vec![] },
            place,
        );
        Ok(Node::Table(Leaf { spec: spec.cloned(), ..leaf }))
    }

    /// `source.table` or `source.schema.table`.
    pub fn relation(&mut self, source: &str, parts: &[Ident], place: &Place) -> Result<NodeId> {
        let kind = self.state.catalog.sources.get(source).map(|source| &source.kind);
        let tables = match kind {
            Some(SourceKind::Api(api)) => Some(api.endpoints.keys().collect()),
            Some(SourceKind::Files(_)) => Some(vec![]),
            Some(SourceKind::Database(_)) | None => None,
        };
        if let Some(tables) = tables {
            let table = parts.iter().exactly_one().ok().and_then(|name| find(name, tables.into_iter()));
            let table = table.filter(|table| self.may_name(table) || self.may_name(&format!("{source}.{table}")));
            let mistake = || place.mistake(format!("{source} has no table `{}`", parts.iter().join(".")));
            return self.declared(table.ok_or_else(mistake)?, place);
        }
        // MySQL's names are as written, and SQLite's in any case.
        let lowers = matches!(kind, Some(SourceKind::Database(database)) if database.kind == DatabaseKind::Postgres);
        let word = |part: &Ident| {
            if lowers && part.quote_style.is_none() { part.value.to_ascii_lowercase() } else { part.value.clone() }
        };
        let mut words = parts.iter().map(word).collect_vec();
        let name = format!("{source}.{}", words.join("."));
        if !self.may_name(&name) {
            return Err(place.mistake(format!("there is no table `{name}`")).missing().into());
        }
        let relation =
            Relation { name: words.pop().unwrap_or_default(), schema: words.pop(), uses: 0, examples: vec![] };
        self.once(name.clone(), |resolver| Ok(Node::Table(resolver.leaf(name, source, relation, place))))
    }

    fn file(&mut self, name: &str, location: &str, format: Option<Format>, place: &Place) -> Result<NodeId> {
        // A view may take its path from a parameter.
        let is_given = self.parameters.values().any(|value| value.try_as_str() == Some(Some(location)));
        if self.state.confinement.is_some() && (self.within.is_empty() || is_given) {
            return Err(Error::Denied("a server reads only what its catalog names, and no path or URL".into()));
        }
        self.once(format!("'{location}' {format:?}"), |resolver| {
            let location =
                Location::parse(location, "".as_ref()).map_err(|why| place.mistake(format!("this name {why}")))?;
            // Two URLs may differ only in what is secret, and a path may be spelled like a name of the catalog.
            let is_free = |name: &str| {
                resolver.state.claim(name).is_ok() && resolver.sources.iter().all(|other| other.name != name)
            };
            let name = first_free(name, is_free);
            let leaf = resolver.leaf(
                name.clone(),
                &name,
                Relation { schema: None, name: name.clone(), uses: 0, examples: vec![] },
                place,
            );
            resolver.sources[leaf.source].spec = Some(SourceSpec::files(&name, location, format));
            Ok(Node::Table(leaf))
        })
    }

    fn leaf(&mut self, name: String, source: &str, relation: Relation, place: &Place) -> Leaf {
        let position = self.sources.iter().position(|needed| needed.name == source).unwrap_or(self.sources.len());
        if position == self.sources.len() {
            self.sources.push(Needed {
                name: source.into(),
                spec: None,
                copy: None,
                relations: vec![],
                tables: vec![],
            });
        }
        let needed = &mut self.sources[position];
        needed.relations.push(relation);
        needed.tables.push(name.clone());
        Leaf { name, source: position, relation: needed.relations.len() - 1, spec: None, place: place.clone() }
    }

    fn once(&mut self, name: String, make: impl FnOnce(&mut Self) -> Result<Node>) -> Result<NodeId> {
        if let Some(node) = self.named.get(&name) {
            return Ok(*node);
        }
        let node = make(self)?;
        let node = self.add(node);
        self.named.insert(name, node);
        Ok(node)
    }

    fn add(&mut self, node: Node) -> NodeId {
        let tables =
            |nodes: Vec<NodeId>| nodes.into_iter().flat_map(|node| &self.reaches[node].1).unique().cloned().collect();
        let reach = match &node {
            Node::Table(leaf) => (Extent::default(), vec![leaf.name.clone()]),
            Node::View(view) => (view.extent, tables(view.tables.iter().map(|(_, node)| *node).collect())),
            Node::Composed(table) => {
                (Extent::of_union(table.nodes().map(|node| self.reaches[node].0)), tables(table.nodes().collect()))
            }
            Node::Provider { .. } | Node::Information(_) => Default::default(),
        };
        self.reaches.push(reach);
        self.nodes.push(node);
        self.nodes.len() - 1
    }
}

/// The name that is spelled just so or, without quotes, the only one that matches in any case.
fn find<'n>(name: &Ident, known: impl Iterator<Item = &'n String>) -> Option<&'n str> {
    let alike = known.filter(|known| known.eq_ignore_ascii_case(&name.value)).collect_vec();
    let only = alike.first().filter(|_| alike.len() == 1 && name.quote_style.is_none());
    alike.iter().find(|known| ***known == name.value).or(only).map(|known| known.as_str())
}
