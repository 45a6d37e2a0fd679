//! MySQL 8.0.17 and MariaDB 10.4, and later. Neither can share a snapshot, so a query reads over one connection.

mod address;
mod describe;
mod dialect;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use itertools::Itertools;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, IoError, OptsBuilder, Value};
use tukwila_monitor::{Fault, FaultKind};
use url::Url;

use self::dialect::{MysqlSql, string};
use super::driver::{Canceller, Connection, Driver, Opened, Row, no_such_table};
use super::sink::Sink;
use super::watch::Sight;
use crate::{Relation, Result};

/// What the dialect counts on; each server reads only its own kind of comment. MariaDB's cache of subqueries would take
/// 'k' for 'K'. A slow reader must not be taken for a dead one.
const SETTINGS: &str = "SET NAMES utf8mb4 COLLATE /*M! utf8mb4_nopad_bin */ /*!80017 utf8mb4_0900_bin */, \
    sql_mode = '', time_zone = '+00:00', sql_select_limit = 18446744073709551615, sql_auto_is_null = 0, \
    max_sort_length = 1024, net_write_timeout = 86400 /*M! , optimizer_switch = 'subquery_cache=off' */";
const BEGIN: &str =
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
const SERVER: &str = "concat(@@hostname, ':', @@port)";

/// Too many connections, a shutdown, network errors, lock waits, a changed table, a killed or idle connection.
const PASSING_ERRORS: [u16; 14] = [1040, 1053, 1158, 1159, 1160, 1161, 1203, 1205, 1213, 1226, 1412, 1927, 3169, 4031];
/// No such database, or table.
const MISSING_ERRORS: [u16; 2] = [1049, 1146];

pub fn driver(url: &Url, session: &[(String, String)]) -> Result<Box<dyn Driver>, String> {
    let (options, tls_is_optional) = address::options(url)?;
    let own = session.iter().map(|(name, value)| {
        let is_number = value.parse::<f64>().is_ok_and(f64::is_finite);
        format!("{SETTINGS}; SET SESSION {name} = {}; ", if is_number { value.clone() } else { string(value) })
    });
    let settings = format!("{}{SETTINGS}", own.collect::<String>()).into();
    Ok(Box::new(Mysql { options, tls_is_optional, lacks_tls: Arc::default(), settings }))
}

#[derive(Clone)]
struct Mysql {
    options: OptsBuilder,
    tls_is_optional: bool,
    lacks_tls: Arc<AtomicBool>,
    settings: Arc<str>,
}

impl Mysql {
    async fn dial(&self) -> Result<Conn, Fault> {
        if !self.lacks_tls.load(Relaxed) {
            match Conn::new(self.options.clone()).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if self.tls_is_optional => {
                    self.lacks_tls.store(true, Relaxed);
                }
                connected => return connected.map_err(fault),
            }
        }
        Conn::new(self.options.clone().ssl_opts(None)).await.map_err(fault)
    }
}

#[async_trait]
impl Driver for Mysql {
    async fn connect(&self) -> Result<Box<dyn Connection>, Fault> {
        Ok(Box::new(Session { connection: self.dial().await?, driver: self.clone(), in_snapshot: false, process: 0 }))
    }

    fn shares_snapshots(&self) -> bool {
        false
    }
}

struct Session {
    driver: Mysql,
    connection: Conn,
    in_snapshot: bool,
    /// As the server numbers it. A proxy greets with a number of its own.
    process: u32,
}

impl Session {
    /// Adds the rows of each statement that has columns to `results`, and says how soon the first one answered.
    async fn ask(&mut self, sql: &str, results: &mut Vec<Vec<Row>>) -> mysql_async::Result<Duration> {
        let sent = Instant::now();
        let mut reply = self.connection.query_iter(sql).await?;
        let round_trip = sent.elapsed();
        while !reply.is_empty() {
            let has_columns = !reply.columns_ref().is_empty();
            let text = |value| {
                if let Value::Bytes(bytes) = value { String::from_utf8_lossy(&bytes).into() } else { String::new() }
            };
            let rows = reply.map(|row| row.unwrap().into_iter().map(text).collect()).await?;
            results.extend(has_columns.then_some(rows));
        }
        // An error after the first statement waits here.
        reply.drop_result().await?;
        Ok(round_trip)
    }

    async fn rows(&mut self, sql: &str) -> Result<Vec<Row>, Fault> {
        let mut results = vec![];
        self.ask(sql, &mut results).await.map_err(fault)?;
        Ok(results.concat())
    }

    async fn stream(&mut self, sql: &str, sink: &mut Sink) -> mysql_async::Result<()> {
        let mut reply = self.connection.query_iter(sql).await?;
        while let Some(row) = sink.wait(reply.next()).await? {
            let mut bytes = 4;
            for column in 0..sink.decoder.width() {
                match row.as_ref(column) {
                    Some(Value::Bytes(text)) => {
                        bytes += 1 + text.len();
                        sink.decoder.text(column, text);
                    }
                    _ => sink.decoder.null(column),
                }
            }
            sink.decoder.end_row();
            sink.received(bytes);
            if sink.decoder.is_full() {
                sink.flush().await;
            }
        }
        sink.flush().await;
        Ok(())
    }
}

