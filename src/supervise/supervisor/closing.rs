//! The end of a run: waiting for the calls inside it, and giving the lock back.

use super::{Milestone, Phase, RoleKind, Supervisor, report};
use crate::lock::store::wake::WakeFifo;
use crate::supervise::event::JobEvent;
use crate::supervise::job::{Epilogue, Host};
use crate::supervise::monitor::Monitor;
use crate::supervise::outcome::Ending;

impl Supervisor<'_> {
    pub(super) fn close(&mut self) -> Option<Milestone> {
        self.note_duration();
        if !self.held_lock.is_closed() {
            self.report_daemons();
            self.admit_no_more();
        }
        if self
            .monitor
            .as_ref()
            .is_some_and(|monitor| monitor.has_been_idle())
        {
            self.held_lock.show_idle(None);
        }
        // Remove the stored schedule of stop signals. A nested run may have one even if it was never stopped itself,
        // because an outer run can store one for it.
        if matches!(self.phase, Phase::Signalling { .. })
            || self.held_lock.header().inside.is_some()
        {
            self.held_lock.forget_stop_schedule();
        }
        self.look_for_nested_calls()
    }

    pub(super) fn admit_no_more(&mut self) {
        if let Err(error) = self.held_lock.close() {
            self.observer.job_event(JobEvent::PassedOver(&error));
        }
    }

    pub(super) fn look_for_nested_calls(&mut self) -> Option<Milestone> {
        // Keep waiting for unkillable processes only while the record exists. `runlock break` removes the record, which
        // ends the wait.
        let is_stuck = self.role_kind == RoleKind::Keeper
            && self.unkillable.iter().any(|process| !process.has_ended())
            && self.held_lock.refresh().is_ok();
        match self.held_lock.nested_call() {
            Ok(Some(call)) => {
                self.phase = Phase::Closed {
                    nested_call: call.fifo,
                };
                // Wait for a nested hold that is already exiting, rather than detaching.
                return (!call.is_ending).then_some(Milestone::Lingering);
            }
            Ok(None) if is_stuck => {
                self.phase = Phase::Closed {
                    nested_call: WakeFifo::default(),
                };
                return Some(Milestone::Lingering);
            }
            Ok(None) => self.phase = Phase::Over,
            Err(error) => {
                report(&error.into(), &mut self.ending, self.observer);
                self.phase = Phase::LeftOnRecord;
            }
        }
        None
    }

    pub fn ending(&self) -> Ending {
        Ending {
            usage: self.monitor.as_ref().map(Monitor::usage),
            ..self.ending
        }
    }

    /// Runs the epilogue and gives the lock back, once the job is over.
    pub fn finish(mut self, epilogue: &mut dyn Epilogue) -> Ending {
        let ending = self.run_epilogue(epilogue);
        self.release(ending)
    }

    /// Whether a nested call may still be using the slots. If so, the epilogue is skipped and the slots stay marked as
    /// unfinished.
    fn is_left_on_record(&self) -> bool {
        matches!(self.phase, Phase::LeftOnRecord)
    }

    pub fn run_epilogue(&mut self, epilogue: &mut dyn Epilogue) -> Ending {
        let mut ending = self.ending();
        if !self.is_left_on_record() {
            // Check this only for a script, because no other epilogue needs the answer and the check costs a system
            // call.
            let is_wrapper_gone = self.job.kind.is_script()
                && self.role_kind == RoleKind::Keeper
                && self.events.is_wrapper_gone();
            let mut host = Host {
                held_lock: &mut self.held_lock,
                signals: self.signals,
            };
            epilogue.before_release(&mut ending, is_wrapper_gone, &mut host);
        }
        ending
    }

    /// Removes the private `TMPDIR`, and gives the lock back.
    pub fn release(self, mut ending: Ending) -> Ending {
        if self.is_left_on_record() {
            return ending;
        }
        let may_have_daemons = self.job.has_scripts || !self.is_childless();
        if let Some(tmp) = self.job.tmp
            && let Err(error) = self.held_lock.remove_tmp(tmp, may_have_daemons)
        {
            report(&error.into(), &mut ending, self.observer);
        }
        for trouble in self.held_lock.give_back() {
            report(&trouble, &mut ending, self.observer);
        }
        ending
    }
}
