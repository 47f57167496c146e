//! The value of a resource's variable, with its placeholders.

use serde::{Deserialize, Serialize};

use crate::record::Slot;

/// The prefix under which the caller's original value is saved when a resource sets a variable that it also reads. A
/// nested call then reads the same original value.
pub const CALLERS_PREFIX: &str = "RUNLOCK_CALLERS_";

/// A part of a template: literal text or a placeholder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Piece {
    Text(String),
    /// The caller's variable of this name. Its value may be a secret, so it is filled in last, and never stored.
    Env(String),
    /// The slot number plus this offset.
    Slot(u16),
    Run,
    Workers,
    /// The port that this variable gets.
    Port(String),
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
            return Err("no variable can hold a NUL".into());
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
        self.0.iter().any(|piece| matches!(piece, Piece::Env(_)))
    }

    pub fn differs_between_runs(&self) -> bool {
        self.0
            .iter()
            .any(|piece| matches!(piece, Piece::Slot(_) | Piece::Run | Piece::Port(_)))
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

    pub fn with_callers_variables(&self) -> Result<Self, String> {
        let filled = self.0.iter().map(|piece| match piece {
            Piece::Env(name) => callers_variable(name).map(Piece::Text),
            other => Ok(other.clone()),
        });
        Ok(Self(filled.collect::<Result<_, _>>()?))
    }
}

fn callers_variable(name: &str) -> Result<String, String> {
    let value =
        std::env::var_os(format!("{CALLERS_PREFIX}{name}")).or_else(|| std::env::var_os(name));
    let value = value
        .ok_or_else(|| format!("{{env:{name}}} needs the variable {name}, which is not set"))?;
    value
        .into_string()
        .map_err(|_| format!("the variable {name} is not UTF-8"))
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
    if let Some(name) = argument_of(typed, "env", ':') {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(format!(
                "{{{typed:.40}}} needs a variable's name, as in {{env:PGPASSWORD}}"
            ));
        }
        return Ok(Piece::Env(name.into()));
    }
    let mut known: Vec<(&str, Piece)> = ports
        .iter()
        .map(|port| (port.as_str(), Piece::Port(port.clone())))
        .collect();
    known.extend([
        ("slot", Piece::Slot(0)),
        ("run", Piece::Run),
        ("workers", Piece::Workers),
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
            "there is no placeholder {{{typed:.40}}}; there are {}, {{slot+N}} and {{env:NAME}}, and {{{{ is a brace",
            names.join(", ")
        )
    })
}
