//! Leaving a call's slots: running `after`, and noting whether each slot is ready for the next run.

use std::time::{Duration, Instant};

use super::event::SlotEvent;
use super::script::Script;
use super::{SlotStage, Slots, notes};
use crate::error::Result;
use crate::record::{SlotNote, Spoiled};
use crate::resources::recipe::ScriptKind;
use crate::resources::request::Renewal;
use crate::resources::slot_choice::{ChosenSlot, Ownership};
use crate::resources::variables;
use crate::resources::variables::SLOT_VARIABLE;
use crate::supervise::cancel::CancelWatch;
use crate::supervise::event::JobEvent;
use crate::supervise::job::Host;
use crate::supervise::kind::JobKind;
use crate::supervise::outcome::{Ending, NotRun};
use crate::sys::fork::Status;

/// How the call's use of its slots has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum UseOutcome {
    NeverRan,
    Passed,
    /// The command ended by itself, with an exit code other than 0.
    Failed,
    CutShort,
}

impl UseOutcome {
    pub fn of(ending: &Ending, kind: &JobKind) -> Self {
        let is_uncertain = ending.is_interrupted || ending.is_status_assumed || ending.is_lock_lost;
        match ending.status {
            _ if ending.was_cut_short() || is_uncertain => Self::CutShort,
            // This is how a shell or npm reports a child that was killed.
            Some(Status::Exited(137)) => Self::CutShort,
            // runlock does not see the signals for a hold's parent. A script that catches one exits with these codes.
            Some(Status::Exited(129 | 130 | 143)) if kind.parent().is_some() => Self::CutShort,
            Some(Status::Exited(0)) => Self::Passed,
            Some(_) => Self::Failed,
            None => Self::CutShort,
        }
    }
}

/// How an `after` script ended.
pub(super) enum AfterEnd {
    Succeeded,
    /// It exited with an error, or reached a limit. Running it again would not help.
    Failed,
    /// It could not start, or was killed. The slot's next holder must run it again.
    Unfinished,
    /// The call was cancelled while the script ran. The slot's next holder must run it again in this case too.
    Cancelled(NotRun),
}

