//! Getting a run's variables through tox and turbo, which drop every variable that their settings do not list.
//!
//! A suite that loses its variables falls back to the developer's own database.

use super::tox;
use super::variables::WARM_VARIABLE;
use crate::environment::{OWN_PREFIX, Variables, variable};
use crate::text;

const TURBO_ENV_MODE: &str = "TURBO_ENV_MODE";

/// Adds the settings that make tox and turbo pass on all of `variables`, and `RUNLOCK_*`.
///
/// A call with no resource and only runlock's own variables gets no settings, because turbo's loose mode would be a
/// needless change there.
pub fn add_to(variables: &mut Variables, command: &[String]) {
    let has_resources = variables.contains_key(WARM_VARIABLE);
    if !has_resources && variables.keys().all(|name| name.starts_with(OWN_PREFIX)) {
        return;
    }
    let current = |name| {
        let given = variables.get(name).cloned();
        given.or_else(|| variable(name).map(text::decode))
    };
    let has_turbo_mode = current(TURBO_ENV_MODE).is_some();
    // Pass turbo's setting on too, because a tox environment may itself run turbo.
    let names = variables.keys().map(String::as_str).chain([TURBO_ENV_MODE]);
    let callers = current(tox::OVERRIDE_VARIABLE).unwrap_or_default();
    let overrides = tox::with_overrides(&callers, names.collect(), command);
    variables.insert(tox::OVERRIDE_VARIABLE.into(), overrides);
    if !has_turbo_mode {
        variables.insert(TURBO_ENV_MODE.into(), "loose".into());
    }
}
