//! The advisory locks by which calls coordinate on a server. The server releases them when their session ends, so they
//! also show which calls are alive.

use std::fmt;

use serde::Serialize;

use super::names::{RunName, TemplateFingerprint, TemplateName};
use crate::text;

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lock<'a> {
    /// Held by a run's own session for as long as the run lasts.
    Run(&'a RunName),
    /// Shared by the runs that may copy a template. Whoever drops the template takes it exclusively.
    Template(&'a TemplateName),
    /// Held by the one call that builds the template with this fingerprint.
    Build(&'a TemplateFingerprint),
    /// Shared by all builds on the server. A build that is tried again takes it exclusively.
    AnyBuild,
    /// Held while the server creates the spare of this name.
    MakingSpare(&'a str),
    /// Held by the one call that waits for the spare of this name.
    AwaitingSpare(&'a str),
    /// Held while a worker's copy of this name is made.
    WorkerCopy(&'a str),
    /// Shared by the sessions that create or drop a project's databases in the background. The value is the prefix of
    /// the project's names.
    Background(&'a str),
}

/// The two numbers that identify a lock. Both are positive, so `pg_locks` shows them unchanged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LockKey(pub u32, pub u32);

impl Lock<'_> {
    pub fn key(&self) -> LockKey {
        let digest = text::digest(text::json_line(&("runlock database", self)));
        LockKey((digest >> 32) as u32 >> 1, digest as u32 >> 1)
    }
}

/// Writes the arguments of PostgreSQL's advisory lock functions.
impl fmt::Display for Lock<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let LockKey(class, object) = self.key();
        write!(out, "{class}, {object}")
    }
}
