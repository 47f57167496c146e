//! The keys of a resource that concern PostgreSQL.

use crate::resources::template::{Piece, Template};
use crate::shell::words::is_variable_name;

/// The settings of a resource that only apply together with its `postgres` key.
#[derive(Clone, Debug)]
pub struct PostgresSettings {
    pub source: DatabaseSource,
    /// The settings file and line of the key, for error messages.
    pub place: String,
    pub per_worker: Option<bool>,
}

/// The value of the `postgres` key.
#[derive(Clone, Debug)]
pub enum DatabaseSource {
    Variable(String),
    Url(Template),
}

impl DatabaseSource {
    pub fn parse(text: &str) -> std::result::Result<Self, String> {
        let text = text.trim();
        if is_variable_name(text) {
            return Ok(Self::Variable(text.into()));
        }
        if !text.contains("://") && !text.starts_with('{') {
            return Err(r#"write the name of a variable, such as "DATABASE_URL", or a URL"#.into());
        }
        let template = Template::parse(text, &[])?;
        let is_allowed =
            |piece: &Piece| matches!(piece, Piece::Text(_)) || piece.variable().is_some();
        if !template.pieces().iter().all(is_allowed) {
            return Err("`postgres` names your development database, so its only placeholders are {env:NAME} and {env:NAME:-default}".into());
        }
        Ok(Self::Url(template))
    }

    /// The variable that holds the whole URL, if there is one.
    pub fn variable(&self) -> Option<&str> {
        match self {
            Self::Variable(name) => Some(name),
            Self::Url(template) => {
                let mut pieces = template
                    .pieces()
                    .iter()
                    .filter(|piece| **piece != Piece::Text(String::new()));
                pieces
                    .next()?
                    .variable()
                    .filter(|_| pieces.next().is_none())
            }
        }
    }
}
