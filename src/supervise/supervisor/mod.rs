//! The event loop that supervises a run until it ends. The keeper runs this loop, or the wrapper does if the keeper has
//! been killed.

mod closing;
mod command;
pub mod events;
mod measuring;
mod stopping;

use std::any::Any;
use std::time::{Duration, Instant};

use self::events::{Events, KeeperInputs, RunEvent};
use super::event::{JobEvent, JobObserver};
use super::job::{Job, Started};
use super::monitor::Monitor;
use super::outcome::{Ending, StopReason};
use crate::error::Cause;
use crate::error::Error;
use crate::lock::escalation::Escalation;
use crate::lock::held_lock::HeldLock;
use crate::lock::store::wake::WakeFifo;
use crate::record::{Membership, Reach};
use crate::sys;
use crate::sys::Process;
use crate::sys::fork::Status;
use crate::sys::signal_pipe::SignalPipe;

const QUICK_POLL: Duration = Duration::from_millis(20);
const SLOW_POLL: Duration = Duration::from_millis(500);
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

/// Which process supervises.
pub enum SupervisorRole {
    KeeperOfChild {
        inputs: KeeperInputs,
        monitor: Monitor,
        adopts_orphans: bool,
    },
    KeeperOfParent {
        inputs: KeeperInputs,
        monitor: Monitor,
        tags: Box<dyn Any>,
    },
    /// The keeper has been killed.
    Wrapper,
}

/// A `SupervisorRole` without its data.
#[derive(Clone, Copy, PartialEq)]
enum RoleKind {
    Keeper,
    /// A wrapper must return to its caller, so it waits for nothing that cannot be killed.
    Wrapper,
}

enum Phase {
    Running,
    /// The command has ended, and its leftovers may still end by themselves.
    Settling {
        until: Instant,
        reach: Reach,
    },
    Signalling {
        escalation: Escalation,
        reach: Reach,
    },
    /// No new call may nest in the run. Existing nested calls and unkillable processes keep the lock held.
    Closed {
        nested_call: WakeFifo,
    },
    Over,
    /// The holders cannot be listed. The record is left in place, and holds the lock for as long as any call runs
    /// inside it.
    LeftOnRecord,
}

#[derive(Clone, Copy, PartialEq)]
enum CommandState {
    /// `expected` is the exit status that the parent of a hold has announced, if any.
    Running {
        expected: Option<Status>,
    },
    Ended,
    /// The parent of a hold has released the lock, and may still be running.
    Released,
}

/// The moments at which the supervisor's caller has something to do.
#[derive(PartialEq)]
pub enum Milestone {
    /// The parent of a hold has said how it expects to end, and waits for an answer.
    StatusTold(Status),
    CleaningUp,
    /// The lock is still held, but the wrapper can return to its caller.
    Lingering,
    Over,
}

