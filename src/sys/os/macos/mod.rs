//! The macOS implementation, built on sysctl, libproc and kqueue. `os/mod.rs` says what each item must do.
//!
//! macOS has no subreaper, and sends no signal to a child when its parent dies.

#[cfg_attr(darwin_shim, path = "shim.rs")]
mod calls;
mod kernel;
mod unavailable;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::stat::Mode;
use nix::unistd::{Pid, getpgrp};

#[cfg(darwin_shim)]
pub use self::calls::hide_end_of_fifo;
use self::calls::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
pub use self::calls::{bind, punch_hole};
pub use self::unavailable::*;
use super::clock::{ClockId, read_clock};
use super::types::{Domain, KEEPER_NAME, Life, Process, ProcessInfo};
use crate::sys::{Context, Errno, Result, Signal};

const SIGIO: i32 = 23;
const SIGINFO: i32 = 29;
const AT_ONCE: Option<libc::timespec> = Some(libc::timespec {
    tv_sec: 0,
    tv_nsec: 0,
});

/// A kqueue that watches one process. poll(2) reports it as readable once the exit event has arrived.
pub struct ExitWatch(Kqueue);

impl AsFd for ExitWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn exit_event(pid: Pid, wanted: FilterFlag) -> KEvent {
    KEvent::new(
        pid.as_raw() as usize,
        EventFilter::EVFILT_PROC,
        EvFlags::EV_ADD,
        wanted,
        0,
        0,
    )
}

/// Whether a process is a keeper. A process cannot rename itself on macOS, so this checks three other signs: the
/// process leads a session, it has this program's name, and its command line is the keeper's name.
fn is_keeper(info: &ProcessInfo) -> bool {
    let is_named_alike =
        |other| matches!(kernel::process(other), Ok(Some(other)) if other.name() == info.name);
    let is_wiped = |words: Vec<OsString>| {
        words.split_first().is_some_and(|(name, rest)| {
            KEEPER_NAME.to_bytes().starts_with(name.as_bytes())
                && rest.iter().all(|word| word.is_empty())
        })
    };
    info.session == info.process.pid
        && is_named_alike(Pid::this())
        && arguments(info.process.pid).is_some_and(is_wiped)
}

pub const PREFERS_FLOCK: bool = false;
pub const FOLDS_PATH_CASE: bool = true;
// The kernel hides the environment of the system's own programs, such as /bin/sleep.
pub const SHOWS_EVERY_TAG: bool = false;
pub const OPEN_DESCRIPTORS: &str = "/dev/fd";
// On macOS, a new file always gets its folder's group. The setgid bit must not be requested, because the whole chmod
// fails if the caller is not in that group.
pub const INHERIT_GROUP: u32 = 0;
pub const MAX_RSS_UNIT: u64 = calls::MAX_RSS_UNIT;
pub const MORE_HARMLESS_SIGNALS: &[i32] = &[SIGIO, SIGINFO];

pub fn domain() -> Result<Domain> {
    // Coding agents' sandboxes deny this sysctl. Start times on macOS come from the wall clock, so they are unique even
    // without the boot's id.
    let boot = match kernel::value(c"kern.bootsessionuuid") {
        Err(Errno::EPERM | Errno::ENOENT) => Vec::new(),
        other => other.doing("read kern.bootsessionuuid")?,
    };
    let boot = String::from_utf8_lossy(&boot)
        .trim_end_matches('\0')
        .to_owned();
    Ok(Domain {
        boot,
        pid_namespace: 0,
        time_namespace: 0,
    })
}

/// On macOS, the monotonic clock keeps running while the machine sleeps.
pub fn boot_clock() -> Result<Duration> {
    Ok(read_clock(ClockId::Monotonic))
}

pub fn memory_bytes() -> Result<u64> {
    let bytes =
        kernel::value(c"hw.memsize").and_then(|bytes| bytes.try_into().map_err(|_| Errno::EINVAL));
    bytes.map(u64::from_ne_bytes).doing("read hw.memsize")
}

pub fn current_process() -> Result<ProcessInfo> {
    process(Pid::this())?
        .ok_or(Errno::ESRCH)
        .doing("look up this process")
}

