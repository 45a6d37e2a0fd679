//! How one process reaches a worker, and whom a worker lets in.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tonic::Status;
use tonic::codegen::http::{HeaderMap, HeaderName, HeaderValue, Request};
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};
use tower::ServiceExt;
use url::{Host, Url};

/// The shared secret, whom to trust, and the connections so far. Cheap to clone.
#[derive(Clone)]
pub struct Access {
    credentials: Arc<HeaderMap>,
    tls: Arc<ClientTlsConfig>,
    channels: Arc<Mutex<HashMap<Url, Channel>>>,
}

const TOKEN: HeaderName = HeaderName::from_static("authorization");
const VERSION: HeaderName = HeaderName::from_static("tukwila-version");

/// What a stream may have in flight: enough for a gigabit at 15 ms.
pub const STREAM_WINDOW: u32 = 2 << 20;
/// The most that HTTP/2 allows. With less, the streams that a join is not reading yet would hold up those that it is.
pub const CONNECTION_WINDOW: u32 = i32::MAX as u32;
/// A connection that has not answered a ping for so long is closed, which frees what its peer had asked for.
pub const KEEPALIVE: Duration = Duration::from_secs(20);

impl Access {
    /// `authority` is the PEM of those who sign the workers' certificates, if not the system's.
    pub fn new(secret: &str, authority: Option<&[u8]>) -> Self {
        // Equal keys must meet on one worker, and hashes differ between kinds of processor.
        Self::of_version(secret, authority, &format!("{} for {}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH))
    }

    pub(crate) fn of_version(secret: &str, authority: Option<&[u8]>, version: &str) -> Self {
        // The secret is also a server's password, which a worker need not be told.
        let token = blake3::Hash::from(blake3::derive_key("tukwila: the token of workers", secret.as_bytes()));
        let header = |text: &str| HeaderValue::from_str(text).expect("hex digits and versions are plain text");
        let mut token = header(&format!("Bearer {token}"));
        token.set_sensitive(true);
        let tls = match authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        let credentials = Arc::new(HeaderMap::from_iter([(TOKEN, token), (VERSION, header(version))]));
        Self { credentials, tls: Arc::new(tls), channels: Arc::default() }
    }

    pub(crate) fn admit(&self, presented: &MetadataMap) -> Result<(), Status> {
        let theirs = |name: &HeaderName| presented.get(name.as_str()).map_or(&[][..], |value| value.as_bytes());
        if !bool::from(theirs(&TOKEN).ct_eq(self.credentials[TOKEN].as_bytes())) {
            return Err(Status::unauthenticated("its TUKWILA_PASSWORD is not the coordinator's"));
        }
        let (own, theirs) = (self.credentials[VERSION].as_bytes(), theirs(&VERSION));
        if own != theirs {
            let (own, theirs) = (own.escape_ascii(), theirs.escape_ascii());
            return Err(Status::failed_precondition(format!("it is tukwila {own}, and the coordinator is {theirs}")));
        }
        Ok(())
    }

    /// The next call connects anew.
    pub(crate) fn hang_up(&self, worker: &Url) {
        self.channels.lock().remove(worker);
    }

    /// The fragment of the URL, if it has one, is the name that the certificate must be for.
    fn channel(&self, worker: &Url) -> Result<Channel> {
        if let Some(channel) = self.channels.lock().get(worker) {
            return Ok(channel.clone());
        }
        let external = |error: Box<dyn std::error::Error + Send + Sync>| DataFusionError::External(error);
        let mut endpoint = Channel::from_shared(worker.origin().ascii_serialization())
            .map_err(|error| external(error.into()))?
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .connect_timeout(KEEPALIVE);
        if worker.scheme() == "https" {
            let name = worker.fragment().map(str::to_owned).or(address(worker).map(|address| address.to_string()));
            let tls = ClientTlsConfig::clone(&self.tls).domain_name(name.unwrap_or_default());
            endpoint = endpoint.tls_config(tls).map_err(|error| external(error.into()))?;
        } else if !address(worker).is_some_and(|address| address.is_loopback()) {
            return exec_err!("a worker on another machine needs TLS");
        }
        Ok(self.channels.lock().entry(worker.clone()).or_insert_with(|| endpoint.connect_lazy()).clone())
    }
}

#[async_trait]
impl ChannelResolver for Access {
    async fn get_worker_client_for_url(&self, worker: &Url) -> Result<Box<dyn WorkerChannel>> {
        let credentials = Arc::clone(&self.credentials);
        let channel = self.channel(worker)?.map_request(move |mut request: Request<tonic::body::Body>| {
            request.headers_mut().extend(HeaderMap::clone(&credentials));
            request
        });
        Ok(create_worker_client(BoxCloneSyncChannel::new(channel)))
    }
}

/// `None` if the URL names its host.
pub fn address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

/// What traces and messages call a worker.
pub fn name(worker: &Url) -> String {
    format!("{}:{}", worker.host_str().unwrap_or_default(), worker.port_or_known_default().unwrap_or_default())
}