impl Slots<'_> {
    /// Leaves the slots of a call whose command will not start after all.
    pub fn call_off(&self, outcome: UseOutcome, host: &mut Host) {
        self.leave_each(outcome, false, host);
        self.reap_links();
        if let Some(tmp) = &self.tmp
            && let Err(error) = host.held_lock.remove_tmp(tmp, self.has_scripts())
        {
            self.observer.job_event(JobEvent::PassedOver(&error));
        }
    }

    /// Leaves the slots once the command has ended. Returns how long the scripts took.
    pub fn leave(&self, outcome: UseOutcome, host: &mut Host) -> Duration {
        let began = Instant::now();
        self.leave_each(outcome, true, host);
        if self.has_scripts() {
            began.elapsed()
        } else {
            Duration::ZERO
        }
    }

    fn leave_each(&self, outcome: UseOutcome, has_run: bool, host: &mut Host) {
        // All the slots are judged first, because an `after` could hide a change to the inputs by undoing it.
        let verdicts: Vec<Option<Spoiled>> = (0..self.in_use.len())
            .map(|index| self.why_not_ready(index, outcome, has_run))
            .collect();
        for (slot, spoiled) in self.in_use.iter().zip(verdicts).rev() {
            let chosen = &slot.chosen;
            let noted = match (slot.stage, chosen.ownership) {
                (SlotStage::Chosen, _) => Ok(()),
                (_, Ownership::Borrowed | Ownership::OfLease) => {
                    notes::give_back(chosen, host.held_lock, spoiled)
                }
                (SlotStage::Taken, Ownership::Own) if !has_run => {
                    notes::leave(chosen, host.held_lock, spoiled)
                }
                (_, Ownership::Own) => {
                    let script = self.script(chosen, ScriptKind::After, host.held_lock.header().id);
                    match run_after(script, host, None) {
                        AfterEnd::Succeeded => notes::leave(chosen, host.held_lock, spoiled),
                        AfterEnd::Failed => notes::leave(
                            chosen,
                            host.held_lock,
                            spoiled.or(Some(Spoiled::AfterFailed)),
                        ),
                        AfterEnd::Unfinished | AfterEnd::Cancelled(_) => Ok(()),
                    }
                }
            };
            // Carry on if the note cannot be written. It still says "unfinished", which only costs an extra `after` and
            // `setup`.
            if let Err(error) = noted {
                self.observer.job_event(JobEvent::PassedOver(&error));
            }
        }
        self.finish_databases();
    }

    /// Why a slot will not be ready for the next run, or `None` if this call has done nothing to spoil it.
    fn why_not_ready(&self, index: usize, outcome: UseOutcome, has_run: bool) -> Option<Spoiled> {
        let slot = &self.in_use[index];
        let chosen = &slot.chosen;
        let is_touched = has_run || slot.stage == SlotStage::Prepared;
        // With no `setup`, only a run that passes can make a slot ready.
        let is_made = chosen.recipe.setup.is_some() || chosen.not_ready.is_none();
        // Even a change that was undone counts, because the suite may have applied it in the meantime.
        let have_inputs_changed = || {
            !self
                .input_changes(index)
                .is_ok_and(|changes| changes.written.is_none())
        };
        match slot.stage {
            _ if chosen.recipe.postgres.is_some() => None,
            SlotStage::Preparing(why) => Some(why),
            _ if is_touched && outcome == UseOutcome::CutShort => Some(Spoiled::Interrupted),
            // For a borrowed slot, the outer run makes the remaining checks when it ends.
            _ if chosen.ownership == Ownership::Borrowed => None,
            _ if self.resource_request.renewal == Renewal::Exclusive => Some(Spoiled::Exclusive),
            _ if self.has_server => Some(Spoiled::OnServer),
            _ if !is_made && outcome != UseOutcome::Passed => Some(Spoiled::NotPassed),
            _ if has_run && have_inputs_changed() => Some(Spoiled::InputsChanged),
            _ => None,
        }
    }

    /// Runs the `after` of a lease that is being released. The call must be a step of that lease.
    pub fn end_lease(
        &self,
        host: &mut Host,
        cancel: &CancelWatch,
    ) -> std::result::Result<(), NotRun> {
        for slot in self.in_use.iter().rev() {
            let chosen = &slot.chosen;
            let Some(note) = &chosen.state.note else {
                continue;
            };
            if chosen.ownership != Ownership::OfLease || note.unfinished == 0 {
                continue;
            }
            match self.run_after_for(chosen, note, host, Some(cancel))? {
                AfterEnd::Succeeded | AfterEnd::Failed => {
                    notes::leave(chosen, host.held_lock, Some(Spoiled::LeaseEnded))?;
                }
                AfterEnd::Unfinished => {}
                AfterEnd::Cancelled(why) => return Err(why),
            }
        }
        Ok(())
    }

    /// Runs `after` on behalf of the call that `note` names, with that call's id, slots and ports.
    pub(super) fn run_after_for(
        &self,
        chosen: &ChosenSlot,
        note: &SlotNote,
        host: &mut Host,
        cancel: Option<&CancelWatch>,
    ) -> Result<AfterEnd> {
        let theirs = note.holders_values(&chosen.values);
        let mut script = self.script(chosen, ScriptKind::After, theirs.id);
        if let Some(script) = &mut script {
            let resource_request = &self.resource_request;
            script
                .variables
                .extend(variables::of_allocation(&theirs.allocation));
            script
                .variables
                .extend(variables::finish(&resource_request.variables(&theirs))?);
            resource_request.add_database_variables(&mut script.variables, &theirs, None)?;
            script
                .variables
                .insert(SLOT_VARIABLE.into(), chosen.slot().to_string());
        }
        Ok(run_after(script, host, cancel))
    }
}

/// Runs `after`, if there is one. A failure is reported, and does not change the call's exit code.
fn run_after(script: Option<Script>, host: &mut Host, cancel: Option<&CancelWatch>) -> AfterEnd {
    let Some(script) = script else {
        return AfterEnd::Succeeded;
    };
    let end = match script.run(host, cancel, None) {
        Ok(end) => end,
        Err(error) => {
            script.observer.job_event(JobEvent::Trouble(&error));
            return AfterEnd::Unfinished;
        }
    };
    let failure = script.failure(&end.ending);
    if let Some(why) = end
        .cancelled
        .filter(|_| failure.is_some() || cancel.is_some())
    {
        return AfterEnd::Cancelled(why);
    }
    let Some(error) = failure else {
        return AfterEnd::Succeeded;
    };
    script
        .observer
        .slot_event(SlotEvent::ScriptOutput(&end.output));
    script.observer.job_event(JobEvent::Trouble(&error));
    match (end.ending.exec_error, end.ending.stopped, end.ending.status) {
        (None, None, Some(Status::Exited(_))) => AfterEnd::Failed,
        (None, Some(reason), _) if reason.is_limit() => AfterEnd::Failed,
        _ => AfterEnd::Unfinished,
    }
}
