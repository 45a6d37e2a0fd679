//! A client that has logged in: its messages one by one, and the statements and portals that they name.

mod commands;
mod extended;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::BufMut;
use tukwila_engine::session::{Parameters, split};

use super::Shared;
use super::cancel::Key;
use super::catalog::Catalog;
use super::command::Command;
use super::failure::{Failure, LIMIT_EXCEEDED, Result};
use super::message::{Formats, Message};
use super::portal::{Rows, announce};
use super::settings::Settings;
use super::statement::{Named, Query, Statement};
use super::transaction::Transaction;
use super::wire::{BUFFER, Wire};
use crate::core::{Client, Error, Running};

/// What one connection may keep. Drivers cache a few hundred statements.
const MOST_STATEMENTS: usize = 1000;
const MOST_STATEMENT_BYTES: usize = 2 << 20;
const MOST_PORTALS: usize = 64;

pub struct Connection<'s> {
    shared: &'s Shared,
    wire: Wire,
    settings: Settings,
    key: Arc<Key>,
    catalog: Catalog,
    transaction: Option<Transaction>,
    /// The unnamed ones are under the empty name.
    statements: HashMap<String, Named>,
    portals: HashMap<String, Portal>,
    phase: Phase,
    /// The statement that an error would be in.
    current: Option<Arc<Statement>>,
}

#[derive(PartialEq)]
enum Phase {
    Ready,
    /// Within a run of messages that a Sync will end.
    Extended,
    /// One of them has failed, and the rest are dropped.
    Skipping,
}

/// A statement with its parameters, or a cursor.
struct Portal {
    statement: Arc<Statement>,
    /// The name that the statement had.
    source: Option<String>,
    parameters: Parameters,
    formats: Formats,
    /// Once it has been started.
    rows: Option<Rows>,
    /// It outlasts its transaction.
    is_held: bool,
}

impl<'s> Connection<'s> {
    pub fn new(shared: &'s Shared, wire: Wire, settings: Settings) -> Self {
        let (catalog, transaction, statements, portals, current) = Default::default();
        let key = shared.keys.issue();
        Self { shared, wire, settings, key, catalog, transaction, statements, portals, phase: Phase::Ready, current }
    }

    pub async fn serve(mut self) {
        self.wire
            .send(b'K', |body| [self.key.process, self.key.secret].into_iter().for_each(|word| body.put_i32(word)));
        self.ready();
        let ended = self.converse().await;
        self.shared.keys.withdraw(&self.key);
        self.portals.clear();
        if let Err(failure) = ended {
            tokio::time::timeout(self.shared.server.limits().login, self.wire.close(failure)).await.ok();
        }
    }

    async fn converse(&mut self) -> Result {
        let server = &self.shared.server;
        let mut flushes = true;
        loop {
            if flushes || self.wire.output.len() >= BUFFER {
                self.wire.flush().await?;
            }
            *self.key.target.lock() = Weak::new();
            // A drain lets a client fetch the rest of its rows.
            let is_idle = self.phase == Phase::Ready && self.portals.values().all(|portal| !portal.is_open());
            let (tag, body) = tokio::select! {
                biased;
                received = self.wire.receive(server.limits().request_bytes) => received?,
                () = server.draining(), if is_idle => return Err(Error::draining().into()),
            };
            if self.phase == Phase::Skipping && !matches!(tag, b'S' | b'X') {
                continue;
            }
            (self.phase, self.current) = (Phase::Extended, None);
            let outcome = match body.and_then(|body| Message::parse(tag, body)) {
                Ok(Message::Terminate) => return Ok(()),
                Ok(message) => self.handle(message).await,
                Err(failure) => Err(failure),
            };
            if let Err(failure) = outcome {
                let current = self.current.take();
                self.fail(failure, current.as_deref().map_or("", Statement::sql))?;
            }
            if matches!(tag, b'Q' | b'S') {
                self.ready();
            }
            flushes = self.phase != Phase::Extended || tag == b'H';
        }
    }

    async fn handle(&mut self, message: Message) -> Result {
        match message {
            Message::Query(sql) => self.script(&sql).await.or_else(|failure| self.fail(failure, &sql)),
            Message::Parse { name, sql, types } => {
                self.parse(name, &sql, &types).or_else(|failure| self.fail(failure, &sql))
            }
            Message::Bind(bind) => self.bind(bind).await,
            Message::Describe(target, name) => self.describe(target, &name).await,
            Message::Execute { portal, limit } => self.execute(&portal, limit).await,
            Message::Close(target, name) => {
                self.close(target, &name);
                Ok(())
            }
            Message::Flush | Message::Sync | Message::Terminate => Ok(()),
        }
    }

    fn fail(&mut self, failure: Failure, sql: &str) -> Result {
        if failure.is_fatal {
            return Err(failure);
        }
        self.wire.fail(&failure, sql);
        self.transaction.iter_mut().for_each(|transaction| transaction.has_failed = true);
        self.phase = Phase::Skipping;
        Ok(())
    }

    fn ready(&mut self) {
        let status = match &self.transaction {
            None => b'I',
            Some(transaction) if transaction.has_failed => b'E',
            Some(_) => b'T',
        };
        self.portals.retain(|_, portal| portal.is_held || status != b'I');
        self.settings.report(&mut self.wire);
        self.wire.send(b'Z', |body| body.push(status));
        self.phase = Phase::Ready;
    }

