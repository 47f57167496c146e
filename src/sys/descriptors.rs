//! Manages the file descriptors that runlock inherited from its caller.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, RawFd};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd;

use super::{Context, Process, Result, Stat, os};

/// Calls fcntl(2) on a number that may not be an open descriptor. The safe wrappers accept only open ones.
fn control(fd: RawFd, request: i32) -> nix::Result<i32> {
    // SAFETY: The two requests that are made here accept any number, and change no existing descriptor.
    Errno::result(unsafe { libc::fcntl(fd, request, 3) })
}

fn open_null() -> std::io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

/// Whether `stream` is `/dev/null`.
pub fn is_null(stream: impl AsFd) -> bool {
    let null = "/dev/null".as_ref();
    match (Stat::of(stream, null), Stat::at(null)) {
        (Ok(stream), Ok(null)) => stream.identity == null.identity,
        _ => false,
    }
}

/// Opens `/dev/null` on each standard stream that is closed, so that a lock file cannot get descriptor 0, 1 or 2. These
/// are close-on-exec, so the command still finds the streams closed.
pub fn plug_closed_streams() -> Result<()> {
    for fd in 0..3 {
        let flags = control(fd, libc::F_GETFD);
        if flags != Err(Errno::EBADF) {
            flags.doing("tell whether the standard streams are open")?;
        } else if let Ok(null) = open_null()
            && null.as_raw_fd() < 3
        {
            // The new descriptor got the lowest free number, which is the closed stream's. Keep it open.
            std::mem::forget(null);
        }
    }
    Ok(())
}

/// Duplicates a descriptor that the caller passed. The copy shares the original's file position.
pub fn copy_inherited(fd: RawFd) -> std::io::Result<File> {
    let copy = control(fd, libc::F_DUPFD_CLOEXEC)?;
    // SAFETY: The descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(copy) })
}

/// Fails unless `count` more descriptors can be opened. `newest` is the most recently opened descriptor, whose number
/// shows roughly how many are in use.
pub fn check_spare(newest: impl AsFd, count: usize) -> Result<()> {
    let newest = newest.as_fd();
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    let is_far_from_limit = newest.as_raw_fd() as u64 + 8 * count as u64 <= limit;
    if is_far_from_limit {
        return Ok(());
    }
    let mut copies = Vec::new();
    for _ in 0..count {
        let copy = newest.try_clone_to_owned();
        copies.push(copy.doing("reserve the file descriptors that runlock needs to stop the run")?);
    }
    Ok(())
}

/// Replaces standard input and output with `/dev/null`.
pub fn release_input_and_output() {
    if let Ok(null) = open_null() {
        let _ = unistd::dup2_stdin(&null);
        let _ = unistd::dup2_stdout(&null);
    }
}

/// Replaces standard error with `/dev/null`.
pub fn release_error() {
    if let Ok(null) = open_null() {
        let _ = unistd::dup2_stderr(&null);
    }
}

/// Closes every inherited descriptor above the standard three, and changes the current folder to `/`.
pub fn release_others() {
    let entries = std::fs::read_dir(os::OPEN_DESCRIPTORS)
        .into_iter()
        .flatten()
        .flatten();
    let listed: Vec<RawFd> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for fd in listed {
        // runlock's own descriptors are all close-on-exec, and no inherited one can be.
        if fd > 2 && control(fd, libc::F_GETFD) == Ok(0) {
            let _ = unistd::close(fd);
        }
    }
    let _ = unistd::chdir("/");
}

/// Releases all of the caller's pipes and files, and its current folder. Nobody who reads those pipes then has to wait
/// for this process to end.
pub fn detach_from_caller() {
    release_others();
    release_input_and_output();
    release_error();
}

/// Whether something between `ancestor` and this process may be capturing standard error. That is so if standard error
/// is a pipe or a socket, and is not known to be `ancestor`'s standard error too.
pub fn is_error_captured_by(ancestor: Process) -> bool {
    Stat::of(std::io::stderr(), "/dev/stderr".as_ref()).is_ok_and(|error| {
        (error.is_fifo() || error.is_socket())
            && os::standard_error(ancestor.pid) != Some(error.identity)
    })
}
