//! PostgreSQL 12 and later.
//!
//! Opening takes three round trips (TCP, login, and one message that begins the transaction and describes every table)
//! and a statement one. Nothing outlives a transaction, so a pooler may hand the server's connection on after each.

mod address;
mod copy;
mod describe;
mod dialect;
mod pgpass;
mod tls;
mod types;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use fallible_iterator::FallibleIterator;
use itertools::Itertools;
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use tukwila_monitor::Fault;
use url::Url;

use self::address::Address;
use self::describe::Field;
use self::dialect::{PostgresSql, string};
use self::wire::{Greeting, Refusal, Wire, garbled};
use super::driver::{Canceller, Connection, Driver, Opened, Row, no_such_table};
use super::sink::Sink;
use super::sql::Dialect;
use super::watch::{PULSE, Sight};
use crate::{Relation, Result};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// Rolling back to it undoes a failed or cancelled statement, and keeps the snapshot.
const SAVEPOINT: &str = "SAVEPOINT statement";
/// They pin how values are printed. The last makes a scan that is run again give its rows in the same order.
const SETTINGS: [(&str, &str); 5] = [
    ("DateStyle", "ISO"),
    ("IntervalStyle", "iso_8601"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("synchronize_seqscans", "off"),
];
/// The same transactions are visible, to the same user, in the same database of the same running server. Recovery from
/// a crash may hand out the numbers of lost transactions again, and resets the statistics. A standby's snapshot does
/// not list the transactions in progress, so there is an identity only while there are none.
const IDENTITY: &str = "(SELECT concat_ws(' ', s, pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time(), \
    current_database(), current_user) FROM txid_current_snapshot() s \
    WHERE NOT pg_is_in_recovery() OR txid_snapshot_xmin(s) = txid_snapshot_xmax(s))";
/// When it started, in a form that no setting changes.
const SERVER: &str = "extract(epoch FROM pg_postmaster_start_time())::text";
/// A writer may be waiting for a lock that the anchor holds, and a spare would queue behind that writer for good.
const SPARE_SETTING: &str = "SET LOCAL lock_timeout = '1s'";
const LOCK_NOT_AVAILABLE: &str = "55P03";
/// Each parallel worker would copy and hash all the keys of a statement this long, which costs more than it saves.
const LONG_STATEMENT: usize = 4 << 20;
const ALONE: &str = "SET LOCAL max_parallel_workers_per_gather = 0; ";

pub fn driver(url: &Url, session: &[(String, String)]) -> Result<Box<dyn Driver>, String> {
    let settings = session.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(SETTINGS);
    let mut settings =
        settings.map(|(name, value)| format!("set_config({}, {}, true) IS NULL", string(name), string(value)));
    Ok(Box::new(Postgres {
        settings: format!("SELECT {}", settings.join(", ")).into(),
        is_pooled: Arc::default(),
        address: Arc::new(Address::new(url, |name| std::env::var(name).ok())?),
    }))
}

#[derive(Clone)]
struct Postgres {
    address: Arc<Address>,
    /// A statement that sets them until the transaction ends.
    settings: Arc<str>,
    is_pooled: Arc<AtomicBool>,
}

#[async_trait]
impl Driver for Postgres {
    async fn connect(&self) -> Result<Box<dyn Connection>, Fault> {
        let patience = self.address.connect_timeout.unwrap_or(Duration::MAX);
        let connected = tokio::time::timeout(patience, Wire::connect(&self.address)).await;
        let (wire, server) = connected.map_err(|_| Fault::transient("no connection within connect_timeout"))??;
        let driver = self.clone();
        Ok(Box::new(Session { driver, wire, server, standing: Standing::Outside, preamble: String::new() }))
    }

    fn shares_snapshots(&self) -> bool {
        true
    }
}

struct Session {
    driver: Postgres,
    wire: Wire,
    server: Greeting,
    standing: Standing,
    /// What must run before the next statement, and is sent with it.
    preamble: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    Outside,
    InSnapshot,
    /// The reply to a ROLLBACK is still to be read.
    Ending,
}

/// All that the server says until it is ready again.
#[derive(Default)]
struct Reply {
    /// Of each statement that was prepared or gives rows.
    fields: Vec<Vec<Field>>,
    rows: Vec<Row>,
    refusal: Option<Refusal>,
}

impl Reply {
    fn into_rows(self) -> Result<Vec<Row>, Fault> {
        self.refusal.map_or(Ok(self.rows), |refusal| Err(refusal.into()))
    }
}

impl Session {
    async fn reply(&mut self) -> Result<Reply, Fault> {
        let mut reply = Reply::default();
        loop {
            match self.wire.message().await? {
                Message::RowDescription(body) => {
                    let fields = body.fields().map(|field| {
                        let (table, oid, modifier) = (field.table_oid(), field.type_oid(), field.type_modifier());
                        Ok(Field { table, name: field.name().to_owned(), oid, modifier })
                    });
                    reply.fields.push(fields.collect().map_err(garbled)?);
                }
                Message::DataRow(body) => {
                    let text =
                        |range: Option<_>| Ok(String::from_utf8_lossy(&body.buffer()[range.unwrap_or(0..0)]).into());
                    reply.rows.push(body.ranges().map(text).collect().map_err(garbled)?);
                }
                Message::ErrorResponse(body) => match Refusal::of(&body) {
                    refusal if refusal.is_fatal => return Err(refusal.into()),
                    refusal => reply.refusal = Some(refusal),
                },
                Message::ReadyForQuery(_) => return Ok(reply),
                _ => {}
            }
        }
    }

    /// A pooler may part us from the server at the end of a transaction, so nothing is sent until that is confirmed.
    async fn settle(&mut self) -> Result<(), Fault> {
        if std::mem::replace(&mut self.standing, Standing::Outside) == Standing::Ending {
            self.reply().await?;
        }
        Ok(())
    }

    async fn ask(&mut self, sql: &str) -> Result<Vec<Row>, Fault> {
        self.settle().await?;
        self.wire.query(sql)?;
        self.wire.send().await?;
        self.reply().await?.into_rows()
    }
}

#[async_trait]
impl Connection for Session {
    async fn open(&mut self, source: &str, relations: &[Relation]) -> Result<Opened> {
        let name = |relation: &Relation| {
            relation.schema.iter().chain([&relation.name]).map(|part| PostgresSql.quote(part)).join(".")
        };
        let names = relations.iter().map(name).collect_vec();

        self.settle().await?;
        self.wire.query(&format!("{BEGIN}; {}", std::mem::take(&mut self.preamble)))?;
        self.wire.query(&format!(
            "{}; SELECT pg_export_snapshot(), pg_backend_pid(), {IDENTITY}, {SERVER}",
            self.driver.settings
        ))?;
        for name in &names {
            frontend::parse("", &format!("SELECT * FROM {name}"), [], &mut self.wire.output)
                .map_err(Fault::permanent)?;
            frontend::describe(b'S', "", &mut self.wire.output).map_err(Fault::permanent)?;
        }
        frontend::sync(&mut self.wire.output);
        self.wire.query(&format!("{}; {SAVEPOINT}", describe::questions(relations, &names, &self.server)))?;
        let sent = Instant::now();
        self.wire.send().await?;

        self.reply().await?.into_rows()?;
        let round_trip = sent.elapsed();
        let snapshot = self.reply().await?.into_rows()?.pop().and_then(|row| row.into_iter().collect_tuple());
        let (export, process, identity, server) = snapshot.ok_or_else(|| garbled("no snapshot"))?;
        let Reply { fields, refusal, .. } = self.reply().await?;
        match (refusal, relations.get(fields.len())) {
            (Some(refusal), Some(missing)) if matches!(refusal.code.as_str(), "42P01" | "3F000") => {
                return Err(no_such_table(source, missing));
            }
            (Some(refusal), _) => return Err(Fault::from(refusal).into()),
            (None, Some(_)) => return Err(garbled("a table was not described").into()),
            (None, None) => {}
        }
        let rows = self.reply().await?.into_rows()?;
        if describe::is_outdated(&fields, &rows) {
            return Err(Fault::transient("a table was replaced while the query waited for it").into());
        }
        let tables = itertools::izip!(relations, names, fields)
            .map(|(relation, name, fields)| describe::table(relation, name, &fields, &rows, &self.server));

        // A pooler makes up the process that it greets with.
        self.driver.is_pooled.store(process.parse() != Ok(self.server.key.0), Relaxed);
        self.standing = Standing::InSnapshot;
        Ok(Opened {
            dialect: Arc::new(PostgresSql),
            tables: tables.collect(),
            export: Some(export),
            identity: Some(identity).filter(|identity: &String| !identity.is_empty()),
            server,
            round_trip: Some(round_trip),
        })
    }

    async fn stand_by(&mut self) -> Result<(), Fault> {
        self.ask(BEGIN).await.map(drop)
    }

    fn import(&mut self, export: &str) {
        self.preamble = format!("SET TRANSACTION SNAPSHOT {}; ", string(export));
    }

    fn adopt(&mut self, export: &str) {
        self.import(export);
        self.preamble += &format!("{}; {SPARE_SETTING}; {SAVEPOINT}; ", self.driver.settings);
    }

    fn in_snapshot(&self) -> bool {
        self.standing == Standing::InSnapshot
    }

    async fn read(&mut self, sql: &str, mut sink: Sink) -> Result<(), Fault> {
        // It stands outside until the reply has shown otherwise.
        let mut has_savepoint = std::mem::replace(&mut self.standing, Standing::Outside) == Standing::InSnapshot;
        let preamble = std::mem::take(&mut self.preamble);
        let tag = self.process().filter(|_| self.driver.is_pooled.load(Relaxed)).map(tag).unwrap_or_default();
        let (before, after) = if sql.len() > LONG_STATEMENT {
            (ALONE, format!("; ROLLBACK TO {SAVEPOINT}"))
        } else {
            ("", String::new())
        };
        self.wire.query(&format!("{tag}{preamble}{before}COPY ({sql}) TO STDOUT{after}"))?;
        self.wire.send().await?;
        let mut failure = None;
        loop {
            copy::decode_rows(&mut self.wire.input, &mut sink.decoder)?;
            if sink.decoder.is_full() {
                sink.flush().await;
                continue;
            }
            match self.wire.arrived()? {
                None => {
                    let bytes = sink.wait(self.wire.fill()).await?;
                    sink.received(bytes);
                }
                Some(Message::CommandComplete(body)) => has_savepoint |= body.tag().is_ok_and(|tag| tag == "SAVEPOINT"),
                Some(Message::ErrorResponse(body)) => match Refusal::of(&body) {
                    refusal if refusal.is_fatal || refusal.is_transient() || refusal.code == LOCK_NOT_AVAILABLE => {
                        return Err(Fault::transient(refusal.message));
                    }
                    refusal => failure = Some(refusal),
                },
                Some(Message::ReadyForQuery(_)) => break,
                Some(_) => {}
            }
        }
        if has_savepoint {
            self.standing = Standing::InSnapshot;
        }
        if let Some(refusal) = failure {
            self.preamble = format!("ROLLBACK TO {SAVEPOINT}; ");
            return Err(refusal.into());
        }
        sink.flush().await;
        Ok(())
    }

    fn canceller(&self) -> Canceller {
        let (address, route, (process, secret)) = (Arc::clone(&self.driver.address), self.wire.route, self.server.key);
        Box::new(move || {
            let address = Arc::clone(&address);
            Box::pin(async move {
                let mut wire = Wire::dial(&address, route, false).await?;
                frontend::cancel_request(process, secret, &mut wire.output);
                wire.send().await?;
                // The server answers by closing the connection.
                wire.fill().await.ok();
                Ok(())
            })
        })
    }

    fn process(&self) -> Option<u32> {
        Some(self.server.key.0.cast_unsigned())
    }

    async fn look_for(&mut self, process: u32, server: &str) -> Result<Option<Sight>, Fault> {
        let (is_pooled, tag) = (self.driver.is_pooled.load(Relaxed), string(&format!("{}%", tag(process))));
        let (is_its, shows_it) = match is_pooled {
            true => (format!("query LIKE {tag}"), "current_setting('track_activities')::bool"),
            false => (format!("pid = {process}"), "true"),
        };
        let sql = format!(
            "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE {is_its} AND coalesce(state, '') NOT LIKE 'idle%' \
             AND wait_event IS DISTINCT FROM 'ClientWrite') WHERE {SERVER} = {} AND {shows_it}",
            string(server)
        );
        // The statement may hold the pooler's last connection to the server.
        let patience = if is_pooled { PULSE / 2 } else { Duration::MAX };
        let Ok(rows) = tokio::time::timeout(patience, self.ask(&sql)).await else { return Ok(None) };
        Ok(Some(match rows?.concat().first().map(String::as_str) {
            Some("t") => Sight::Busy,
            Some(_) => Sight::Stuck,
            None => Sight::Hidden,
        }))
    }

    async fn list(&mut self) -> Result<Vec<Relation>, Fault> {
        let sql = format!(
            "{}; SELECT nspname, relname, pg_table_is_visible(c.oid) \
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND nspname <> 'information_schema' \
               AND nspname !~ '^pg_' AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT') \
             ORDER BY 1, 2",
            self.driver.settings
        );
        let rows = self.ask(&sql).await?.into_iter().skip(1).filter_map(|row| row.into_iter().collect_tuple());
        Ok(rows
            .map(|(schema, name, visible)| Relation {
                schema: (visible != "t").then_some(schema),
                name,
                uses: 1,
                examples: vec![],
            })
            .collect())
    }

    async fn end(&mut self) -> Result<(), Fault> {
        (self.standing, self.preamble) = (Standing::Ending, String::new());
        self.wire.query("ROLLBACK")?;
        self.wire.send().await
    }
}

/// Marks the statements of a connection to a pooler, which has no process of its own.
fn tag(process: u32) -> String {
    format!("/* tukwila {process} */ ")
}
