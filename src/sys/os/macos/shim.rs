//! Stands in for `calls.rs` in a build with `--cfg darwin_shim`, so that tests can run the macOS module on Linux.
//!
//! Each call is answered from `/proc`, following the rules in xnu's sources. This is a simulation, and does not
//! replace a test on a Mac.
//!
//! | Variable | Effect |
//! | --- | --- |
//! | `SHIM_SANDBOX=NAME` | Denies what coding agents' sandboxes deny: the boot's id, and signals and details for any process that is not below one with the same setting. |
//! | `SHIM_DENY_LISTS=1` | Denies listing processes. |
//! | `SHIM_ROSETTA=1` | Gives the time base that a translated program sees. |
//! | `SHIM_HIDE_SYSTEM=1` | Hides the environment of the programs in `/bin` and `/usr/bin`. |
#![allow(
    non_camel_case_types,
    clippy::upper_case_acronyms,
    reason = "the names are Darwin's"
)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::sys::statvfs::FsFlags;
use nix::unistd::{Pid, geteuid};

pub use crate::sys::os::holes::punch_hole;
use crate::sys::os::pidfd;

/// Every file system counts as local.
pub const MNT_LOCAL: FsFlags = FsFlags::empty();
pub const MAX_RSS_UNIT: u64 = 1024;

struct ShimSettings {
    sandbox: Option<String>,
    denies_lists: bool,
    is_translated: bool,
    hides_system: bool,
}

/// The settings are read once, because a keeper wipes its environment.
fn settings() -> &'static ShimSettings {
    static SETTINGS: OnceLock<ShimSettings> = OnceLock::new();
    let is_set = |name| std::env::var_os(name).is_some();
    SETTINGS.get_or_init(|| ShimSettings {
        sandbox: std::env::var("SHIM_SANDBOX").ok(),
        denies_lists: is_set("SHIM_DENY_LISTS"),
        is_translated: is_set("SHIM_ROSETTA"),
        hides_system: is_set("SHIM_HIDE_SYSTEM"),
    })
}

/// Opens a writer on a named FIFO, which keeps Linux's poll(2) from reporting the FIFO's end. This imitates xnu, whose
/// poll(2) never reports it.
pub fn hide_end_of_fifo(polled: &std::os::fd::BorrowedFd) -> Option<fs::File> {
    let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(polled));
    let is_named = fs::read_link(&path).ok()?.is_absolute();
    if !is_named || !fs::metadata(&path).ok()?.file_type().is_fifo() {
        return None;
    }
    fs::File::options().write(true).open(path).ok()
}

struct LinuxProcess {
    name: String,
    fields: Vec<String>,
    user: u32,
}

impl LinuxProcess {
    fn of(pid: i32) -> Option<Self> {
        let line =
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?).into_owned();
        let (name, rest) = line.split_once(" (")?.1.rsplit_once(") ")?;
        let user = fs::metadata(format!("/proc/{pid}")).ok()?.uid();
        Some(Self {
            name: name.into(),
            fields: rest.split(' ').map(String::from).collect(),
            user,
        })
    }

    /// Returns a field by its number in proc_pid_stat(5).
    fn field(&self, number: usize) -> i64 {
        self.fields[number - 3].parse().unwrap_or_default()
    }

    fn is_zombie(&self) -> bool {
        ["Z", "X"].contains(&self.fields[0].as_str()) && self.field(20) <= 1
    }

    /// Finds a process as xnu's `proc_find` does, which skips zombies. Fails if the simulated sandbox denies access to
    /// it.
    fn reach(pid: i32) -> nix::Result<Self> {
        let found = Self::of(pid)
            .filter(|found| !found.is_zombie())
            .ok_or(Errno::ESRCH)?;
        let Some(sandbox) = &settings().sandbox else {
            return Ok(found);
        };
        let setting = format!("SHIM_SANDBOX={sandbox}");
        let is_inside = |pid: i32| {
            let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            pid == Pid::this().as_raw()
                || variables
                    .split(|&byte| byte == 0)
                    .any(|variable| variable == setting.as_bytes())
        };
        let mut line =
            std::iter::successors(Some(pid), |&pid| Some(Self::of(pid)?.field(4) as i32));
        if line.any(is_inside) {
            Ok(found)
        } else {
            Err(Errno::EPERM)
        }
    }

    /// Works like `reach`, but only for the process's own user and for root. xnu restricts libproc and a process's
    /// arguments in this way.
    fn reach_own(pid: i32) -> nix::Result<Self> {
        let is_own = |found: &Self| geteuid().is_root() || found.user == geteuid().as_raw();
        Some(Self::reach(pid)?).filter(is_own).ok_or(Errno::EPERM)
    }
}

