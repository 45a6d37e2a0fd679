//! PostgreSQL's protocol: the socket, logging in, and messages.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tukwila_monitor::{Fault, FaultKind};

use super::address::Address;
use super::tls::Mode;

/// Finds a dead server within half a minute.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(2));
const READ_BYTES: usize = 128 << 10;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Wire {
    stream: Box<dyn Stream>,
    pub input: BytesMut,
    pub output: BytesMut,
    pub route: Route,
}

/// The way to the very server of a connection, which its name alone may not lead to again.
#[derive(Clone, Copy)]
pub struct Route {
    peer: Option<SocketAddr>,
    tls: bool,
}

/// What a server says of itself at login.
#[derive(Default)]
pub struct Greeting {
    /// The process and the secret that a cancel must name.
    pub key: (i32, i32),
    pub major_version: u32,
    pub is_utf8: bool,
}

impl Wire {
    /// Connects and logs in. `allow` and `prefer` try the other way if the server refuses the first.
    pub async fn connect(address: &Address) -> Result<(Self, Greeting), Fault> {
        let mode = if address.is_socket() { Mode::Disable } else { address.tls.mode };
        let mut was_tls = mode >= Mode::Prefer;
        let first = async {
            let mut wire = Self::dial(address, Route { peer: None, tls: was_tls }, mode == Mode::Prefer).await?;
            was_tls = wire.route.tls;
            wire.log_in(address).await.map(|greeting| (wire, greeting))
        };
        match first.await {
            Err(refusal)
                if refusal.kind == FaultKind::Permanent && mode == if was_tls { Mode::Prefer } else { Mode::Allow } =>
            {
                let second = async {
                    let mut wire = Self::dial(address, Route { peer: None, tls: !was_tls }, false).await?;
                    wire.log_in(address).await.map(|greeting| (wire, greeting))
                };
                second.await.map_err(|_: Fault| refusal)
            }
            outcome => outcome,
        }
    }

    /// `lenient` goes on in the clear if the server has no TLS.
    pub async fn dial(address: &Address, route: Route, lenient: bool) -> Result<Self, Fault> {
        let Address { host, port, .. } = address;
        let unreachable = |error| Fault::transient(format!("cannot connect to {host}:{port}: {error}"));
        let wire = |stream, route| Self { stream, input: BytesMut::new(), output: BytesMut::new(), route };
        #[cfg(unix)]
        if address.is_socket() {
            let socket =
                tokio::net::UnixStream::connect(format!("{host}/.s.PGSQL.{port}")).await.map_err(unreachable)?;
            return Ok(wire(Box::new(socket), route));
        }
        let socket = match route.peer {
            Some(peer) => TcpStream::connect(peer).await,
            None => TcpStream::connect((host.as_str(), *port)).await,
        };
        let mut socket = socket.map_err(unreachable)?;
        socket.set_nodelay(true).and_then(|()| SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)).map_err(lost)?;
        let route = Route { peer: socket.peer_addr().ok(), ..route };
        if !route.tls {
            return Ok(wire(Box::new(socket), route));
        }

        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request).await.map_err(lost)?;
        match socket.read_u8().await.map_err(lost)? {
            b'S' => {}
            b'N' if lenient => return Ok(wire(Box::new(socket), Route { tls: false, ..route })),
            _ => return Err(Fault::permanent("the server does not offer TLS, which sslmode asks for")),
        }
        let name = ServerName::try_from(host.clone()).map_err(Fault::permanent)?;
        match address.tls.connector().map_err(Fault::permanent)?.connect(name, socket).await {
            Ok(stream) => Ok(wire(Box::new(stream), route)),
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err(Fault::permanent(format!("TLS: {error}")))
            }
            Err(error) => Err(lost(error)),
        }
    }

    pub fn query(&mut self, sql: &str) -> Result<(), Fault> {
        frontend::query(sql, &mut self.output).map_err(Fault::permanent)
    }

    pub async fn send(&mut self) -> Result<(), Fault> {
        self.stream.write_all(&std::mem::take(&mut self.output)).await.map_err(lost)?;
        self.stream.flush().await.map_err(lost)
    }

    /// Reads more into `input`, and says how much.
    pub async fn fill(&mut self) -> Result<usize, Fault> {
        self.input.reserve(READ_BYTES);
        match self.stream.read_buf(&mut self.input).await.map_err(lost)? {
            0 => Err(lost("the server closed it")),
            bytes => Ok(bytes),
        }
    }

    /// The next message, if all of it has arrived.
    pub fn arrived(&mut self) -> Result<Option<Message>, Fault> {
        Message::parse(&mut self.input).map_err(garbled)
    }

    pub async fn message(&mut self) -> Result<Message, Fault> {
        loop {
            if let Some(message) = self.arrived()? {
                return Ok(message);
            }
            self.fill().await?;
        }
    }

    async fn log_in(&mut self, address: &Address) -> Result<Greeting, Fault> {
        let user = address.user.expose();
        let parameters = address.startup.iter().map(|(name, value)| (*name, value.as_str())).chain([("user", user)]);
        frontend::startup_message(parameters, &mut self.output).map_err(Fault::permanent)?;
        self.send().await?;
        // Anything else would be taken for the start of a huge message, and waited for.
        self.fill().await?;
        if !matches!(self.input[0], b'R' | b'E' | b'v') {
            return Err(garbled("this is no PostgreSQL server"));
        }

        let password = || match &address.password {
            Some(password) => Ok(password.expose().as_bytes()),
            None => Err(Fault::permanent(
                "the server wants a password; put it in the URL, in PGPASSWORD, or in a ~/.pgpass that only you can read",
            )),
        };
        let (mut greeting, mut scram) = (Greeting::default(), None::<ScramSha256>);
        loop {
            let (message, output) = (self.message().await?, &mut self.output);
            let answered = match (message, &mut scram) {
                (Message::AuthenticationCleartextPassword, None) => frontend::password_message(password()?, output),
                (Message::AuthenticationMd5Password(body), None) => {
                    frontend::password_message(md5_hash(user.as_bytes(), password()?, body.salt()).as_bytes(), output)
                }
                (Message::AuthenticationSasl(_), None) => {
                    let exchange = scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
                    frontend::sasl_initial_response(SCRAM_SHA_256, exchange.message(), output)
                }
                (Message::AuthenticationSaslContinue(body), Some(exchange)) => {
                    exchange.update(body.data()).and_then(|()| frontend::sasl_response(exchange.message(), output))
                }
                (Message::AuthenticationSaslFinal(body), Some(exchange)) => {
                    exchange.finish(body.data()).map(|()| scram = None)
                }
                (Message::AuthenticationOk | Message::NoticeResponse(_), None) => Ok(()),
                (Message::BackendKeyData(body), None) => {
                    greeting.key = (body.process_id(), body.secret_key());
                    Ok(())
                }
                (Message::ParameterStatus(body), None) => {
                    body.name().and_then(|name| body.value().map(|value| greeting.note(name, value)))
                }
                (Message::ReadyForQuery(_), None) => return Ok(greeting),
                (Message::ErrorResponse(body), _) => return Err(Refusal::of(&body).at_login()),
                _ => {
                    return Err(Fault::permanent("the server wants a kind of login other than password, MD5 or SCRAM"));
                }
            };
            answered.map_err(|error| Fault::permanent(format!("cannot log in: {error}")))?;
            if !self.output.is_empty() {
                self.send().await?;
            }
        }
    }
}

