//! Ending a database's sessions, and dropping it.
//!
//! runlock does not use `DROP DATABASE ... WITH (FORCE)`, because the server refuses that to most roles while autovacuum
//! is working in the database. A plain drop makes autovacuum leave.

use std::time::{Duration, Instant};

use super::session::{Result, Session};
use super::{identifier, literal};
use crate::sys::poll;

/// How long to watch for a database's last sessions to end. The server waits too, but looks only every 100 ms.
const LAST_SESSIONS_PATIENCE: Duration = Duration::from_millis(100);

impl Session {
    /// Drops one of this run's own databases, if it exists, and ends its sessions.
    pub fn drop_own(&self, database: &str) -> Result<()> {
        self.vacate(database)?;
        self.execute(&drop_statement(database))
    }

    /// Ends the sessions of a database that is about to be dropped, and keeps their clients from connecting again.
    pub(super) fn vacate(&self, database: &str) -> Result<()> {
        // A database without sessions may be missing or half dropped, and then it cannot be altered.
        if self.sessions_of(database)?.is_empty() {
            return Ok(());
        }
        self.execute(&format!(
            "ALTER DATABASE {} ALLOW_CONNECTIONS false",
            identifier(database)
        ))?;
        self.end_sessions(database)
    }

    pub(super) fn end_sessions(&self, database: &str) -> Result<()> {
        let began = Instant::now();
        while let pids @ [_, ..] = &self.sessions_of(database)?[..] {
            for pid in pids {
                // This fails for the session of a role with more rights. The rename or the drop that follows then says
                // what is in the way.
                let _ = self.execute(&format!("SELECT pg_terminate_backend({})", literal(pid)));
            }
            if began.elapsed() >= LAST_SESSIONS_PATIENCE {
                break;
            }
            poll::pause(LAST_SESSIONS_PATIENCE / 50);
        }
        Ok(())
    }

    fn sessions_of(&self, database: &str) -> Result<Vec<String>> {
        let pids = format!(
            "SELECT pid FROM pg_stat_activity WHERE datname = {}",
            literal(database)
        );
        Ok(self.rows(&pids)?.concat())
    }
}

pub fn drop_statement(database: &str) -> String {
    format!("DROP DATABASE IF EXISTS {}", identifier(database))
}
