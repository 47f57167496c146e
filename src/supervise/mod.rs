//! Running one job under a lock that is already held.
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
//! Read `running_job` for the wrapper's side, and then `keeper`. Nothing here knows of resources, the history or the
//! adapters' protocol. A caller adds such things through `job::Epilogue` and `parent::Parent`.

pub mod backchannel;
pub mod cancel;
pub mod command;
pub mod event;
pub mod exit;
mod group_watch;
pub mod job;
mod keeper;
pub mod kind;
pub mod monitor;
pub mod options;
pub mod outcome;
pub mod parent;
pub mod private_tmp;
pub mod running_job;
pub mod signals;
mod supervisor;
