//! `tukwila serve`. Its comments are the text of `--help`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use rand::distr::{Alphanumeric, SampleString};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tukwila_server::{Config, Doors, FIRST_USER, Limits, Server, TlsFiles};
use tukwila_wrappers::Secret;

use crate::arguments::SessionOptions;
use crate::failure::{Failure, Result};
use crate::{terminal, users};

/// For a handshake and a login, over any link that could carry rows.
const LOGIN: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    session: SessionOptions,
    /// Where to speak PostgreSQL's protocol
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5433", value_parser = address)]
    pg: SocketAddr,
    /// Where to speak Arrow Flight SQL
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:50051", value_parser = address)]
    flight: SocketAddr,
    /// Where to serve HTTP and the console
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = address)]
    http: SocketAddr,
    /// Who may log in, and what each may read [default: ./users.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,
    #[command(flatten)]
    tls: Tls,
    /// Listen beyond loopback without TLS
    #[arg(long, conflicts_with = "tls_cert")]
    allow_plaintext: bool,
    /// Open connections, of all doors together
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = count(1))]
    max_connections: usize,
    /// Queries that run at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = count(1))]
    max_running: usize,
    /// Queries that wait for their turn
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = count(0))]
    max_queued: usize,
    /// The size of one request, with its parameters
    #[arg(long, value_name = "SIZE", default_value = "4MiB")]
    max_request: ByteSize,
    /// Stop a query whose client has taken no rows for this long
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    stall_timeout: Duration,
    /// After SIGTERM, wait this long for running queries
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    drain_timeout: Duration,
    /// Log what is at least this grave: error, warn or info
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

#[derive(Args)]
pub struct Tls {
    /// A certificate chain in PEM; with it, every connection must use TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Serve {
    pub async fn run(self) -> Result<ExitCode> {
        let logs = tracing_subscriber::fmt().json().flatten_event(true).with_writer(std::io::stderr).finish();
        // Libraries log what they are given, secrets and all.
        let own = Targets::new().with_target("tukwila", self.log_level);
        logs.with(own).init();

        let users = self.users.or_else(|| Some(Path::new(users::FILE).into()).filter(|path: &PathBuf| path.exists()));
        let given = given_password()?;
        let made_up = (given.is_none() && users.is_none()).then(made_up_password);
        let limits = Limits {
            connections: self.max_connections,
            running: self.max_running,
            queued: self.max_queued,
            request_bytes: self.max_request.as_u64() as usize,
            login: LOGIN,
            stall: self.stall_timeout,
            drain: self.drain_timeout,
        };
        let (password, allow_plaintext) = (given.or(made_up.clone()), self.allow_plaintext);
        let config = Config { password, users, tls: self.tls.files(), allow_plaintext, limits };
        let server = Server::new(self.session.open()?, config)?;

        let listen = |kind| signal(kind).map_err(Failure::io("listen for signals"));
        let (mut hangup, mut terminate, mut interrupt) =
            (listen(SignalKind::hangup())?, listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        let doors = Doors::bind(&server, [self.pg, self.flight, self.http]).await?;
        if let Some(password) = made_up {
            terminal::tell(format_args!("The user is {FIRST_USER}, and its password is {}", password.expose()));
        }
        let [pg, flight, http] = [&doors.pg, &doors.flight, &doors.http].map(|door| door.address().to_string());
        tracing::info!(pg, flight, http, tls = server.has_tls(), "listening");
        doors.serve(&server);

        loop {
            tokio::select! {
                _ = hangup.recv() => match tokio::task::block_in_place(|| server.reload()) {
                    Ok(()) => tracing::info!("reloaded"),
                    Err(error) => tracing::error!(%error, "not reloaded: the old files stay in force"),
                },
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
        tracing::info!("draining");
        tokio::select! {
            () = server.drain() => tracing::info!("stopped"),
            _ = interrupt.recv() => return Err(Failure::Signal(SignalKind::interrupt())),
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Tls {
    pub fn files(&self) -> Option<TlsFiles> {
        self.tls_cert.clone().zip(self.tls_key.clone()).map(|(certificate, key)| TlsFiles { certificate, key })
    }
}

/// That of `TUKWILA_PASSWORD`.
pub fn given_password() -> Result<Option<Secret>> {
    match std::env::var("TUKWILA_PASSWORD") {
        Err(std::env::VarError::NotPresent) => Ok(None),
        Ok(password) if !password.is_empty() => Ok(Some(Secret::new(password))),
        _ => Err(Failure::Usage("TUKWILA_PASSWORD is empty, or is not UTF-8".into())),
    }
}

pub fn made_up_password() -> Secret {
    Secret::new(Alphanumeric.sample_string(&mut rand::rng(), 24))
}

/// `HOST:PORT`, or a port of loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.parse() {
        return Ok(SocketAddr::from(([127, 0, 0, 1], port)));
    }
    let addresses = text.to_socket_addrs().map_err(|why| format!("{why}; write HOST:PORT"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the name has no address".into())
}

fn count(least: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=1_000_000)
}
