//! What each operating system does its own way. `interface.rs` says what that is.
//!
//! A build with `--cfg darwin_shim` runs the macOS module on Linux, for tests. See `macos/shim.rs`.

mod clock;
mod interface;
#[cfg(all(target_os = "linux", not(darwin_shim)))]
mod linux;
#[cfg(any(target_os = "macos", darwin_shim))]
mod macos;
#[cfg(target_os = "linux")]
mod pidfd;

pub use clock::{ClockId, read_clock};
pub use interface::{CoreTimes, Domain, KEEPER_NAME, Life, Os, Process, ProcessInfo};
#[cfg(all(target_os = "linux", not(darwin_shim)))]
pub use linux::{ExitWatch, Host};
#[cfg(darwin_shim)]
pub use macos::hide_end_of_fifo;
#[cfg(any(target_os = "macos", darwin_shim))]
pub use macos::{ExitWatch, Host};
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("runlock supports Linux and macOS");
