//! Making a call's slots ready for its command.

use super::event::{SlotEvent, SlotObserver};
use super::leaving::AfterEnd;
use super::{SlotStage, Slots, UseOutcome, notes};
use crate::error::{Cause, Error};
use crate::record::{Fingerprint, Spoiled};
use crate::resources::fingerprint::InputChanges;
use crate::resources::readiness::NotReady;
use crate::resources::recipe::ScriptKind;
use crate::resources::request::Renewal;
use crate::resources::slot_choice::Ownership;
use crate::resources::variables::WARM_VARIABLE;
use crate::supervise::cancel::CancelWatch;
use crate::supervise::job::Host;
use crate::supervise::outcome::{NotRun, StopReason};
use crate::supervise::private_tmp;
use crate::sys::capture::{Capture, Tail};

/// A script that ran and did not succeed.
pub(super) struct Failure {
    error: Error,
    output: Tail,
}

impl Failure {
    pub(super) fn end_call(self, observer: &dyn SlotObserver) -> NotRun {
        observer.slot_event(SlotEvent::ScriptOutput(&self.output));
        NotRun::Failed(self.error)
    }
}

impl Slots<'_> {
    /// Takes every slot and makes it ready. On failure it leaves the slots again, so the caller only has to release the
    /// lock.
    pub fn prepare(&mut self, host: &mut Host, cancel: &CancelWatch) -> Result<(), NotRun> {
        let prepared = self.prepare_each(host, cancel);
        if let Err(why) = &prepared {
            let outcome = match why {
                NotRun::Failed(_) => UseOutcome::NeverRan,
                _ => UseOutcome::CutShort,
            };
            self.call_off(outcome, host);
        }
        prepared
    }

    fn prepare_each(&mut self, host: &mut Host, cancel: &CancelWatch) -> Result<(), NotRun> {
        if self.has_scripts() {
            host.held_lock.stand()?;
            if let Some(tmp) = &self.tmp {
                private_tmp::make(tmp)?;
            }
        }
        for index in (0..self.in_use.len()).rev() {
            if !self.in_use[index].chosen.makes_database() || self.connect(index, host, cancel)? {
                self.take(index, host, cancel)?;
            }
        }
        let mut has_set_up = false;
        for index in 0..self.in_use.len() {
            let slot = &self.in_use[index];
            if slot.database.is_some() {
                if has_set_up {
                    self.update_fingerprint(index, host)?;
                }
                has_set_up |= self.prepare_database(index, host, cancel)?;
                continue;
            }
            // A slot is still only chosen if its server does not answer.
            if slot.chosen.ownership == Ownership::Borrowed || slot.stage == SlotStage::Chosen {
                continue;
            }
            // The inputs may have changed while an earlier resource was being set up.
            if has_set_up && self.in_use[index].chosen.recipe.setup.is_some() {
                self.check_inputs_again(index)?;
            }
            has_set_up |= self.prepare_one(index, host, cancel)?;
        }
        Ok(())
    }

    fn take(&mut self, index: usize, host: &mut Host, cancel: &CancelWatch) -> Result<(), NotRun> {
        let chosen = &self.in_use[index].chosen;
        if chosen.ownership == Ownership::Own {
            notes::announce(chosen, host.held_lock, self.worktree, self.observer)?;
            self.run_missed_after(index, host, cancel)?;
            // Trim the log, because a server that an earlier `setup` started may still be writing to it.
            if chosen.recipe.setup.is_some()
                && let Some(log) = host
                    .held_lock
                    .folder()
                    .setup_log(&chosen.resource, chosen.slot())
            {
                Capture::of(log).trim();
            }
        }
        let slot = &mut self.in_use[index];
        if self.resource_request.renewal != Renewal::None {
            let id = host.held_lock.header().id;
            host.held_lock
                .folder()
                .begin_generation(&slot.chosen.resource, id)?;
            slot.chosen.generation = Some(id);
        }
        notes::take(&slot.chosen, host.held_lock, self.worktree)?;
        slot.stage = SlotStage::Taken;
        Ok(())
    }

    /// Runs the `after` that the slot's previous holder missed. The note keeps naming that holder until the script has
    /// finished, so the script is still due if this call is killed too.
    fn run_missed_after(
        &self,
        index: usize,
        host: &mut Host,
        cancel: &CancelWatch,
    ) -> Result<(), NotRun> {
        let chosen = &self.in_use[index].chosen;
        let Some(note) = chosen
            .state
            .note
            .as_ref()
            .filter(|note| note.unfinished > 0)
        else {
            return Ok(());
        };
        match self.run_after_for(chosen, note, host, Some(cancel))? {
            AfterEnd::Succeeded | AfterEnd::Failed => Ok(()),
            AfterEnd::Cancelled(why) => Err(why),
            AfterEnd::Unfinished => Err(NotRun::Failed(
                Cause::Script(format!(
                    "slot {} of {} cannot be used until the `after` of its last run has finished",
                    chosen.slot(),
                    chosen.resource.name
                ))
                .into(),
            )),
        }
    }

    /// Runs a slot's `setup` if the slot is not ready, and then its `before`. Returns whether `setup` ran.
    fn prepare_one(
        &mut self,
        index: usize,
        host: &mut Host,
        cancel: &CancelWatch,
    ) -> Result<bool, NotRun> {
        let chosen = &self.in_use[index].chosen;
        let has_setup = chosen.recipe.setup.is_some();
        let has_before = chosen.ownership == Ownership::Own && chosen.recipe.before.is_some();
        let mut not_ready = chosen.not_ready.filter(|_| has_setup);
        if let Some(not_ready) = not_ready {
            self.set_up(index, not_ready, host, cancel)?;
        }
        if has_before && let Some(failure) = self.run(index, ScriptKind::Before, host, cancel)? {
            if !has_setup || not_ready.is_some() {
                return Err(failure.end_call(self.observer));
            }
            // `before` failed on a slot that seemed ready, so run `setup` and try again. For example, the slot's server
            // may have been recreated.
            let reason = *not_ready.insert(NotReady::Spoiled(Spoiled::BeforeFailed));
            self.set_up(index, reason, host, cancel)?;
            self.must_run(index, ScriptKind::Before, host, cancel)?;
        }
        if self.in_use[index].stage != SlotStage::Taken {
            self.in_use[index].stage = SlotStage::Prepared;
        }
        Ok(not_ready.is_some())
    }

    /// Runs `setup`, and runs it once more if any input was written meanwhile. The first attempt may then have read
    /// a mixture of old and new files.
    fn set_up(
        &mut self,
        index: usize,
        not_ready: NotReady,
        host: &mut Host,
        cancel: &CancelWatch,
    ) -> Result<(), NotRun> {
        self.variables.insert(WARM_VARIABLE.into(), "0".into());
        let first = self.attempt_setup(index, not_ready, host, cancel)?;
        if first.written.is_some() {
            let second = self.attempt_setup(index, NotReady::WrittenDuringSetup, host, cancel)?;
            if let Some(changed) = second.changed {
                self.in_use[index].stage = SlotStage::Preparing(Spoiled::InputsChanged);
                return Err(self.inputs_keep_changing(index, &changed));
            }
        }
        Ok(notes::end_setup(
            &self.in_use[index].chosen,
            host.held_lock,
        )?)
    }

    pub(super) fn inputs_keep_changing(&self, index: usize, changed: &str) -> NotRun {
        let problem = format!(
            "{changed} changed while the setup of {} was running, and again during a second attempt; if `setup` \
             itself writes different contents there each time, take it out of `inputs`",
            self.in_use[index].chosen.resource.name
        );
        NotRun::Failed(Cause::Script(problem).into())
    }

    fn attempt_setup(
        &mut self,
        index: usize,
        not_ready: NotReady,
        host: &mut Host,
        cancel: &CancelWatch,
    ) -> Result<InputChanges, NotRun> {
        self.in_use[index].chosen.fingerprint = self.present_fingerprint(index)?;

        let chosen = &self.in_use[index].chosen;
        self.observer.slot_event(SlotEvent::SettingUp {
            resource: &chosen.resource.name,
            slot: chosen.slot(),
            not_ready,
        });
        notes::begin_setup(chosen, host.held_lock, self.worktree)?;
        self.must_run(index, ScriptKind::Setup, host, cancel)?;
        Ok(self.input_changes(index)?)
    }

    pub(super) fn input_changes(&self, index: usize) -> crate::error::Result<InputChanges> {
        let chosen = &self.in_use[index].chosen;
        self.resource_request
            .input_changes(&chosen.resource.name, &chosen.fingerprint)
    }

    fn check_inputs_again(&mut self, index: usize) -> Result<(), NotRun> {
        if self.present_fingerprint(index)? != self.in_use[index].chosen.fingerprint {
            let not_ready = &mut self.in_use[index].chosen.not_ready;
            not_ready.get_or_insert(NotReady::OtherSources);
        }
        Ok(())
    }

    /// The slot's fingerprint for the inputs as they are now.
    pub(super) fn present_fingerprint(&self, index: usize) -> crate::error::Result<Fingerprint> {
        let chosen = &self.in_use[index].chosen;
        Ok(Fingerprint {
            variables: chosen.fingerprint.variables.clone(),
            ..self.resource_request.fingerprint(&chosen.resource.name)?
        })
    }

    pub(super) fn must_run(
        &mut self,
        index: usize,
        kind: ScriptKind,
        host: &mut Host,
        cancel: &CancelWatch,
    ) -> Result<(), NotRun> {
        match self.run(index, kind, host, cancel)? {
            Some(failure) => Err(failure.end_call(self.observer)),
            None => Ok(()),
        }
    }

    /// Runs `setup` or `before`, and returns its failure if it has one. An error means that the call must end.
    pub(super) fn run(
        &mut self,
        index: usize,
        kind: ScriptKind,
        host: &mut Host,
        cancel: &CancelWatch,
    ) -> Result<Option<Failure>, NotRun> {
        self.in_use[index].stage = SlotStage::Preparing(Spoiled::Interrupted);
        let run = host.held_lock.header().id;
        let Some(script) = self.script(&self.in_use[index].chosen, kind, run) else {
            return Ok(None);
        };
        let rescue = |host: &mut Host| self.call_off(UseOutcome::CutShort, host);
        let end = script.run(host, Some(cancel), Some(&rescue))?;
        if let Some(why) = end.cancelled {
            return Err(why);
        }
        // `runlock stop` was given the id of the script itself.
        if end.ending.stopped == Some(StopReason::Requested) {
            return Err(NotRun::Stopped(StopReason::Requested));
        }
        let Some(error) = script.failure(&end.ending) else {
            return Ok(None);
        };
        self.in_use[index].stage = SlotStage::Preparing(match kind {
            ScriptKind::Setup => Spoiled::SetupFailed,
            _ => Spoiled::BeforeFailed,
        });
        match end.ending.stopped {
            Some(reason) if reason.is_limit() => {
                self.observer
                    .slot_event(SlotEvent::ScriptOutput(&end.output));
                Err(NotRun::Stopped(reason))
            }
            _ => Ok(Some(Failure {
                error,
                output: end.output,
            })),
        }
    }
}
