//! Samples a run, enforces its limits, and reports resource pressure if the run fails.

use std::time::{Duration, Instant};

use super::{CommandState, Supervisor};
use crate::record::Member;
use crate::supervise::event::JobEvent;
use crate::supervise::monitor::pressure::ResourcePressure;
use crate::supervise::outcome::StopReason;
use crate::sys::fork::Status;
use crate::sys::{Life, Signal};

impl Supervisor<'_> {
    pub(super) fn measure(&mut self) {
        let Some(monitor) = &self.monitor else { return };
        if !monitor.time_to_next_sample().is_zero() {
            return;
        }
        let was_idle = monitor.idle_since();
        let members = self.sample();
        self.stop_clock_while_suspended();
        self.show_if_tests_have_ended();
        let Some(monitor) = &mut self.monitor else {
            return;
        };
        // A run does not count as idle while one of its nested calls is waiting in the queue.
        if monitor.idle_since().is_some() && self.held_lock.has_waiting_call() {
            monitor.count_as_busy();
        }
        if monitor.idle_since() != was_idle {
            self.held_lock.show_idle(monitor.idle_since());
        }
        match monitor.passed_limit(self.job.options, &members) {
            Some(StopReason::Idle) if !self.is_awaited() => {}
            Some(reason) => self.stop(reason),
            None => {}
        }
    }

    /// Whether another call is waiting for this run. If the queue cannot be read, the answer is no, and the next sample
    /// checks again.
    fn is_awaited(&self) -> bool {
        self.held_lock.must_give_way().unwrap_or(false)
    }

    pub(super) fn sample(&mut self) -> Vec<Member> {
        let began = Instant::now();
        let members = self.membership.sample().ok();
        if let Some(monitor) = &mut self.monitor {
            monitor.sample(members.as_deref(), began.elapsed());
        }
        members.unwrap_or_default()
    }

    /// Extends the time limit while the run is suspended by Ctrl-Z, unless the run keeps another call waiting. Returns
    /// whether the limit was extended.
    pub(super) fn stop_clock_while_suspended(&mut self) -> bool {
        let since_last_look =
            std::mem::replace(&mut self.last_clock_look, Instant::now()).elapsed();
        if self.job.options.time_limit.is_none() {
            return false;
        }
        // Check the wrapper, or the parent of a hold. Ctrl-Z suspends the caller's whole job, whereas a command that
        // stops only itself does not.
        let header = self.held_lock.header();
        let job = header.parent.unwrap_or(header.process);
        let is_paused = job.life().is_ok_and(|life| life == Life::Suspended) && !self.is_awaited();
        if is_paused {
            self.events
                .extend_time_limit(since_last_look.max(Duration::from_millis(100)));
        }
        is_paused
    }

    /// Records that a test runner is still running although its tests have ended. The runner first gets one sampling
    /// interval in which to exit.
    fn show_if_tests_have_ended(&mut self) {
        if !matches!(self.command, CommandState::Running { expected: Some(_) }) {
            return;
        }
        self.samples_since_tests += 1;
        if self.samples_since_tests == 2
            && let Err(error) = self
                .held_lock
                .folder()
                .note_tests_ended(self.held_lock.header().id)
        {
            self.observer.job_event(JobEvent::PassedOver(&error));
        }
    }

    /// Reports resource pressure after a failure, unless the user interrupted the run or runlock stopped it.
    pub(super) fn report_pressure_if_failed(&mut self, status: Option<Status>) {
        let has_failed = match status {
            None | Some(Status::Exited(0 | 130 | 143)) => false,
            Some(Status::Signaled(signal)) => {
                ![Signal::INT, Signal::TERM, Signal::HUP, Signal::PIPE].contains(&signal)
            }
            Some(Status::Exited(_)) => true,
        };
        if has_failed && self.ending.stopped.is_none() && !self.ending.is_interrupted {
            self.report_pressure();
        }
    }

    /// Reports any resource pressure, at most once for each run.
    pub(super) fn report_pressure(&mut self) {
        let ran = self.started.at.elapsed();
        let Some(pressure) = self
            .monitor
            .as_mut()
            .and_then(|monitor| monitor.take_pressure(ran))
        else {
            return;
        };
        self.ending.pressure = pressure;
        if pressure != ResourcePressure::default() {
            self.observer.job_event(JobEvent::UnderPressure(&pressure));
        }
    }
}
