//! One command's life under a lock.
//!
//! ```text
//! wrapper ── keeper ── command
//! ```
//!
//! The *wrapper* is the process that the caller started. It waits for the lock, passes signals on, and ends as
//! the command did. The *keeper* holds the lock too, in a session of its own, so it survives whatever kills the
//! wrapper or its group. It stops the run when it must, ends the leftovers, and gives the lock back. The
//! *command* stays in the caller's process group, and starts only once all three pids are on record.
//!
//! Read `wrapper::wrap` and then `keeper::keep`. They speak to the layer above only through `Observer`.

mod cancel;
mod command;
mod exit;
pub mod forecast;
pub mod history;
mod hold_input;
mod journal;
mod keeper;
pub mod learning;
pub mod lease;
mod meter;
mod notice;
mod options;
mod outcome;
mod outer_run;
mod private_tmp;
pub mod report;
mod report_file;
mod signals;
mod stop;
mod suite;
mod supervisor;
mod tags;
mod turn;
mod variables;
mod wrapper;

pub use self::command::{CannotRun, Program};
pub use self::exit::Exit;
pub use self::journal::report_failure;
pub use self::notice::{Notice, Observer};
pub use self::options::{Call, Priority, RunOptions, Sharing};
pub use self::outcome::{CancelReason, Outcome};
pub use self::outer_run::join_outer_run;
pub use self::stop::stop;
pub use self::suite::{ParentLink, Suite};
pub use self::variables::Variables;
pub use self::wrapper::run;
