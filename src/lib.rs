//! The lock that the `runlock` command takes.
#![allow(dead_code, unused_imports)]

mod lock;
mod owner;
mod suite;
mod sys;
#[cfg(test)]
mod testing;