pub struct Supervisor<'a> {
    held_lock: HeldLock,
    job: &'a Job<'a>,
    started: Started,
    pub observer: &'a dyn JobObserver,
    signals: &'a SignalPipe,
    events: Events<'a>,
    membership: Membership,
    role_kind: RoleKind,
    /// Only a keeper has a monitor.
    monitor: Option<Monitor>,
    last_clock_look: Instant,
    samples_since_tests: u32,
    /// Until this is dropped, the processes that the parent of a hold starts count as part of the run.
    tags: Option<Box<dyn Any>>,
    phase: Phase,
    command: CommandState,
    ending: Ending,
    unkillable: Vec<Process>,
    has_reported_unlisted: bool,
    has_seen_daemon: bool,
    next_refresh: Instant,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        held_lock: HeldLock,
        job: &'a Job<'a>,
        started: Started,
        role: SupervisorRole,
        signals: &'a SignalPipe,
        observer: &'a dyn JobObserver,
    ) -> Self {
        let mut membership = Membership::new(held_lock.header(), started.keeper, started.command);
        let keeper_events =
            |inputs, is_child| Events::for_keeper(signals, job, started, is_child, inputs);
        let mut monitor = None;
        let mut tags = None;
        let role_kind = match role {
            SupervisorRole::Wrapper => RoleKind::Wrapper,
            _ => RoleKind::Keeper,
        };
        let events = match role {
            SupervisorRole::KeeperOfChild {
                inputs,
                monitor: keeper_monitor,
                adopts_orphans,
            } => {
                if adopts_orphans {
                    membership.adopt_orphans();
                }
                monitor = Some(keeper_monitor);
                keeper_events(inputs, true)
            }
            SupervisorRole::KeeperOfParent {
                inputs,
                monitor: keeper_monitor,
                tags: parent_tags,
            } => {
                membership.remember_parent();
                monitor = Some(keeper_monitor);
                tags = Some(parent_tags);
                keeper_events(inputs, false)
            }
            SupervisorRole::Wrapper => Events::for_wrapper(signals, job, started),
        };
        Self {
            held_lock,
            job,
            started,
            observer,
            signals,
            events,
            membership,
            role_kind,
            monitor,
            last_clock_look: Instant::now(),
            samples_since_tests: 0,
            tags,
            phase: Phase::Running,
            command: CommandState::Running { expected: None },
            ending: Ending::default(),
            unkillable: Vec::new(),
            has_reported_unlisted: false,
            has_seen_daemon: false,
            next_refresh: Instant::now() + REFRESH_INTERVAL,
        }
    }

    pub fn held_lock(&mut self) -> &mut HeldLock {
        &mut self.held_lock
    }

    /// Handles events until the next milestone is reached.
    pub fn run(&mut self) -> Milestone {
        loop {
            let patience = match (&self.phase, &self.monitor) {
                (Phase::Over | Phase::LeftOnRecord, _) => return Milestone::Over,
                (Phase::Running, Some(monitor)) => monitor.time_to_next_sample(),
                (Phase::Closed { .. }, _) => SLOW_POLL,
                _ => QUICK_POLL,
            };
            let alarm = match &self.phase {
                Phase::Closed { nested_call } => nested_call.alarm(),
                _ => None,
            };
            let event = self.events.next(&mut self.held_lock, patience, alarm);
            if let Some(milestone) = self.handle(event) {
                return milestone;
            }
        }
    }

    pub fn run_to_end(mut self) -> Self {
        while self.run() != Milestone::Over {}
        self
    }

    /// Waits for the wrapper to say whether the run was interrupted.
    pub fn await_answer(&mut self) -> Option<bool> {
        self.events.await_answer()
    }

    /// Marks the run as interrupted, because the wrapper has received a signal or has not answered.
    pub fn note_interruption(&mut self) {
        self.ending.is_interrupted = true;
    }

    fn handle(&mut self, event: RunEvent) -> Option<Milestone> {
        match event {
            RunEvent::Tick => return self.tick(),
            RunEvent::CommandEnded(status) => return self.command_ended(status),
            RunEvent::Order(order) => return self.obey(order),
            RunEvent::WrapperGone => {
                self.held_lock.adopt();
                // Stop the job, unless the run is closed already. A wrapper exits normally when its keeper lingers.
                if self.job.kind.dies_with_wrapper() && !self.held_lock.is_closed() {
                    self.stop(StopReason::WrapperKilled);
                }
            }
            RunEvent::Stop(StopReason::TimeLimit) if self.stop_clock_while_suspended() => {}
            RunEvent::Stop(reason) => self.stop(reason),
            RunEvent::LateSignal(signal) => {
                self.ending.late_signal.get_or_insert(signal);
            }
        }
        None
    }

    fn is_command_running(&self) -> bool {
        matches!(self.command, CommandState::Running { .. })
    }

    /// Whether the run certainly has no processes left, so that there is no need to search for any.
    fn is_childless(&self) -> bool {
        self.membership.adopts_orphans() && !self.events.has_children()
    }

    /// Records how long the run took, if that is not recorded yet. The time ends with the command, and excludes the
    /// clean-up.
    fn note_duration(&mut self) {
        self.ending.ran.get_or_insert(self.started.at.elapsed());
    }

    /// Does the current phase's periodic work, and moves on to the next phase when it is time.
    fn tick(&mut self) -> Option<Milestone> {
        self.refresh();
        match self.phase {
            Phase::Running => self.measure(),
            Phase::Settling { until, reach } => return self.await_leftovers(until, reach),
            Phase::Signalling { reach, .. } => return self.signal(reach),
            Phase::Closed { .. } => return self.look_for_nested_calls(),
            Phase::Over | Phase::LeftOnRecord => {}
        }
        None
    }

    fn refresh(&mut self) {
        if Instant::now() < self.next_refresh {
            return;
        }
        self.next_refresh = Instant::now() + REFRESH_INTERVAL;
        if let Some(tmp) = self.job.tmp {
            let _ = sys::Dir::open_unless_link(tmp).and_then(|tmp| tmp.touch("."));
        }
        if let Err(lost) = self.held_lock.refresh() {
            report(&lost, &mut self.ending, self.observer);
        }
    }
}

/// Reports a problem to the observer. The loss of the lock is reported only once.
fn report(trouble: &Error, ending: &mut Ending, observer: &dyn JobObserver) {
    let is_loss = matches!(trouble.cause(), Cause::Lost(_));
    if !(is_loss && ending.is_lock_lost) {
        observer.job_event(JobEvent::Trouble(trouble));
    }
    ending.is_lock_lost |= is_loss;
}
