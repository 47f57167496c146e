//! A PostgreSQL URL as an application has it, which may name a driver and have parameters that libpq does not know.

use std::net::IpAddr;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::environment::callers_variable;
use crate::error::Result;
use crate::pg::address::{Address, DEFAULT_PORT, USUAL_SOCKET_FOLDERS};
use crate::pg::{parameters, url};
use crate::sys::{Stat, net};
use crate::text;

const SCHEMES: [&str; 6] = [
    "postgres",
    "postgresql",
    "postgis",
    "pgsql",
    "psql",
    "jdbc:postgresql",
];
/// These parameters override the database in the URL's path.
const OVERRIDING_PARAMETERS: [&str; 3] = ["dbname", "database", "service"];

/// The URL is kept as it was written, in three parts, so that only the database's name ever changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct DatabaseUrl {
    /// The scheme, the login, the host and the port.
    front: String,
    database: String,
    /// The query, with its `?`.
    tail: String,
}

impl DatabaseUrl {
    /// Returns `None` if `text` is no PostgreSQL URL.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (scheme, rest) = text.split_once("://")?;
        let without_driver = scheme.split('+').next()?.to_ascii_lowercase();
        if !SCHEMES.contains(&without_driver.as_str()) || text.contains('\0') {
            return None;
        }
        let (login, ..) = url::split(rest);
        let place = rest[login.len()..].strip_prefix('@').unwrap_or(rest);
        let (location, tail) = place.split_at(place.find(['?', '#']).unwrap_or(place.len()));
        let (host_and_port, database) = location.split_once('/').unwrap_or((location, ""));
        Some(Self {
            front: text[..text.len() - place.len() + host_and_port.len()].into(),
            database: database.into(),
            tail: tail.into(),
        })
    }

    /// The same URL for one of runlock's databases, whose names need no escapes.
    pub fn with_database(&self, database: &str) -> String {
        format!("{}/{database}{}", self.front, self.tail)
    }

    pub fn scheme(&self) -> &str {
        self.front.split("://").next().unwrap_or_default()
    }

    /// The driver that SQLAlchemy takes from a scheme such as `postgresql+asyncpg`.
    pub fn driver(&self) -> Option<&str> {
        Some(self.scheme().split_once('+')?.1)
    }

    pub fn database_as_written(&self) -> &str {
        &self.database
    }

    fn query(&self) -> impl Iterator<Item = (&str, &str)> {
        let query = self.tail.strip_prefix('?').unwrap_or_default();
        query.split('&').filter_map(|pair| pair.split_once('='))
    }

    pub fn overriding_parameter(&self) -> Option<&str> {
        let mut names = self.query().map(|(name, _)| name);
        names.find(|name| OVERRIDING_PARAMETERS.contains(&name.to_ascii_lowercase().as_str()))
    }

    pub fn is_for_pooler(&self) -> bool {
        self.query().any(|pair| pair == ("pgbouncer", "true"))
            || [6432, 6543].contains(&self.port())
    }

    /// The URL as libpq would accept it, with `defaults` in front of its own parameters.
    fn for_libpq(&self, defaults: &str) -> String {
        let (_, authority) = self.front.split_once("://").unwrap_or_default();
        let mut url = format!("postgres://{authority}/{}?{defaults}", self.database);
        for pair in self.query() {
            // Translate the spellings of asyncpg and node-postgres.
            let (name, value) = match pair {
                ("ssl", "true" | "1") | ("sslmode", "no-verify") => ("sslmode", "require"),
                ("ssl", "false" | "0") => ("sslmode", "disable"),
                ("ssl", mode) => ("sslmode", mode),
                other => other,
            };
            if parameters::is_known(name) {
                url += &format!("&{name}={value}");
            }
        }
        url
    }

    /// One of libpq's parameters, if the URL itself gives it.
    pub fn written(&self, parameter: &str) -> Option<String> {
        let parsed = url::parse(&self.for_libpq("service=")).ok()?;
        let (_, value) = parsed
            .parameters
            .iter()
            .rfind(|(name, _)| name == parameter)?;
        Some(text::decode_bytes(value)).filter(|value| !value.is_empty() && !value.contains('\0'))
    }

    /// A parameter as libpq would see it: from the URL, or else from its variable.
    fn effective(&self, parameter: &str, variable: &str) -> Option<String> {
        let inherited = || Some(text::decode(callers_variable(variable)?).trim().to_owned());
        self.written(parameter)
            .or_else(inherited)
            .filter(|value| !value.is_empty())
    }

    /// The host that libpq would connect to, or `None` for its default socket.
    pub fn host(&self) -> Option<String> {
        self.written("hostaddr")
            .or_else(|| self.effective("host", "PGHOST"))
    }

    pub fn port(&self) -> u16 {
        let port = self.effective("port", "PGPORT");
        port.and_then(|port| port.parse().ok())
            .unwrap_or(DEFAULT_PORT)
    }

    pub fn user(&self) -> Option<String> {
        self.effective("user", "PGUSER")
    }

    pub fn database(&self) -> String {
        if !self.database.is_empty() {
            return percent_decode_str(&self.database)
                .decode_utf8_lossy()
                .into();
        }
        let named = self
            .effective("dbname", "PGDATABASE")
            .or_else(|| self.user());
        named.or_else(net::user_name).unwrap_or_default()
    }

    /// Where runlock connects. It ignores `PGSERVICE` and `PGHOSTADDR`, because the command does not get them either.
    pub fn address(&self) -> Result<Address> {
        let mut defaults = "service=&hostaddr=".to_owned();
        if self.host().is_none() {
            let socket = format!(".s.PGSQL.{}", self.port());
            let has_socket = |folder: &&str| Stat::at(&Path::new(folder).join(&socket)).is_ok();
            let host = USUAL_SOCKET_FOLDERS
                .into_iter()
                .find(has_socket)
                .unwrap_or("localhost");
            defaults += &format!("&host={}", utf8_percent_encode(host, NON_ALPHANUMERIC));
        }
        Address::parse(self.for_libpq(&defaults).as_ref())
    }

    pub fn locality(&self) -> Locality {
        let Some(host) = self.host().map(|host| host.to_ascii_lowercase()) else {
            return Locality::ThisMachine;
        };
        match host.parse::<IpAddr>().map(|address| address.to_canonical()) {
            Ok(address) if address.is_loopback() || address.is_unspecified() => {
                Locality::ThisMachine
            }
            Ok(_) => Locality::Remote(host),
            Err(_) if host.starts_with('/') => Locality::ThisMachine,
            Err(_) if ["localhost", "host.docker.internal"].contains(&host.as_str()) => {
                Locality::ThisMachine
            }
            // The resolver takes a plain number, such as 167772161 or 0x0a000001, for an IP address.
            Err(_) if host.contains(['.', ':']) || is_number(&host) => Locality::Remote(host),
            Err(_) => Locality::Container(host),
        }
    }
}

