//! What the supervisor does when the command ends, or when the parent of a hold gives an order.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::{CommandState, Milestone, Phase, Supervisor};
use crate::record::Reach;
use crate::supervise::outcome::StopReason;
use crate::supervise::parent::Order;
use crate::sys::fork::Status;
use crate::sys::poll;

impl Supervisor<'_> {
    pub(super) fn obey(&mut self, order: Order) -> Option<Milestone> {
        if !self.is_command_running() {
            return None;
        }
        match order {
            Order::Release(code) => return self.let_go(Status::Exited(code)),
            Order::End(code) => return self.command_ended(Some(Status::Exited(code))),
            Order::Status(code) => {
                let expected = Some(Status::Exited(code));
                self.command = CommandState::Running { expected };
                self.report_pressure_if_failed(expected);
                return Some(Milestone::StatusTold(Status::Exited(code)));
            }
            Order::Interrupted => self.ending.is_interrupted = true,
            // An adapter closes its pipe once it has sent its status, and keeps the lock. A plain hold ends when its
            // input does.
            Order::EndOfInput if self.job.kind.is_detached() => {}
            Order::EndOfInput => self.give_up_on_parent(),
        }
        None
    }

    /// Ends the run without ending the parent's children. If a stop is already in progress, it continues, but the
    /// parent does not have to wait for it.
    fn let_go(&mut self, status: Status) -> Option<Milestone> {
        self.command = CommandState::Released;
        self.ending.status = Some(status);
        self.report_pressure_if_failed(Some(status));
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
        self.admit_no_more();
        Some(Milestone::Lingering)
    }

    pub(super) fn command_ended(&mut self, status: Option<Status>) -> Option<Milestone> {
        let CommandState::Running { expected } = self.command else {
            return None;
        };
        // If a resource's script succeeds, leave its background processes running, such as a server that `setup`
        // started.
        if self.job.kind.is_script()
            && status == Some(Status::Exited(0))
            && matches!(self.phase, Phase::Running)
        {
            return self.let_go(Status::Exited(0));
        }
        self.command = CommandState::Ended;
        self.ending.status = status.or(expected);
        self.report_pressure_if_failed(self.ending.status);
        if matches!(self.phase, Phase::Running) {
            if self.ending.status.is_none() {
                self.job.kind.end_without_status(&mut self.ending);
            }
            if self.ending.was_cut_short() {
                self.settle(Reach::AfterSignal);
            } else {
                self.settle(Reach::AfterExit);
            }
        }
        let may_take_a_while = !self.is_childless() || self.job.tmp.is_some();
        may_take_a_while.then_some(Milestone::CleaningUp)
    }

    /// Handles a plain hold whose input has ended without an order. If the parent has died, its exit is handled in the
    /// usual way. Otherwise the run ends with no status.
    fn give_up_on_parent(&mut self) {
        // Wait briefly, because a dying process closes its file descriptors a moment before it can be seen to have
        // ended.
        const DYING_MOMENT: Duration = Duration::from_millis(250);
        if let Some(exit) = self.started.command.watch() {
            poll::becomes_readable(exit.as_fd(), DYING_MOMENT);
        }
        if self.started.command.has_ended() || !matches!(self.phase, Phase::Running) {
            return;
        }
        self.command = CommandState::Ended;
        self.ending.stopped = Some(StopReason::NoStatus);
        self.settle(Reach::AfterClosedInput);
    }

    fn settle(&mut self, reach: Reach) {
        self.note_duration();
        let until = Instant::now() + self.job.options.stop_rules.silent_moment();
        self.phase = Phase::Settling { until, reach };
    }
}
