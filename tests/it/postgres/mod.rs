//! Resources with the `postgres` key, on real servers.

pub mod blows;
mod chaos;
mod copies;
mod finding;
mod init;
mod node_workers;
mod pytest_workers;
mod races;
pub mod shop;
mod templates;
mod unusable;
