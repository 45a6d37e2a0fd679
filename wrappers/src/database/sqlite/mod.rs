//! SQLite files, opened read-only and afresh for each query, since a file may have been replaced.

mod describe;
mod dialect;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use rusqlite::types::ValueRef;
use rusqlite::{ErrorCode, OpenFlags};
use tukwila_monitor::Fault;
use url::Url;

use self::dialect::{SqliteSql, string};
use super::driver::{Canceller, Connection, Driver, Opened, no_such_table};
use super::sink::Sink;
use crate::stamp::Stamp;
use crate::{Relation, Result};

/// Rows between looks at the clock, which costs as much as a value.
const ROWS_BETWEEN_LOOKS: usize = 64;

pub fn driver(url: &Url, session: &[(String, String)]) -> Result<Box<dyn Driver>, String> {
    let pragmas = session.iter().map(|(name, value)| format!("PRAGMA {name} = {};", string(value)));
    let path = url.to_file_path().map_err(|()| "the URL names no file")?;
    Ok(Box::new(Sqlite { path, pragmas: pragmas.collect() }))
}

#[derive(Clone)]
struct Sqlite {
    path: PathBuf,
    pragmas: String,
}

#[async_trait]
impl Driver for Sqlite {
    async fn connect(&self) -> Result<Box<dyn Connection>, Fault> {
        Ok(Box::new(Session { driver: self.clone(), file: None, in_snapshot: false }))
    }

    fn shares_snapshots(&self) -> bool {
        true
    }
}

struct Session {
    driver: Sqlite,
    file: Option<File>,
    in_snapshot: bool,
}

/// A database within a transaction.
struct File {
    database: rusqlite::Connection,
    /// Without a write-ahead log, nobody writes while anybody reads: all who read the same file see the same rows.
    stamp: Option<String>,
    identity: Option<String>,
}

impl File {
    fn open(Sqlite { path, pragmas }: &Sqlite) -> Result<Self, Fault> {
        let (before, earlier) = (stamp(path)?, identity(path));
        let opened = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let database = rusqlite::Connection::open_with_flags(path, flags)?;
            // A wait for a writer is left to the collector, which can be cancelled.
            database.execute_batch(&format!("PRAGMA busy_timeout = 500; {pragmas} BEGIN"))?;
            // Reading the schema takes the lock.
            let mode = "SELECT journal_mode = 'wal', (SELECT count(*) FROM sqlite_schema) FROM pragma_journal_mode";
            Ok((database.query_row(mode, [], |row| row.get::<_, bool>(0))?, database))
        };
        let (has_log, database) = opened().map_err(fault)?;
        let identity = earlier.filter(|earlier| identity(path).as_ref() == Some(earlier));
        Ok(Self { database, stamp: Some(stamp(path)?).filter(|after| *after == before && !has_log), identity })
    }
}

/// The stamps of the file and of its write-ahead log, unless one has just been written. A reader may make an empty log.
fn identity(path: &Path) -> Option<String> {
    let path = path.canonicalize().ok()?;
    let mut log = path.clone().into_os_string();
    log.push("-wal");
    let log = Stamp::at(log.as_ref()).filter(|log| log.length > 0).map(Stamp::of_writes_only);
    let stamps = [Some(Stamp::at(&path)?), log];
    stamps.iter().flatten().all(Stamp::is_settled).then(|| format!("{stamps:?}"))
}

fn stamp(path: &Path) -> Result<String, Fault> {
    let file = path.metadata().map_err(|error| Fault::permanent(format!("cannot open {}: {error}", path.display())))?;
    Ok(format!("{} {:?} {:?}", file.len(), file.modified(), file.created()))
}

impl Session {
    /// Works on the file, which is opened if need be, on a thread that may block.
    async fn with<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&File) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let (file, driver) = (self.file.take(), self.driver.clone());
        let worked = tokio::task::spawn_blocking(move || {
            let file = file.map_or_else(|| File::open(&driver), Ok)?;
            Ok::<_, Fault>((work(&file), file))
        });
        let (outcome, file) = worked.await.map_err(Fault::permanent)??;
        self.file = Some(file);
        outcome.map_err(fault)
    }
}

