//! The logic of `runlock hook`: it decides whether a command line starts a test suite, and builds a line that does
//! the same under the lock. In this module, the *prefix* is the `runlock --` in front of a command.

mod commands;
mod project;
pub mod rewrite;