fn is_number(host: &str) -> bool {
    host.starts_with("0x") || host.bytes().all(|byte| byte.is_ascii_digit())
}

#[derive(PartialEq)]
pub enum Locality {
    ThisMachine,
    Container(String),
    Remote(String),
}

impl Locality {
    /// Whether both may be the same server. A container's port is usually published on this machine too.
    pub fn may_equal(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::ThisMachine, Self::Container(_)) | (Self::Container(_), Self::ThisMachine) => {
                true
            }
            _ => self == other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_name_of_the_database_changes() {
        for (url, expected) in [
            (
                "postgresql+asyncpg://u:p@h:1/shop?schema=a&x",
                "postgresql+asyncpg://u:p@h:1/COPY?schema=a&x",
            ),
            ("postgres://u:a/b@c?d@h/shop", "postgres://u:a/b@c?d@h/COPY"),
            ("Postgres://u@[::1]:5", "Postgres://u@[::1]:5/COPY"),
            (
                "postgres:///shop?host=/run/postgresql",
                "postgres:///COPY?host=/run/postgresql",
            ),
            (
                "postgres://h?sslmode=disable",
                "postgres://h/COPY?sslmode=disable",
            ),
            (
                " jdbc:postgresql://h/caf%C3%A9?user=a@b\r",
                "jdbc:postgresql://h/COPY?user=a@b",
            ),
        ] {
            assert_eq!(
                DatabaseUrl::parse(url).unwrap().with_database("COPY"),
                expected
            );
        }
        assert!(DatabaseUrl::parse("sqlite:///shop.db").is_none());
    }

    #[test]
    fn the_host_that_libpq_would_use_decides_whether_a_url_is_local() {
        let is_remote = |url| {
            matches!(
                DatabaseUrl::parse(url).unwrap().locality(),
                Locality::Remote(_)
            )
        };
        for url in [
            "postgres://127.0.0.2/a",
            "postgres://[::1]/a",
            "postgres://db/a",
            "postgres://HOST.docker.internal/a",
            "postgres://%2Frun%2Fpg.d/a",
        ] {
            assert!(!is_remote(url), "{url}");
        }
        for url in [
            "postgres://db.example.invalid/a",
            "postgres://localhost/a?host=db.example.invalid",
            "postgres://localhost/a?hostaddr=192.0.2.1",
            "postgres://[2001:db8::1]/a",
            "postgres://3221225985/a",
        ] {
            assert!(is_remote(url), "{url}");
        }
    }
}
