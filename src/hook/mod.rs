//! The rules of `runlock hook`: which lines start a suite, and the line that does the same under the lock.

mod commands;
mod project;
pub mod rewrite;
