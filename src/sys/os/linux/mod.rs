//! Linux: `/proc`, pidfds, and the subreaper.

mod cgroup;
mod load;
mod namespace;
mod procfs;
mod ranges;
mod tag;

use std::ffi::OsString;
use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::stat::Mode;
use nix::unistd::Pid;

use self::cgroup::MemoryGroup;
use super::clock::{ClockId, read_clock};
use super::interface::{CoreTimes, Domain, KEEPER_NAME, Os, Process, ProcessInfo};
use super::pidfd;
use crate::sys::{Context, Errno, Result, Signal};

pub struct Host;

/// A pidfd.
pub type ExitWatch = OwnedFd;

impl Os for Host {
    const PREFERS_FLOCK: bool = true;
    const FOLDS_PATH_CASE: bool = false;
    const SHOWS_EVERY_MARK: bool = true;
    const OPEN_DESCRIPTORS: &str = "/proc/self/fd";
    const INHERIT_GROUP: u32 = 0o2000;
    const MAX_RSS_UNIT: u64 = 1024;
    const MORE_HARMLESS_SIGNALS: &[i32] = &[];

    type ExitWatch = ExitWatch;

    fn domain() -> Result<Domain> {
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

    fn boot_clock() -> Result<Duration> {
        let shifted = read_clock(ClockId::Boottime).as_nanos() as i128;
        let nanoseconds = u64::try_from(shifted - namespace::boot_clock_offset()?);
        nanoseconds
            .map(Duration::from_nanos)
            .map_err(|_| Errno::ERANGE)
            .doing("read the boot clock")
    }

    fn memory_bytes() -> Result<u64> {
        let total = nix::sys::sysinfo::sysinfo()
            .doing("learn the size of the memory")?
            .ram_total();
        let groups = cgroup::own_groups();
        let limits = groups.iter().filter_map(MemoryGroup::limit);
        Ok(limits
            .chain(cgroup::shown_memory("MemTotal:"))
            .fold(total, u64::min))
    }

    fn available_memory() -> Option<u64> {
        let groups = cgroup::own_groups();
        groups
            .iter()
            .filter_map(MemoryGroup::available)
            .chain(cgroup::shown_memory("MemAvailable:"))
            .min()
    }

    fn memory_kills() -> Option<u64> {
        cgroup::memory_kills(&cgroup::own_groups())
    }

    fn core_times() -> Option<CoreTimes> {
        load::core_times()
    }

    fn waits_for_core(process: &ProcessInfo) -> Vec<Duration> {
        load::waits_for_core(process)
    }

    fn mark_range(file: &File, range: Range<i64>) {
        ranges::set(file, libc::F_RDLCK, range);
    }

    fn is_range_locked(file: &File, range: Range<i64>) -> bool {
        ranges::is_locked_by_other(file, range)
    }

    fn unmark_range(file: &File, range: Range<i64>) {
        ranges::set(file, libc::F_UNLCK, range);
    }

    /// This still leads to the program if an install has replaced its file.
    #[cfg(feature = "postgres")]
    fn own_program() -> std::io::Result<std::path::PathBuf> {
        Ok("/proc/self/exe".into())
    }

    fn current_process() -> Result<ProcessInfo> {
        procfs::current()
    }

    fn process(pid: Pid) -> Result<Option<ProcessInfo>> {
        procfs::process(pid)
    }

    fn pids() -> Result<Vec<Pid>> {
        procfs::pids()
    }

    fn children(parent: &ProcessInfo) -> Result<Option<Vec<Pid>>> {
        procfs::children(parent)
    }

    fn owner(pid: Pid) -> Option<u32> {
        let status = procfs::read_of(pid, "status")?;
        match procfs::numbers(&status, "Uid:")[..] {
            [_real, effective, ..] => Some(effective as u32),
            _ => None,
        }
    }

    fn arguments(pid: Pid) -> Option<Vec<OsString>> {
        procfs::strings(pid, "cmdline")
    }

    fn environment(pid: Pid) -> Option<Vec<OsString>> {
        procfs::environment(pid)
    }

    fn ignored_signals(pid: Pid) -> Option<u64> {
        let status = procfs::read_of(pid, "status")?;
        let mask = status
            .lines()
            .find_map(|line| line.strip_prefix("SigIgn:"))?;
        u64::from_str_radix(mask.trim(), 16).ok()
    }

    fn wait_status(process: Process, handle: &ExitWatch) -> Option<i32> {
        pidfd::wait_status(handle, || procfs::status_of_zombie(process))
    }

    fn tag(pid: Pid) -> Option<u64> {
        tag::get(pid)
    }

    fn set_tag(pid: Pid, tag: u64) {
        tag::set(pid, tag);
    }

    fn standard_error(pid: Pid) -> Option<(u64, u64)> {
        procfs::standard_error(pid)
    }

    fn watch_exit(pid: Pid) -> Option<ExitWatch> {
        pidfd::open(pid).ok()
    }

    fn last_signal() -> i32 {
        libc::SIGRTMAX().min(64)
    }

    fn sender(info: &libc::siginfo_t) -> Option<Pid> {
        // SAFETY: A code that is not positive means that a process sent it, and then this field is set.
        (info.si_code <= 0).then(|| Pid::from_raw(unsafe { info.si_pid() }))
    }

    fn is_from_terminal(signal: Signal, is_from_kernel: bool) -> bool {
        is_from_kernel
            && [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGTSTP].contains(&signal.0)
    }

    fn is_local(folder: &File) -> bool {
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

    fn make_fifo(folder: &File, _path: &Path, name: &str) -> nix::Result<()> {
        nix::unistd::mkfifoat(folder, name, Mode::from_bits_truncate(0o666))
    }

    fn signal(pid: Pid, handle: Option<&ExitWatch>, signal: Signal) -> nix::Result<()> {
        if let Some(handle) = handle
            && let Ok(()) | Err(Errno::ESRCH) = pidfd::signal(handle, signal.0)
        {
            return Ok(());
        }
        // A sandbox may know the older call only.
        Self::kill(pid, signal)
    }

    fn proportional_memory(pid: Pid) -> Option<u64> {
        let totals = procfs::read_of(pid, "smaps_rollup")?;
        let kibibytes = *procfs::numbers(&totals, "Pss:").first()?;
        Some(kibibytes as u64 * 1024)
    }

    fn borrows_parents_memory(child: &ProcessInfo) -> bool {
        procfs::borrows_parents_memory(child)
    }

    fn flock_owners((device, inode): (u64, u64)) -> Vec<Pid> {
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

    fn user_behind_root() -> Option<u32> {
        namespace::user_behind_root()
    }

    fn has_outer_view() -> bool {
        procfs::depth().is_ok_and(|depth| depth > 0)
    }

    fn adopt_orphans() -> bool {
        prctl::set_child_subreaper(true).is_ok()
    }

    fn take_keepers_name() {
        if prctl::set_name(KEEPER_NAME).is_err() {
            let _ = fs::write("/proc/self/comm", KEEPER_NAME.to_bytes());
        }
    }

    fn terminate_with_parent() {
        // Without this, a killed keeper's command is still stopped by the wrapper, or waited for by the next call.
        let _ = prctl::set_pdeathsig(nix::sys::signal::SIGTERM);
    }

    /// A `core_pattern` that pipes to a program ignores the size limit.
    fn forbid_core() {
        let _ = prctl::set_dumpable(false);
    }
}
