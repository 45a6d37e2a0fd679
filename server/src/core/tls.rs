//! One certificate for all doors.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{Server, SetupError};

/// A connection, with or without TLS.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// In PEM: a chain of certificates, the server's own first, and its private key.
#[derive(Debug, Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl TlsFiles {
    pub fn load(&self) -> Result<ServerConfig, SetupError> {
        fn unread<E: ToString>(what: &str, path: &Path) -> impl Fn(E) -> SetupError {
            move |why| SetupError::Other(format!("cannot use the {what} {}: {}", path.display(), why.to_string()))
        }
        let chain = CertificateDer::pem_file_iter(&self.certificate).and_then(Iterator::collect);
        let chain = chain.map_err(unread("certificate", &self.certificate))?;
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(unread("key", &self.key))?;
        let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
        config.map_err(unread("certificate", &self.certificate))
    }
}

impl Server {
    /// If so, no door takes a login without it.
    pub fn has_tls(&self) -> bool {
        self.0.config.tls.is_some()
    }

    /// Makes the TLS handshake, if the server has a certificate.
    pub async fn secure(&self, stream: TcpStream, alpn: &[&[u8]]) -> io::Result<Box<dyn Io>> {
        let Some(mut config) = self.loaded().tls.clone() else { return Ok(Box::new(stream)) };
        config.alpn_protocols = alpn.iter().map(|protocol| protocol.to_vec()).collect();
        let handshake = TlsAcceptor::from(Arc::new(config)).accept(stream);
        Ok(Box::new(tokio::time::timeout(self.limits().login, handshake).await??))
    }
}
