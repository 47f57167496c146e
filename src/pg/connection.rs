//! One connection, on which every statement has a time limit.

use std::cell::RefCell;
use std::error::Error as _;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::address::{Address, Endpoint};
use crate::sys;
use crate::sys::net;

/// How long to wait for the server's answer. If the network goes silent, the run must end before the server frees the
/// lock. A holder queries the server every 3 s, waits this long, and has killed its run 1 s later, which makes 11 s.
/// The server gives up 17 s after it last heard from the holder, which is at least 14 s after the silence began.
const ANSWER_LIMIT: Duration = Duration::from_secs(7);
const SETTINGS: [(&str, u32); 8] = [
    ("statement_timeout", 0),
    ("lock_timeout", 0),
    ("idle_session_timeout", 0),
    ("transaction_timeout", 0),
    ("tcp_keepalives_idle", 5),
    ("tcp_keepalives_interval", 2),
    ("tcp_keepalives_count", 6),
    ("tcp_user_timeout", 17_000),
];

type Result<T> = std::result::Result<T, String>;

pub struct Connection {
    client: RefCell<Option<Client>>,
    driver: RefCell<JoinHandle<()>>,
    alarm: OwnedFd,
    /// The local port and the remote port, if the connection uses TCP.
    pub ports: Option<(u16, u16)>,
    /// The pid of the server's process for this session, once `proof` has asked for it.
    pub backend: String,
}

/// Describes an error with the server's own message if there is one, and otherwise with the underlying cause.
fn cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(from_server), _) => from_server.message().to_owned(),
        (None, Some(source)) if source.to_string() == "password missing" => {
            "it asks for a password; give one in PGPASSWORD or in ~/.pgpass, which must have mode 600".into()
        }
        (None, Some(source)) => sys::reason(source),
        (None, None) => error.to_string(),
    }
}

fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = net::within(limit, work).map_err(|error| sys::reason(&error))?;
    answer.unwrap_or_else(|| Err(format!("no answer within {}s", limit.as_secs())))
}

impl Connection {
    pub fn open(address: &Address, application_name: &str) -> Result<Self> {
        Self::open_within(address, application_name, address.timeout)
    }

    /// Connects within `limit`. As in libpq, `prefer` and `allow` try again with or without TLS if `pg_hba.conf`
    /// refuses the first attempt. A failed TLS handshake never falls back to plain text, because libpq accepts older
    /// certificates and might have encrypted the same connection.
    pub fn open_within(address: &Address, application_name: &str, limit: Duration) -> Result<Self> {
        within(limit, async {
            let mut failures: Vec<String> = Vec::new();
            for &mode in address.tls_attempts() {
                let error = match Self::try_to_open(address, application_name, mode).await? {
                    Ok(connection) => return Ok(connection),
                    Err(error) => error,
                };
                let why = cause(&error);
                if !failures.contains(&why) {
                    failures.push(why);
                }
                if mode == SslMode::Prefer && error.to_string().contains("TLS") {
                    return Err(format!(
                        "TLS failed: {}; the server needs an X.509 v3 certificate and TLS 1.2 or later, \
                         or else give sslmode=disable to connect in plain text",
                        cause(&error)
                    ));
                }
                if error.code() != Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) {
                    break;
                }
            }
            Err(failures.join("; and then: "))
        })
    }

    async fn try_to_open(
        address: &Address,
        name: &str,
        mode: SslMode,
    ) -> Result<std::result::Result<Self, tokio_postgres::Error>> {
        let socket = match &address.endpoint {
            Endpoint::Tcp { reach, port, .. } => net::connect_tcp(reach, *port).await,
            Endpoint::Unix(path) => net::connect_unix(path).await,
        };
        let net::Socket {
            stream,
            alarm,
            ports,
        } = socket.map_err(|error| sys::reason(&error))?;
        let host = match &address.endpoint {
            Endpoint::Tcp { host, .. } => host,
            Endpoint::Unix(_) => "localhost",
        };
        let tls = MakeTlsConnect::<Box<dyn net::Stream>>::make_tls_connect(
            &mut address.tls.connector.clone(),
            host,
        );
        let mut config = address.config.clone();
        let connected = config
            .application_name(name)
            .ssl_mode(mode)
            .connect_raw(stream, tls.map_err(|error| error.to_string())?)
            .await;
        Ok(connected.map(|(client, driver)| Self {
            client: RefCell::new(Some(client)),
            driver: RefCell::new(tokio::spawn(async { drop(driver.await) })),
            alarm,
            ports,
            backend: String::new(),
        }))
    }

    /// A file descriptor that becomes readable when the server sends something unrequested, as it does when it ends the
    /// session.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    /// Runs a statement and returns its rows. A statement must contain only numbers and runlock's own text, never
    /// anything that a user typed.
    pub fn rows(&self, statement: &str) -> Result<Vec<Vec<String>>> {
        self.rows_within(statement, ANSWER_LIMIT)
    }

    pub fn rows_within(&self, statement: &str, limit: Duration) -> Result<Vec<Vec<String>>> {
        let client = self.client.borrow();
        let client = client.as_ref().ok_or("the connection is closed")?;
        let messages = within(limit, async {
            client
                .simple_query(statement)
                .await
                .map_err(|error| cause(&error))
        })?;
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len())
                    .map(|at| row.get(at).unwrap_or_default().to_owned())
                    .collect(),
            ),
            _ => None,
        };
        Ok(messages.into_iter().filter_map(row).collect())
    }

    pub fn row<const COLUMNS: usize>(&self, statement: &str) -> Result<[String; COLUMNS]> {
        self.rows(statement)?
            .pop()
            .and_then(|row| row.try_into().ok())
            .ok_or("it gave an unexpected answer".into())
    }

    /// Switches off the role's own time limits, and makes the server notice a silent network.
    pub fn set_up(&self) -> Result<()> {
        self.set_where_known(&SETTINGS)
    }

    /// Applies the settings that the server knows and skips the rest, because an older server lacks some of them.
    pub fn set_where_known(&self, settings: &[(&str, u32)]) -> Result<()> {
        let values: Vec<String> = settings
            .iter()
            .map(|(name, value)| format!("('{name}', '{value}')"))
            .collect();
        let statement = format!(
            "SELECT set_config(name, value, false) FROM (VALUES {}) AS wanted (name, value)
             WHERE current_setting(name, true) IS NOT NULL",
            values.join(", ")
        );
        self.rows(&statement).map(drop)
    }

    /// Closes the session cleanly, so that the server does not log a broken connection.
    pub fn say_goodbye(&self) {
        self.client.take();
        let _ = net::within(Duration::from_millis(500), &mut *self.driver.borrow_mut());
    }
}
