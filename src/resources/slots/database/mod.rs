//! Gives a run its database, for a resource that has the `postgres` key.
//!
//! ```text
//! connect ── find the template ── [setup] ── copy ── before ── the suite ── judge ── after ── drop or keep
//! ```

mod ending;
mod template;

use std::cell::RefCell;

use serde::de::DeserializeOwned;

use super::event::{DatabaseEvent, SlotEvent};
use super::script::reason_to_stop;
use super::{RunDatabase, SlotStage, Slots};
use crate::error::{Cause, Error};
use crate::resources::postgres::Trouble;
use crate::resources::postgres::developer::DeveloperDatabase;
use crate::resources::postgres::link::{Assignment, Link, Order};
use crate::resources::postgres::names::RunName;
use crate::resources::recipe::ScriptKind;
use crate::resources::variables::WARM_VARIABLE;
use crate::resources::watchers;
use crate::supervise::cancel::CancelWatch;
use crate::supervise::job::Host;
use crate::supervise::outcome::NotRun;

impl Slots<'_> {
    fn developer(&self, index: usize) -> &DeveloperDatabase {
        let resource = &self.in_use[index].chosen.resource.name;
        self.resource_request
            .database(resource)
            .expect("the resource has the postgres key")
    }

    fn database_event(&self, index: usize, event: DatabaseEvent) {
        self.observer
            .slot_event(SlotEvent::Database(self.developer(index), event));
    }

    fn database(&self, index: usize) -> &RunDatabase {
        self.in_use[index]
            .database
            .as_ref()
            .expect("the slot is connected")
    }

    fn ask<T: DeserializeOwned>(
        &self,
        index: usize,
        order: &Order,
        host: &mut Host,
        cancel: &CancelWatch,
    ) -> Result<T, NotRun> {
        let reply = self
            .database(index)
            .link
            .ask(order, || check(host, cancel))?;
        Ok(reply.map_err(Error::from)?)
    }

    /// Starts the link and connects. Returns false if nothing answers, in which case the command runs without a database.
    pub(super) fn connect(
        &mut self,
        index: usize,
        host: &mut Host,
        cancel: &CancelWatch,
    ) -> Result<bool, NotRun> {
        let developer = self.developer(index);
        let header = host.held_lock.header();
        let run = RunName::within(&header.allocation.databases[&developer.resource])
            .expect("runlock chose the name");
        let order = Order::Connect(Box::new(Assignment {
            url: developer.url.clone(),
            run: run.clone(),
            protected: developer.protected_names(),
            worktree: self.worktree.identity.clone(),
            watcher: header
                .parent
                .filter(|_| self.resource_request.is_same_again),
        }));
        let link = Link::start()?;
        let Err(trouble) = link.ask::<(), _>(&order, || check(host, cancel))? else {
            self.in_use[index].database = Some(RunDatabase {
                run,
                link,
                has_started: false,
                judged: RefCell::default(),
            });
            return Ok(true);
        };
        link.reap();
        let why = match trouble {
            Trouble::Unreachable(why) if Trouble::allows_run_without_server() => {
                self.database_event(index, DatabaseEvent::Unreachable(&why));
                self.variables.insert(WARM_VARIABLE.into(), "0".into());
                return Ok(false);
            }
            Trouble::Unreachable(why) => format!(
                "{why}; start the server first, because with CI set runlock does not run a suite without its database"
            ),
            Trouble::Crowded(why) | Trouble::Failed(why) => {
                format!("{why} (the URL is {})", developer.origin)
            }
        };
        Err(NotRun::Failed(Cause::Server(why).into()))
    }

    /// Makes the run's copy, after building the template if there is none. Returns whether `setup` ran.
    pub(super) fn prepare_database(
        &mut self,
        index: usize,
        host: &mut Host,
        cancel: &CancelWatch,
    ) -> Result<bool, NotRun> {
        let has_built = self.provide_template(index, host, cancel)?;
        let recipe = &self.in_use[index].chosen.recipe;
        let per_worker = recipe
            .postgres
            .as_ref()
            .and_then(|postgres| postgres.per_worker);
        // The workers of a run with a `before` share its database, because only that one has been prepared.
        let per_worker = per_worker.or(recipe.before.is_some().then_some(false));
        let without_session = self.ask(index, &Order::MakeCopy { per_worker }, host, cancel)?;
        let unseen = watchers::not_running(host.held_lock.store(), without_session)?;
        self.must_run(index, ScriptKind::Before, host, cancel)?;
        self.ask::<()>(index, &Order::Start { unseen }, host, cancel)?;

        let slot = &mut self.in_use[index];
        slot.stage = SlotStage::Prepared;
        if let Some(database) = &mut slot.database {
            database.has_started = true;
        }
        if has_built || slot.chosen.recipe.setup.is_none() {
            self.variables.insert(WARM_VARIABLE.into(), "0".into());
        }
        Ok(has_built)
    }
}

/// Fails if the call must end.
fn check(host: &mut Host, cancel: &CancelWatch) -> Result<(), NotRun> {
    reason_to_stop(host.held_lock, Some(cancel)).map_or(Ok(()), Err)
}
