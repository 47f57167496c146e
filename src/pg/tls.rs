//! TLS as libpq's `sslmode` describes it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ProtocolVersion, SupportedProtocolVersion};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::parameters::Parameters;
use super::verifier::{TrustedRoots, Verifier};
use crate::environment::expand_home;
use crate::error::{Error, Result};
use crate::sys::{Stat, files};
use crate::text;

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

/// The file that `parameter` names, or else the one in `~/.postgresql` if it exists.
fn file(given: &Parameters, parameter: &str, usual_name: &str) -> Option<PathBuf> {
    if let Some(path) = given.text(parameter) {
        return Some(expand_home(Path::new(&path)));
    }
    let usual = expand_home(&Path::new("~/.postgresql").join(usual_name));
    files::is_regular(&usual).then_some(usual)
}

fn wants_system_roots(given: &Parameters) -> bool {
    given.text("sslrootcert").as_deref() == Some("system")
}

fn mode(given: &Parameters) -> Result<TlsMode> {
    match given.text("sslmode") {
        Some(name) => text::chosen(MODES, &name)
            .map_err(|why| Error::invalid(format!("invalid sslmode: {why}"))),
        None if wants_system_roots(given) => Ok(TlsMode::VerifyFull),
        None if given.is("requiressl", "1") => Ok(TlsMode::Require),
        None => Ok(TlsMode::Prefer),
    }
}

/// Returns the authorities that may sign the server's certificate, or `None` if any certificate is accepted.
fn trusted_roots(given: &Parameters, mode: TlsMode) -> Result<Option<TrustedRoots>> {
    let wants_system_roots = wants_system_roots(given);
    let root_file = if wants_system_roots {
        None
    } else {
        file(given, "sslrootcert", "root.crt")
    };
    match root_file {
        Some(path) if mode >= TlsMode::Require => {
            Ok(Some(TrustedRoots::Given(certificates(&path)?)))
        }
        None if mode == TlsMode::VerifyFull => Ok(Some(TrustedRoots::OfSystem)),
        // Refuse the system's roots unless the host name is checked too. A public authority signs certificates for
        // anybody, so its signature alone proves nothing.
        None if mode == TlsMode::VerifyAuthority || wants_system_roots => Err(Error::invalid(
            "this sslmode needs sslrootcert=FILE; to trust the system's root certificates, use sslmode=verify-full",
        )),
        _ => Ok(None),
    }
}

/// Returns the path of the client certificate. As in libpq, a missing file means connecting without a certificate.
fn own_certificate(given: &Parameters, mode: TlsMode) -> Option<PathBuf> {
    if mode == TlsMode::Disable || given.is("sslcertmode", "disable") {
        return None;
    }
    file(given, "sslcert", "postgresql.crt").filter(|path| Stat::at(path).is_ok())
}

impl Tls {
    pub fn new(given: &Parameters) -> Result<Self> {
        let mode = mode(given)?;
        let trusted = trusted_roots(given, mode)?;
        if trusted.is_some()
            && let Some(list) = file(given, "sslcrl", "root.crl")
        {
            return Err(unreadable(
                &list,
                "runlock does not support certificate revocation lists",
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
        let mut config = match own_certificate(given, mode) {
            Some(certificate) => {
                let key_file =
                    file(given, "sslkey", "postgresql.key").unwrap_or(certificate.clone());
                let key = PrivateKeyDer::from_pem_file(&key_file)
                    .map_err(|error| unreadable(&key_file, error))?;
                let config = builder.with_client_auth_cert(certificates(&certificate)?, key);
                config.map_err(|error| unreadable(&key_file, error))?
            }
            None => builder.with_no_client_auth(),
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
