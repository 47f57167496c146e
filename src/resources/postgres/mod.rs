//! A resource with the `postgres` key, which gives every run a fresh PostgreSQL database.
//!
//! ```text
//! setup ──▶ template ──▶ spare ──▶ a run's copy ──▶ dropped, or kept if the run failed
//!        once      in the      by a
//!                background   rename
//! ```
//!
//! | Module | Job |
//! | --- | --- |
//! | `developer` | Finds the developer's database, and points every variable that names it at a copy. |
//! | `variables` | Combines those variables with the resources' `env`. |
//! | `names` | The names of runlock's databases, which say what each one is. |
//! | `catalog` | What the server shows at one moment, as plain data. |
//! | `retention` | Which databases may be dropped. This is one pure function. |
//! | `server` | All the SQL. |
//! | `link` | The process that talks to the server for a run, and its protocol. |
//! | `admin`, `workers` | What `doctor`, `clean` and a test runner's workers do on the server. |
//!
//! `slots/database/mod.rs` fits these steps into a run, because `setup` runs there as any other script does.

pub mod admin;
mod catalog;
pub mod developer;
pub mod link;
mod locks;
pub mod names;
mod retention;
mod server;
pub mod settings;
mod variables;
pub mod workers;

use serde::{Deserialize, Serialize};

use crate::environment::variable;
use crate::error::{Cause, Error};
use crate::pg::connection::Failure;

/// Why the server did not do what it was asked. The text never contains a password.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Trouble {
    /// Nothing answers, so a suite that needs no database can still run.
    #[error("{0}")]
    Unreachable(String),
    /// The server or the role has no connection left.
    #[error("{0}")]
    Crowded(String),
    #[error("{0}")]
    Failed(String),
}

impl Trouble {
    /// Whether a command still runs if nothing answers. In CI it must not, because a suite that skips its database tests
    /// would turn the job green.
    pub fn allows_run_without_server() -> bool {
        variable("CI").is_none()
    }
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Failed(format!("PostgreSQL: {failure}"))
    }
}

impl From<Trouble> for Error {
    fn from(trouble: Trouble) -> Self {
        Cause::Server(trouble.to_string()).into()
    }
}
