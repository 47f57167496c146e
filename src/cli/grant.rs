//! What `runlock hold` prints once it has the lock.

use serde::Serialize;

use super::output;
use crate::record::{Header, Id, Slot};
use crate::resources::variables::Variables;
use crate::settings::Settings;
use crate::shell::words::quoted;

#[derive(Clone, Copy, PartialEq)]
pub enum GrantForm {
    Json,
    /// The same, with what only the adapters need.
    ForRunner,
    Shell,
}

/// Its JSON form is promised: fields may be added, never changed.
#[derive(Serialize)]
struct HoldGrant<'a> {
    id: Id,
    slot: Option<Slot>,
    env: &'a Variables,
    /// The names in the environment that the project's code must not replace.
    #[serde(skip_serializing_if = "Option::is_none")]
    guarded: Option<Vec<String>>,
    /// Whether a test runner must wait for an `after` before it exits.
    #[serde(skip_serializing_if = "Option::is_none")]
    has_after: Option<bool>,
}

pub fn print(
    form: GrantForm,
    header: &Header,
    variables: &Variables,
    has_after: bool,
    settings: &Settings,
) {
    let text = match form {
        GrantForm::Shell => variables.iter().map(export).collect(),
        GrantForm::Json | GrantForm::ForRunner => output::json(&HoldGrant {
            id: header.id,
            slot: header.slot,
            env: variables,
            guarded: (form == GrantForm::ForRunner).then(|| settings.variables_of_resources()),
            has_after: (form == GrantForm::ForRunner).then_some(has_after),
        }),
    };
    // A parent that cannot be told has gone or closed its pipes, and that ends the hold.
    let _ = output::answer(&text);
}

fn export((name, value): (&String, &String)) -> String {
    format!("export {}\n", quoted(&[format!("{name}={value}")]))
}
