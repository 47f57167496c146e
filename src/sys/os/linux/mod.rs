//! The Linux implementation, built on `/proc`, pidfds and the subreaper. `os/mod.rs` says what each item must do.

mod cgroup;
mod load;
mod namespace;
mod procfs;
mod ranges;
mod tag;

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::socket::{self, SockaddrStorage};
use nix::sys::stat::Mode;
use nix::unistd::Pid;

use self::cgroup::MemoryGroup;
pub use self::load::{core_times, waits_for_core};
pub use self::namespace::user_behind_root;
pub use self::procfs::{
    borrows_parents_memory, children, current_process, environment, pids, process, standard_error,
};
pub use self::ranges::{is_range_locked, lock_range, unlock_range};
pub use self::tag::{set_tag, tag};
use super::clock::{ClockId, read_clock};
pub use super::holes::punch_hole;
use super::pidfd;
use super::types::{Domain, KEEPER_NAME, Process};
use crate::sys::{Context, Errno, Result, Signal};

/// A pidfd.
pub type ExitWatch = OwnedFd;

pub const PREFERS_FLOCK: bool = true;
pub const FOLDS_PATH_CASE: bool = false;
pub const SHOWS_EVERY_TAG: bool = true;
pub const OPEN_DESCRIPTORS: &str = "/proc/self/fd";
pub const INHERIT_GROUP: u32 = 0o2000;
pub const MAX_RSS_UNIT: u64 = 1024;
pub const MORE_HARMLESS_SIGNALS: &[i32] = &[];

pub fn domain() -> Result<Domain> {
    let boot = match procfs::read_short("/proc/sys/kernel/random/boot_id") {
        Err(error) if error.is(Errno::ENOENT) || error.is_denied() => String::new(),
        other => other?,
    };
    Ok(Domain {
        boot,
        pid_namespace: namespace::number("/proc/self/ns/pid")?,
        time_namespace: namespace::number("/proc/self/ns/time")?,
    })
}

pub fn boot_clock() -> Result<Duration> {
    let shifted = read_clock(ClockId::Boottime).as_nanos() as i128;
    let nanoseconds = u64::try_from(shifted - namespace::boot_clock_offset()?);
    nanoseconds
        .map(Duration::from_nanos)
        .map_err(|_| Errno::ERANGE)
        .doing("read the boot clock")
}

pub fn memory_bytes() -> Result<u64> {
    let total = nix::sys::sysinfo::sysinfo()
        .doing("find out how much memory the machine has")?
        .ram_total();
    let groups = cgroup::own_groups();
    let limits = groups.iter().filter_map(MemoryGroup::limit);
    Ok(limits
        .chain(cgroup::shown_memory("MemTotal:"))
        .fold(total, u64::min))
}

pub fn available_memory() -> Option<u64> {
    let groups = cgroup::own_groups();
    groups
        .iter()
        .filter_map(MemoryGroup::available)
        .chain(cgroup::shown_memory("MemAvailable:"))
        .min()
}

pub fn memory_kills() -> Option<u64> {
    cgroup::memory_kills(&cgroup::own_groups())
}

/// This path leads to the running program even after an upgrade has replaced its file.
pub fn own_program() -> std::io::Result<std::path::PathBuf> {
    Ok("/proc/self/exe".into())
}

pub fn owner(pid: Pid) -> Option<u32> {
    let status = procfs::read_of(pid, "status")?;
    match procfs::numbers(&status, "Uid:")[..] {
        [_real, effective, ..] => Some(effective as u32),
        _ => None,
    }
}

pub fn arguments(pid: Pid) -> Option<Vec<OsString>> {
    procfs::strings(pid, "cmdline")
}

pub fn ignored_signals(pid: Pid) -> Option<u64> {
    let status = procfs::read_of(pid, "status")?;
    let mask = status
        .lines()
        .find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}

