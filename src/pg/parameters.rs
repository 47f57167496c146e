//! Every connection parameter of libpq, as of PostgreSQL 18, and what runlock does with it.

use std::collections::BTreeMap;

use self::Treatment::{Harmless, Honoured, Only, Refused};
use crate::environment::callers_variable;
use crate::error::{Error, Result};
use crate::text;

#[derive(Clone, Copy)]
enum Treatment {
    Honoured,
    /// The parameter is ignored, because it changes neither where nor how safely runlock connects.
    Harmless,
    /// These values are honoured or change nothing. Any other is refused.
    Only(&'static [&'static str]),
    Refused,
}

impl Treatment {
    /// Returns the value to use, or `None` if it is ignored. `source` names the parameter or variable that gave the
    /// value.
    fn apply(self, source: &str, value: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let word = String::from_utf8_lossy(&value).trim().to_ascii_lowercase();
        match self {
            Honoured => Ok(Some(value)),
            Harmless => Ok(None),
            Only(allowed) if allowed.contains(&word.as_str()) => Ok(Some(word.into_bytes())),
            Only(allowed) => Err(Error::invalid(format!(
                "runlock supports {source} only with one of these values: {}",
                allowed.join(", ")
            ))),
            Refused => Err(Error::invalid(format!(
                "runlock does not support {source}, and cannot ignore it, because it decides where or how securely \
                 to connect; remove that setting for runlock if the connection does not need it"
            ))),
        }
    }
}

/// Each parameter's name, its environment variable (empty if it has none), and its treatment.
const PARAMETERS: &[(&str, &str, Treatment)] = &[
    ("host", "PGHOST", Honoured),
    ("hostaddr", "PGHOSTADDR", Honoured),
    ("port", "PGPORT", Honoured),
    ("dbname", "PGDATABASE", Honoured),
    ("user", "PGUSER", Honoured),
    ("password", "PGPASSWORD", Honoured),
    ("passfile", "PGPASSFILE", Honoured),
    ("options", "PGOPTIONS", Honoured),
    ("connect_timeout", "PGCONNECT_TIMEOUT", Honoured),
    (
        "channel_binding",
        "PGCHANNELBINDING",
        Only(&["disable", "prefer", "require"]),
    ),
    (
        "target_session_attrs",
        "PGTARGETSESSIONATTRS",
        Only(&[
            "any",
            "primary",
            "prefer-standby",
            "read-write",
            "read-only",
        ]),
    ),
    ("sslmode", "PGSSLMODE", Honoured),
    ("requiressl", "PGREQUIRESSL", Only(&["0", "1"])),
    (
        "sslnegotiation",
        "PGSSLNEGOTIATION",
        Only(&["postgres", "direct"]),
    ),
    ("sslrootcert", "PGSSLROOTCERT", Honoured),
    ("sslcert", "PGSSLCERT", Honoured),
    ("sslkey", "PGSSLKEY", Honoured),
    ("sslcertmode", "PGSSLCERTMODE", Only(&["allow", "disable"])),
    ("sslsni", "PGSSLSNI", Only(&["0", "1"])),
    (
        "ssl_min_protocol_version",
        "PGSSLMINPROTOCOLVERSION",
        Only(&["tlsv1", "tlsv1.1", "tlsv1.2", "tlsv1.3"]),
    ),
    (
        "ssl_max_protocol_version",
        "PGSSLMAXPROTOCOLVERSION",
        Only(&["tlsv1.2", "tlsv1.3"]),
    ),
    ("gssencmode", "PGGSSENCMODE", Only(&["disable", "prefer"])),
    ("replication", "", Only(&["0", "false", "off", "no"])),
    (
        "min_protocol_version",
        "PGMINPROTOCOLVERSION",
        Only(&["3.0"]),
    ),
    ("service", "PGSERVICE", Refused),
    ("sslcrl", "PGSSLCRL", Refused),
    ("sslcrldir", "PGSSLCRLDIR", Refused),
    ("requirepeer", "PGREQUIREPEER", Refused),
    ("require_auth", "PGREQUIREAUTH", Refused),
    ("scram_client_key", "", Refused),
    ("scram_server_key", "", Refused),
    ("oauth_issuer", "", Refused),
    ("oauth_client_id", "", Refused),
    ("oauth_client_secret", "", Refused),
    ("oauth_scope", "", Refused),
    // runlock sets its own name and its own keepalives.
    ("application_name", "PGAPPNAME", Harmless),
    ("fallback_application_name", "", Harmless),
    ("keepalives", "", Harmless),
    ("keepalives_idle", "", Harmless),
    ("keepalives_interval", "", Harmless),
    ("keepalives_count", "", Harmless),
    ("keepalives_retries", "", Harmless),
    ("tcp_user_timeout", "", Harmless),
    ("client_encoding", "PGCLIENTENCODING", Harmless),
    ("sslcompression", "PGSSLCOMPRESSION", Harmless),
    ("sslkeylogfile", "", Harmless),
    ("max_protocol_version", "PGMAXPROTOCOLVERSION", Harmless),
    // There is only one host.
    ("load_balance_hosts", "PGLOADBALANCEHOSTS", Harmless),
    // A key that needs a password, or a server that asks for GSSAPI, fails with an error of its own.
    ("sslpassword", "", Harmless),
    ("krbsrvname", "PGKRBSRVNAME", Harmless),
    ("gsslib", "PGGSSLIB", Harmless),
    ("gssdelegation", "PGGSSDELEGATION", Harmless),
];

pub fn is_known(name: &str) -> bool {
    PARAMETERS.iter().any(|(known, ..)| *known == name)
}

/// The connection parameters in effect. As in libpq, the URL overrides a variable, and an empty value means the
/// default.
pub struct Parameters(BTreeMap<&'static str, Vec<u8>>);

impl Parameters {
    /// Combines the URL's parameters with the environment. An error quotes an unknown name only if `may_quote` is true,
    /// because in a malformed URL that name may be part of the password.
    pub fn resolve(from_url: &[(String, Vec<u8>)], may_quote: bool) -> Result<Self> {
        if let Some((name, _)) = from_url.iter().find(|(name, _)| !is_known(name)) {
            let which = if may_quote {
                format!("the option `{name}`")
            } else {
                "an option".into()
            };
            return Err(Error::invalid(format!(
                "the server's URL is malformed: libpq does not know {which}"
            )));
        }
        let mut values = BTreeMap::new();
        for &(name, variable_name, treatment) in PARAMETERS {
            let given = from_url
                .iter()
                .rfind(|(given, _)| given == name)
                .map(|(_, value)| (name, value.clone()));
            let from_variable = || {
                let value = callers_variable(variable_name)?.into_encoded_bytes();
                (!value.trim_ascii().is_empty()).then_some((variable_name, value))
            };
            let Some((source, value)) = given
                .or_else(from_variable)
                .filter(|(_, value)| !value.is_empty())
            else {
                continue;
            };
            if let Some(value) = treatment.apply(source, value)? {
                values.insert(name, value);
            }
        }
        Ok(Self(values))
    }

    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(Vec::as_slice)
    }

    /// A value without the spaces or the CR that a settings file leaves around it.
    pub fn text(&self, name: &str) -> Option<String> {
        self.bytes(name)
            .map(|bytes| text::decode_bytes(bytes.trim_ascii()))
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.bytes(name) == Some(value.as_bytes())
    }
}
