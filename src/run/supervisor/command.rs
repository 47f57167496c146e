//! What the supervisor does when the command ends, or when the parent of a hold gives an order.

use std::time::{Duration, Instant};

use super::{CommandState, HoldOrder, Milestone, Phase, Supervisor};
use crate::record::Reach;
use crate::run::outcome::StopReason;
use crate::sys::fork::Status;

/// A parent that dies closes its descriptors a moment before it can be seen to have ended.
const DYING_MOMENT: Duration = Duration::from_millis(250);

impl Supervisor<'_, '_> {
    pub(super) fn obey(&mut self, order: HoldOrder) -> Option<Milestone> {
        if !self.is_command_running() {
            return None;
        }
        match order {
            HoldOrder::Release(code) => return self.let_go(Status::Exited(code)),
            HoldOrder::Status(code) => {
                self.command = CommandState::Running {
                    expected: Some(Status::Exited(code)),
                }
            }
            HoldOrder::InputClosed if matches!(self.phase, Phase::Running) => {
                self.phase = Phase::AwaitingParent {
                    until: Instant::now() + DYING_MOMENT,
                };
            }
            HoldOrder::InputClosed => {}
        }
        None
    }

    /// The parent keeps its children. If they are being stopped, that goes on, but the parent need not wait for it.
    fn let_go(&mut self, status: Status) -> Option<Milestone> {
        self.command = CommandState::Released;
        self.ending.status = Some(status);
        self.tags = None;
        if !matches!(self.phase, Phase::Signalling { .. }) {
            self.sample();
            self.membership.drop_all();
            return self.close();
        }
        self.membership.drop_parent();
        if self.living(Reach::Stop).is_empty() {
            return self.close();
        }
        self.note_duration();
        self.holding.close();
        Some(Milestone::Lingering)
    }

    pub(super) fn command_ended(&mut self, status: Option<Status>) -> Option<Milestone> {
        let CommandState::Running { expected } = self.command else {
            return None;
        };
        self.command = CommandState::Ended;
        self.ending.status = status.or(expected);
        if matches!(self.phase, Phase::Running | Phase::AwaitingParent { .. }) {
            if self.ending.status.is_none() {
                self.run.suite.end_without_status(&mut self.ending);
            }
            if self.ending.was_cut_short() {
                self.settle(Reach::AfterSignal);
            } else {
                self.settle(Reach::AfterExit);
            }
        }
        let may_take_a_while = !self.is_childless() || self.run.tmp.is_some();
        may_take_a_while.then_some(Milestone::CleaningUp)
    }

    /// The input of a hold has ended without a line, and its parent lives on.
    pub(super) fn give_up_on_parent(&mut self) {
        self.command = CommandState::Ended;
        self.ending.stopped = Some(StopReason::NotReleased);
        self.settle(Reach::AfterClosedInput);
    }

    fn settle(&mut self, reach: Reach) {
        self.note_duration();
        let until = Instant::now() + self.run.options.ending.silent_moment();
        self.phase = Phase::Settling { until, reach };
    }
}
