//! The lock that the `runlock` command takes, for Rust programs.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! let guard = runlock::Lock::named("database").dir(folder.path()).acquire()?;
//! // No other holder of "database" runs here, be it a program or `runlock --name database -- ...`.
//! guard.release()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Without the command line, much of the lower layers has no caller.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

// Each group uses only the groups after it. docs/design.md has a line on each folder.
#[cfg(feature = "cli")]
mod cli;

#[cfg(feature = "cli")]
mod hook;

#[cfg(feature = "cli")]
mod settings;

mod library;
#[cfg(feature = "cli")]
mod run;
mod status;

#[cfg(feature = "cli")]
mod capacity;
#[cfg(feature = "cli")]
mod hold;
#[cfg(feature = "cli")]
mod lease;
#[cfg(feature = "cli")]
mod resources;

#[cfg(feature = "cli")]
mod history;

#[cfg(feature = "cli")]
mod supervise;

mod lock;

#[cfg(feature = "postgres")]
mod pg;
#[cfg(feature = "cli")]
mod shell;

mod project;

mod environment;

mod error;

mod record;

mod text;

mod sys;

#[cfg(test)]
mod testing;

/// The binary's entry point. It is no part of the library's API, and may change in any release.
#[doc(hidden)]
#[cfg(feature = "cli")]
pub use cli::command_line;
pub use error::Error;
pub use library::builder::Lock;
pub use library::guard::Guard;
/// A part of that entry point.
#[doc(hidden)]
pub use sys::startup::read_arguments;
