//! What a server's client may do: read the tables and views that it was granted, and change a few settings.
//!
//! To a client, what it may not read does not exist: no list, error or suggestion has its name.

use std::sync::Arc;
use std::time::Duration;

use tukwila_wrappers::Relation;

use super::run::Run;
use super::settings::Settings;
use super::state::{Registered, State};
use super::{Error, Result, Session};
use crate::sql::{Select, Statement};

/// Whose session it is.
#[derive(Debug, Clone)]
pub struct User {
    /// What `user()` gives in rules.
    pub name: String,
    pub grants: Grants,
    /// The most that the setting `timeout` can be. With none, the session's own is the most.
    pub timeout: Option<Duration>,
    /// Whether its client is sure to show the label of a partial result. If not, `partial` starts as `error`.
    pub sees_labels: bool,
}

/// Names of tables and views, such as `orders` or `sales.orders`; `sales.*` for all in a source or a schema; or `*`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Grants(pub Arc<[String]>);

pub struct Confinement {
    pub user: User,
    /// What `RESET` goes back to.
    defaults: Settings,
}

/// The settings that a client may change.
const SETTINGS: [&str; 6] = ["adaptive", "distribute", "partial", "reuse", "timeout", "timezone"];

/// Where databases keep their own accounts, files and other people's statements.
const SYSTEM_SCHEMAS: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];
const SYSTEM_PREFIXES: [&str; 3] = ["pg_", "pragma_", "sqlite_"];

impl Grants {
    /// A `*` does not reach the system tables of a source; they must be granted by name.
    fn cover(&self, name: &str) -> bool {
        let is_system = || {
            let mut words = name.split('.').skip(1).map(str::to_ascii_lowercase);
            let first = words.next().unwrap_or_default();
            SYSTEM_PREFIXES.iter().any(|prefix| first.starts_with(prefix))
                || words.next().is_some() && SYSTEM_SCHEMAS.contains(&first.as_str())
        };
        let is_under = |grant: &str| grant.strip_suffix('*').is_some_and(|prefix| name.starts_with(prefix));
        self.0.iter().any(|grant| grant == name || is_under(grant) && !is_system())
    }
}

impl Session {
    /// A [fork](Self::fork) in which statements can do no more than `user` may.
    pub fn confined(&self, user: User) -> Self {
        let mut state = State::clone(&self.state());
        state.settings.allow_partial.get_or_insert(user.sees_labels);
        state.settings.timeout = user.timeout.or(state.settings.timeout);
        state.confinement = Some(Arc::new(Confinement { user, defaults: state.settings.clone() }));
        Self::of(state, Arc::clone(&self.shared))
    }

    /// Takes over what the client of `other` has set, as far as this session allows it.
    pub fn inherit(&self, other: &Self) {
        let other = other.state();
        let Some(confinement) = &other.confinement else { return };
        for key in SETTINGS {
            let value = other.settings.show(key).ok();
            if let Some(value) = value.filter(|value| confinement.defaults.show(key).is_ok_and(|old| old != *value)) {
                self.set(key, &value).ok();
            }
        }
    }
}

impl Confinement {
    /// Checks and completes a change that has been made to `settings`.
    pub fn restrain(&self, settings: &mut Settings, key: &str, value: Option<&str>) -> Result<()> {
        if !SETTINGS.iter().any(|open| open.eq_ignore_ascii_case(key)) {
            return Err(Error::Denied(format!("only the server can set {key}")));
        }
        if value.is_none() {
            settings.set(key, Some(&self.defaults.show(key)?))?;
        }
        settings.timeout = settings.timeout.into_iter().chain(self.defaults.timeout).min();
        Ok(())
    }
}

impl State {
    /// `name` is a table, a view or `source.table`. For `*`, whether all may be read.
    pub fn may_read(&self, name: &str) -> bool {
        // A client has no way to make a table, so this one is from the program that serves it.
        let is_own = || matches!(self.registered.get(name), Some(Registered::Table(_) | Registered::Temporary(_)));
        self.confinement.as_ref().is_none_or(|confinement| confinement.user.grants.cover(name) || is_own())
    }

    pub fn may_list(&self, source: &str, relation: &Relation) -> bool {
        let schema = relation.schema.as_ref().map(|schema| format!("{schema}.")).unwrap_or_default();
        self.may_read(&format!("{source}.{schema}{}", relation.name))
    }

    /// Whether anything in a source may be read as `source.table`.
    pub fn may_enter(&self, source: &str) -> bool {
        let is_within =
            |grant: &String| grant == "*" || grant.split_once('.').is_some_and(|(first, _)| first == source);
        self.confinement.as_ref().is_none_or(|confinement| confinement.user.grants.0.iter().any(is_within))
    }

    pub fn permit(&self, statement: &Statement) -> Result<()> {
        use Statement::*;
        match statement {
            Select(_) | Explain(_) | ExplainAnalyze(..) | Describe(_) | Set { .. } | Show(_) | ShowTables => Ok(()),
            _ if self.confinement.is_none() => Ok(()),
            _ => Err(Error::Denied(
                "a server only reads its catalog: it takes no ANALYZE, ATTACH, COPY, CREATE or DROP".into(),
            )),
        }
    }
}

impl Run {
    /// A plan would show what a view is made of, and how many rows it hides.
    pub fn may_explain(&self, select: &Select) -> Result<()> {
        if self.state.confinement.is_none() {
            return Ok(());
        }
        if self.reach(select)?.veiled.is_empty() {
            Ok(())
        } else {
            Err(Error::Denied("EXPLAIN needs the right to read all that the query's views are made of".into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_covers_all_but_system_tables() {
        let grants = Grants(["orders", "sales.*", "hr.pay.*", "hr.pg_locks"].map(String::from).into());
        for name in ["orders", "sales.orders", "sales.archive.orders", "sales.sys", "hr.pay.slips", "hr.pg_locks"] {
            assert!(grants.cover(name), "{name}");
        }
        for name in ["*", "orders2", "sales", "sales2.a", "hr.pay", "sales.pg_stat_activity", "sales.MySQL.user"] {
            assert!(!grants.cover(name), "{name}");
        }
    }
}
