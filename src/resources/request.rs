//! The resources, ports and workers that a call asks for, as plain data.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::fingerprint::{Fingerprinter, InputChanges};
use super::postgres::developer::DeveloperDatabase;
use super::recipe::Recipe;
use super::template::{Piece, Template};
use crate::error::{Error, Result};
use crate::record::{Fingerprint, Fingerprints, RunValues, WantedPorts};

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
    /// The settings file and line that define the variable, for error messages.
    pub place: String,
}

impl EnvRule {
    /// Fills in the value's placeholders, except the caller's variables and any slot or port that `values` lacks.
    pub fn filled(&self, values: &RunValues) -> Template {
        let filled = self.value.with(|piece| match piece {
            Piece::Run => Some(values.id.to_string()),
            Piece::Workers => Some(values.workers.to_string()),
            Piece::Port(name) => values.allocation.ports.get(name).map(u16::to_string),
            _ => None,
        });
        match values.allocation.slots.get(&self.resource) {
            Some(&slot) => filled.with_slot(slot),
            None => filled,
        }
    }

    /// Fails if the value has an `{env:NAME}` whose variable is not set or is not UTF-8.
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

/// Whether a call invalidates every slot of its resources, so that each slot must be set up again.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Renewal {
    #[default]
    None,
    /// `--fresh` invalidates every slot, but the call's own slot can be ready afterwards.
    Fresh,
    /// `-x` leaves no slot ready, because the command may do anything to any slot.
    Exclusive,
}

#[derive(Clone, Default)]
pub struct ResourceRequest {
    /// The recipe of each resource, by the resource's name.
    pub recipes: BTreeMap<String, Recipe>,
    pub fingerprinter: Option<Rc<Fingerprinter>>,
    pub renewal: Renewal,
    pub ports: Option<WantedPorts>,
    pub env: Vec<EnvRule>,
    /// The developer's database of each resource that has the `postgres` key, in the order of the settings file.
    pub databases: Vec<DeveloperDatabase>,
    /// Whether the call is a round of a test runner in watch mode. Every round gets the slots and ports of the first.
    pub is_same_again: bool,
    pub workers: Option<Workers>,
    /// The cores that the call has said it needs, in thousandths.
    pub own_millicpus: Option<u64>,
    /// The machine's cores, in thousandths, if a variable gives them.
    pub machine_millicpus: Option<u64>,
}

impl ResourceRequest {
    pub fn env_of(&self, resource: &str) -> impl Iterator<Item = &EnvRule> {
        self.env
            .iter()
            .filter(move |rule| rule.resource == resource)
    }

    /// The `env` of all the resources, for a call that has these values.
    pub fn variables(&self, values: &RunValues) -> BTreeMap<String, Template> {
        let variable = |rule: &EnvRule| (rule.name.clone(), rule.filled(values));
        self.env.iter().map(variable).collect()
    }

    /// Whether any variable contains the number of workers.
    pub fn gives_workers(&self) -> bool {
        let has_placeholder = |rule: &EnvRule| rule.value.pieces().contains(&Piece::Workers);
        self.workers.is_some() || self.env.iter().any(has_placeholder)
    }

    pub fn fingerprints(&self) -> Result<Fingerprints> {
        let with_fingerprint = |name: &String| Ok((name.clone(), self.fingerprint(name)?));
        self.recipes.keys().map(with_fingerprint).collect()
    }

    pub fn fingerprint(&self, resource: &str) -> Result<Fingerprint> {
        self.fingerprinter()
            .fingerprint(resource, &self.recipes[resource])
    }

    pub fn input_changes(&self, resource: &str, last: &Fingerprint) -> Result<InputChanges> {
        self.fingerprinter()
            .changes(resource, &self.recipes[resource], last)
    }

    fn fingerprinter(&self) -> &Fingerprinter {
        self.fingerprinter
            .as_ref()
            .expect("recipes come with their source")
    }

    /// Whether any variable depends on the machine's cores.
    pub fn shares_cores(&self) -> bool {
        let is_auto = self.gives_workers() && !matches!(self.workers, Some(Workers::Count(_)));
        is_auto && self.own_millicpus.is_none()
    }
}
