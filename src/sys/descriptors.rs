//! The descriptors that runlock was started with.

use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};

use nix::unistd;

use super::os;

/// The flags of a descriptor, if it is open.
fn flags(fd: RawFd) -> Option<i32> {
    // SAFETY: F_GETFD only reads, and accepts any number.
    Some(unsafe { libc::fcntl(fd, libc::F_GETFD) }).filter(|&flags| flags >= 0)
}

fn open_null() -> std::io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

fn open_descriptors() -> Vec<RawFd> {
    let entries = std::fs::read_dir(os::OPEN_DESCRIPTORS).into_iter().flatten().flatten();
    let listed: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // The listing's own descriptor is closed by now.
    listed.into_iter().filter(|&fd| flags(fd).is_some()).collect()
}

/// A copy of every connected socket whose peer has an address, with the inode that tells it from others.
#[cfg(feature = "postgres")]
pub fn connections() -> Vec<(u64, std::os::fd::OwnedFd)> {
    use std::os::fd::{FromRawFd, OwnedFd};

    use nix::sys::socket::{SockaddrStorage, getpeername};

    let copy = |fd| {
        let peer: SockaddrStorage = getpeername(fd).ok()?;
        if peer
            .as_unix_addr()
            .is_some_and(|address| address.path().is_none_or(|path| path.as_os_str().is_empty()))
        {
            return None;
        }
        // SAFETY: the call accepts any number, and makes a new descriptor.
        let copy = Some(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) }).filter(|&copy| copy >= 0)?;
        // SAFETY: nothing else owns the new descriptor.
        let copy = unsafe { OwnedFd::from_raw_fd(copy) };
        Some((super::Stat::from(nix::sys::stat::fstat(&copy).ok()?).identity.1, copy))
    };
    open_descriptors().into_iter().filter_map(copy).collect()
}

/// Keeps a lock file from landing on a closed descriptor 0, 1 or 2. The command finds them closed again.
pub fn plug_closed_streams() {
    for _ in (0..3).filter(|&fd| flags(fd).is_none()) {
        if let Some(null) = open_null().ok().filter(|null| null.as_raw_fd() < 3) {
            let _ = null.into_raw_fd();
        }
    }
}

/// Lets go of the caller's pipes, files and folder, so that nobody waits for this process to end.
pub fn detach_from_caller() {
    // runlock's own descriptors are all close-on-exec, and no inherited one can be.
    for fd in open_descriptors().into_iter().filter(|&fd| fd > 2 && flags(fd) == Some(0)) {
        // SAFETY: no Rust value owns an inherited descriptor.
        unsafe { libc::close(fd) };
    }
    if let Ok(null) = open_null() {
        let _ = (unistd::dup2_stdin(&null), unistd::dup2_stdout(&null), unistd::dup2_stderr(&null));
    }
    let _ = unistd::chdir("/");
}
