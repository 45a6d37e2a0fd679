//! `tukwila worker`, and the options that lead to one. Its comments are the text of `--help`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use bytesize::ByteSize;
use clap::Args;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tukwila::Session;
use tukwila::cluster::{self, Access, Cluster};
use tukwila_wrappers::Secret;

use crate::arguments::SessionOptions;
use crate::failure::{Failure, Result};
use crate::serve::{Tls, address, given_password, made_up_password};
use crate::terminal;

#[derive(Args)]
pub struct Worker {
    /// Where to take work
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: SocketAddr,
    /// The sources that it may read [default: ./tukwila.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// Spill to disk beyond this much memory, such as 256MiB
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    #[command(flatten)]
    tls: Tls,
    #[command(flatten)]
    trust: Trust,
}

#[derive(Args, Default)]
pub struct Workers {
    /// Spread large queries over these; a name stands for all its addresses
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    workers: Vec<String>,
    #[command(flatten)]
    trust: Trust,
}

#[derive(Args, Default)]
struct Trust {
    /// The authority that signs the workers' certificates, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    workers_ca: Option<PathBuf>,
}

impl Worker {
    pub async fn run(self) -> Result<ExitCode> {
        let Self { listen, catalog, memory_limit, tls, trust } = self;
        let session = SessionOptions { catalog, memory_limit, ..SessionOptions::default() }.open()?;
        let tls = tls.files().map(|files| files.load()).transpose()?;
        if tls.is_none() && !listen.ip().is_loopback() {
            return Err(Failure::Usage(format!("{listen} is open to other machines: give --tls-cert and --tls-key")));
        }
        let given = given_password()?;
        let password = given.clone().unwrap_or_else(made_up_password);
        let access = trust.access(&password)?;

        let watch = |kind| signal(kind).map_err(Failure::io("listen for signals"));
        let (mut terminate, mut interrupt) = (watch(SignalKind::terminate())?, watch(SignalKind::interrupt())?);
        let bound = TcpListener::bind(listen).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (listen, listener) = bound.map_err(Failure::io(format_args!("listen on {listen}")))?;
        if given.is_none() {
            terminal::tell(format_args!("Its coordinator needs TUKWILA_PASSWORD={}", password.expose()));
        }
        terminal::tell(format_args!("The worker listens on {listen}"));
        tokio::select! {
            served = cluster::serve(session, listener, access, tls) => served.map_err(usage)?,
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        // Coordinators must see broken connections. A runtime that winds down could end a shuffle as if it were whole.
        std::process::exit(0)
    }
}

impl Workers {
    pub fn join(&self, session: &Session) -> Result<()> {
        if self.workers.is_empty() {
            return Ok(());
        }
        let password = given_password()?;
        let password = password.ok_or_else(|| usage("--workers needs the workers' secret in TUKWILA_PASSWORD"))?;
        let cluster = Cluster::new(&self.workers, self.trust.access(&password)?).map_err(usage)?;
        Ok(session.use_workers(Arc::new(cluster))?)
    }
}

impl Trust {
    fn access(&self, password: &Secret) -> Result<Access> {
        let read = |path: &PathBuf| std::fs::read(path).map_err(Failure::opening(path));
        Ok(Access::new(password.expose(), self.workers_ca.as_ref().map(read).transpose()?.as_deref()))
    }
}

fn usage(cause: impl ToString) -> Failure {
    Failure::Usage(cause.to_string())
}
