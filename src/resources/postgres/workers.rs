//! A database for each worker of a test runner.
//!
//! The adapters ask for these steps from inside a run. Each step finds the run's copies in the environment, and returns
//! the variables that the adapter must set. A worker's copy is named after the run's, so it is dropped or kept with it.

use super::Trouble;
use super::catalog::{BOUND, Catalog, Database, Note};
use super::developer::url::DatabaseUrl;
use super::developer::{COPY_VARIABLE_PREFIX, parse_copy};
use super::locks::Lock;
use super::names::RunName;
use super::server::background::Background;
use super::server::comment;
use super::server::session::Session;
use crate::environment::{Variables, variable};
use crate::text;

/// Lists the variables of the copies that each worker must replace with its own. It is empty if the workers share all
/// of the run's databases.
const PER_WORKER_VARIABLE: &str = "RUNLOCK_PER_WORKER";

type Result<T> = std::result::Result<T, Trouble>;

/// A database that the environment names for one resource.
struct GivenCopy {
    variable: String,
    /// The developer's URL, which leads to the server.
    url: DatabaseUrl,
    name: String,
    run: RunName,
}

fn environment() -> impl Iterator<Item = (String, String)> {
    let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    std::env::vars_os().filter_map(as_text)
}

fn given_copies() -> impl Iterator<Item = GivenCopy> {
    let given = environment().filter(|(name, _)| name.starts_with(COPY_VARIABLE_PREFIX));
    given.filter_map(|(variable, value)| {
        let (name, url) = parse_copy(&value)?;
        let run = RunName::within(&name)?;
        Some(GivenCopy {
            variable,
            url,
            name,
            run,
        })
    })
}

/// Decides which of the run's databases the workers replace with copies of their own, and starts making those copies.
/// The runner calls this just before it starts `count` workers. `is_prepared` says that it has a global set-up.
pub fn plan(count: usize, is_prepared: bool) -> Result<Variables> {
    let mut chosen = Vec::new();
    // A runner that was started by a worker's test has only that worker's copy, and shares it.
    for copy in given_copies().filter(|copy| copy.name == copy.run.copy()) {
        let session = match Session::open(&copy.url) {
            Err(Trouble::Unreachable(_)) => continue,
            other => other?,
        };
        let is_untouched = |own: &Database| !is_prepared && !own.has_clients && own.sessions == 0;
        let is_in_doubt = |catalog: &Catalog| {
            catalog
                .get(&copy.name)
                .is_some_and(|own| own.note.per_worker.is_none() && is_untouched(own))
        };
        let catalog = session.current_catalog(&copy.run.scope, &[], is_in_doubt)?;
        let mut background = Background::new(&copy.url, &copy.run.scope);
        if let Some(own) = catalog.get(&copy.name)
            && let Some(template) = own.note.template_name()
            && own.note.per_worker.unwrap_or_else(|| is_untouched(own))
        {
            let available = catalog.worker_copy_count(&copy.run) + catalog.spare_count(&template);
            background.make_spares(&template, count.min(BOUND).saturating_sub(available));
            chosen.push(copy.variable);
        }
        background.finish(session, Vec::new());
    }
    Ok(Variables::from([(
        PER_WORKER_VARIABLE.into(),
        chosen.join(" "),
    )]))
}

/// Makes the copies of one worker, and returns every variable that must change for it.
///
/// A copy that exists already is reused, because a runner may start several processes for one worker, one after another.
/// With `is_replacement`, the earlier process has crashed, and the copy is made again.
pub fn enter(worker: u16, is_replacement: bool) -> Result<Variables> {
    let listed = variable(PER_WORKER_VARIABLE)
        .map(text::decode)
        .unwrap_or_default();
    let mut changed = Variables::from([(PER_WORKER_VARIABLE.into(), String::new())]);
    for variable in listed.split_whitespace() {
        let Some(copy) = given_copies().find(|copy| copy.variable == variable) else {
            return Err(Trouble::Failed(format!(
                "{variable} did not reach this worker"
            )));
        };
        let own = copy.run.worker_copy(worker);
        make_copy(&copy, &own, is_replacement)?;
        // The name is unique, so any variable that contains it belongs to the resource.
        for (name, value) in environment().filter(|(_, value)| value.contains(&copy.name)) {
            let value = changed.entry(name).or_insert(value);
            *value = value.replace(&copy.name, &own);
        }
    }
    Ok(changed)
}

fn make_copy(given: &GivenCopy, own: &str, is_replacement: bool) -> Result<()> {
    let session = Session::open(&given.url)?;
    // The server may still be making this copy for a worker that was killed.
    session.execute(&format!(
        "SELECT pg_advisory_lock({})",
        Lock::WorkerCopy(own)
    ))?;
    let catalog = session.catalog(&given.run.scope, &[])?;
    // A copy without a note was left unfinished by a worker that was killed.
    let existing = catalog.get(own);
    if is_replacement || existing.is_none_or(|existing| existing.note.template.is_none()) {
        let note = catalog
            .get(&given.run.copy())
            .map(|run| run.note.clone())
            .unwrap_or_default();
        let template = note.template_name().ok_or_else(|| {
            Trouble::Failed(format!(
                "the run's database {} has been dropped",
                given.run.copy()
            ))
        })?;
        // The run's own session protects the template, unless that session was lost. A spare is no use without the
        // template, because a copy gets the template's settings and grants from there.
        if !session.use_template(&template)? {
            return Err(Trouble::Failed(format!(
                "the run's template {} has been dropped",
                template.template()
            )));
        }
        if existing.is_some() {
            session.drop_own(own)?;
        }
        session.make_copy(&template, own, &note, &catalog)?;
    }
    session.close();
    Ok(())
}

/// Notes that a test has failed in this worker, so that the line about kept databases names its copy.
pub fn note_failure() -> Result<()> {
    for copy in given_copies().filter(|copy| copy.run.is_worker_copy(&copy.name)) {
        let session = Session::open(&copy.url)?;
        let catalog = session.catalog(&copy.run.scope, &[])?;
        if let Some(own) = catalog
            .get(&copy.name)
            .filter(|own| own.note.failed.is_none())
        {
            let note = Note {
                failed: Some(catalog.now),
                ..own.note.clone()
            };
            session.execute(&comment(&copy.name, &note))?;
        }
        session.close();
    }
    Ok(())
}
