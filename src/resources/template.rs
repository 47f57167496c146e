//! The value of a resource's variable, with its placeholders.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::environment::callers_variable;
use crate::record::Slot;

/// A part of a template: literal text or a placeholder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Piece {
    Text(String),
    /// The caller's variable of this name. Its value may be a secret, so it is filled in last, and never stored.
    Env(String),
    /// The same, with the text to use if the variable is unset or empty.
    EnvOr(String, String),
    /// The slot number plus this offset.
    Slot(u16),
    Run,
    Workers,
    /// The port that this variable gets.
    Port(String),
    /// The name of the run's database.
    Database,
    /// The URL of the run's database.
    Url,
}

impl Piece {
    /// The name of the caller's variable that this piece reads, if it reads one.
    pub fn variable(&self) -> Option<&str> {
        match self {
            Self::Env(name) | Self::EnvOr(name, _) => Some(name),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template(Vec<Piece>);

impl From<Piece> for Template {
    fn from(piece: Piece) -> Self {
        Self(vec![piece])
    }
}

/// Writes the template as it appears in the settings, except that literal braces are not doubled.
impl std::fmt::Display for Template {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => write!(out, "{text}"),
            Piece::Env(name) => write!(out, "{{env:{name}}}"),
            Piece::EnvOr(name, default) => write!(out, "{{env:{name}:-{default}}}"),
            Piece::Database => write!(out, "{{database}}"),
            Piece::Url => write!(out, "{{url}}"),
            Piece::Slot(0) => write!(out, "{{slot}}"),
            Piece::Slot(offset) => write!(out, "{{slot+{offset}}}"),
            Piece::Run => write!(out, "{{run}}"),
            Piece::Workers => write!(out, "{{workers}}"),
            Piece::Port(name) => write!(out, "{{{name}}}"),
        })
    }
}

impl Template {
    /// Parses a value of `env`. `ports` holds the names of the resource's ports, which are valid placeholders too.
    pub fn parse(text: &str, ports: &[String]) -> Result<Self, String> {
        if text.contains('\0') {
            return Err("a variable cannot contain a NUL character".into());
        }
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some(brace) = rest.find(['{', '}']) {
            let (before, from_brace) = rest.split_at(brace);
            pieces.push(Piece::Text(before.into()));
            let (piece, length) = match from_brace.as_bytes() {
                [b'{', b'{', ..] => (Piece::Text("{".into()), 2),
                [b'}', b'}', ..] => (Piece::Text("}".into()), 2),
                [b'}', ..] => (Piece::Text("}".into()), 1),
                _ => {
                    let end = from_brace
                        .find('}')
                        .ok_or("a { is not closed; write {{ for a brace")?;
                    (placeholder(&from_brace[1..end], ports)?, end + 1)
                }
            };
            pieces.push(piece);
            rest = &from_brace[length..];
        }
        pieces.push(Piece::Text(rest.into()));
        Ok(Self(pieces))
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub fn contains_slot(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Slot(_)))
    }

    pub fn reads_callers_variables(&self) -> bool {
        self.0.iter().any(|piece| piece.variable().is_some())
    }

    pub fn differs_between_runs(&self) -> bool {
        self.0
            .iter()
            .any(|piece| matches!(piece, Piece::Slot(_) | Piece::Run | Piece::Port(_)))
            || self.names_database()
    }

    /// Fills in the pieces for which `value` has a text.
    pub fn with(&self, value: impl Fn(&Piece) -> Option<String>) -> Self {
        Self(
            self.0
                .iter()
                .map(|piece| value(piece).map_or(piece.clone(), Piece::Text))
                .collect(),
        )
    }

    pub fn with_slot(&self, slot: Slot) -> Self {
        self.with(|piece| match piece {
            Piece::Slot(offset) => Some((u32::from(slot) + u32::from(*offset)).to_string()),
            _ => None,
        })
    }

    /// Whether the value contains `{database}` or `{url}`.
    pub fn names_database(&self) -> bool {
        self.0
            .iter()
            .any(|piece| matches!(piece, Piece::Database | Piece::Url))
    }

    pub fn with_callers_variables(&self) -> Result<Self, String> {
        let value = |name: &str| {
            let value = callers_variable(name)
                .map(OsString::into_string)
                .transpose();
            value.map_err(|_| format!("the variable {name} is not UTF-8"))
        };
        self.with_variables(value, |name| {
            format!("{{env:{name}}} needs the variable {name}, which is not set")
        })
    }

    /// Fills in each `{env:NAME}`. `missing` gives the error for a variable that has no value and no default.
    pub fn with_variables(
        &self,
        value: impl Fn(&str) -> Result<Option<String>, String>,
        missing: impl Fn(&str) -> String,
    ) -> Result<Self, String> {
        let filled = self.0.iter().map(|piece| match piece {
            Piece::Env(name) => value(name)?.map(Piece::Text).ok_or_else(|| missing(name)),
            Piece::EnvOr(name, default) => {
                let value = value(name)?.filter(|value| !value.is_empty());
                Ok(Piece::Text(value.unwrap_or_else(|| default.clone())))
            }
            other => Ok(other.clone()),
        });
        Ok(Self(filled.collect::<Result<_, String>>()?))
    }
}

/// Returns the text after `word` and `sign`, such as the `1` in `slot+1`. Letter case and spaces are ignored.
fn argument_of<'a>(typed: &'a str, word: &str, sign: char) -> Option<&'a str> {
    let (before, after) = typed.split_once(sign)?;
    before
        .trim()
        .eq_ignore_ascii_case(word)
        .then_some(after.trim())
}

fn placeholder(typed: &str, ports: &[String]) -> Result<Piece, String> {
    if let Some(offset) = argument_of(typed, "slot", '+') {
        let problem = |_| format!("{{{typed:.40}}} needs a number from 0 to 65535 after the +");
        return offset.parse().map(Piece::Slot).map_err(problem);
    }
    if let Some(argument) = argument_of(typed, "env", ':') {
        let with_default = argument.split_once(":-");
        let name = with_default.map_or(argument, |(name, _)| name.trim());
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(format!(
                "{{{typed:.40}}} needs a variable's name, as in {{env:PGPASSWORD}}"
            ));
        }
        return Ok(match with_default {
            Some((_, default)) => Piece::EnvOr(name.into(), default.into()),
            None => Piece::Env(name.into()),
        });
    }
    let mut known: Vec<(&str, Piece)> = ports
        .iter()
        .map(|port| (port.as_str(), Piece::Port(port.clone())))
        .collect();
    known.extend([
        ("slot", Piece::Slot(0)),
        ("run", Piece::Run),
        ("workers", Piece::Workers),
        ("database", Piece::Database),
        ("url", Piece::Url),
    ]);
    let exact = known.iter().find(|(name, _)| *name == typed.trim());
    let found = exact.or_else(|| {
        known
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(typed.trim()))
    });
    found.map(|(_, piece)| piece.clone()).ok_or_else(|| {
        let names: Vec<String> = known
            .iter()
            .map(|(name, _)| format!("{{{name}}}"))
            .collect();
        format!(
            "there is no placeholder {{{typed:.40}}}; the placeholders are {}, {{slot+N}} and {{env:NAME}}; write \
             {{{{ for a literal brace",
            names.join(", ")
        )
    })
}
