//! Statements and their parameters. A prepared statement's handle is the statement itself, so the server keeps nothing
//! for it, and one that a client never closes costs nothing.

use arrow_flight::FlightData;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::sql::{ActionCreatePreparedStatementResult, Command};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::arrow::ipc::root_as_message;
use datafusion::common::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use prost::Message;
use tukwila_engine::session::{Output, Parameters};

use super::answer::{Answer, schema_message};
use super::decode;
use crate::core::{Client, Error, ErrorKind, Result};
use crate::web::arrow;

#[derive(Message)]
pub struct Statement {
    #[prost(string, tag = "1")]
    sql: String,
    /// As the client sent them: a schema, and one row.
    #[prost(message, repeated, tag = "2")]
    parameters: Vec<FlightData>,
}

impl Statement {
    pub fn new(sql: String) -> Self {
        Self { sql, parameters: vec![] }
    }

    /// The statement that a command is about, if any.
    pub fn of(command: &Command) -> Result<Option<Self>> {
        Ok(Some(match command {
            Command::CommandStatementQuery(command) => Self::new(command.query.clone()),
            Command::CommandStatementUpdate(command) => Self::new(command.query.clone()),
            Command::CommandPreparedStatementQuery(command) => decode(command.prepared_statement_handle.clone())?,
            Command::CommandPreparedStatementUpdate(command) => decode(command.prepared_statement_handle.clone())?,
            _ => return Ok(None),
        }))
    }

    pub fn bound(self, mut parameters: Vec<FlightData>) -> Self {
        parameters.retain(|data| !data.data_header.is_empty());
        Self { parameters, ..self }
    }

    pub async fn prepare(&self, client: &Client) -> Result<ActionCreatePreparedStatementResult> {
        let prepared = client.prepare(&self.sql)?;
        let mut result = ActionCreatePreparedStatementResult {
            prepared_statement_handle: self.encode_to_vec().into(),
            ..Default::default()
        };
        match client.describe(&prepared, &Parameters::new()).await {
            Ok(shape) => {
                let fields = prepared.parameters().iter().zip(shape.parameters);
                let fields = fields.map(|(name, of)| Field::new(format!("${name}"), of, true)).collect_vec();
                result.parameter_schema = schema_message(&arrow::schema(&Schema::new(fields)))?;
                result.dataset_schema = schema_message(&arrow::schema(&shape.schema))?;
            }
            // It may be sound once the types of its parameters are known. Flight SQL lets both schemas be left out.
            Err(Error { kind: ErrorKind::Invalid | ErrorKind::Failed, .. }) if !prepared.parameters().is_empty() => {}
            Err(error) => return Err(error),
        }
        Ok(result)
    }

    pub async fn schema(&self, client: &Client) -> Result<SchemaRef> {
        let prepared = client.prepare(&self.sql)?;
        let known = self.values(prepared.parameters()).await?;
        Ok(arrow::schema(&client.describe(&prepared, &known).await?.schema))
    }

    /// `has_session`: the client's settings outlast this call.
    pub async fn run(&self, client: &Client, has_session: bool) -> Result<Answer> {
        let prepared = client.prepare(&self.sql)?;
        let running = client.run(&prepared, &self.values(prepared.parameters()).await?)?;
        if running.output() == Output::Nothing && !has_session {
            return Err(invalid("SET needs a session: connect with a user name and a password"));
        }
        Answer::start(running).await
    }

    /// `$1` is the first column. `$name` is the column of that name, or else the one at its own position.
    async fn values(&self, names: &[String]) -> Result<Parameters> {
        let Some(row) = self.row().await? else { return Ok(Parameters::new()) };
        let named =
            |name: &String| row.schema_ref().fields().iter().position(|of| of.name().trim_start_matches('$') == name);
        let by_name = names.iter().all(|name| named(name).is_some());
        let columns = names.iter().enumerate().map(|(at, name)| match name.parse::<usize>() {
            Ok(number) => number.checked_sub(1),
            Err(_) if by_name => named(name),
            Err(_) => Some(at),
        });
        let wanted = columns.clone().flatten().max().map_or(0, |last| last + 1);
        if wanted != row.num_columns() {
            return Err(invalid(format!("the statement takes {wanted} parameters, not {}", row.num_columns())));
        }
        let value = |at: usize| ScalarValue::try_from_array(row.column(at), 0).map_err(unreadable);
        names.iter().zip(columns).filter_map(|(name, at)| Some(value(at?).map(|value| (name.clone(), value)))).collect()
    }

    async fn row(&self) -> Result<Option<RecordBatch>> {
        if self.parameters.iter().any(is_compressed) {
            return Err(invalid("parameters must be sent uncompressed"));
        }
        let batches = FlightRecordBatchStream::new_from_flight_data(stream::iter(self.parameters.clone()).map(Ok));
        let mut batches: Vec<_> = batches.try_collect().await.map_err(unreadable)?;
        batches.retain(|batch| batch.num_rows() > 0 && batch.num_columns() > 0);
        match &batches[..] {
            [] => Ok(None),
            [row] if row.num_rows() == 1 => Ok(Some(arrow::batch(row, &arrow::schema(row.schema_ref()))?)),
            _ => Err(invalid("a query takes one row of parameters")),
        }
    }
}

/// Then it could unpack to far more than the limit on a request.
fn is_compressed(data: &FlightData) -> bool {
    let batch = root_as_message(&data.data_header)
        .ok()
        .and_then(|message| message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data()));
    batch.is_some_and(|batch| batch.compression().is_some())
}

fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

fn unreadable(why: impl std::fmt::Display) -> Error {
    invalid(format!("cannot read the parameters: {why}"))
}
