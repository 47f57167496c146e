//! The binary's entry point, which replaces Rust's own.
//!
//! Rust's entry point ignores SIGPIPE and reopens closed standard streams before `main` can see their original state.
//! The command must inherit that original state.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

// Link the unwinder statically, so that the loader has one less library to map at every start.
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
