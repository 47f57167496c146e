//! The binary's entry point, in place of Rust's own. That one ignores SIGPIPE and opens closed descriptors
//! before `main` can see how they were, and the command must inherit them as they were.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

// With the unwinder linked in, the loader has one library less to map, at every start.
#[cfg(all(
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static")
))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

#[unsafe(no_mangle)]
extern "C" fn main(count: c_int, values: *mut *mut c_char) -> c_int {
    // SAFETY: These are the C runtime's own values, and no thread has been started.
    crate::run(unsafe { runlock::read_arguments(count, values) })
}
