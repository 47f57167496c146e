//! Works out the server, database and user from a URL and the `PG*` variables. No message here shows the password.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};

use super::parameters::Parameters;
use super::tls::Tls;
use super::url::malformed;
use super::{pgpass, url};
use crate::environment::expand_home;
use crate::error::Result;
use crate::sys::net;
use crate::text;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const DEFAULT_PORT: u16 = 5432;
/// A socket in one of these folders matches `localhost` in the password file.
pub const USUAL_SOCKET_FOLDERS: [&str; 3] = ["/var/run/postgresql", "/run/postgresql", "/tmp"];

#[derive(Clone)]
pub enum Endpoint {
    /// `host` is the name that a certificate must have, and `reach` is what to connect to.
    Tcp {
        host: String,
        reach: String,
        port: u16,
    },
    Unix(PathBuf),
}

#[derive(Clone)]
pub struct Address {
    pub url: String,
    pub endpoint: Endpoint,
    pub config: Config,
    pub tls: Tls,
    pub timeout: Duration,
    pub wants_read_only: Option<bool>,
}

impl Address {
    pub fn parse(url: &OsStr) -> Result<Self> {
        let typed = text::decode(url);
        let url = url::parse(&typed)?;
        let given = Parameters::resolve(&url.parameters, url.may_quote)?;
        let host = host(&given)?;
        let port = port(&given)?;
        let timeout = connect_timeout(&given)?;
        let config = login(&given, &host, port)?;
        let endpoint = match given.text("hostaddr") {
            None if host.starts_with('/') => {
                Endpoint::Unix(Path::new(&host).join(format!(".s.PGSQL.{port}")))
            }
            None => Endpoint::Tcp {
                reach: host.clone(),
                host,
                port,
            },
            Some(reach) => Endpoint::Tcp { reach, host, port },
        };
        let wants_read_only = match given.text("target_session_attrs").as_deref() {
            Some("read-only") => Some(true),
            Some("read-write") => Some(false),
            _ => None,
        };
        Ok(Self {
            url: typed,
            endpoint,
            config,
            tls: Tls::new(&given)?,
            timeout,
            wants_read_only,
        })
    }

    /// The TLS modes to try, in order. Like libpq, runlock uses no TLS on a Unix socket.
    pub fn tls_attempts(&self) -> &[SslMode] {
        if matches!(self.endpoint, Endpoint::Unix(_)) {
            &[SslMode::Disable]
        } else {
            self.tls.attempts
        }
    }
}

fn host(given: &Parameters) -> Result<String> {
    let is_list = |name| given.text(name).is_some_and(|value| value.contains(','));
    let has_several = ["host", "hostaddr", "port"].into_iter().any(is_list);
    match given.text("host").or(given.text("hostaddr")) {
        Some(host) if !has_several => Ok(host),
        _ => Err(malformed(
            "it must name one host, because locks on two servers would not exclude each other",
        )),
    }
}

fn port(given: &Parameters) -> Result<u16> {
    let Some(port) = given.text("port") else {
        return Ok(DEFAULT_PORT);
    };
    port.parse()
        .map_err(|_| malformed("its port, or PGPORT, is not a number"))
}

fn connect_timeout(given: &Parameters) -> Result<Duration> {
    let Some(seconds) = given.text("connect_timeout") else {
        return Ok(CONNECT_TIMEOUT);
    };
    match seconds.parse::<i32>() {
        Ok(seconds @ 1..) => Ok(Duration::from_secs(seconds as u64)),
        // libpq waits for ever if the value is 0 or less. runlock uses its default instead, so that it never hangs.
        Ok(_) => Ok(CONNECT_TIMEOUT),
        Err(_) => Err(malformed(
            "its connect_timeout, or PGCONNECT_TIMEOUT, is not a number",
        )),
    }
}

fn login(given: &Parameters, host: &str, port: u16) -> Result<Config> {
    let user = given
        .text("user")
        .or_else(net::user_name)
        .ok_or_else(|| malformed("it names no user"))?;
    let database = given.text("dbname").unwrap_or_else(|| user.clone());
    let mut config = Config::new();
    config.user(&user).dbname(&database);
    if let Some(password) = password(given, [host, &port.to_string(), &database, &user]) {
        config.password(password);
    }
    if let Some(options) = given.text("options") {
        config.options(options);
    }
    config.channel_binding(match given.text("channel_binding").as_deref() {
        Some("disable") => ChannelBinding::Disable,
        Some("require") => ChannelBinding::Require,
        _ => ChannelBinding::Prefer,
    });
    if given.is("sslnegotiation", "direct") {
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    Ok(config)
}

fn password(given: &Parameters, [host, port, database, user]: [&str; 4]) -> Option<Vec<u8>> {
    if let Some(password) = given.bytes("password") {
        return Some(password.to_vec());
    }
    let file = given.text("passfile").unwrap_or("~/.pgpass".into());
    let file = expand_home(Path::new(&file));
    let find = |host| pgpass::password(&file, [host, port, database, user]);
    match find(host) {
        None if USUAL_SOCKET_FOLDERS.contains(&host) => find("localhost"),
        found => found,
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.endpoint {
            Endpoint::Tcp { reach, port, .. } => write!(out, "{reach}:{port}"),
            Endpoint::Unix(socket) => write!(out, "{}", socket.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cases, mutated};

    #[test]
    fn a_password_may_hold_any_character() {
        for (typed, password) in [
            ("p%40w", "p@w"),
            ("p@w", "p@w"),
            ("a/b?c:d#", "a/b?c:d#"),
            ("é", "é"),
        ] {
            let address = Address::parse(
                format!(" PostgreSQL://ci:{typed}@db:6/app?sslmode=Disable\r\n").as_ref(),
            )
            .unwrap();
            assert_eq!(address.config.get_password(), Some(password.as_bytes()));
            assert_eq!(
                (address.to_string().as_str(), address.config.get_dbname()),
                ("db:6", Some("app"))
            );
        }
    }

    #[test]
    fn no_error_about_a_fuzzed_url_shows_its_password() {
        for mut random in cases() {
            let tail = mutated(
                &mut random,
                b"db:5432/app?sslmode=disable&connect_timeout=3",
            );
            let url = format!("postgres://ci:hunter2@{}", String::from_utf8_lossy(&tail));
            let shown = Address::parse(url.as_ref())
                .map_or_else(|error| error.to_string(), |address| address.to_string());
            assert!(!shown.contains("hunter2"), "{url}: {shown}");
        }
    }
}
