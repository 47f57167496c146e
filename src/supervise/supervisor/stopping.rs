//! Ending a run's processes: in a stop, or when they outlive the command.

use std::time::{Duration, Instant};

use super::{CommandState, Milestone, Phase, Supervisor};
use crate::error::Cause;
use crate::lock::escalation::{Prospect, Schedule};
use crate::record::{Leftovers, Member, Reach};
use crate::supervise::event::JobEvent;
use crate::supervise::outcome::StopReason;
use crate::sys::port;
use crate::sys::port::PortState;
use crate::sys::{ProcessInfo, Signal, retry};

/// The longest grace period after the server is lost. It is short because another machine may already have the lock.
const GRACE_WITHOUT_SERVER: Duration = Duration::from_secs(1);

impl Supervisor<'_> {
    pub(super) fn stop(&mut self, reason: StopReason) {
        let mut grace = self.job.options.stop_rules.grace();
        if reason == StopReason::ServerLost {
            self.ending.is_lock_lost = true;
            grace = grace.min(GRACE_WITHOUT_SERVER);
        }
        if let Phase::Signalling { escalation, .. } = &mut self.phase {
            escalation.hurry(grace);
            return;
        }
        if self.command == CommandState::Released {
            // Stopping a script's nested calls counts as stopping the script, because they are part of its work.
            if self.job.kind.is_script() {
                self.ending.stopped = Some(reason);
            }
            self.held_lock.stop_nested_calls();
            return;
        }
        self.sample();
        self.membership.begin_ending();
        let members = self.living(Reach::Stop);
        // A command that has already ended keeps its own status, unless it died together with its wrapper.
        if self.is_command_running() || reason == StopReason::WrapperKilled {
            self.ending.stopped = Some(reason);
        } else if matches!(self.phase, Phase::Settling { .. }) && members.is_empty() {
            return;
        }
        self.observer.job_event(JobEvent::Stopping(reason));
        if self.ending.stopped == Some(StopReason::TimeLimit) {
            self.report_pressure();
        }
        // Resume the wrapper, which could not return to its caller while suspended.
        let _ = self.held_lock.header().process.signal(Signal::CONT);
        let schedule = if reason == StopReason::KeeperKilled {
            // When its keeper dies, the command is sent SIGTERM by the kernel, so it is too late for SIGINT.
            Schedule::for_leftovers(grace)
        } else {
            let is_interrupt_ignored = self.job.kind.ignores_interrupt(self.signals.inherited());
            Schedule::for_stop(grace, is_interrupt_ignored)
        };
        let escalation = self.held_lock.escalate(schedule, &members);
        self.phase = Phase::Signalling {
            escalation,
            reach: Reach::Stop,
        };
    }

    /// Waits until `until` for leftover processes to end by themselves, and then starts to signal them.
    pub(super) fn await_leftovers(&mut self, until: Instant, reach: Reach) -> Option<Milestone> {
        let left = self.living(reach);
        if left.is_empty() {
            let must_wait = Instant::now() < until && self.has_daemon_on_borrowed_port();
            return if must_wait { None } else { self.close() };
        }
        if Instant::now() >= until {
            self.observer.job_event(JobEvent::Leftovers(&infos(&left)));
            let schedule = Schedule::for_leftovers(self.job.options.stop_rules.grace());
            let escalation = self.held_lock.escalate(schedule, &left);
            self.phase = Phase::Signalling { escalation, reach };
        }
        None
    }

    /// Whether a nested call may have left a daemon on a port that the next call in the same run will get. A test
    /// script often sends its server SIGTERM and exits without waiting, so the daemon gets a moment to shut down.
    fn has_daemon_on_borrowed_port(&mut self) -> bool {
        let header = self.held_lock.header();
        let ports: Vec<u16> = header.allocation.ports.values().copied().collect();
        let is_bound = |port| port::state(port).is_ok_and(|state| state == PortState::Unavailable);
        if header.terms.outer.is_empty() || ports.is_empty() {
            return false;
        }
        // A process that is exiting no longer counts as living, but keeps its sockets until the very end. So a child
        // that has not been reaped counts too, and once a daemon has been seen, only the port decides.
        let has_child = self.membership.adopts_orphans() && self.events.has_children();
        // A daemon that was last seen with its parent alive is within `Stop`, and any other is within `Daemons`.
        self.has_seen_daemon = self.has_seen_daemon
            || has_child
            || [Reach::Stop, Reach::Daemons]
                .into_iter()
                .any(|reach| !self.living(reach).is_empty());
        self.has_seen_daemon && ports.into_iter().any(is_bound)
    }

    pub(super) fn signal(&mut self, reach: Reach) -> Option<Milestone> {
        let left = self.living(reach);
        if left.is_empty() {
            return self.close();
        }
        let Phase::Signalling { escalation, .. } = &mut self.phase else {
            return None;
        };
        if escalation.send_due(&left) == Prospect::MayStillEnd {
            return None;
        }
        self.observer.job_event(JobEvent::Unkillable(&infos(&left)));
        self.unkillable = left.iter().map(|member| member.info.process).collect();
        // Carry on if this cannot be recorded, because the lingering keeper holds the lock anyway.
        if let Err(error) = self.held_lock.record_stuck(self.unkillable.clone()) {
            self.observer.job_event(JobEvent::PassedOver(&error));
        }
        self.close()
    }

    pub(super) fn report_daemons(&mut self) {
        let spares_daemons = self.job.options.stop_rules.leftovers != Leftovers::All;
        if self.ending.was_cut_short() && self.unkillable.is_empty() && spares_daemons {
            let daemons = infos(&self.living(Reach::Daemons));
            if !daemons.is_empty() {
                self.observer.job_event(JobEvent::Daemons(&daemons));
            }
        }
    }

    /// Returns the run's living processes within `reach`. If they cannot be listed, it reports that once and counts
    /// only the command.
    pub(super) fn living(&mut self, reach: Reach) -> Vec<Member> {
        let mut found = self.walk(reach);
        // Confirm an empty result with a second walk, because a walk can miss a process whose parent exits during it.
        if found.is_empty() {
            found = self.walk(reach);
        }
        let command = self.started.command;
        if self.is_command_running() && found.iter().all(|member| member.info.process != command) {
            found.push(Member::unseen(command));
        }
        found
    }

    fn walk(&mut self, reach: Reach) -> Vec<Member> {
        if self.is_childless() {
            return Vec::new();
        }
        let mut found = match retry(|| self.membership.living(reach)) {
            Ok(found) => found,
            Err(_) if self.has_reported_unlisted => return Vec::new(),
            Err(error) => {
                self.has_reported_unlisted = true;
                self.observer
                    .job_event(JobEvent::Trouble(&Cause::Unlisted(error).into()));
                return Vec::new();
            }
        };
        if !self.is_command_running() {
            found.retain(|member| member.info.process != self.started.command);
        }
        found
    }
}

fn infos(members: &[Member]) -> Vec<ProcessInfo> {
    members.iter().map(|member| member.info.clone()).collect()
}
