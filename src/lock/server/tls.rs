//! TLS as libpq's `sslmode` describes it.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    ClientConfig, DigitallySignedStruct, ProtocolVersion, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::parameters::Parameters;
use crate::lock::environment::expand_home;
use crate::lock::{Error, Result};
use crate::record::text;
use crate::sys::{Stat, files};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum TlsMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyAuthority,
    VerifyFull,
}

const MODES: &[(&str, TlsMode)] = &[
    ("disable", TlsMode::Disable),
    ("allow", TlsMode::Allow),
    ("prefer", TlsMode::Prefer),
    ("require", TlsMode::Require),
    ("verify-ca", TlsMode::VerifyAuthority),
    ("verify-full", TlsMode::VerifyFull),
];

#[derive(Clone)]
pub struct Tls {
    /// The ways to connect, in the order in which they are tried.
    pub attempts: &'static [SslMode],
    pub connector: MakeRustlsConnect,
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot use {} for TLS: {error}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| unreadable(path, error))?;
    if found.is_empty() {
        Err(unreadable(path, "it holds no certificate"))
    } else {
        Ok(found)
    }
}

impl Tls {
    pub fn new(given: &Parameters) -> Result<Self> {
        let file = |name, usual: &str| {
            let usual = Some(expand_home(&Path::new("~/.postgresql").join(usual)))
                .filter(|path| files::is_regular(path));
            given
                .text(name)
                .map(|path| expand_home(Path::new(&path)))
                .or(usual)
        };
        let root_file = file("sslrootcert", "root.crt");
        let wants_system_roots = root_file.as_deref() == Some(Path::new("system"));
        let mode = match given.text("sslmode") {
            Some(name) => text::chosen(MODES, &name)
                .map_err(|why| Error::invalid(format!("invalid sslmode: {why}")))?,
            None if wants_system_roots => TlsMode::VerifyFull,
            None if given.is("requiressl", "1") => TlsMode::Require,
            None => TlsMode::Prefer,
        };
        let root_file = if wants_system_roots { None } else { root_file };
        let trusted = match &root_file {
            Some(path) if mode >= TlsMode::Require => Some(certificates(path)?),
            None if mode == TlsMode::VerifyFull => {
                Some(rustls_native_certs::load_native_certs().certs)
            }
            // A public authority signs for anybody, so without the name its signature proves nothing.
            None if mode == TlsMode::VerifyAuthority || wants_system_roots => {
                return Err(Error::invalid(
                    "this sslmode needs sslrootcert=FILE; for the system's roots, use verify-full",
                ));
            }
            _ => None,
        };
        if trusted.is_some()
            && let Some(list) = file("sslcrl", "root.crl")
        {
            return Err(unreadable(
                &list,
                "runlock cannot honour a list of revoked certificates",
            ));
        }
        let allows = |version: &&&SupportedProtocolVersion| match version.version {
            ProtocolVersion::TLSv1_2 => !given.is("ssl_min_protocol_version", "tlsv1.3"),
            _ => !given.is("ssl_max_protocol_version", "tlsv1.2"),
        };
        let versions: Vec<_> = rustls::ALL_VERSIONS
            .iter()
            .filter(allows)
            .copied()
            .collect();
        #[allow(
            deprecated,
            reason = "ring has no post-quantum exchange, but needs only a C compiler to build"
        )]
        let provider = Arc::new(ring::default_provider());
        let verifier = Verifier {
            trusted,
            checks_name: mode == TlsMode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(|_| {
                Error::invalid("ssl_min_protocol_version is above ssl_max_protocol_version")
            })?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let offers_certificate = mode != TlsMode::Disable && !given.is("sslcertmode", "disable");
        // libpq goes on without a certificate if the file is missing.
        let certificate = file("sslcert", "postgresql.crt")
            .filter(|path| offers_certificate && Stat::at(path).is_ok());
        let mut config = match (certificate, file("sslkey", "postgresql.key")) {
            (Some(certificate), key) => {
                let path = key.as_ref().unwrap_or(&certificate);
                let key =
                    PrivateKeyDer::from_pem_file(path).map_err(|error| unreadable(path, error))?;
                builder
                    .with_client_auth_cert(certificates(&certificate)?, key)
                    .map_err(|error| unreadable(path, error))?
            }
            (None, _) => builder.with_no_client_auth(),
        };
        config.enable_sni = !given.is("sslsni", "0");
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        let attempts: &[SslMode] = match mode {
            TlsMode::Disable => &[SslMode::Disable],
            TlsMode::Allow => &[SslMode::Disable, SslMode::Require],
            TlsMode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            _ => &[SslMode::Require],
        };
        Ok(Self {
            attempts,
            connector: MakeRustlsConnect::new(config),
        })
    }
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate: the mode asks for encryption only.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verified<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        let Some(trusted) = &self.trusted else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(certificate)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