impl Greeting {
    fn note(&mut self, name: &str, value: &str) {
        match name {
            "server_encoding" => self.is_utf8 = value == "UTF8",
            "server_version" => {
                let major = value.split(|char: char| !char.is_ascii_digit()).next();
                self.major_version = major.and_then(|major| major.parse().ok()).unwrap_or_default();
            }
            _ => {}
        }
    }
}

/// An error from the server.
#[derive(Debug, Default)]
pub struct Refusal {
    /// The SQLSTATE.
    pub code: String,
    pub message: String,
    /// The server closes the connection after it.
    pub is_fatal: bool,
}

impl Refusal {
    pub fn of(body: &ErrorResponseBody) -> Self {
        let (mut refusal, mut fields) = (Self::default(), body.fields());
        while let Ok(Some(field)) = fields.next() {
            let value = String::from_utf8_lossy(field.value_bytes()).into_owned();
            match field.type_() {
                b'C' => refusal.code = value,
                b'M' => refusal.message = value,
                b'S' | b'V' => refusal.is_fatal |= matches!(value.as_str(), "FATAL" | "PANIC"),
                _ => {}
            }
        }
        refusal
    }

    /// Whether it may pass: the connection, a conflict with recovery, too many clients, a shutdown, a snapshot's age.
    pub fn is_transient(&self) -> bool {
        ["08", "40", "53300", "57P", "25P03", "25P04", "72000"].iter().any(|class| self.code.starts_with(class))
    }

    /// PgBouncer gives one code to a wrong password and to all that may pass.
    fn at_login(self) -> Fault {
        let passing = ["no more connections", "login has been failing", "timeout", "shutting down"];
        let lasts = self.code == "08P01" && !passing.iter().any(|words| self.message.contains(words));
        if lasts { Fault::permanent(self.message) } else { self.into() }
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        if refusal.is_transient() { Fault::transient(refusal.message) } else { Fault::permanent(refusal.message) }
    }
}

fn lost(cause: impl std::fmt::Display) -> Fault {
    Fault::transient(format!("the connection was lost: {cause}"))
}

pub fn garbled(cause: impl std::fmt::Display) -> Fault {
    Fault::permanent(format!("the server's reply makes no sense: {cause}"))
}