    /// The simple protocol: any number of statements, up to the first error.
    async fn script(&mut self, script: &str) -> Result {
        self.portals.remove("");
        let statements = split(script);
        if statements.is_empty() {
            self.wire.signal(b'I');
        }
        for sql in statements {
            let run = async {
                let mut portal = Portal::new(self.statement(sql)?, Parameters::new());
                self.allow(&portal.statement)?;
                self.announce(&mut portal).await?;
                self.run(&mut portal, None).await
            };
            run.await.map_err(|failure| failure.shifted(sql.as_ptr().addr() - script.as_ptr().addr()))?;
            if self.wire.output.len() >= BUFFER {
                self.wire.flush().await?;
            }
        }
        Ok(())
    }

    fn statement(&self, sql: &str) -> Result<Arc<Statement>> {
        self.shared.statements.get(sql, || Statement::parse(sql, &self.settings.client))
    }

    fn allow(&self, statement: &Statement) -> Result {
        if self.transaction.as_ref().is_some_and(|transaction| transaction.has_failed) && !statement.recovers() {
            return Err(Failure::new("25P02", "the transaction has failed, and takes nothing more until its ROLLBACK"));
        }
        Ok(())
    }

    /// Tells the client a portal's columns, if it has any, and whether it has.
    async fn announce(&mut self, portal: &mut Portal) -> Result<bool> {
        self.start(portal).await?;
        let (rows, formats) = match &*portal.statement {
            Statement::Command(Command::Fetch { name, is_move: false, .. }, _) => {
                let cursor = self.portals.get(name).ok_or_else(|| no_portal(name))?;
                (&cursor.rows, if portal.source.is_some() { &portal.formats } else { &cursor.formats })
            }
            _ => (&portal.rows, &portal.formats),
        };
        rows.iter().for_each(|rows| announce(&rows.query, &rows.schema, formats, &mut self.wire));
        Ok(rows.is_some())
    }

    /// Starts a portal's query, unless it has none or has started.
    async fn start(&mut self, portal: &mut Portal) -> Result {
        let (query, parameters) = match &*portal.statement {
            _ if portal.rows.is_some() => return Ok(()),
            Statement::Query(query) => (Arc::clone(query), std::mem::take(&mut portal.parameters)),
            Statement::Command(Command::Execute { name, arguments }, sql) => {
                self.arguments(name, arguments.clone().map(|bytes| &sql[bytes])).await?
            }
            _ => return Ok(()),
        };
        let rows = self.rows(query, &parameters).await?;
        portal.formats.check(rows.schema.fields().len())?;
        portal.rows = Some(rows);
        Ok(())
    }

    async fn rows(&mut self, query: Arc<Query>, parameters: &Parameters) -> Result<Rows> {
        let running = self.client_for(&query, parameters).await?.run(&query.prepared, parameters)?;
        self.aim(&running);
        Rows::start(query, running, self.settings.get("timezone")?, &mut self.wire).await
    }

    /// The connection's own, or one that also has what the query reads of `pg_catalog`.
    async fn client_for(&mut self, query: &Query, parameters: &Parameters) -> Result<Client> {
        let Some(needs) = &query.needs else { return Ok(self.settings.client.clone()) };
        let furnished = self.catalog.furnish(needs, parameters, &self.settings, self.key.process);
        let (client, warnings) = self.wire.during(furnished).await?;
        warnings.iter().for_each(|warning| self.wire.warn(warning));
        Ok(client)
    }

    /// Makes it the query that a cancel request ends.
    fn aim(&self, running: &Running) {
        *self.key.target.lock() = Arc::downgrade(running.activity());
    }

    /// Carries out a portal that has been started, or sends its next rows.
    async fn run(&mut self, portal: &mut Portal, limit: Option<usize>) -> Result {
        let Some(rows) = &mut portal.rows else { return self.command(portal).await };
        self.aim(&rows.running);
        match rows.send(limit, Some(&portal.formats), &mut self.wire).await? {
            sent if Some(sent) == limit => self.wire.signal(b's'),
            sent => self.wire.texts(b'C', &[&format!("SELECT {sent}")]),
        }
        Ok(())
    }

    fn keep_statement(&mut self, name: String, named: Named) -> Result {
        if !name.is_empty() {
            if self.statements.contains_key(&name) {
                return Err(Failure::new("42P05", format!("there is a prepared statement `{name}` already")));
            }
            let bytes = |(name, named): (&String, &Named)| name.len() + named.statement.sql().len() + named.given.len();
            let kept: usize = self.statements.iter().chain([(&name, &named)]).map(bytes).sum();
            if self.statements.len() >= MOST_STATEMENTS || kept > MOST_STATEMENT_BYTES {
                let limits =
                    format!("{MOST_STATEMENTS} prepared statements, of {} MiB in all", MOST_STATEMENT_BYTES >> 20);
                return Err(Failure::new(LIMIT_EXCEEDED, format!("a connection keeps at most {limits}")));
            }
        }
        self.statements.insert(name, named);
        Ok(())
    }

    /// Checks that a portal can have this name.
    fn claim(&self, name: &str) -> Result {
        if !name.is_empty() && self.portals.contains_key(name) {
            return Err(Failure::new("42P03", format!("there is a cursor `{name}` already")));
        }
        if !name.is_empty() && self.portals.len() >= MOST_PORTALS {
            return Err(Failure::new(LIMIT_EXCEEDED, format!("a connection has at most {MOST_PORTALS} open cursors")));
        }
        Ok(())
    }
}

impl Portal {
    fn new(statement: Arc<Statement>, parameters: Parameters) -> Self {
        Self { statement, source: None, parameters, formats: Formats::default(), rows: None, is_held: false }
    }

    fn is_open(&self) -> bool {
        self.rows.as_ref().is_some_and(|rows| !rows.running.activity().status().state.has_ended())
    }
}

fn no_portal(name: &str) -> Failure {
    Failure::new("34000", format!("there is no cursor `{name}`"))
}

fn no_statement(name: &str) -> Failure {
    Failure::new("26000", format!("there is no prepared statement `{name}`"))
}
