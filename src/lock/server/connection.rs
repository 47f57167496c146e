//! Connecting, and keeping the session alive by its bare socket.

use std::error::Error as _;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::socket::{self, MsgFlags, Shutdown};
use postgres::Client;
use postgres::config::{Host, SslMode};

use super::Address;
use crate::sys::{self, Errno, descriptors, poll};

// A silent network must end the run before the server frees the lock. This end gives up after at most 6 s of
// silence (2 + 4 * 1), and the run is dead 1 s later. The server gives up 17 s after it last heard from this end
// (5 + 6 * 2), which is at least 12 s after the silence began.
const OWN_KEEPALIVE_IDLE: Duration = Duration::from_secs(2);
const OWN_KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
const OWN_KEEPALIVE_COUNT: u32 = 4;
const OWN_SILENCE_LIMIT: Duration = Duration::from_secs(6);
const SETTINGS: &str = "
    SET statement_timeout = 0; SET lock_timeout = 0;
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 6;
    SELECT set_config(name, value, false)
    FROM (VALUES ('tcp_user_timeout', '17000'), ('idle_session_timeout', '0'), ('transaction_timeout', '0'))
        AS newer (name, value)
    WHERE current_setting(name, true) IS NOT NULL";

const FAREWELL_PATIENCE: Duration = Duration::from_secs(1);

/// The server's words if it has any, or else the deepest reason.
pub fn cause(error: &postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(from_server), _) => from_server.message().to_owned(),
        (None, Some(source)) => sys::reason(source),
        (None, None) => error.to_string(),
    }
}

pub fn connect(address: &Address, application_name: &str) -> Result<(Client, Session), String> {
    let mut config = address.config.clone();
    let is_local = matches!(config.get_hosts()[0], Host::Unix(_));
    config.application_name(application_name).ssl_mode(if is_local {
        SslMode::Disable
    } else {
        address.tls.mode
    });
    config.keepalives(true).keepalives_idle(OWN_KEEPALIVE_IDLE).keepalives_interval(OWN_KEEPALIVE_INTERVAL);
    config.keepalives_retries(OWN_KEEPALIVE_COUNT).tcp_user_timeout(OWN_SILENCE_LIMIT);

    // The crate does not give its socket away, so that is found as the one connection that is new.
    let before: Vec<u64> = descriptors::connections().into_iter().map(|(inode, _)| inode).collect();
    let connected = config.connect(address.tls.connector.clone()).or_else(|error| {
        let may_go_plain = config.get_ssl_mode() == SslMode::Prefer && error.to_string().contains("TLS");
        if may_go_plain { config.ssl_mode(SslMode::Disable).connect(postgres::NoTls) } else { Err(error) }
    });
    let mut client = connected.map_err(|error| cause(&error))?;
    let mut new = descriptors::connections().into_iter().filter(|(inode, _)| !before.contains(inode));
    let (Some((_, socket)), None) = (new.next(), new.next()) else {
        return Err("cannot find the connection's socket".into());
    };
    client.batch_execute(SETTINGS).map_err(|error| cause(&error))?;
    Ok((client, Session(socket)))
}

/// A session's socket. Holding a lock takes no more than keeping this open, which survives a fork, and Ctrl-Z
/// too, as the kernel answers the server's keepalives.
pub struct Session(OwnedFd);

impl Session {
    /// Turns readable when the session may have been lost.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Discards what the server has sent: nothing that it says to an idle session matters, only its leaving.
    pub fn is_lost(&self) -> bool {
        loop {
            match socket::recv(self.0.as_raw_fd(), &mut [0; 512], MsgFlags::MSG_DONTWAIT) {
                Err(Errno::EAGAIN) => return false,
                Ok(1..) | Err(Errno::EINTR) => {}
                Ok(0) | Err(_) => return true,
            }
        }
    }

    /// Ends the session for every process that has the socket. The server frees the locks before it hangs up,
    /// so after waiting for that, the next caller finds them free.
    pub fn close(self) {
        let _ = socket::shutdown(self.0.as_raw_fd(), Shutdown::Write);
        let deadline = Instant::now() + FAREWELL_PATIENCE;
        while !self.is_lost() && Instant::now() < deadline {
            poll::readable(&[self.alarm()], deadline.saturating_duration_since(Instant::now()));
        }
    }

    /// Ends the session at once, and with it any query that a thread is blocked in.
    pub(super) fn abort(&self) {
        let _ = socket::shutdown(self.0.as_raw_fd(), Shutdown::Both);
    }
}
