//! The Arrow Flight SQL door.
//!
//! ```text
//! GetFlightInfo(command) ─► statement or metadata ─► answer ─► parked under a ticket ─► DoGet(ticket)
//! ```
//!
//! A query starts at GetFlightInfo, since only its first rows settle the schema that this call must announce.

mod answer;
mod metadata;
mod statement;
mod tickets;

use std::sync::Arc;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, Any, Command, DoPutPreparedStatementResult, DoPutUpdateResult,
    ProstMessageExt,
};
use arrow_flight::{
    Action, ActionType, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, Criteria, Empty, FlightData,
    FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest, HandshakeResponse, PollInfo, PutResult,
    SchemaResult, Ticket,
};
use axum::extract::State;
use axum::middleware::{self, Next};
use axum::{Extension, Router};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Code, Request, Response, Status, Streaming};

use self::answer::{Answer, schema_message};
use self::statement::Statement;
use self::tickets::Tickets;
use crate::core::{Client, Door, Error, ErrorKind, Listener, Result, Server};
use crate::web::{self, Logins, Peer};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

const ACTIONS: [(&str, &str); 4] = [
    ("CreatePreparedStatement", "Describes a statement, and gives a handle by which to run it"),
    ("ClosePreparedStatement", "Does nothing: a handle holds all of its statement"),
    ("CancelFlightInfo", "Cancels a query"),
    ("CloseSession", "Ends the token that the handshake gave"),
];
/// `CloseSessionResult { status: CLOSED }`, which the `arrow-flight` crate lacks.
const CLOSED: &[u8] = &[0x08, 0x01];

pub async fn serve(server: Server, listener: Listener) {
    let request_bytes = server.limits().request_bytes;
    let logins = Logins::new(server.clone(), Door::Flight);
    let flight = Arc::new(Flight { logins, tickets: Tickets::default(), request_bytes });
    let service = FlightServiceServer::from_arc(Arc::clone(&flight)).max_decoding_message_size(request_bytes);
    let routes = Router::new().fallback_service(service).layer(middleware::from_fn_with_state(flight, admit));
    web::serve(server, listener, Door::Flight, routes).await
}

/// Comes before a call's message is read, so that a stranger cannot make the server hold any.
async fn admit(
    State(flight): State<Arc<Flight>>,
    Extension(peer): Extension<Arc<Peer>>,
    mut request: axum::extract::Request,
    next: Next,
) -> axum::response::Response {
    match flight.logins.client(request.headers(), &peer).await {
        Ok(client) => {
            request.extensions_mut().insert(client);
            next.run(request).await
        }
        Err(error) => Status::from(error).into_http(),
    }
}

struct Flight {
    logins: Logins,
    tickets: Tickets,
    request_bytes: usize,
}

/// One call, from a known user.
struct Call<T> {
    message: T,
    client: Client,
    peer: Arc<Peer>,
    headers: axum::http::HeaderMap,
}

impl<T> From<Request<T>> for Call<T> {
    fn from(request: Request<T>) -> Self {
        let (metadata, mut extensions, message) = request.into_parts();
        let (client, peer) = extensions.remove().zip(extensions.remove()).expect("the call has been admitted");
        Self { message, client, peer, headers: metadata.into_headers() }
    }
}

impl Flight {
    async fn answer<T>(&self, call: &Call<T>, command: Command) -> Result<Answer, Status> {
        match Statement::of(&command)? {
            Some(statement) => Ok(statement.run(&call.client, self.logins.has_token(&call.headers)).await?),
            None => metadata::answer(&call.client, command).await,
        }
    }
}

