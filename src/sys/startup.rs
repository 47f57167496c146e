//! Reads and overwrites the arguments and the environment in the memory where the kernel put them. `ps` reads that same
//! memory.

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use super::os::KEEPER_NAME;

/// `argv`, which the list of environment variables follows. It is null in a program that uses the library.
static LISTS: AtomicPtr<*mut c_char> = AtomicPtr::new(std::ptr::null_mut());

/// Returns the command line, and remembers where it is stored. This is for the binary's `main`, and is not part of the
/// library's API.
///
/// # Safety
///
/// The two values must be those that the C runtime passed to `main`, and the process must have one thread.
pub unsafe fn read_arguments(_count: c_int, values: *mut *mut c_char) -> Vec<OsString> {
    LISTS.store(values, SeqCst);
    let mut arguments = Vec::new();
    for_each_string(|is_argument, text| {
        if is_argument {
            arguments.push(OsStr::from_bytes(text).to_owned());
        }
    });
    arguments
}

/// Whether this is the runlock binary, and not a program that uses the library.
pub(super) fn is_runlock() -> bool {
    !LISTS.load(SeqCst).is_null()
}

/// Calls `visit` on each argument and then on each variable, without its final NUL. The flag is true for an argument.
fn for_each_string(mut visit: impl FnMut(bool, &mut [u8])) {
    if !is_runlock() {
        return;
    }
    let mut next = LISTS.load(SeqCst);
    for is_argument in [true, false] {
        // SAFETY: The kernel lays out two lists of writable C strings, one after the other, and ends each with
        // a null. No Rust value borrows from them, and this process has one thread.
        unsafe {
            while !(*next).is_null() {
                let length = CStr::from_ptr(*next).count_bytes();
                let text = std::slice::from_raw_parts_mut((*next).cast(), length);
                visit(is_argument, text);
                next = next.add(1);
            }
            next = next.add(1);
        }
    }
}

/// Wipes what `ps` shows, but keeps a copy of the environment for this process and its children.
pub(super) fn wipe_but_remember() {
    let variables: Vec<(OsString, OsString)> = std::env::vars_os().collect();
    wipe();
    // SAFETY: Only the binary forks, so the lists are known, and a new child has one thread. The list of variables
    // follows the null that ends the arguments. A null at its start makes it empty, so that libc builds a new one.
    unsafe {
        let mut next = LISTS.load(SeqCst);
        while !(*next).is_null() {
            next = next.add(1);
        }
        *next.add(1) = std::ptr::null_mut();
        for (name, value) in variables
            .iter()
            .filter(|(name, _)| !name.as_bytes().contains(&b'='))
        {
            std::env::set_var(name, value);
        }
    }
}

/// Replaces the command line with the keeper's name, and erases every variable. The name is truncated if it is longer
/// than the first argument.
pub(super) fn wipe() {
    let mut name = Some(KEEPER_NAME.to_bytes());
    for_each_string(|_, text| {
        text.fill(0);
        if let Some(name) = name.take() {
            let kept = name.len().min(text.len());
            text[..kept].copy_from_slice(&name[..kept]);
        }
    });
}

/// Overwrites `secret` with asterisks in every argument that ends with it, so that `ps` does not show it.
pub fn hide_argument(secret: &OsStr) {
    for_each_string(|is_argument, text| {
        if is_argument && text.ends_with(secret.as_bytes()) {
            let start = text.len() - secret.len();
            text[start..].fill(b'*');
        }
    });
}
