//! The library's API.

pub mod builder;
pub mod guard;
