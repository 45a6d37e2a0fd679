//! What the catalog's tables and functions are made from.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use itertools::Itertools;
use tukwila_engine::session::Listed;

use crate::pg::settings::Settings;

/// PostgreSQL's own numbers for these.
pub const OWNER: i32 = 10;
const SCHEMAS: [(i32, &str); 3] = [(11, "pg_catalog"), (2200, "public"), (13_000, "information_schema")];
const FIRST_OID: i32 = 16_384;

pub struct Snapshot {
    pub user: String,
    pub process: i32,
    pub settings: Vec<(&'static str, String)>,
    /// By their object ids.
    pub schemas: BTreeMap<i32, String>,
    pub tables: BTreeMap<i32, Listed>,
    /// By schema and name. A schema itself has no name.
    oids: HashMap<(String, String), i32>,
}

impl Snapshot {
    pub fn new(listed: &[Listed], settings: &Settings, process: i32) -> Self {
        let mut snapshot = Self {
            user: settings.client.user().into(),
            process,
            settings: settings.all(),
            schemas: SCHEMAS.into_iter().map(|(oid, name)| (oid, name.into())).collect(),
            tables: BTreeMap::new(),
            oids: SCHEMAS.into_iter().map(|(oid, name)| ((name.into(), String::new()), oid)).collect(),
        };
        for table in listed {
            if snapshot.oid(&table.schema, "").is_none() {
                let oid = snapshot.assign(&table.schema, "");
                snapshot.schemas.insert(oid, table.schema.clone());
            }
            let oid = snapshot.assign(&table.schema, &table.name);
            snapshot.tables.insert(oid, table.clone());
        }
        snapshot
    }

    /// Tools carry ids from one connection to another, so they follow from the names.
    fn assign(&mut self, schema: &str, name: &str) -> i32 {
        let mut hasher = DefaultHasher::new();
        loop {
            (schema, name).hash(&mut hasher);
            let oid = FIRST_OID + (hasher.finish() % (i32::MAX - FIRST_OID) as u64) as i32;
            if !self.schemas.contains_key(&oid) && !self.tables.contains_key(&oid) {
                self.oids.insert((schema.into(), name.into()), oid);
                return oid;
            }
        }
    }

    pub fn oid(&self, schema: &str, name: &str) -> Option<i32> {
        self.oids.get(&(schema.into(), name.into())).copied()
    }

    /// That of a table, given as a number or as SQL would name it.
    pub fn find(&self, text: &str) -> Option<i32> {
        if let Ok(oid) = text.parse() {
            return self.tables.contains_key(&oid).then_some(oid);
        }
        let mut parts = parts(text);
        let name = parts.pop().filter(|name| !name.is_empty())?;
        let schema = parts.iter().skip_while(|part| *part == super::DATABASE).join(".");
        self.oid(if schema.is_empty() { "public" } else { &schema }, &name)
    }
}

/// Those of `sales."Order.Lines"`.
pub fn parts(name: &str) -> Vec<String> {
    let (mut parts, mut is_quoted, mut last) = (vec![String::new()], false, ' ');
    for c in name.trim().chars() {
        let at = parts.len() - 1;
        match c {
            '"' => {
                is_quoted = !is_quoted;
                parts[at].extend((is_quoted && last == '"').then_some('"'));
            }
            '.' if !is_quoted => parts.push(String::new()),
            _ => parts[at].push(if is_quoted { c } else { c.to_ascii_lowercase() }),
        }
        last = c;
    }
    parts
}
