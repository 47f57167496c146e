//! Finds the template for a run's inputs, waits for another call that is building it, or builds it.

use std::time::{Duration, Instant};

use super::check;
use crate::error::Cause;
use crate::record::listing::WaitStatus;
use crate::resources::postgres::link::{Lookup, Order};
use crate::resources::recipe::ScriptKind;
use crate::resources::request::Renewal;
use crate::resources::slot_choice::{Ownership, outdated_watcher};
use crate::resources::slots::event::DatabaseEvent;
use crate::resources::slots::{SlotStage, Slots, notes};
use crate::resources::variables::WARM_VARIABLE;
use crate::supervise::cancel::CancelWatch;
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
    /// Returns once the template exists, and says whether this call built it.
    pub(super) fn provide_template(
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
            if !std::mem::replace(&mut has_waited, true) {
                self.database_event(index, event);
            }
            if self
                .deadline
                .is_some_and(|deadline| Instant::now() >= deadline)
            {
                return Err(NotRun::GaveUp(Box::new(WaitStatus {
                    lock: format!("the template of {resource}"),
                    ..WaitStatus::default()
                })));
            }
            poll::readable(&cancel.alarms(), BUILD_POLL);
            check(host, cancel)?;
        }
    }

    /// Computes the fingerprint for the inputs as they are now, and returns whether it has changed.
    pub fn update_fingerprint(&mut self, index: usize, host: &Host) -> Result<bool, NotRun> {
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
                .insert(resource.clone(), self.database(index).run.build());
            self.resource_request.add_database_variables(
                &mut self.variables,
                &values,
                Some(&resource),
            )?;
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
}
