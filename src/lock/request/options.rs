//! Says which lock to take and how to wait for it. The command line and the library's builder both produce these
//! options.

use std::ffi::OsString;
use std::time::Duration;

use super::nesting::LeaseHolder;
use crate::error::Result;
use crate::lock::keys::target::Target;
use crate::lock::store::folder::Location;
use crate::lock::store::records::Store;
use crate::record::{BackendKind, Judge, Keys, Limit};
use crate::sys::Domain;

#[derive(Clone)]
pub struct Options {
    pub target: Target,
    pub location: Location,
    pub backend: BackendKind,
    pub server: Option<OsString>,
    pub limit: Limit,
    pub wait: Option<Duration>,
    pub ticket: Option<OsString>,
    pub holder: Option<LeaseHolder>,
}

impl Options {
    /// An exclusive lock on this machine, with no limit on the wait.
    pub fn new(target: Target, location: Location, backend: BackendKind) -> Self {
        Self {
            target,
            location,
            backend,
            server: None,
            limit: Limit::Exclusive,
            wait: None,
            ticket: None,
            holder: None,
        }
    }

    /// Returns the keys of the named lock, or `None` if no lock was named. This is for subcommands that cover every
    /// lock by default.
    pub fn keys_if_named(&self) -> Result<Option<Keys>> {
        if self.target.is_unspecified() {
            return Ok(None);
        }
        let workplace = self.target.workplace()?;
        self.target
            .keys(&workplace, self.server.is_some())
            .map(Some)
    }

    pub fn judge(&self) -> Result<Judge> {
        Ok(Judge {
            backend: self.backend,
            domain: Domain::current()?,
        })
    }

    /// Opens the lock folder without creating anything. Returns `None` if no lock was ever taken there.
    pub fn open_store(&self) -> Result<Option<Store>> {
        Store::open(&self.location, &self.judge()?)
    }
}
