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

mod backchannel;
mod cancel;
pub mod capacity;
pub mod command;
pub mod event;
pub mod exit;
pub mod forecast;
mod group_watch;
pub mod hindrance;
pub mod history;
pub mod hold_parent;
mod job;
pub mod job_options;
pub mod journal;
mod keeper;
pub mod learning;
pub mod lease;
mod lease_rows;
mod machine_watch;
mod meter;
mod monitor;
pub mod notice;
pub mod options;
pub mod outcome;
pub mod outer_run;
pub mod parent;
mod pass_through;
mod private_tmp;
pub mod protocol;
pub mod report;
mod report_file;
mod running_job;
mod signals;
pub mod slots;
pub mod stop;
pub mod suite;
mod supervisor;
mod tags;
pub mod turn;
pub mod variables;
pub mod wrapper;
