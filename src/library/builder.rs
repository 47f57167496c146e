//! The builder, which describes a lock and how to wait for it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::guard::Guard;
use crate::environment;
use crate::environment::{AUTO_BACKEND, DIR_VARIABLE};
use crate::error::Error;
use crate::lock::allocator::LockOnly;
use crate::lock::keys::target::Target;
use crate::lock::request::options::Options;
use crate::lock::request::{Intent, Request};
use crate::lock::store::folder::Location;
use crate::lock::wait::{Progress, Wait};
use crate::project::workplace::Workplace;
use crate::record::Limit;

/// Describes a lock, and takes it.
///
/// It is the lock that the `runlock` command takes, and the two exclude each other. Like the command, it
/// takes its defaults from `RUNLOCK_DIR` and `RUNLOCK_BACKEND`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Lock {
    target: Target,
    dir: Option<PathBuf>,
    limit: Limit,
    wait: Option<Duration>,
}

impl Lock {
    /// The lock of the git project around the current folder; outside one, the lock named `default`.
    pub fn project() -> Self {
        Self {
            target: Target::default(),
            dir: None,
            limit: Limit::Exclusive,
            wait: None,
        }
    }

    /// A named lock. Letter case and outer spaces do not matter.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            target: Target {
                names: vec![name.into().into()],
                ..Target::default()
            },
            ..Self::project()
        }
    }

    /// Keeps locks in `dir`. Callers exclude each other only if they use the same folder.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: Some(dir.into()),
            ..self
        }
    }

    /// Gives up after `limit`, with an error that [is busy](Error::is_busy). The default is to wait for ever.
    pub fn wait(self, limit: Duration) -> Self {
        Self {
            wait: Some(limit),
            ..self
        }
    }

    /// Lets other shared holders in at the same time. Replaces [`slots`](Self::slots).
    pub fn shared(self) -> Self {
        Self {
            limit: Limit::Shared,
            ..self
        }
    }

    /// Lets up to `count` holders in, each with a [slot](Guard::slot). Replaces [`shared`](Self::shared).
    pub fn slots(self, count: u16) -> Self {
        Self {
            limit: Limit::Slots(count),
            ..self
        }
    }

    /// Waits its turn, and holds the lock until the guard is dropped or this process ends.
    pub fn acquire(&self) -> Result<Guard, Error> {
        let dir = self
            .dir
            .clone()
            .or_else(|| environment::variable(DIR_VARIABLE).map(PathBuf::from));
        let location = Location::new(dir.as_deref())?;
        let backend = environment::backend()?.unwrap_or(AUTO_BACKEND);
        let options = Options {
            limit: self.limit,
            wait: self.wait,
            ..Options::new(self.target.clone(), location, backend)
        };
        let command: Vec<OsString> = std::env::args_os().collect();
        let request = Request::new(
            &options,
            &Workplace::default(),
            Intent {
                command: &command,
                is_library: true,
                ..Intent::default()
            },
        )?;
        let mut wait = Wait::begin(&request)?;
        loop {
            if let Progress::Claimed(claim) = wait.advance(&mut LockOnly, &[], None)? {
                return Guard::new(*claim);
            }
        }
    }
}
