//! Everything that differs between Linux and macOS.
//!
//! `host` is the module for the system that is being built for. The list below says what each of its items must do. An
//! item that one system lacks is a compile error in that system's build, and CI lints both.
//!
//! A build with `--cfg darwin_shim` runs the macOS module on Linux, for tests. See `macos/shim.rs`.

mod clock;
#[cfg(target_os = "linux")]
mod holes;
#[cfg(all(target_os = "linux", not(darwin_shim)))]
#[path = "linux/mod.rs"]
mod host;
#[cfg(any(target_os = "macos", darwin_shim))]
#[path = "macos/mod.rs"]
mod host;
#[cfg(target_os = "linux")]
mod pidfd;
mod types;

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("runlock supports Linux and macOS");

use super::{Errno, Pid, Signal};

pub use clock::{ClockId, read_clock};
#[cfg(darwin_shim)]
pub use host::hide_end_of_fifo;
pub use types::{CoreTimes, Domain, KEEPER_NAME, Life, Process, ProcessInfo};

/// Calls kill(2). This is safe to call in a signal handler.
pub fn kill(pid: Pid, signal: Signal) -> nix::Result<()> {
    // SAFETY: The call takes two integers. nix's wrapper cannot send real-time signals.
    Errno::result(unsafe { libc::kill(pid.as_raw(), signal.0) }).map(drop)
}

// Constants.

/// Whether two paths that differ only in letter case usually name the same file.
pub use host::FOLDS_PATH_CASE;
/// The bit of a folder's mode that makes new files in it inherit its group.
pub use host::INHERIT_GROUP;
/// The number of bytes in one unit of `ru_maxrss`.
pub use host::MAX_RSS_UNIT;
/// The signals that do nothing by default on this system only.
pub use host::MORE_HARMLESS_SIGNALS;
/// The folder that lists this process's file descriptors.
pub use host::OPEN_DESCRIPTORS;
/// Whether the `auto` backend means flock.
pub use host::PREFERS_FLOCK;
/// Whether processes can be tagged, and the environment of every process of this user can be read.
pub use host::SHOWS_EVERY_TAG;

// The machine.

/// Returns the time since boot, including sleep and without the offset of any time namespace.
pub use host::boot_clock;
/// Returns the boot and the namespaces that this process runs in.
pub use host::domain;
/// Returns the size of the memory, or the limit of this process's cgroup if that is less.
pub use host::memory_bytes;

// Processes.

/// A file descriptor that becomes readable when a process ends. It implements `AsFd`.
pub use host::ExitWatch;
/// Returns a process's command line.
pub use host::arguments;
/// Lists a process's children, or returns `None` if the system keeps no such list.
pub use host::children;
/// Describes this process.
pub use host::current_process;
/// Returns the environment variables that a process was started with, each as `NAME=VALUE`.
pub use host::environment;
/// Returns the file to execute to start another process of this same program.
pub use host::own_program;
/// Returns a process's effective user id.
pub use host::owner;
/// Lists every process that this one can see.
pub use host::pids;
/// Describes a process, or returns `None` if there is no such process.
pub use host::process;
/// Returns how a process ended, in the form that wait(2) uses. The process need not be a child.
pub use host::wait_status;
/// Opens an `ExitWatch` for a process, if the system allows it.
pub use host::watch_exit;

// Signals.

/// Returns the set of signals that a process ignores, with signal 1 in the lowest bit.
pub use host::ignored_signals;
/// Whether a signal came from the terminal, which sends it to the whole foreground process group.
pub use host::is_from_terminal;
/// Returns the highest signal number.
pub use host::last_signal;
/// Returns the process that sent a signal, or `None` if the kernel sent it. This runs in a signal handler.
pub use host::sender;
/// Sends a signal to a process. Where the system can, it uses the `ExitWatch`, which rules out a reused pid.
pub use host::signal;

// Files and sockets.

/// Binds a socket to an address.
pub use host::bind;
/// Whether no other machine can write to a folder. If that is not certain, the answer is no.
pub use host::is_local;
/// Creates a FIFO in a folder, which is given both as an open file and as a path.
pub use host::make_fifo;
/// Frees the disk space of a file's first bytes, which then read as zeros. The file keeps its size.
pub use host::punch_hole;

// The rest is optional. A system that lacks one of these does nothing, or returns `None`, `false` or an empty list.

/// Asks that orphaned descendants become children of this process, and returns whether they will.
pub use host::adopt_orphans;
/// Returns how much memory could be allocated now without swapping.
pub use host::available_memory;
/// Whether a child runs in its parent's own memory, as it does between vfork(2) and exec.
pub use host::borrows_parents_memory;
/// Returns how long the cores that this process may use have been busy and idle.
pub use host::core_times;
/// Lists the processes that hold a flock on the file with this device and inode.
pub use host::flock_owners;
/// Prevents a core dump of this process, even where the limit on its size is ignored.
pub use host::forbid_core;
/// Whether `/proc` shows the pids of an outer namespace.
pub use host::has_outer_view;
/// Whether any of these bytes is locked through another open of the same file.
pub use host::is_range_locked;
/// Takes a shared lock on a range of a file's bytes, until the file is closed. Such locks never block each other.
pub use host::lock_range;
/// Returns how many processes in this process's cgroup have been killed because memory ran out.
pub use host::memory_kills;
/// Returns a process's memory in bytes, with each shared page divided among the processes that share it.
pub use host::proportional_memory;
/// Sets a process's tag. Only the processes that it starts from then on inherit the new value.
pub use host::set_tag;
/// Asks for a signal when this process's parent dies.
pub use host::signal_when_parent_dies;
/// Returns the device and the inode of a process's standard error.
pub use host::standard_error;
/// Returns a process's tag, a number that all of its descendants inherit whatever their environment is.
pub use host::tag;
/// Renames this process to `KEEPER_NAME`.
pub use host::take_keepers_name;
/// Releases the locks that were taken on these bytes through this open file.
pub use host::unlock_range;
/// In a user namespace, returns the id that this namespace's root has outside it.
pub use host::user_behind_root;
/// Returns, for each thread of a process, how long it has been ready to run but waiting for a core.
pub use host::waits_for_core;
