//! The extended protocol: Parse, Bind, Describe, Execute and Close.

use std::sync::Arc;

use bytes::BufMut;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use postgres_types::Type;
use tukwila_engine::session::Parameters;

use super::{Connection, Portal, no_portal, no_statement};
use crate::pg::failure::{Failure, PROTOCOL_VIOLATION, Result};
use crate::pg::message::{Bind, Formats, Target};
use crate::pg::portal::announce;
use crate::pg::statement::{Named, Statement};
use crate::pg::{decode, types};

impl Connection<'_> {
    pub(super) fn parse(&mut self, name: String, sql: &str, types: &[u32]) -> Result {
        if name.is_empty() {
            self.statements.remove("");
        }
        let statement = self.statement(sql)?;
        self.allow(&statement)?;
        let given = types.iter().map(|oid| Type::from_oid(*oid).filter(|of| *of != Type::UNKNOWN));
        self.keep_statement(name, Named::new(statement, given.collect()))?;
        self.wire.signal(b'1');
        Ok(())
    }

    pub(super) async fn bind(&mut self, Bind { portal, statement: name, formats, values, results }: Bind) -> Result {
        let Named { statement, given, described, .. } = self.named(&name)?;
        let (statement, given, mut inferred) = (Arc::clone(statement), given.clone(), described.clone());
        self.allow(&statement)?;
        self.claim(&portal)?;
        formats.check(values.len())?;
        if values.len() != given.len() {
            let message = format!("the statement takes {} parameters, and was given {}", given.len(), values.len());
            return Err(Failure::new(PROTOCOL_VIOLATION, message));
        }
        let needs_type = |at: usize| {
            let is_unclear = |value: &[u8]| formats.is_binary(at) || decode::is_date_with_offset(value);
            given[at].is_none() && values[at].as_deref().is_some_and(is_unclear)
        };
        if inferred.is_none() && (0..values.len()).any(needs_type) {
            inferred = Some(self.infer(&statement, &given).await?.0);
        }
        let (zone, mut parameters) = (self.settings.get("timezone")?, Parameters::new());
        for (at, (value, given)) in values.into_iter().zip(given).enumerate() {
            // Text of no stated type is read as a literal would be, which serves for nearly all types.
            let is_needed = |of: &Type| formats.is_binary(at) || matches!(*of, Type::BOOL | Type::DATE | Type::BYTEA);
            let of = given.or_else(|| inferred.as_ref().map(|types| types[at].clone()).filter(is_needed));
            let value = decode::parameter(at + 1, &of.unwrap_or(Type::UNKNOWN), formats.is_binary(at), value, &zone)?;
            parameters.insert((at + 1).to_string(), value);
        }
        self.portals
            .insert(portal, Portal { source: Some(name), formats: results, ..Portal::new(statement, parameters) });
        self.wire.signal(b'2');
        Ok(())
    }

    pub(super) async fn describe(&mut self, target: Target, name: &str) -> Result {
        let has_rows = match target {
            Target::Statement => self.describe_statement(name).await?,
            Target::Portal => {
                let mut portal = self.resume(name, false).await?;
                let has_rows = self.announce(&mut portal).await?;
                self.portals.insert(name.into(), portal);
                has_rows
            }
        };
        if !has_rows {
            self.wire.signal(b'n');
        }
        Ok(())
    }

    /// A portal that fails is gone, so that it cannot seem to have ended well.
    pub(super) async fn execute(&mut self, name: &str, limit: Option<usize>) -> Result {
        let mut portal = self.resume(name, true).await?;
        self.run(&mut portal, limit).await?;
        if portal.rows.is_some() {
            self.portals.insert(name.into(), portal);
        }
        Ok(())
    }

    pub(super) fn close(&mut self, target: Target, name: &str) {
        match target {
            Target::Statement => drop(self.statements.remove(name)),
            Target::Portal => drop(self.portals.remove(name)),
        }
        self.wire.signal(b'3');
    }

    /// Takes a portal out, started. If the client `is_unasked`, it expects the columns that it heard of last.
    async fn resume(&mut self, name: &str, is_unasked: bool) -> Result<Portal> {
        self.allow(&self.portals.get(name).ok_or_else(|| no_portal(name))?.statement)?;
        let mut portal = self.portals.remove(name).ok_or_else(|| no_portal(name))?;
        self.current = Some(Arc::clone(&portal.statement));
        if portal.rows.is_some() {
            return Ok(portal);
        }
        self.start(&mut portal).await?;
        let named = portal.source.as_ref().and_then(|source| self.statements.get_mut(source));
        let named = named.filter(|named| Arc::ptr_eq(&named.statement, &portal.statement));
        if let Some((rows, named)) = portal.rows.as_mut().zip(named) {
            match &named.announced {
                Some(announced) if is_unasked || named.described.is_some() => rows.keep_to(announced),
                _ if is_unasked => {}
                _ => named.announced = Some(Arc::clone(&rows.schema)),
            }
        }
        Ok(portal)
    }

    async fn describe_statement(&mut self, name: &str) -> Result<bool> {
        let Named { statement, given, .. } = self.named(name)?;
        let (statement, given) = (Arc::clone(statement), given.clone());
        self.allow(&statement)?;
        let (types, schema) = self.infer(&statement, &given).await?;
        self.wire.send(b't', |body| {
            body.put_u16(types.len() as u16);
            types.iter().for_each(|of| body.put_u32(of.oid()));
        });
        let has_rows = match (&*statement, &schema) {
            (Statement::Query(query), Some(schema)) => {
                announce(query, schema, &Formats::default(), &mut self.wire);
                true
            }
            _ => self.announce(&mut Portal::new(statement, Parameters::new())).await?,
        };
        if let Some(named) = self.statements.get_mut(name) {
            (named.described, named.announced) = (Some(types), schema);
        }
        Ok(has_rows)
    }

    /// The types of all parameters, and the columns of a query.
    async fn infer(
        &mut self,
        statement: &Arc<Statement>,
        given: &[Option<Type>],
    ) -> Result<(Vec<Type>, Option<SchemaRef>)> {
        let mut types: Vec<_> = given.iter().map(|given| given.clone().unwrap_or(Type::TEXT)).collect();
        let Some(query) = statement.query() else { return Ok((types, None)) };
        self.current = Some(Arc::clone(statement));
        let zone = self.settings.get("timezone")?;
        let null = |(at, given): (usize, &Option<Type>)| {
            Some(((at + 1).to_string(), ScalarValue::try_from(decode::type_of(given.as_ref()?, &zone)).ok()?))
        };
        let known = given.iter().enumerate().filter_map(null).collect();
        let running = self.client_for(query, &known).await?.describing(&query.prepared, &known)?;
        self.aim(&running);
        let shape = self.wire.during(running.shape(&query.prepared)).await?;
        for (name, of) in query.prepared.parameters().iter().zip(&shape.parameters) {
            let at = name.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            if let Some(at) = at.filter(|at| given.get(*at) == Some(&None)) {
                types[at] = types::postgres(of);
            }
        }
        Ok((types, Some(shape.schema)))
    }

    pub(super) fn named(&self, name: &str) -> Result<&Named> {
        self.statements.get(name).ok_or_else(|| no_statement(name))
    }
}
