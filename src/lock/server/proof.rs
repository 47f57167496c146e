//! Verifies that a server can provide mutual exclusion, before any call relies on it.

use std::time::Duration;

use super::numbers;
use super::numbers::Role;
use crate::pg::address::Address;
use crate::pg::connection::{Connection, Failure};
use crate::record::Id;

/// The time limit for the second connection. A pooler in session mode keeps that connection waiting if it has no
/// spare session.
const PROBE_LIMIT: Duration = Duration::from_secs(2);
const WHICH_SESSION: &str = "SELECT pg_backend_pid()";

const ABOUT_SESSION: &str = "SELECT pg_backend_pid(), pg_is_in_recovery(), current_setting('transaction_read_only'), \
    inet_client_port(), inet_server_port()";
const STANDBY: &str =
    "it is a standby, whose locks the primary does not see; connect to the primary";
const POOLER: &str = "it is a pooler in transaction mode, which gives one session to several callers; \
    use the pooler's session mode, or the server's direct port";
const NO_LOCKS: &str =
    "an advisory lock that it granted is not in pg_locks; connect straight to a PostgreSQL server";

/// Connects, verifies the server, and takes the presence lock that lets others wait for the end of this call.
pub fn connect(address: &Address, id: Id, application_name: &str) -> Result<Connection, String> {
    let failed = |why: Failure| format!("cannot connect to the server at {address}: {why}");
    let refused = |why| {
        Err(format!(
            "the server at {address} cannot be used for locks: {why}"
        ))
    };
    let mut connection = Connection::open(address, application_name).map_err(failed)?;
    let [backend, is_standby, read_only, client_port, server_port] =
        connection.row(ABOUT_SESSION).map_err(failed)?;
    connection.backend = backend;
    if is_standby == "t" {
        return refused(STANDBY);
    } else if address
        .wants_read_only
        .is_some_and(|wanted| wanted != (read_only == "on"))
    {
        return Err(failed(
            "the session does not match target_session_attrs"
                .to_owned()
                .into(),
        ));
    }
    // Check for a pooler before changing any setting or taking any lock, because those would stay behind in the
    // pooler's session.
    let is_direct = connection
        .ports
        .is_some_and(|ports| Some(ports) == client_port.parse().ok().zip(server_port.parse().ok()));
    if !is_direct && shares_sessions(address, &connection).map_err(failed)? {
        return refused(POOLER);
    }
    connection.set_up().map_err(failed)?;
    let presence = numbers::number(numbers::of_run(id), Role::Presence);
    // Check that the lock is listed, whoever holds it. An earlier session of this call that is just ending may still
    // have it.
    let [is_shown] = connection
        .row(&format!(
            "SELECT pg_try_advisory_lock('{presence}'::int8);
             SELECT EXISTS (SELECT FROM pg_locks
             WHERE locktype = 'advisory' AND classid::int8 << 32 | objid::int8 = '{presence}')"
        ))
        .map_err(failed)?;
    if is_shown == "t" {
        Ok(connection)
    } else {
        refused(NO_LOCKS)
    }
}

/// Whether a pooler shares sessions between connections. It does if a second connection gets the first one's session,
/// or if the first gets a different session while the second is in a transaction. If no second connection can be
/// opened, this returns false, and the holder's heartbeat has to detect the problem.
fn shares_sessions(address: &Address, first: &Connection) -> Result<bool, Failure> {
    let Ok(second) = Connection::open_within(address, "runlock", PROBE_LIMIT) else {
        return Ok(false);
    };
    let is_firsts = |rows: Vec<Vec<String>>| rows.concat() == [first.backend.as_str()];
    let is_shared = match second.rows_within(&format!("BEGIN; {WHICH_SESSION}"), PROBE_LIMIT) {
        Ok(rows) => is_firsts(rows) || !is_firsts(first.rows(WHICH_SESSION)?),
        Err(why) => return Ok(why.to_string().contains("pooling mode")),
    };
    let _ = second.rows_within("COMMIT", PROBE_LIMIT);
    second.say_goodbye();
    Ok(is_shared)
}