#[tonic::async_trait]
impl FlightService for Flight {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        let token = self.logins.open(Call::from(request).client);
        let bearer = format!("Bearer {token}").parse().expect("a token is ASCII");
        let mut response = replies([HandshakeResponse { protocol_version: 0, payload: token.into() }]);
        response.metadata_mut().insert("authorization", bearer);
        Ok(response)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let call = Call::from(request);
        let answer = self.answer(&call, command(&call.message)?).await?;
        let info = FlightInfo { schema: schema_message(&answer.schema)?, ..FlightInfo::new() };
        let info = info.with_descriptor(call.message).with_ordered(true).with_app_metadata(answer.remarks());
        let ticket = self.tickets.park(answer, &call.client, &call.peer)?;
        Ok(Response::new(info.with_endpoint(FlightEndpoint::new().with_ticket(ticket))))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        let Call { message, client, .. } = Call::from(request);
        let command = command(&message)?;
        let schema = match Statement::of(&command)? {
            Some(statement) => statement.schema(&client).await?,
            None => metadata::answer(&client, command).await?.schema,
        };
        Ok(Response::new(SchemaResult { schema: schema_message(&schema)? }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let Call { message, client, .. } = Call::from(request);
        Ok(Response::new(self.tickets.redeem(&message, &client)?.messages))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let Call { mut message, client, headers, .. } = Call::from(request);
        let (mut data, mut bytes) = (vec![], 0);
        while let Some(next) = message.try_next().await? {
            bytes += next.encoded_len() + size_of::<FlightData>();
            if bytes > self.request_bytes {
                return Err(
                    Error::new(ErrorKind::TooLarge, format!("the call is over {} bytes", self.request_bytes)).into()
                );
            }
            data.push(next);
        }
        let command = command(&data.first_mut().and_then(|first| first.flight_descriptor.take()).unwrap_or_default())?;
        let statement = Statement::of(&command)?.ok_or_else(|| unsupported(command.type_url()))?.bound(data);
        let result = if let Command::CommandPreparedStatementQuery(_) = command {
            DoPutPreparedStatementResult { prepared_statement_handle: Some(statement.encode_to_vec().into()) }
                .encode_to_vec()
        } else {
            let answer = statement.run(&client, self.logins.has_token(&headers)).await?;
            answer.messages.try_for_each(async |_| Ok(())).await?;
            DoPutUpdateResult { record_count: 0 }.encode_to_vec()
        };
        Ok(replies([PutResult { app_metadata: result.into() }]))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let Call { message: Action { r#type: name, body }, client, headers, .. } = Call::from(request);
        let result = match name.as_str() {
            "CreatePreparedStatement" => {
                let request: ActionCreatePreparedStatementRequest = decode(decode::<Any>(body)?.value)?;
                Some(Statement::new(request.query).prepare(&client).await?.as_any().encode_to_vec())
            }
            "ClosePreparedStatement" => None,
            "CancelFlightInfo" => {
                let endpoints = decode::<CancelFlightInfoRequest>(body)?.info.unwrap_or_default().endpoint;
                let ticket = endpoints.into_iter().find_map(|endpoint| endpoint.ticket).unwrap_or_default();
                self.tickets.cancel(&ticket, &client)?;
                Some(CancelFlightInfoResult::new(CancelStatus::Cancelled).encode_to_vec())
            }
            "CloseSession" => {
                self.logins.close(&headers);
                Some(CLOSED.into())
            }
            other => return Err(unsupported(other)),
        };
        Ok(replies(result.map(arrow_flight::Result::new)))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        Ok(replies(
            ACTIONS.map(|(name, description)| ActionType { r#type: name.into(), description: description.into() }),
        ))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        Ok(replies([]))
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        Ok(self.get_flight_info(request).await?.map(|info| PollInfo::new().with_info(info)))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        Err(unsupported("DoExchange"))
    }
}

fn command(descriptor: &FlightDescriptor) -> Result<Command> {
    Command::try_from(decode::<Any>(descriptor.cmd.clone())?).map_err(malformed)
}

fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(malformed)
}

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("this is no message of Flight SQL: {why}"))
}

fn unsupported(what: &str) -> Status {
    Status::unimplemented(format!(
        "`{what:.100}` is not supported: this server runs Flight SQL queries, and only reads"
    ))
}

fn replies<T: Send + 'static>(all: impl IntoIterator<Item = T>) -> Response<Replies<T>> {
    Response::new(stream::iter(Vec::from_iter(all)).map(Ok).boxed())
}

impl From<Error> for Status {
    fn from(Error { kind, message, help, .. }: Error) -> Self {
        let code = match kind {
            ErrorKind::Invalid => Code::InvalidArgument,
            ErrorKind::Unauthenticated => Code::Unauthenticated,
            ErrorKind::Forbidden => Code::PermissionDenied,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::Cancelled => Code::Cancelled,
            ErrorKind::TooLarge | ErrorKind::Busy => Code::ResourceExhausted,
            ErrorKind::Failed => Code::Aborted,
            ErrorKind::Source | ErrorKind::Draining => Code::Unavailable,
            ErrorKind::TimedOut => Code::DeadlineExceeded,
        };
        // A status travels percent-encoded in a header, of which clients take 8 KiB.
        let text = help.iter().fold(message, |message, help| format!("{message} ({help})"));
        Self::new(code, &text[..text.floor_char_boundary(2000)])
    }
}
