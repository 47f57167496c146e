//! A child that is an ordinary fork.

use std::ffi::CStr;
use std::os::fd::RawFd;

use super::Strings;
use crate::sys::Errno;
pub use crate::sys::spawn::fork_and as start;

pub fn terminate_with_parent() -> nix::Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(crate::sys::Signal::SIGTERM)?;
    Ok(())
}

pub fn close(descriptor: RawFd) {
    // SAFETY: the child drops no value that owns a descriptor.
    unsafe { libc::close(descriptor) };
}

/// False at the end of the stream.
pub fn read_byte(descriptor: RawFd) -> nix::Result<bool> {
    let mut byte = 0u8;
    // SAFETY: there is room for one byte.
    Errno::result(unsafe { libc::read(descriptor, (&raw mut byte).cast(), 1) }).map(|count| count == 1)
}

pub fn write(descriptor: RawFd, bytes: &[u8]) {
    // SAFETY: the pointer and the length are a slice's.
    unsafe { libc::write(descriptor, bytes.as_ptr().cast(), bytes.len()) };
}

pub(super) fn exec(file: &CStr, arguments: &Strings, environment: &Strings) -> Errno {
    // SAFETY: `Strings` has the form that execve(2) takes.
    unsafe { libc::execve(file.as_ptr(), arguments.0.as_ptr(), environment.0.as_ptr()) };
    Errno::last()
}
