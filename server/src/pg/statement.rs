//! A statement as it is parsed, and as a connection has prepared it.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::sql::sqlparser::ast::{self, Expr, SelectItem, SetExpr};
use postgres_types::Type;
use tukwila_engine::session::{Prepared, split};

use super::catalog::{self, Needs};
use super::command::Command;
use super::failure::{Failure, Result, SYNTAX_ERROR};
use crate::core::Client;

pub enum Statement {
    Query(Arc<Query>),
    /// With its text.
    Command(Command, Arc<str>),
    /// `PREPARE` or `DECLARE`, and the query in it.
    Holding(Command, Arc<Query>),
}

/// What the engine runs.
pub struct Query {
    pub prepared: Arc<Prepared>,
    /// What it reads of `pg_catalog`, if anything.
    pub needs: Option<Needs>,
    /// What PostgreSQL would call its first columns, where the engine calls them by their text.
    pub names: Vec<Option<String>>,
    /// The number of its highest parameter.
    pub parameters: usize,
}

/// A statement of one connection.
pub struct Named {
    pub statement: Arc<Statement>,
    /// Of its parameters, as far as the client has given them.
    pub given: Vec<Option<Type>>,
    /// Of all of them, once it has been described. Its rows then keep to the columns that were announced.
    pub described: Option<Vec<Type>>,
    /// What the client last heard of its columns.
    pub announced: Option<SchemaRef>,
}

impl Statement {
    pub fn parse(sql: &str, client: &Client) -> Result<Self> {
        if split(sql).len() > 1 {
            return Err(Failure::new(SYNTAX_ERROR, "only one statement can be prepared at a time"));
        }
        let query = |sql: &str| Query::parse(sql, client).map(Arc::new);
        Ok(match Command::parse(sql)? {
            None => Self::Query(query(sql)?),
            Some(Command::Show(None)) => {
                Self::Query(query("select name, setting, short_desc as description from pg_settings")?)
            }
            Some(Command::Show(Some(key))) => {
                let (text, name) = (key.replace('\'', "''"), key.replace('"', "\"\""));
                Self::Query(query(&format!("select current_setting('{text}') as \"{name}\""))?)
            }
            Some(command) => match &command {
                Command::Prepare { query: bytes, .. } | Command::Declare { query: bytes, .. } => {
                    let inner = query(&sql[bytes.clone()]).map_err(|failure| failure.shifted(bytes.start))?;
                    Self::Holding(command, inner)
                }
                _ => Self::Command(command, sql.into()),
            },
        })
    }

    pub fn query(&self) -> Option<&Arc<Query>> {
        match self {
            Self::Query(query) | Self::Holding(Command::Declare { .. }, query) => Some(query),
            _ => None,
        }
    }

    pub fn sql(&self) -> &str {
        match self {
            Self::Query(query) | Self::Holding(_, query) => query.prepared.sql(),
            Self::Command(_, sql) => sql,
        }
    }

    /// Whether a transaction that has failed takes it.
    pub fn recovers(&self) -> bool {
        matches!(self, Self::Command(Command::End { .. } | Command::RollbackTo(_) | Command::Empty, _))
    }
}

impl Query {
    pub fn parse(sql: &str, client: &Client) -> Result<Self> {
        let written = client.prepare(sql)?;
        let (prepared, outcome) = written.reworded(|query| (names(query), catalog::reword(query)));
        let (names, needs) = outcome.unwrap_or_default();
        let numbers = written.parameters().iter().filter_map(|name| name.parse::<u16>().ok());
        Ok(Self { prepared: prepared.into(), needs, names, parameters: numbers.max().unwrap_or(0).into() })
    }
}

impl Named {
    pub fn new(statement: Arc<Statement>, mut given: Vec<Option<Type>>) -> Self {
        given.resize(given.len().max(statement.query().map_or(0, |query| query.parameters)), None);
        Self { statement, given, described: None, announced: None }
    }
}

fn names(query: &ast::Query) -> Vec<Option<String>> {
    let mut first = &*query.body;
    while let SetExpr::SetOperation { left, .. } = first {
        first = left;
    }
    let items = first.as_select().into_iter().flat_map(|select| &select.projection);
    let named = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(Expr::Identifier(_) | Expr::CompoundIdentifier(_)) => Some(None),
        SelectItem::UnnamedExpr(expr) => Some(Some(catalog::column_name(expr))),
        SelectItem::ExprWithAlias { .. } => Some(None),
        _ => None,
    };
    items.map_while(named).collect()
}
