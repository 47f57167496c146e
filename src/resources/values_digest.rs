//! Digests of the values of a resource's variables.
//!
//! Other users of a shared lock folder can read these digests, and could use one to test guesses at a password. So a
//! digest either leaves passwords out, or includes a key that only this user can read.

use std::collections::BTreeSet;

use serde::Serialize;

use super::fingerprint::masked_script;
use super::request::{EnvRule, ResourceRequest};
use super::template::{Piece, Template};
use crate::lock::store::folder::Folder;
use crate::record::{Resource, RunValues};
use crate::text;
use crate::text::secrets;

/// Clients choose their server by these variables, so the same URL can name different data.
const SERVER_VARIABLES: [&str; 6] = [
    "PGHOST",
    "PGPORT",
    "PGSERVICE",
    "MYSQL_HOST",
    "MYSQL_TCP_PORT",
    "DOCKER_HOST",
];

/// The part of a slot's fingerprint that covers the resource's `env` and the server, as `setup` would see them.
pub fn of_variables(
    resource_request: &ResourceRequest,
    resource: &str,
    values: &RunValues,
    folder: Option<&Folder>,
) -> String {
    let mut given = resource_request.variables(values);
    given.extend(
        values
            .allocation
            .ports
            .iter()
            .map(|(name, port)| (name.clone(), Piece::Text(port.to_string()).into())),
    );
    let own_names = resource_request
        .env_of(resource)
        .map(|rule| rule.name.as_str());
    let setup = resource_request.recipes[resource].setup.as_deref();
    let mut may_hold_secret = setup.is_some_and(|setup| masked_script(setup) != setup);
    let mut parts = Vec::new();
    for name in own_names.chain(SERVER_VARIABLES) {
        let value = match given.get(name) {
            Some(template) => {
                may_hold_secret |= template.reads_callers_variables();
                final_text(template)
            }
            None => std::env::var_os(name).map(text::decode).unwrap_or_default(),
        };
        parts.push(format!("{name}={value}"));
    }
    may_hold_secret |= parts.iter().any(|part| masked(part) != *part);
    let key = folder.filter(|_| may_hold_secret).map(Folder::private_key);
    format!(
        "{:032x}",
        text::digest(text::json_line(&(key, setup, parts)))
    )
}

/// A digest for each slot of a resource whose `env` contains the slot. Two projects with equal digests name the same
/// database, so the digests must be the same for every user.
pub fn of_slots(resource_request: &ResourceRequest, resource: &Resource) -> Vec<String> {
    let rules: Vec<&EnvRule> = resource_request.env_of(&resource.name).collect();
    if !rules.iter().any(|rule| rule.value.contains_slot()) {
        return Vec::new();
    }
    let digest = |slot| {
        let mut values: Vec<String> = rules
            .iter()
            .map(|rule| public_value(rule, &rule.value.with_slot(slot)))
            .collect();
        values.sort();
        short_digest(&values)
    };
    (0..resource.count).map(digest).collect()
}

/// A digest of the names of a resource's variables, if its `env` contains the slot.
pub fn of_names(resource_request: &ResourceRequest, resource: &Resource) -> Option<String> {
    resource.slot_digest(0)?;
    let rules = resource_request.env_of(&resource.name);
    let names = BTreeSet::from_iter(rules.map(|rule| &rule.name));
    Some(short_digest(&names))
}

fn short_digest(value: &impl Serialize) -> String {
    format!("{:016x}", text::digest(text::json_line(value)) as u64)
}

/// The value with every recognisable password masked.
fn public_value(rule: &EnvRule, template: &Template) -> String {
    let as_assigned = |name: &str, value: &str| {
        let assignment = masked(&format!("{name}={value}"));
        assignment[name.len() + 1..].to_owned()
    };
    let filled = template.with(|piece| {
        Some(as_assigned(
            piece.variable()?,
            &final_text(&piece.clone().into()),
        ))
    });
    as_assigned(&rule.name, &filled.to_string())
}

/// Fills in the caller's variables. Reading the settings has already checked that they are set.
fn final_text(template: &Template) -> String {
    let filled = template.with_callers_variables();
    filled.as_ref().unwrap_or(template).to_string()
}

/// An assignment such as `NAME=value`, with every recognisable password masked.
fn masked(assignment: &str) -> String {
    secrets::masked_words(&[assignment]).collect()
}