/// Copies `bytes` to the caller's buffer, following sysctl's conventions.
unsafe fn answer(bytes: nix::Result<Vec<u8>>, into: *mut c_void, length: *mut usize) -> c_int {
    let Ok(bytes) = bytes.inspect_err(|errno| errno.set()) else {
        return -1;
    };
    // SAFETY: The caller passes `*length` bytes of room, or a null.
    unsafe {
        if !into.is_null() && bytes.len() > *length {
            Errno::ENOMEM.set();
            return -1;
        } else if !into.is_null() {
            std::ptr::copy(bytes.as_ptr(), into.cast(), bytes.len());
        }
        *length = bytes.len();
    }
    0
}

pub unsafe fn sysctlbyname(
    name: *const c_char,
    into: *mut c_void,
    length: *mut usize,
    _: *mut c_void,
    _: usize,
) -> c_int {
    // SAFETY: The caller passes a C string.
    let bytes = match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"kern.bootsessionuuid" if settings().sandbox.is_some() => Err(Errno::EPERM),
        b"kern.bootsessionuuid" => Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .unwrap_or_default()
            .replace('\n', "\0")
            .into()),
        b"sysctl.proc_translated" => Ok(i32::from(settings().is_translated).to_ne_bytes().into()),
        b"hw.memsize" => {
            nix::sys::sysinfo::sysinfo().map(|system| system.ram_total().to_ne_bytes().into())
        }
        _ => Err(Errno::ENOENT),
    };
    // SAFETY: These are the caller's own values.
    unsafe { answer(bytes, into, length) }
}

pub unsafe fn sysctl(
    query: *mut c_int,
    parts: u32,
    into: *mut c_void,
    length: *mut usize,
    _: *mut c_void,
    _: usize,
) -> c_int {
    // SAFETY: The caller passes `parts` integers, and the rest are its own values.
    unsafe {
        let bytes = match *std::slice::from_raw_parts(query, parts as usize) {
            [1, 14, 1, pid] => Ok(kinfo_proc(pid).unwrap_or_default()),
            [1, 49, pid] => procargs2(pid).ok_or(Errno::EINVAL),
            _ => Err(Errno::ENOENT),
        };
        answer(bytes, into, length)
    }
}

fn kinfo_proc(pid: i32) -> Option<Vec<u8>> {
    let found = LinuxProcess::of(pid)?;
    let status = if found.is_zombie() {
        5
    } else if found.fields[0] == "T" {
        4
    } else {
        2
    };
    let is_plain_fork = found.field(9) & i64::from(libc::PF_FORKNOEXEC) != 0;
    let exec_flag: u32 = if is_plain_fork { 0 } else { 0x4000 };
    let mut bytes = vec![0; 648];
    for (offset, value) in [
        (0, &found.field(22).to_ne_bytes()[..]),
        (32, &exec_flag.to_ne_bytes()),
        (36, &[status]),
        (40, &pid.to_ne_bytes()),
        (232, &(found.field(33) as u32).to_ne_bytes()),
        (243, &found.name.as_bytes()[..found.name.len().min(16)]),
        (420, &found.user.to_ne_bytes()),
        (560, &(found.field(4) as i32).to_ne_bytes()),
        (576, &(found.field(8) as i32).to_ne_bytes()),
    ] {
        bytes[offset..][..value.len()].copy_from_slice(value);
    }
    Some(bytes)
}

fn procargs2(pid: i32) -> Option<Vec<u8>> {
    LinuxProcess::reach_own(pid).ok()?;
    let [arguments, variables] =
        ["cmdline", "environ"].map(|file| fs::read(format!("/proc/{pid}/{file}")).ok());
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let is_hidden =
        settings().hides_system && (program.starts_with("/usr/bin") || program.starts_with("/bin"));
    let variables = if is_hidden {
        Some(Vec::new())
    } else {
        variables
    };
    let count = arguments
        .as_ref()?
        .iter()
        .filter(|&&byte| byte == 0)
        .count() as i32;
    Some(
        [
            &count.to_ne_bytes()[..],
            b"/path/of/the/program\0\0\0\0",
            &arguments?,
            &variables?,
            b"\0\0ptr_munge=\0main_stack=\0executable_file=0x1a,0x2b\0th_port=\0\0",
        ]
        .concat(),
    )
}

/// Lists pids as libproc does: it returns 0 for every failure, and leaves errno unchanged on success.
unsafe fn list(is_wanted: impl Fn(i32) -> bool, into: *mut c_void, size: c_int) -> c_int {
    if settings().denies_lists {
        Errno::EPERM.set();
        return 0;
    }
    let errno = Errno::last_raw();
    let names = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = names
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&pid| is_wanted(pid));
    let pids: Vec<i32> = pids.take(size as usize / 4).collect();
    // SAFETY: The caller passes `size` bytes of room.
    unsafe { std::ptr::copy(pids.as_ptr(), into.cast(), pids.len()) };
    Errno::set_raw(errno);
    pids.len() as c_int
}

pub unsafe fn proc_listallpids(into: *mut c_void, size: c_int) -> c_int {
    // SAFETY: These are the caller's own values.
    unsafe { list(|_| true, into, size) }
}

