//! Gives a run its database, for a resource that has the `postgres` key.
//!
//! ```text
//! connect ── find the template ── [setup] ── copy ── before ── the suite ── judge ── after ── drop or keep
//! ```

use std::cell::RefCell;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::event::{DatabaseEvent, SlotEvent};
use super::script::reason_to_stop;
use super::{RunDatabase, SlotStage, Slots, UseOutcome, notes};
use crate::error::{Cause, Error};
use crate::record::listing::WaitStatus;
use crate::resources::postgres::Trouble;
use crate::resources::postgres::developer::DeveloperDatabase;
use crate::resources::postgres::link::{Assignment, Link, Lookup, Order, Verdict};
use crate::resources::postgres::names::RunName;
use crate::resources::recipe::ScriptKind;
use crate::resources::request::Renewal;
use crate::resources::slot_choice::{Ownership, outdated_watcher};
use crate::resources::variables::WARM_VARIABLE;
use crate::resources::watchers;
use crate::supervise::cancel::CancelWatch;
use crate::supervise::event::JobEvent;
use crate::supervise::job::Host;
use crate::supervise::outcome::NotRun;
use crate::sys::poll;

const BUILD_POLL: Duration = Duration::from_millis(25);

/// The reasons for which a call has already run `setup` a second time. Each is allowed once.
#[derive(Default)]
struct Retries {
    for_written_inputs: bool,
    for_other_build: bool,
}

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
            Trouble::Failed(why) => format!("{why} (the URL is {})", developer.origin),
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
        let mut retries = Retries::default();
        let mut has_built = false;
        while self.await_template(index, retries.for_other_build, host, cancel)?
            == Lookup::MustBuild
        {
            has_built = true;
            if self.build_template(index, &mut retries, host, cancel)? {
                break;
            }
            self.update_fingerprint(index, host)?;
        }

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

    /// Waits until the template for the present inputs exists, or this call may build it.
    fn await_template(
        &mut self,
        index: usize,
        must_build_alone: bool,
        host: &mut Host,
        cancel: &CancelWatch,
    ) -> Result<Lookup, NotRun> {
        let mut has_waited = false;
        loop {
            let chosen = &self.in_use[index].chosen;
            let resource = chosen.resource.name.clone();
            let order = Order::FindTemplate {
                recipe: self
                    .resource_request
                    .template_digest(self.developer(index), &chosen.fingerprint),
                is_fresh: self.resource_request.renewal == Renewal::Fresh,
                must_build_alone,
            };
            let event = match self.ask(index, &order, host, cancel)? {
                Lookup::BeingBuilt => DatabaseEvent::AwaitingBuild,
                Lookup::BehindOtherBuild => DatabaseEvent::AwaitingOtherBuild,
                Lookup::OutdatedCopy => return Err(outdated_watcher(&resource).into()),
                // The inputs may have changed during the wait. A build notices that by itself.
                Lookup::Found if has_waited && self.update_fingerprint(index, host)? => continue,
                settled => return Ok(settled),
            };
            if self
                .deadline
                .is_some_and(|deadline| Instant::now() >= deadline)
            {
                return Err(NotRun::GaveUp(Box::new(WaitStatus {
                    lock: format!("the template of {resource}"),
                    ..WaitStatus::default()
                })));
            }
            if !std::mem::replace(&mut has_waited, true) {
                self.database_event(index, event);
            }
            poll::readable(&cancel.alarms(), BUILD_POLL);
            check(host, cancel)?;
        }
    }

    /// Computes the fingerprint for the inputs as they are now, and returns whether it has changed.
    pub(super) fn update_fingerprint(&mut self, index: usize, host: &Host) -> Result<bool, NotRun> {
        let present = self.present_fingerprint(index)?;
        let chosen = &mut self.in_use[index].chosen;
        let has_changed = std::mem::replace(&mut chosen.fingerprint, present) != chosen.fingerprint;
        // A nested call compares its own inputs with the fingerprint in the slot's note.
        if chosen.ownership == Ownership::Own {
            notes::begin_setup(chosen, host.held_lock, self.worktree)?;
        }
        Ok(has_changed)
    }

    /// Runs `setup` in the database that the link has created. Returns false if the build must be tried again.
    fn build_template(
        &mut self,
        index: usize,
        retries: &mut Retries,
        host: &mut Host,
        cancel: &CancelWatch,
    ) -> Result<bool, NotRun> {
        let has_setup = self.in_use[index].chosen.recipe.setup.is_some();
        if has_setup {
            self.database_event(index, DatabaseEvent::Building);
            let for_command = self.variables.clone();
            let mut values = self.in_use[index].chosen.values.clone();
            let resource = self.developer(index).resource.clone();
            values
                .allocation
                .databases
                .insert(resource, self.database(index).run.build());
            self.resource_request
                .add_database_variables(&mut self.variables, &values)?;
            self.variables.insert(WARM_VARIABLE.into(), "0".into());
            let ran = self.run(index, ScriptKind::Setup, host, cancel);
            self.variables = for_command;
            // Nothing has used the run's own copy yet, so no `after` is due.
            self.in_use[index].stage = SlotStage::Taken;

            if let Some(failure) = ran? {
                let has_seen_other_build = self.ask(index, &Order::DiscardBuild, host, cancel)?;
                if has_seen_other_build && !std::mem::replace(&mut retries.for_other_build, true) {
                    self.database_event(index, DatabaseEvent::RetryingAlone);
                    return Ok(false);
                }
                return Err(failure.end_call(self.observer));
            }
            let changes = self.input_changes(index)?;
            if let Some(written) = changes.written.filter(|_| !retries.for_written_inputs) {
                retries.for_written_inputs = true;
                self.database_event(index, DatabaseEvent::InputWritten(&written));
                return self
                    .ask::<bool>(index, &Order::DiscardBuild, host, cancel)
                    .map(|_| false);
            }
            if let Some(changed) = changes.changed {
                return Err(self.inputs_keep_changing(index, &changed));
            }
        }
        if self.ask(index, &Order::FinishBuild { has_setup }, host, cancel)? {
            return Ok(true);
        }
        let developer = self.developer(index);
        Err(NotRun::Failed(
            Cause::Script(format!(
                "the setup of {} succeeded but left its database empty, so it has probably migrated another \
                 database; does the command read {} from the environment?",
                developer.resource,
                self.resource_request.database_variables(developer)[0]
            ))
            .into(),
        ))
    }

    /// Decides whether the run's databases are kept, and says so. Returns the first kept database.
    ///
    /// A test runner gives its status before it ends, so this may be called twice. Only news is reported then.
    pub fn judge_databases(&self, outcome: UseOutcome) -> Option<String> {
        let kept: Vec<_> = (0..self.in_use.len())
            .filter_map(|index| self.judge(index, outcome))
            .collect();
        kept.into_iter().next()
    }

    fn judge(&self, index: usize, outcome: UseOutcome) -> Option<String> {
        let database = self.in_use[index]
            .database
            .as_ref()
            .filter(|database| database.has_started)?;
        let has_failed = outcome == UseOutcome::Failed;
        let earlier = database.judged.borrow().clone();
        if let Some((earlier, kept)) = &earlier
            && (*earlier == UseOutcome::Failed || !has_failed)
        {
            return kept.clone();
        }
        let verdict: Verdict = database
            .link
            .tell(&Order::Judge { has_failed })?
            .unwrap_or_else(|trouble| {
                self.observer
                    .job_event(JobEvent::PassedOver(&Error::from(trouble)));
                Verdict::default()
            });
        if let Some(name) = &verdict.kept {
            self.database_event(
                index,
                DatabaseEvent::Kept {
                    name,
                    others: verdict.also_kept,
                },
            );
        }
        if let Some(name) = verdict.strayed_to.as_ref().filter(|_| earlier.is_none()) {
            let variable = self
                .resource_request
                .database_variables(self.developer(index))[0];
            self.database_event(index, DatabaseEvent::Strayed { name, variable });
        }
        database
            .judged
            .replace(Some((outcome, verdict.kept.clone())));
        verdict.kept
    }

    /// Has each link drop its run's databases, unless they are kept. A later run drops any that remain.
    pub(super) fn finish_databases(&self) {
        for database in self.in_use.iter().filter_map(|slot| slot.database.as_ref()) {
            if let Some(Err(trouble)) = database.link.tell::<()>(&Order::Finish) {
                self.observer
                    .job_event(JobEvent::PassedOver(&Error::from(trouble)));
            }
        }
    }

    /// Collects the links' processes, once the slots have been left.
    pub fn reap_links(&self) {
        for database in self.in_use.iter().filter_map(|slot| slot.database.as_ref()) {
            database.link.reap();
        }
    }
}

/// Fails if the call must end.
fn check(host: &mut Host, cancel: &CancelWatch) -> Result<(), NotRun> {
    reason_to_stop(host.held_lock, Some(cancel)).map_or(Ok(()), Err)
}
