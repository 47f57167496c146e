//! The end of a run: waiting for the calls inside it, and giving the lock back.

use super::{Milestone, Phase, Post, Supervisor, report};
use crate::lock::tenure::Tenure;
use crate::run::meter::Meter;
use crate::run::notice::{Notice, Observer};
use crate::run::outcome::Ending;
use crate::store::wake::WakeFifo;

impl Supervisor<'_, '_> {
    pub(super) fn close(&mut self) -> Option<Milestone> {
        self.note_duration();
        if !self.tenure.is_closed() {
            self.name_daemons();
            self.admit_no_more();
        }
        if self
            .meter
            .as_ref()
            .is_some_and(|meter| meter.has_been_idle())
        {
            self.tenure.show_idle(None);
        }
        // A run around this one may have put a schedule on record for it.
        if matches!(self.phase, Phase::Signalling { .. }) || self.tenure.header().inside.is_some() {
            self.tenure.forget_ending();
        }
        self.look_for_nested_calls()
    }

    pub(super) fn admit_no_more(&mut self) {
        if let Err(error) = self.tenure.close() {
            self.observer.notice(Notice::PassedOver(&error));
        }
    }

    pub(super) fn look_for_nested_calls(&mut self) -> Option<Milestone> {
        // `break` removes the record, and with it the wait for what cannot be killed.
        let is_stuck = self.post == Post::Keeper
            && self.unkillable.iter().any(|process| !process.has_ended())
            && self.tenure.refresh().is_ok();
        match self.tenure.nested_call() {
            Ok(Some(call)) => {
                self.phase = Phase::Closed {
                    nested_call: call.fifo,
                };
                // The hold of a pytest that has just ended is worth the moment that it takes.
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
            usage: self.meter.as_ref().map(Meter::usage),
            ..self.ending
        }
    }

    pub fn finish(self) -> Ending {
        self.finish_with(|_, _, _| {})
    }

    /// Gives the lock back, once the run is over and `last_step` is done.
    pub fn finish_with(
        mut self,
        last_step: impl FnOnce(&mut Ending, &mut Tenure, &mut dyn Observer),
    ) -> Ending {
        let mut ending = self.ending();
        if matches!(self.phase, Phase::LeftOnRecord) {
            // A call may still be using the slots, so they are left as if nobody had seen the end.
            return ending;
        }
        last_step(&mut ending, &mut self.tenure, self.observer);
        let may_have_daemons = self.run.has_chores || !self.is_childless();
        if let Some(tmp) = self.run.tmp
            && let Err(error) = self.tenure.remove_tmp(tmp, may_have_daemons)
        {
            report(&error.into(), &mut ending, self.observer);
        }
        for trouble in self.tenure.give_back() {
            report(&trouble, &mut ending, self.observer);
        }
        ending
    }
}
