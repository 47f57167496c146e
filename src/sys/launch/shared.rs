//! A child that runs in its parent's memory until it calls exec, which costs a fraction of a fork.
//!
//! vfork(2) would do the same, but suspends the parent, and the keeper has work to do while the gate is shut.
//! So the two run at once and share `errno`, and each call that can fail is made here, without libc.

use std::ffi::{CStr, c_int, c_void};
use std::os::fd::RawFd;

use syscalls::{Sysno, syscall};

use super::Strings;
use crate::sys::{Errno, Pid, Result, spawn};

const STACK_BYTES: usize = 64 * 1024;

pub fn start<F: Fn() + 'static>(body: F) -> Result<Pid> {
    extern "C" fn enter<F: Fn()>(body: *mut c_void) -> c_int {
        // SAFETY: `start` passes a leaked `F`.
        unsafe { (*body.cast::<F>())() };
        1
    }
    // Valgrind, which is always preloaded, aborts at this kind of clone.
    if std::env::var_os("LD_PRELOAD").is_some() {
        return spawn::fork_and(body);
    }
    let body: &F = Box::leak(Box::new(body));
    // Of `u128`, for the alignment that a stack needs.
    let stack = Box::leak(Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>()));
    let (top, argument) = (stack.as_mut_ptr_range().end.cast(), std::ptr::from_ref(body).cast_mut().cast());
    // SAFETY: the stack and the body are never freed, and the body writes to nothing but that stack.
    match unsafe { libc::clone(enter::<F>, top, libc::CLONE_VM | libc::SIGCHLD, argument) } {
        // Emulators and sandboxes may know only the kinds of clone that libc makes.
        -1 => spawn::fork_and(body),
        child => Ok(Pid::from_raw(child)),
    }
}

fn checked(result: std::result::Result<usize, syscalls::Errno>) -> nix::Result<usize> {
    result.map_err(|errno| Errno::from_raw(errno.into_raw()))
}

pub fn terminate_with_parent() -> nix::Result<()> {
    // SAFETY: the call takes only integers.
    checked(unsafe { syscall!(Sysno::prctl, libc::PR_SET_PDEATHSIG, libc::SIGTERM) }).map(drop)
}

pub fn close(descriptor: RawFd) {
    // SAFETY: the child has a table of descriptors of its own, and drops no value that owns one.
    let _ = unsafe { syscall!(Sysno::close, descriptor) };
}

/// False at the end of the stream.
pub fn read_byte(descriptor: RawFd) -> nix::Result<bool> {
    let mut byte = 0u8;
    // SAFETY: there is room for one byte.
    checked(unsafe { syscall!(Sysno::read, descriptor, &raw mut byte, 1) }).map(|count| count == 1)
}

pub fn write(descriptor: RawFd, bytes: &[u8]) {
    // SAFETY: the pointer and the length are a slice's.
    let _ = unsafe { syscall!(Sysno::write, descriptor, bytes.as_ptr(), bytes.len()) };
}

pub(super) fn exec(file: &CStr, arguments: &Strings, environment: &Strings) -> Errno {
    // SAFETY: `Strings` has the form that execve(2) takes.
    let failed =
        unsafe { syscall!(Sysno::execve, file.as_ptr(), arguments.0.as_ptr(), environment.0.as_ptr()) };
    checked(failed).err().unwrap_or(Errno::UnknownErrno)
}
