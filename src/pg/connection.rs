//! One connection, on which every statement has a time limit.

use std::cell::{Ref, RefCell};
use std::error::Error as _;
use std::future::poll_fn;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::pin;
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

type Result<T> = std::result::Result<T, Failure>;

/// Why a connection or a statement failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    message: String,
    /// The server's code for the error, if the server reported it.
    code: Option<SqlState>,
    /// Whether nothing answered: the host is unknown, or the connection was refused, closed or timed out.
    pub is_silence: bool,
}

impl Failure {
    fn silence(message: String) -> Self {
        Self {
            is_silence: true,
            ..message.into()
        }
    }

    pub fn is(&self, code: &SqlState) -> bool {
        self.code.as_ref() == Some(code)
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self {
            message,
            code: None,
            is_silence: false,
        }
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        // A container's published port accepts a connection and closes it, while the server behind it is down.
        let io_error = error
            .source()
            .and_then(|source| source.downcast_ref::<std::io::Error>());
        let was_closed = |error: &std::io::Error| {
            matches!(
                error.kind(),
                BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof
            )
        };
        Self {
            message: cause(&error),
            code: error.code().cloned(),
            is_silence: error.is_closed() || io_error.is_some_and(was_closed),
        }
    }
}

impl From<Failure> for String {
    fn from(failure: Failure) -> Self {
        failure.message
    }
}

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
    answer.unwrap_or_else(|| {
        Err(Failure::silence(format!(
            "no answer within {}s",
            limit.as_secs()
        )))
    })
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
            let mut last = None;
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
                    ).into());
                }
                if !last
                    .insert(Failure::from(error))
                    .is(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
                {
                    break;
                }
            }
            Err(Failure {
                message: failures.join("; and then: "),
                ..last.expect("there is at least one attempt")
            })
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
        } = socket.map_err(|error| Failure::silence(sys::reason(&error)))?;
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

    /// Runs a statement and returns its rows. Any text in it that is not runlock's own must be quoted.
    pub fn rows(&self, statement: &str) -> Result<Vec<Vec<String>>> {
        self.rows_within(statement, ANSWER_LIMIT)
    }

    pub fn rows_within(&self, statement: &str, limit: Duration) -> Result<Vec<Vec<String>>> {
        let client = self.client()?;
        let messages = within(limit, async { Ok(client.simple_query(statement).await?) })?;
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
            .ok_or_else(|| "it gave an unexpected answer".to_owned().into())
    }

    fn client(&self) -> Result<Ref<'_, Client>> {
        let client = Ref::filter_map(self.client.borrow(), Option::as_ref);
        client.map_err(|_| "the connection is closed".to_owned().into())
    }

    /// Sends two statements together, waits only for the first, and disconnects. The answer to the first shows that the
    /// server has received both.
    pub fn leave_running(self, first: &str, last: &str, limit: Duration) -> Result<()> {
        let client = self.client()?;
        let driver = self.driver.borrow();
        within(limit, async {
            let mut first = pin!(client.batch_execute(first));
            let mut last = pin!(client.batch_execute(last));
            let mut is_last_sent = false;
            let answer = poll_fn(|context| {
                let answer = first.as_mut().poll(context);
                // The first poll of a statement queues it.
                if !std::mem::replace(&mut is_last_sent, true) {
                    let _ = last.as_mut().poll(context);
                }
                answer
            });
            let answer = answer.await;
            driver.abort();
            Ok(answer?)
        })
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