pub fn wait_status(process: Process, handle: &ExitWatch) -> Option<i32> {
    pidfd::wait_status(handle, || procfs::status_of_zombie(process))
}

pub fn watch_exit(pid: Pid) -> Option<ExitWatch> {
    pidfd::open(pid).ok()
}

pub fn bind(socket: &OwnedFd, address: SocketAddr) -> nix::Result<()> {
    socket::bind(socket.as_raw_fd(), &SockaddrStorage::from(address))
}

pub fn last_signal() -> i32 {
    libc::SIGRTMAX().min(64)
}

pub fn sender(info: &libc::siginfo_t) -> Option<Pid> {
    // SAFETY: A code that is not positive means that a process sent it, and then this field is set.
    (info.si_code <= 0).then(|| Pid::from_raw(unsafe { info.si_pid() }))
}

pub fn is_from_terminal(signal: Signal, is_from_kernel: bool) -> bool {
    is_from_kernel && [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGTSTP].contains(&signal.0)
}

pub fn is_local(folder: &File) -> bool {
    const LOCAL: [u32; 9] = [
        0x0000_ef53, // ext2, ext3, ext4
        0x5846_5342, // XFS
        0x9123_683e, // Btrfs
        0x2fc1_2fc1, // ZFS
        0xf2f5_2010, // F2FS
        0xca45_1a4e, // bcachefs
        0x794c_7630, // overlay
        0x0102_1994, // tmpfs
        0x8584_58f6, // ramfs
    ];
    nix::sys::statfs::fstatfs(folder)
        .is_ok_and(|system| LOCAL.contains(&(system.filesystem_type().0 as u32)))
}

pub fn make_fifo(folder: &File, _path: &Path, name: &str) -> nix::Result<()> {
    nix::unistd::mkfifoat(folder, name, Mode::from_bits_truncate(0o666))
}

pub fn signal(pid: Pid, handle: Option<&ExitWatch>, signal: Signal) -> nix::Result<()> {
    if let Some(handle) = handle
        && let Ok(()) | Err(Errno::ESRCH) = pidfd::signal(handle, signal.0)
    {
        return Ok(());
    }
    // Fall back to kill(2), because a sandbox may allow only that older call.
    super::kill(pid, signal)
}

pub fn proportional_memory(pid: Pid) -> Option<u64> {
    let totals = procfs::read_of(pid, "smaps_rollup")?;
    let kibibytes = *procfs::numbers(&totals, "Pss:").first()?;
    Some(kibibytes as u64 * 1024)
}

pub fn flock_owners((device, inode): (u64, u64)) -> Vec<Pid> {
    let wanted = format!(
        "{:02x}:{:02x}:{inode}",
        libc::major(device),
        libc::minor(device)
    );
    let locks = fs::read_to_string("/proc/locks").unwrap_or_default();
    let owner = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        match fields[..] {
            [_, "FLOCK", _, _, pid, file, ..] if file == wanted => {
                procfs::own_pid(pid.parse().ok()?)
            }
            _ => None,
        }
    };
    locks.lines().filter_map(owner).collect()
}

pub fn has_outer_view() -> bool {
    procfs::depth().is_ok_and(|depth| depth > 0)
}

pub fn adopt_orphans() -> bool {
    prctl::set_child_subreaper(true).is_ok()
}

pub fn take_keepers_name() {
    if prctl::set_name(KEEPER_NAME).is_err() {
        let _ = fs::write("/proc/self/comm", KEEPER_NAME.to_bytes());
    }
}

pub fn signal_when_parent_dies(signal: nix::sys::signal::Signal) {
    // Ignore a failure, because the lock does not depend on this signal. macOS has no such signal at all.
    let _ = prctl::set_pdeathsig(signal);
}

/// Clears the dumpable flag, because a `core_pattern` that pipes to a program ignores the size limit.
pub fn forbid_core() {
    let _ = prctl::set_dumpable(false);
}
