//! What `runlock doctor` and `runlock clean` do on the server.

use std::time::Duration;

use super::Trouble;
use super::catalog::{Catalog, Database};
use super::developer::DeveloperDatabase;
use super::locks::Lock;
use super::names::{RunName, TemplateFingerprint};
use super::retention::{Occasion, Policy, droppable};
use super::server::background::Task;
use super::server::session::Session;
use crate::error::Result;
use crate::sys::poll;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What the server holds for one resource.
pub struct Examination {
    pub address: String,
    pub version: String,
    pub role: String,
    /// The template for the present inputs, and how many spares of it are ready.
    pub template: Option<(String, usize)>,
    pub kept: Vec<String>,
}

/// Connects as a run would, and changes nothing. `recipe` is the digest that a run would look for.
pub fn examine(
    developer: &DeveloperDatabase,
    recipe: &str,
) -> std::result::Result<Examination, Trouble> {
    let session = Session::open(&developer.url)?;
    let scope = developer.scope();
    let catalog = session.catalog(&scope, &[])?;
    let template = catalog.template(&TemplateFingerprint::new(recipe, &session.role));
    let is_kept = |database: &&Database| {
        database.is_mine
            && database.note.kept.is_some()
            && database.run().is_some_and(|run| run.scope == scope)
    };
    let examination = Examination {
        address: session.address.to_string(),
        version: session.version.clone(),
        role: session.role.clone(),
        template: template.map(|name| (name.template(), catalog.ready_spares(name).len())),
        kept: catalog
            .databases
            .iter()
            .filter(is_kept)
            .map(|database| database.name.clone())
            .collect(),
    };
    session.close();
    Ok(examination)
}

/// Drops the project's databases on one resource's server, other than those in use, and calls `on_dropped` with each
/// name. `unseen_of` returns those of the given runs that the lock folder does not show as running.
pub fn clean(
    developer: &DeveloperDatabase,
    unseen_of: impl FnOnce(Vec<RunName>) -> Result<Vec<RunName>>,
    mut on_dropped: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let session = Session::open(&developer.url)?;
    let scope = developer.scope();
    let read = || session.catalog(&scope, &[]).map_err(Trouble::from);

    // A spare that is still being made would appear after `clean` had returned.
    let in_background = |catalog: &Catalog| {
        Vec::from_iter(catalog.holders(&Lock::Background(&scope.project_prefix())))
    };
    let mut catalog = read()?;
    let awaited = in_background(&catalog);
    while in_background(&catalog)
        .iter()
        .any(|pid| awaited.contains(pid))
    {
        poll::pause(POLL_INTERVAL);
        catalog = read()?;
    }

    let policy = Policy {
        scope: &scope,
        occasion: Occasion::Clean,
        protected: &developer.protected_names(),
        unseen: &unseen_of(read()?.runs_without_session())?,
    };
    for database in droppable(&read()?, &policy) {
        if session
            .try_task(&Task::dropping(database, None))
            .map_err(Trouble::from)?
        {
            on_dropped(&database.name)?;
        }
    }
    session.close();
    Ok(())
}
