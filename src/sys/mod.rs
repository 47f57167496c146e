//! Thin, safe wrappers over the operating system.
//!
//! All of runlock's system calls, `unsafe` code and `cfg(target_os)` conditions are in this folder.
#![allow(unsafe_code)]

pub mod capture;
pub mod channel;
pub mod clock;
pub mod descriptors;
mod dir;
mod entries;
mod error;
pub mod files;
pub mod flock;
pub mod fork;
pub mod git;
pub mod launch;
pub mod machine;
#[cfg(feature = "postgres")]
pub mod net;
mod os;
pub mod poll;
pub mod port;
pub mod process;
pub mod remove;
pub mod sentinel;
mod signal;
pub mod signal_pipe;
pub mod startup;
mod stat;
pub mod terminal;
pub mod user;
#[cfg(feature = "cli")]
pub mod walk;

pub use dir::{Access, Dir};
pub use error::{Context, Result, SysError, reason, retry, unless_missing};
pub use files::Contents;
pub use nix::errno::Errno;
pub use nix::unistd::Pid;
pub use os::{CoreTimes, Domain, ExitWatch, Life, Process, ProcessInfo};
pub use signal::Signal;
pub use stat::{Stat, keep_until, touch};
