//! A session on the developer's server.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use crate::pg::address::Address;
use crate::pg::connection::{Connection, Failure};
use crate::resources::postgres::Trouble;
use crate::resources::postgres::developer::url::DatabaseUrl;
use crate::resources::postgres::locks::Lock;

const APPLICATION_NAME: &str = "runlock";
/// runlock connects to this database, so that the developer can still drop or copy their own during a run.
const MAINTENANCE_DATABASE: &str = "postgres";
const ANSWER_LIMIT: Duration = Duration::from_secs(60);
/// The time limit of a statement that copies or drops a database, or waits for one that does.
const COPY_LIMIT: Duration = Duration::from_secs(3600);
/// These override whatever the role, the database or `PGOPTIONS` sets. With `client_connection_check_interval` off, the
/// server finishes a statement after its client has gone. Commits are not flushed, so a crash may undo the
/// rename of a spare. No rows can be wrong then, because a suite's first commit flushes the rename too.
const SESSION_SETTINGS: &str = "-c statement_timeout=0 -c lock_timeout=0 -c idle_session_timeout=0 \
    -c client_connection_check_interval=0 -c synchronous_commit=off -c default_transaction_read_only=off \
    -c default_transaction_isolation=read\\ committed -c search_path=pg_catalog -c jit=off";

pub type Result<T> = std::result::Result<T, Failure>;

pub struct Session {
    pub address: Address,
    connection: Connection,
    /// The role that owns what this session creates.
    pub role: String,
    pub version: String,
}

impl Session {
    /// Connects, and checks that the server and the role can do what runlock needs.
    pub fn open(url: &DatabaseUrl) -> std::result::Result<Self, Trouble> {
        let mut address = url
            .address()
            .map_err(|error| Trouble::Failed(error.to_string()))?;
        let options = address.config.get_options().unwrap_or_default();
        address
            .config
            .options(format!("{options} {SESSION_SETTINGS}"));
        let connection = match connect(&address, MAINTENANCE_DATABASE) {
            Err(failure) if is_about_the_database(&failure) => connect(&address, &url.database()),
            other => other,
        };
        let connection = connection.map_err(|failure| explain(&failure, &address))?;
        let [role, version, may_create, is_standby, _] = connection.row(
            "SELECT current_user, current_setting('server_version'), rolcreatedb OR rolsuper, pg_is_in_recovery(),
                    CASE WHEN current_setting('transaction_timeout', true) IS NOT NULL
                         THEN set_config('transaction_timeout', '0', false) END
             FROM pg_roles WHERE rolname = current_user",
        )?;
        if is_standby == "t" {
            return Err(Trouble::Failed(format!(
                "the PostgreSQL server at {address} is a standby, which cannot create databases; name the primary \
                 server instead"
            )));
        }
        if may_create != "t" {
            return Err(Trouble::Failed(format!(
                "the role {role} may not create databases on the PostgreSQL server at {address}; as a superuser, run: \
                 ALTER ROLE {} CREATEDB",
                super::identifier(&role)
            )));
        }
        Ok(Self {
            address,
            connection,
            role,
            version,
        })
    }

    /// Opens another connection with the same login, to one of runlock's databases.
    pub fn connect_to(&self, database: &str) -> Result<Connection> {
        connect(&self.address, database)
    }

    /// Runs statements and returns all their rows. Several statements form one transaction.
    pub fn rows(&self, statements: &str) -> Result<Vec<Vec<String>>> {
        self.connection.rows_within(statements, ANSWER_LIMIT)
    }

    pub fn execute(&self, statements: &str) -> Result<()> {
        self.connection
            .rows_within(statements, COPY_LIMIT)
            .map(drop)
    }

    /// Whether the last row of the statements is a single `true`.
    pub fn is_true(&self, statements: &str) -> Result<bool> {
        Ok(self.rows(statements)?.pop().is_some_and(|row| row == ["t"]))
    }

    pub fn try_lock(&self, lock: &Lock) -> Result<bool> {
        self.is_true(&format!("SELECT pg_try_advisory_lock({lock})"))
    }

    pub fn unlock(&self, lock: &Lock) -> Result<()> {
        self.execute(&format!("SELECT pg_advisory_unlock({lock})"))
    }

    /// Releases locks in whichever mode this session holds them. It may hold none, if it has reconnected.
    pub fn release(&self, locks: &[Lock]) -> Result<()> {
        let release = |lock: &Lock| {
            format!(
                "SELECT CASE mode WHEN 'ShareLock' THEN pg_advisory_unlock_shared({lock}) ELSE pg_advisory_unlock({lock}) END
                 FROM {} AND pid = pg_backend_pid();",
                holders_of(lock)
            )
        };
        self.execute(&locks.iter().map(release).collect::<String>())
    }

    pub fn is_held_by_others(&self, lock: &Lock) -> Result<bool> {
        self.is_true(&format!(
            "SELECT EXISTS (SELECT FROM {} AND pid <> pg_backend_pid())",
            holders_of(lock)
        ))
    }

    /// Runs `first`, starts `last`, and ends the session without waiting. The server finishes `last` by itself.
    pub fn leave_running(self, first: &str, last: &str) -> Result<()> {
        self.connection.leave_running(first, last, ANSWER_LIMIT)
    }

    /// A file descriptor that becomes readable if the server ends the session.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.connection.alarm()
    }

    pub fn close(self) {
        self.connection.say_goodbye();
    }
}

/// The `FROM` and `WHERE` clauses that select the sessions which hold a lock.
fn holders_of(lock: &Lock) -> String {
    format!(
        "pg_locks WHERE locktype = 'advisory' AND objsubid = 2 AND (classid::int8, objid::int8) = ({lock}) AND granted"
    )
}

fn connect(address: &Address, database: &str) -> Result<Connection> {
    let mut address = address.clone();
    address.config.dbname(database);
    Connection::open(&address, APPLICATION_NAME)
}

/// Whether the same login might succeed for another database.
fn is_about_the_database(failure: &Failure) -> bool {
    [
        SqlState::INVALID_CATALOG_NAME,
        SqlState::INSUFFICIENT_PRIVILEGE,
        SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
    ]
    .iter()
    .any(|code| failure.is(code))
}

fn explain(failure: &Failure, address: &Address) -> Trouble {
    if failure.is_silence || failure.is(&SqlState::CANNOT_CONNECT_NOW) {
        return Trouble::Unreachable(format!(
            "PostgreSQL does not answer at {address} ({failure})"
        ));
    }
    let advice = if failure.is(&SqlState::UNDEFINED_OBJECT) {
        "runlock needs PostgreSQL 14 or later"
    } else if failure.is(&SqlState::PROTOCOL_VIOLATION) {
        "if this is a connection pooler, give `postgres` a URL that reaches the server directly"
    } else if failure.is(&SqlState::TOO_MANY_CONNECTIONS) {
        "close some connections, or raise the server's max_connections"
    } else {
        "check the user and the password in the URL"
    };
    let why = format!("cannot log in to the PostgreSQL server at {address}: {failure}; {advice}");
    if failure.is(&SqlState::TOO_MANY_CONNECTIONS) {
        Trouble::Crowded(why)
    } else {
        Trouble::Failed(why)
    }
}
