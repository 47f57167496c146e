//! Reads the catalog.

use std::time::Duration;

use super::literal;
use super::session::{Result, Session};
use crate::resources::postgres::catalog::{Catalog, Database, GrantedLock, Note};
use crate::resources::postgres::locks::LockKey;
use crate::resources::postgres::names::{Kind, Scope};
use crate::sys::poll;

const STATISTICS_POLL: Duration = Duration::from_millis(50);
/// PostgreSQL 14 refreshes its statistics within half a second, unless its collector is stuck.
const STATISTICS_POLLS: usize = 20;

impl Session {
    /// Lists the project's databases and those named in `others`, and then the advisory locks.
    ///
    /// The order of the columns matters. A session reports its statistics before it disappears from the list of
    /// clients, so every session shows in at least one of the two.
    pub fn catalog(&self, scope: &Scope, others: &[String]) -> Result<Catalog> {
        let prefix = literal(&scope.project_prefix());
        let others: String = others
            .iter()
            .map(|name| format!(" OR datname = {}", literal(name)))
            .collect();
        let rows = self.rows(&format!(
            "SELECT date_part('epoch', now()), date_part('epoch', pg_stat_get_bgwriter_stat_reset_time());
             SELECT datname,
                    pg_get_userbyid(datdba) = current_user,
                    oid IN (SELECT datid FROM pg_stat_get_activity(NULL) WHERE usesysid IS NOT NULL),
                    datconnlimit = -2,
                    datacl IS NOT NULL OR datconnlimit <> -1 OR oid IN (SELECT setdatabase FROM pg_db_role_setting),
                    pg_stat_get_db_sessions(oid),
                    pg_stat_get_db_tuples_inserted(oid) + pg_stat_get_db_tuples_updated(oid)
                        + pg_stat_get_db_tuples_deleted(oid),
                    shobj_description(oid, 'pg_database')
             FROM pg_database WHERE strpos(datname, {prefix}) > 0 {others};
             SELECT classid, objid, pid, mode = 'ExclusiveLock'
             FROM pg_lock_status() WHERE locktype = 'advisory' AND objsubid = 2 AND granted"
        ))?;
        let mut catalog = Catalog::default();
        for row in rows {
            match &row[..] {
                [now, recovered] => {
                    (catalog.now, catalog.recovered) = (number(now), recovered.clone())
                }
                [class, object, pid, is_exclusive] => catalog.locks.push(GrantedLock {
                    key: LockKey(number(class), number(object)),
                    pid: number(pid),
                    is_exclusive: is_exclusive == "t",
                }),
                [
                    name,
                    is_mine,
                    has_clients,
                    is_invalid,
                    has_settings,
                    sessions,
                    writes,
                    comment,
                ] => {
                    let mut note: Note = serde_json::from_str(comment).unwrap_or_default();
                    if note
                        .recovered
                        .as_ref()
                        .is_some_and(|built| *built != catalog.recovered)
                    {
                        note.used = None;
                    }
                    catalog.databases.push(Database {
                        name: name.clone(),
                        kind: Kind::of(name),
                        is_mine: is_mine == "t",
                        has_clients: has_clients == "t",
                        is_invalid: is_invalid == "t",
                        has_settings: has_settings == "t",
                        sessions: number(sessions),
                        writes: number(writes),
                        note,
                    });
                }
                _ => unreachable!("the statements return two, eight and four columns"),
            }
        }
        Ok(catalog)
    }

    /// Reads the catalog. If `is_in_doubt` says that a missed session would change the outcome, this makes sure that the
    /// statistics are current, because those of PostgreSQL 14 may be half a second old.
    pub fn current_catalog(
        &self,
        scope: &Scope,
        others: &[String],
        is_in_doubt: impl Fn(&Catalog) -> bool,
    ) -> Result<Catalog> {
        let catalog = self.catalog(scope, others)?;
        if !self.version.starts_with("14") || !is_in_doubt(&catalog) {
            return Ok(catalog);
        }
        let is_current = format!(
            "SELECT pg_stat_get_db_sessions(0); SELECT pg_stat_get_snapshot_timestamp() >= to_timestamp({})",
            catalog.now
        );
        for _ in 0..STATISTICS_POLLS {
            if self.is_true(&is_current)? {
                break;
            }
            poll::pause(STATISTICS_POLL);
        }
        self.catalog(scope, others)
    }
}

/// Parses a number from the server. `NULL` arrives as an empty string, and counts as 0.
fn number<T: std::str::FromStr + Default>(text: &str) -> T {
    text.parse().unwrap_or_default()
}
