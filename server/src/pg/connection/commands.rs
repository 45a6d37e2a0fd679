//! Carries out the statements that are about the connection.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use futures::TryStreamExt;
use tukwila_engine::session::Parameters;

use super::{Connection, Portal, no_portal, no_statement};
use crate::pg::command::Command;
use crate::pg::failure::{Failure, Result, SYNTAX_ERROR, UNDEFINED_OBJECT};
use crate::pg::message::Formats;
use crate::pg::statement::{Named, Query, Statement};
use crate::pg::transaction::Transaction;
use crate::pg::{decode, types};

impl Connection<'_> {
    pub(super) async fn command(&mut self, portal: &Portal) -> Result {
        let tag = match &*portal.statement {
            Statement::Command(Command::Empty, _) => {
                self.wire.signal(b'I');
                return Ok(());
            }
            Statement::Command(Command::Fetch { name, count, is_move }, _) => {
                let mut cursor = self.portals.remove(name).ok_or_else(|| no_portal(name))?;
                self.start(&mut cursor).await?;
                let rows = cursor.rows.as_mut().ok_or_else(|| no_portal(name))?;
                let formats = if portal.source.is_some() { &portal.formats } else { &cursor.formats };
                self.aim(&rows.running);
                let sent = rows.send(*count, (!is_move).then_some(formats), &mut self.wire).await?;
                self.portals.insert(name.clone(), cursor);
                &format!("{} {sent}", if *is_move { "MOVE" } else { "FETCH" })
            }
            Statement::Holding(Command::Declare { name, is_binary, is_held, .. }, query) => {
                self.claim(name)?;
                if !is_held {
                    self.within("DECLARE")?;
                }
                let cursor = Portal::new(Statement::Query(Arc::clone(query)).into(), portal.parameters.clone());
                let mut cursor = Portal { formats: Formats(vec![*is_binary]), is_held: *is_held, ..cursor };
                // Its offsets would be those of the query within this statement.
                self.start(&mut cursor).await.map_err(|failure| Failure { offset: None, ..failure })?;
                self.portals.insert(name.clone(), cursor);
                "DECLARE CURSOR"
            }
            Statement::Holding(Command::Prepare { name, types, .. }, query) => {
                let unknown = |name| Failure::new(UNDEFINED_OBJECT, format!("there is no type `{name}`"));
                let given = types.iter().map(|name| types::named(name).map(Some).ok_or_else(|| unknown(name)));
                let named = Named::new(Statement::Query(Arc::clone(query)).into(), given.collect::<Result<_>>()?);
                self.keep_statement(name.clone(), named)?;
                "PREPARE"
            }
            Statement::Command(command, _) => self.change(command)?,
            Statement::Query(_) | Statement::Holding(..) => unreachable!("a query has rows once it has started"),
        };
        self.wire.texts(b'C', &[tag]);
        Ok(())
    }

    /// Gives the command's tag.
    fn change(&mut self, command: &Command) -> Result<&'static str> {
        use Command::*;
        if let Begin { wants_snapshot: true } | SetTransaction { wants_snapshot: true } = command {
            self.wire
                .warn("the isolation level is read committed: each statement takes its own snapshot of its sources");
        }
        Ok(match command {
            Begin { .. } => {
                self.transaction.get_or_insert_with(|| Transaction::begin(&self.settings));
                "BEGIN"
            }
            End { commits } => {
                self.portals.retain(|_, portal| portal.is_held);
                let ended = self.transaction.take().map(|transaction| transaction.end(*commits, &mut self.settings));
                if ended.transpose()?.unwrap_or(*commits) { "COMMIT" } else { "ROLLBACK" }
            }
            Savepoint(name) => {
                self.transaction.as_mut().ok_or_else(|| outside("SAVEPOINT"))?.save(name, &self.settings)?;
                "SAVEPOINT"
            }
            Release(name) => self.within("RELEASE")?.release(name).map(|()| "RELEASE")?,
            RollbackTo(name) => {
                self.transaction
                    .as_mut()
                    .ok_or_else(|| outside("ROLLBACK TO"))?
                    .roll_back_to(name, &mut self.settings)?;
                "ROLLBACK"
            }
            Set { is_local: true, .. } if self.transaction.is_none() => {
                self.wire.warn("SET LOCAL does nothing outside a transaction");
                "SET"
            }
            Set { key, value, is_local } => {
                self.settings.set(key, value.as_deref())?;
                if let (Some(transaction), false) = (&mut self.transaction, is_local) {
                    transaction.keep(key, &self.settings)?;
                }
                if value.is_some() { "SET" } else { "RESET" }
            }
            ResetAll | DiscardAll => {
                self.settings.restore(None)?;
                self.transaction.iter_mut().for_each(|transaction| transaction.keep_all(&self.settings));
                if matches!(command, ResetAll) {
                    return Ok("RESET");
                }
                (self.statements, self.portals, self.catalog) = Default::default();
                "DISCARD ALL"
            }
            Deallocate(Some(name)) => {
                self.statements.remove(name).map(|_| "DEALLOCATE").ok_or_else(|| no_statement(name))?
            }
            Deallocate(None) => {
                self.statements.retain(|name, _| name.is_empty());
                "DEALLOCATE ALL"
            }
            Close(Some(name)) => self.portals.remove(name).map(|_| "CLOSE CURSOR").ok_or_else(|| no_portal(name))?,
            Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            Idle(tag) => tag,
            SetTransaction { .. } => "SET",
            Empty | Show(_) | Prepare { .. } | Execute { .. } | Declare { .. } | Fetch { .. } => {
                unreachable!("it is dealt with before")
            }
        })
    }

    /// The query that `EXECUTE` names, and the values of its arguments.
    pub(super) async fn arguments(&mut self, name: &str, arguments: Option<&str>) -> Result<(Arc<Query>, Parameters)> {
        let Named { statement, given, .. } = self.named(name)?;
        let (query, given) = (Arc::clone(statement.query().ok_or_else(|| no_statement(name))?), given.clone());
        let mut columns = vec![];
        if let Some(arguments) = arguments {
            let running = self.settings.client.query(&format!("select {arguments}"), &Parameters::new());
            let mut running = running.map_err(|error| Failure { offset: None, ..error.into() })?;
            self.aim(&running);
            while let Some(batch) = self.wire.during(running.try_next()).await? {
                columns = batch.columns().to_vec();
            }
        }
        if columns.len() != given.len() {
            return Err(Failure::new(
                SYNTAX_ERROR,
                format!("`{name}` takes {} parameters, not {}", given.len(), columns.len()),
            ));
        }
        let (zone, mut parameters) = (self.settings.get("timezone")?, Parameters::new());
        for (at, (column, given)) in columns.iter().zip(given).enumerate() {
            let value = ScalarValue::try_from_array(column, 0).map_err(tukwila_engine::session::Error::from)?;
            let value = match given {
                Some(of) if !value.is_null() && decode::type_of(&of, &zone) != value.data_type() => {
                    let text =
                        value.cast_to(&datafusion::arrow::datatypes::DataType::Utf8).unwrap_or(value).to_string();
                    decode::parameter(at + 1, &of, false, Some(text.into()), &zone)?
                }
                _ => value,
            };
            parameters.insert((at + 1).to_string(), value);
        }
        Ok((query, parameters))
    }

    fn within(&mut self, what: &str) -> Result<&mut Transaction> {
        self.transaction.as_mut().ok_or_else(|| outside(what))
    }
}

fn outside(what: &str) -> Failure {
    Failure::new("25P01", format!("{what} can only be used in a transaction"))
}
