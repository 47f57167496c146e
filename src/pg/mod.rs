//! A PostgreSQL client that reads URLs, variables and `.pgpass` as libpq does.

pub mod address;
pub mod connection;
pub mod parameters;
mod pgpass;
mod tls;
pub mod url;
mod verifier;