pub unsafe fn proc_listchildpids(parent: i32, into: *mut c_void, size: c_int) -> c_int {
    // SAFETY: These are the caller's own values.
    unsafe {
        list(
            |pid| LinuxProcess::of(pid).is_some_and(|child| child.field(4) == i64::from(parent)),
            into,
            size,
        )
    }
}

/// Reports the time base of Apple's processors, or the one that a program sees under Rosetta.
pub fn mach_timebase_info(ratio: &mut [u32; 2]) -> c_int {
    *ratio = if settings().is_translated {
        [1, 1]
    } else {
        [125, 3]
    };
    0
}

pub unsafe fn proc_pid_rusage(pid: i32, _: c_int, into: *mut *mut c_void) -> c_int {
    let Ok(found) = LinuxProcess::reach_own(pid).inspect_err(|errno| errno.set()) else {
        return -1;
    };
    let ticks = |field| found.field(field) as u64 * 10_000_000 * 3 / 125;
    let mut info = [0; 18];
    (info[2], info[3], info[12], info[13]) = (ticks(14), ticks(15), ticks(16), ticks(17));
    info[9] = found.field(24) as u64 * page_size();
    // SAFETY: The caller passes room for a `rusage_info_v1`.
    unsafe { into.cast::<[u64; 18]>().write(info) };
    0
}

fn page_size() -> u64 {
    nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE)
        .ok()
        .flatten()
        .unwrap_or(0) as u64
}

/// Imitates xnu, where a socket with `SO_REUSEADDR` can bind the wildcard address while another socket listens on a
/// specific address.
pub fn bind(socket: &OwnedFd, address: SocketAddr) -> nix::Result<()> {
    use nix::sys::socket::{self, SockaddrStorage, getsockopt, sockopt};
    let bound = socket::bind(socket.as_raw_fd(), &SockaddrStorage::from(address));
    let may_overlap = address.ip().is_unspecified() && getsockopt(socket, sockopt::ReuseAddr)?;
    let is_on_one_address = || TcpListener::bind(("127.0.0.2", address.port())).is_ok();
    match bound {
        Err(Errno::EADDRINUSE) if may_overlap && is_on_one_address() => Ok(()),
        other => other,
    }
}

pub fn getsid(pid: Option<Pid>) -> nix::Result<Pid> {
    LinuxProcess::reach(pid.unwrap_or_else(Pid::this).as_raw())
        .and_then(|_| nix::unistd::getsid(pid))
}

pub fn kill(pid: Pid, signal: nix::sys::signal::Signal) -> nix::Result<()> {
    LinuxProcess::reach(pid.as_raw()).and_then(|_| nix::sys::signal::kill(pid, signal))
}

pub enum EventFilter {
    EVFILT_PROC,
}

pub enum EvFlags {
    EV_ADD,
}

#[derive(Clone, Copy)]
pub struct FilterFlag(u32);

impl FilterFlag {
    pub const NOTE_EXIT: Self = Self(1);
    pub const NOTE_EXITSTATUS: Self = Self(2);

    pub fn empty() -> Self {
        Self(0)
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl std::ops::BitOr for FilterFlag {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone, Copy)]
pub struct KEvent {
    pid: i32,
    flags: FilterFlag,
    data: isize,
}

impl KEvent {
    pub fn new(
        pid: usize,
        _: EventFilter,
        _: EvFlags,
        flags: FilterFlag,
        data: isize,
        _: isize,
    ) -> Self {
        Self {
            pid: pid as i32,
            flags,
            data,
        }
    }

    pub fn fflags(&self) -> FilterFlag {
        self.flags
    }

    pub fn data(&self) -> isize {
        self.data
    }
}

/// A kqueue that holds a single event, and the pidfd that implements it.
pub struct Kqueue(OnceLock<(KEvent, OwnedFd)>);

impl Kqueue {
    pub fn new() -> nix::Result<Self> {
        Ok(Self(OnceLock::new()))
    }

    pub fn kevent(
        &self,
        changes: &[KEvent],
        events: &mut [KEvent],
        _: Option<libc::timespec>,
    ) -> nix::Result<usize> {
        if let [added] = changes {
            LinuxProcess::reach(added.pid)?;
            if added.flags.contains(FilterFlag::NOTE_EXITSTATUS) {
                LinuxProcess::reach_own(added.pid).map_err(|_| Errno::EACCES)?;
            }
            let watched = (*added, pidfd::open(Pid::from_raw(added.pid))?);
            return self.0.set(watched).map(|()| 0).map_err(|_| Errno::EINVAL);
        }
        let (added, handle) = self.0.get().ok_or(Errno::EINVAL)?;
        let of_zombie = || {
            let zombie = LinuxProcess::of(added.pid).filter(LinuxProcess::is_zombie)?;
            zombie.fields.get(52 - 3)?.trim().parse().ok()
        };
        let Some(status) = pidfd::wait_status(handle, of_zombie) else {
            return Ok(0);
        };
        events[0] = KEvent {
            data: status as isize,
            ..*added
        };
        Ok(1)
    }
}

impl AsFd for Kqueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get().expect("the event has been added").1.as_fd()
    }
}
