//! Everything that runlock asks of the server for a `postgres` resource.
//!
//! The name of a database or a role may come from a user, so every statement quotes it with `identifier` or `literal`.

pub mod background;
pub mod copies;
mod dropping;
mod listing;
pub mod session;
pub mod templates;

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

use super::catalog::Note;

/// The statement that stores `note` as the comment of a database.
pub fn comment(database: &str, note: &Note) -> String {
    let json = serde_json::to_string(note).expect("a note holds only text and numbers");
    format!(
        "COMMENT ON DATABASE {} IS {}",
        identifier(database),
        literal(&json)
    )
}
