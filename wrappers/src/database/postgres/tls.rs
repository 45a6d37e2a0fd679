//! TLS as libpq's `sslmode` means it.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

#[derive(Debug)]
pub struct Tls {
    pub mode: Mode,
    /// A file, or `system`.
    roots: Option<PathBuf>,
    /// The client's certificate and key.
    identity: Option<(PathBuf, PathBuf)>,
    config: OnceLock<Result<Arc<ClientConfig>, String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Tls {
    pub fn new(parameter: impl Fn(&str) -> Option<String>, home: Option<String>) -> Result<Self, String> {
        let file = |name, usual: &str| {
            let usual =
                || Some(PathBuf::from(home.as_ref()?).join(".postgresql").join(usual)).filter(|path| path.exists());
            parameter(name).map(PathBuf::from).or_else(usual)
        };
        let system = parameter("sslrootcert").is_some_and(|roots| roots == "system");
        let mode = match parameter("sslmode").as_deref().unwrap_or(if system { "verify-full" } else { "prefer" }) {
            "verify-full" => Mode::VerifyFull,
            // Anybody can get a certificate from a public authority, for some name.
            _ if system => return Err("sslrootcert=system needs sslmode=verify-full".into()),
            "disable" => Mode::Disable,
            "allow" => Mode::Allow,
            "prefer" => Mode::Prefer,
            "require" => Mode::Require,
            "verify-ca" => Mode::VerifyCa,
            _ => return Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".into()),
        };
        let roots = file("sslrootcert", "root.crt");
        if mode >= Mode::VerifyCa && roots.is_none() {
            return Err("to verify the server, set sslrootcert to a file of root certificates or to `system`".into());
        }
        let identity = file("sslcert", "postgresql.crt").zip(file("sslkey", "postgresql.key"));
        Ok(Self { mode, roots, identity, config: OnceLock::new() })
    }

    /// Reads the certificates on the first call.
    pub fn connector(&self) -> Result<TlsConnector, String> {
        self.config.get_or_init(|| self.configure().map(Arc::new)).clone().map(TlsConnector::from)
    }

    fn configure(&self) -> Result<ClientConfig, String> {
        let unreadable = |path: &PathBuf, error| format!("cannot read {}: {error}", path.display());
        let certificates = |path: &PathBuf| match path.to_str() {
            Some("system") => Ok(rustls_native_certs::load_native_certs().certs),
            _ => {
                CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unreadable(path, error))
            }
        };
        #[allow(deprecated, reason = "the HTTP and MySQL clients use ring too, which lacks post-quantum algorithms")]
        let builder = ClientConfig::builder();
        let verifier = Verifier {
            roots: self.roots.as_ref().map(certificates).transpose()?,
            checks_name: self.mode == Mode::VerifyFull,
            algorithms: builder.crypto_provider().signature_verification_algorithms,
        };
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
        builder.with_client_auth_cert(certificates(chain)?, key).map_err(|error| format!("sslcert: {error}"))
    }
}

/// Checks the chain whenever there are roots, and the name only when asked to.
#[derive(Debug)]
struct Verifier {
    roots: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let (parsed, mut store) = (ParsedCertificate::try_from(certificate)?, RootCertStore::empty());
            store.add_parsable_certificates(roots.iter().cloned());
            match verify_server_cert_signed_by_trust_anchor(&parsed, &store, intermediates, now, self.algorithms.all) {
                // A self-signed certificate is usually marked as an authority, which is otherwise refused in a server's.
                Err(Error::InvalidCertificate(CertificateError::Other(_))) if roots.contains(certificate) => {}
                outcome => outcome?,
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
