//! A PostgreSQL client that reads URLs, variables and `.pgpass` as libpq does.

pub mod address;
pub mod connection;
mod parameters;
mod pgpass;
mod tls;
mod url;
mod verifier;