pub fn process(pid: Pid) -> Result<Option<ProcessInfo>> {
    let Some(found) = kernel::process(pid).doing("look up a process")? else {
        return Ok(None);
    };
    let (cpu, resident_bytes) = kernel::usage(pid).unwrap_or_default();
    let info = ProcessInfo {
        process: Process {
            pid,
            start: found.start_microseconds(),
        },
        name: found.name(),
        life: match found.status {
            kernel::ZOMBIE => Life::Ended,
            kernel::STOPPED => Life::Suspended,
            _ => Life::Running,
        },
        parent: Pid::from_raw(found.parent),
        session: calls::getsid(Some(pid)).unwrap_or(Pid::from_raw(0)),
        is_keeper: false,
        has_threads: false,
        is_plain_fork: !found.has_called_exec(),
        cpu,
        resident_bytes,
    };
    Ok(Some(ProcessInfo {
        is_keeper: is_keeper(&info),
        ..info
    }))
}

pub fn pids() -> Result<Vec<Pid>> {
    kernel::pids(None).doing("list the processes")
}

pub fn children(parent: &ProcessInfo) -> Result<Option<Vec<Pid>>> {
    kernel::pids(Some(parent.process.pid))
        .map(Some)
        .doing("list a process's children")
}

pub fn owner(pid: Pid) -> Option<u32> {
    Some(kernel::process(pid).ok()??.user)
}

pub fn arguments(pid: Pid) -> Option<Vec<OsString>> {
    Some(kernel::arguments_and_environment(pid)?.0)
}

pub fn environment(pid: Pid) -> Option<Vec<OsString>> {
    Some(kernel::arguments_and_environment(pid)?.1)
}

pub fn ignored_signals(pid: Pid) -> Option<u64> {
    Some(kernel::process(pid).ok()??.ignored_signals.into())
}

pub fn watch_exit(pid: Pid) -> Option<ExitWatch> {
    let queue = Kqueue::new().ok()?;
    let add = |wanted| queue.kevent(&[exit_event(pid, wanted)], &mut [], AT_ONCE);
    // Fall back to the event without the status, because the kernel reports that only for a process that we may signal.
    add(FilterFlag::NOTE_EXIT | FilterFlag::NOTE_EXITSTATUS)
        .or_else(|_| add(FilterFlag::NOTE_EXIT))
        .ok()?;
    Some(ExitWatch(queue))
}

pub fn wait_status(process: Process, ExitWatch(queue): &ExitWatch) -> Option<i32> {
    let mut events = [exit_event(process.pid, FilterFlag::empty())];
    let count = queue.kevent(&[], &mut events, AT_ONCE).ok()?;
    let [event] = events;
    let has_status = count == 1 && event.fflags().contains(FilterFlag::NOTE_EXITSTATUS);
    has_status.then(|| event.data() as i32 & 0xffff)
}

pub fn own_program() -> std::io::Result<std::path::PathBuf> {
    std::env::current_exe()
}

pub fn last_signal() -> i32 {
    31
}

pub fn sender(info: &libc::siginfo_t) -> Option<Pid> {
    // SAFETY: This is a plain field here, and is 0 unless a process sent the signal.
    Some(unsafe { info.si_pid() })
        .filter(|&pid| pid != 0)
        .map(Pid::from_raw)
}

/// macOS does not distinguish the terminal's signals from others, so this assumes that a keyboard signal to the
/// foreground job came from the terminal. It asks the kernel for the foreground job, because all three standard streams
/// may be redirected.
pub fn is_from_terminal(signal: Signal, _: bool) -> bool {
    [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP].contains(&signal.0)
        && matches!(kernel::process(Pid::this()), Ok(Some(me)) if me.foreground_group == getpgrp().as_raw())
}

pub fn is_local(folder: &File) -> bool {
    nix::sys::statfs::fstatfs(folder).is_ok_and(|system| system.flags().contains(calls::MNT_LOCAL))
}

/// Uses the folder's path, because `mkfifoat` needs macOS 13.
pub fn make_fifo(_folder: &File, path: &Path, name: &str) -> nix::Result<()> {
    nix::unistd::mkfifo(&path.join(name), Mode::from_bits_truncate(0o666))
}

pub fn signal(pid: Pid, _: Option<&ExitWatch>, signal: Signal) -> nix::Result<()> {
    calls::kill(pid, nix::sys::signal::Signal::try_from(signal.0)?)
}