#[async_trait]
impl Connection for Session {
    async fn open(&mut self, source: &str, relations: &[Relation]) -> Result<Opened> {
        let questions = relations.iter().map(describe::questions).join("; ");
        let sql = format!(
            "{}; {BEGIN}; SELECT @@collation_connection, @@max_allowed_packet, connection_id(), {SERVER}; {questions}",
            self.driver.settings
        );
        let mut results = vec![];
        let round_trip = self.ask(&sql, &mut results).await.map_err(|error| {
            let at = results.len().checked_sub(1).and_then(|answers| relations.get(answers / describe::ANSWERS));
            match (&error, at) {
                (mysql_async::Error::Server(error), Some(at)) if MISSING_ERRORS.contains(&error.code) => {
                    no_such_table(source, at)
                }
                _ => fault(error).into(),
            }
        })?;
        let senseless = || Fault::permanent("the server's reply makes no sense");
        let (server, answers) = results.split_first().ok_or_else(senseless)?;
        let (binary, max_packet, process, server) =
            server.concat().into_iter().collect_tuple().ok_or_else(senseless)?;
        let answers =
            Some(answers.as_chunks().0).filter(|answers| answers.len() == relations.len()).ok_or_else(senseless)?;
        (self.in_snapshot, self.process) = (true, process.parse().map_err(|_| senseless())?);
        Ok(Opened {
            dialect: Arc::new(MysqlSql { binary, max_packet: max_packet.parse().map_err(|_| senseless())? }),
            tables: relations
                .iter()
                .zip(answers)
                .map(|(relation, answers)| describe::table(relation, answers))
                .collect(),
            export: None,
            identity: None,
            server,
            round_trip: Some(round_trip),
        })
    }

    fn in_snapshot(&self) -> bool {
        self.in_snapshot
    }

    async fn read(&mut self, sql: &str, mut sink: Sink) -> Result<(), Fault> {
        let outcome = self.stream(sql, &mut sink).await.map_err(fault);
        self.in_snapshot &=
            !self.connection.is_disconnected() && !matches!(outcome, Err(Fault { kind: FaultKind::Transient, .. }));
        outcome
    }

    fn canceller(&self) -> Canceller {
        let (driver, id) = (self.driver.clone(), self.connection.id());
        Box::new(move || {
            let driver = driver.clone();
            Box::pin(async move { driver.dial().await?.query_drop(format!("KILL QUERY {id}")).await.map_err(fault) })
        })
    }

    fn process(&self) -> Option<u32> {
        Some(self.process)
    }

    async fn look_for(&mut self, process: u32, server: &str) -> Result<Option<Sight>, Fault> {
        let sql = format!(
            "SELECT {SERVER}, EXISTS (SELECT 1 FROM information_schema.processlist WHERE id = {process} \
             AND command <> 'Sleep' AND coalesce(state, '') NOT IN ('Writing to net', 'Sending to client'))"
        );
        Ok(Some(match &self.rows(&sql).await?.concat()[..] {
            [here, busy] if here == server && busy == "1" => Sight::Busy,
            [here, _] if here == server => Sight::Stuck,
            _ => Sight::Hidden,
        }))
    }

    async fn list(&mut self) -> Result<Vec<Relation>, Fault> {
        let sql = "SELECT table_schema, table_name, table_schema = database() FROM information_schema.tables \
                   WHERE table_schema = database() OR database() IS NULL \
                     AND table_schema NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys') ORDER BY 1, 2";
        let rows = self.rows(sql).await?.into_iter().filter_map(|row| row.into_iter().collect_tuple());
        Ok(rows
            .map(|(schema, name, usual)| Relation {
                schema: (usual != "1").then_some(schema),
                name,
                uses: 1,
                examples: vec![],
            })
            .collect())
    }

    async fn end(&mut self) -> Result<(), Fault> {
        self.in_snapshot = false;
        self.connection.query_drop("ROLLBACK").await.map_err(fault)
    }
}

fn fault(error: mysql_async::Error) -> Fault {
    use mysql_async::Error::{Driver, Io, Server};
    match error {
        Server(error) if PASSING_ERRORS.contains(&error.code) => Fault::transient(error.message),
        Server(error) => Fault::permanent(error.message),
        Io(IoError::Io(error))
            if matches!(error.kind(), std::io::ErrorKind::InvalidData | std::io::ErrorKind::NotFound) =>
        {
            Fault::permanent(error)
        }
        Io(IoError::Io(error)) => Fault::transient(error),
        Driver(DriverError::ConnectionClosed) => Fault::transient("the connection was lost"),
        Driver(DriverError::NoClientSslFlagFromServer) => {
            Fault::permanent("the server does not offer TLS, which ssl-mode asks for")
        }
        error => Fault::permanent(error),
    }
}
