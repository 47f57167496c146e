//! The binary's entry point, in place of Rust's own. That one ignores SIGPIPE and opens closed descriptors
//! before `main` can see how they were, and the command must inherit them as they were.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

// With the unwinder linked in, the loader has one library less to map, at every start.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

#[unsafe(no_mangle)]
extern "C" fn main(count: c_int, values: *const *const c_char) -> c_int {
    // SAFETY: the C runtime passes `count` valid C strings.
    let argument = |index| unsafe { CStr::from_ptr(*values.add(index)) };
    crate::run(
        (0..count as usize).map(|index| OsStr::from_bytes(argument(index).to_bytes()).to_owned()).collect(),
    )
}