#[async_trait]
impl Connection for Session {
    async fn open(&mut self, source: &str, relations: &[Relation]) -> Result<Opened> {
        let wanted = relations.to_vec();
        let described = self.with(move |file| {
            let table = |relation: &Relation| match relation.schema.as_deref() {
                None | Some("main") => describe::table(&file.database, &relation.name),
                Some(_) => Ok(None),
            };
            let tables = wanted.iter().map(table).collect::<rusqlite::Result<Vec<_>>>()?;
            Ok((tables, file.stamp.clone(), file.identity.clone()))
        });
        let (tables, export, identity) = described.await?;
        let tables =
            relations.iter().zip(tables).map(|(relation, table)| table.ok_or_else(|| no_such_table(source, relation)));
        self.in_snapshot = true;
        Ok(Opened {
            dialect: Arc::new(SqliteSql),
            tables: tables.collect::<Result<_>>()?,
            export,
            identity,
            server: String::new(),
            round_trip: None,
        })
    }

    async fn stand_by(&mut self) -> Result<(), Fault> {
        self.with(|_| Ok(())).await
    }

    fn adopt(&mut self, export: &str) {
        self.in_snapshot = self.file.as_ref().is_some_and(|file| file.stamp.as_deref() == Some(export));
    }

    fn in_snapshot(&self) -> bool {
        self.in_snapshot && self.file.as_ref().is_some_and(|file| !file.database.is_autocommit())
    }

    async fn read(&mut self, sql: &str, mut sink: Sink) -> Result<(), Fault> {
        if !self.in_snapshot() {
            return Err(Fault::transient("the file was replaced"));
        }
        let (sql, runtime) = (sql.to_owned(), tokio::runtime::Handle::current());
        self.with(move |file| {
            let mut statement = file.database.prepare(&sql)?;
            let (mut rows, mut count) = (statement.raw_query(), 0usize);
            while let Some(row) = rows.next()? {
                for column in 0..sink.decoder.width() {
                    match row.get_ref(column)? {
                        ValueRef::Null => sink.decoder.null(column),
                        ValueRef::Integer(integer) => sink.decoder.integer(column, integer),
                        ValueRef::Real(float) => sink.decoder.float(column, float),
                        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => sink.decoder.text(column, bytes),
                    }
                }
                sink.decoder.end_row();
                count += 1;
                sink.received(0);
                if sink.decoder.is_full() || count.is_multiple_of(ROWS_BETWEEN_LOOKS) && sink.is_due() {
                    runtime.block_on(sink.flush());
                }
            }
            runtime.block_on(sink.flush());
            Ok(())
        })
        .await
    }

    fn canceller(&self) -> Canceller {
        let handle = self.file.as_ref().map(|file| file.database.get_interrupt_handle());
        Box::new(move || {
            handle.iter().for_each(|handle| handle.interrupt());
            async { Ok(()) }.boxed()
        })
    }

    async fn list(&mut self) -> Result<Vec<Relation>, Fault> {
        let listed = self.with(|file| {
            let sql = r"SELECT name FROM pragma_table_list WHERE type <> 'shadow' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY 1";
            file.database.prepare(sql)?.query_map([], |row| Ok(Relation { schema: None, name: row.get(0)?, uses: 1, examples: vec![] }))?.collect()
        });
        let relations = listed.await?;
        self.end().await.map(|()| relations)
    }

    async fn end(&mut self) -> Result<(), Fault> {
        (self.file, self.in_snapshot) = (None, false);
        Ok(())
    }
}

fn fault(error: rusqlite::Error) -> Fault {
    match error {
        // Its message would repeat the whole statement.
        rusqlite::Error::SqlInputError { msg, .. } => Fault::permanent(msg),
        _ if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Fault::transient(error),
        _ => Fault::permanent(error),
    }
}
