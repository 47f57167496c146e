//! What a call asks to be given, as plain data.

use super::template::{Piece, Template};
use crate::error::{Error, Result};
use crate::record::WantedPorts;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Workers {
    Auto,
    Count(u32),
}

/// A variable that a resource sets.
#[derive(Clone, Debug)]
pub struct EnvRule {
    pub resource: String,
    pub name: String,
    pub value: Template,
    /// Its file and line, in words.
    pub place: String,
}

impl EnvRule {
    pub fn check_callers_variables(&self) -> Result<()> {
        match self.value.with_callers_variables() {
            Ok(_) => Ok(()),
            Err(why) => Err(Error::invalid(format!(
                "{}: {}: {why}",
                self.place, self.name
            ))),
        }
    }
}

#[derive(Clone, Default)]
pub struct Provisions {
    pub ports: Option<WantedPorts>,
    pub env: Vec<EnvRule>,
    /// Whether the call is a watcher's round, which gets the slots and the ports of its first.
    pub is_same_again: bool,
    pub workers: Option<Workers>,
    /// The cores that the call has said it needs, in thousandths.
    pub own_millicpus: Option<u64>,
    /// The machine's cores, in thousandths, if a variable gives them.
    pub machine_millicpus: Option<u64>,
}

impl Provisions {
    /// Whether any variable depends on the machine's cores.
    pub fn shares_cores(&self) -> bool {
        let is_named = self
            .env
            .iter()
            .any(|rule| rule.value.pieces().contains(&Piece::Workers));
        let is_auto = self
            .workers
            .map_or(is_named, |workers| workers == Workers::Auto);
        is_auto && self.own_millicpus.is_none()
    }
}
