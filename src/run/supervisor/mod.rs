//! Sees a run through to its end, in one loop over one kind of event. That is the keeper's job, or the wrapper's
//! if the keeper has been killed.

mod escalation;
mod events;

use std::path::Path;
use std::time::{Duration, Instant};

pub use self::escalation::Escalation;
use self::events::{Events, RunEvent};
pub use self::events::{HoldOrder, Post};
use super::meter::Meter;
use super::notice::{Notice, Observer};
use super::options::{Leftovers, RunOptions};
use super::outcome::{Ending, StopReason};
use super::tree::{Descendant, ProcessTree, Reach};
use crate::lock::store::WakeFifo;
use crate::lock::{self, Cause, Holding};
use crate::sys::fork::Status;
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::{self, Process, ProcessInfo, Signal, retry};

/// Leftovers get this long to end by themselves, as a `tee` does.
const SILENT_MOMENT: Duration = Duration::from_secs(2);
/// Without the server, another machine may have the lock already.
const GRACE_WITHOUT_SERVER: Duration = Duration::from_secs(1);
const QUICK_POLL: Duration = Duration::from_millis(20);
const SLOW_POLL: Duration = Duration::from_millis(500);
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

pub struct Supervised<'a> {
    pub command: Process,
    pub keeper: Process,
    pub is_hold: bool,
    pub options: &'a RunOptions,
    pub tmp: Option<&'a Path>,
    pub started: Instant,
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
    /// No call may nest any more. Those that have, and processes that cannot be killed, keep the lock.
    Closed {
        nested_call: WakeFifo,
    },
    Over,
}

/// The moments at which the supervisor's caller has something to do.
#[derive(PartialEq)]
pub enum Milestone {
    CleaningUp,
    Lingering,
    Over,
}

pub struct Supervisor<'a, 'o> {
    holding: Holding,
    run: Supervised<'a>,
    pub observer: &'o mut dyn Observer,
    events: Events<'a>,
    tree: ProcessTree,
    meter: Meter,
    phase: Phase,
    milestone: Option<Milestone>,
    ending: Ending,
    is_command_over: bool,
    is_closed: bool,
    is_lingering: bool,
    may_give_back: bool,
    unkillable: Vec<Process>,
    next_refresh: Instant,
}

impl<'a, 'o> Supervisor<'a, 'o> {
    pub fn new(
        holding: Holding,
        run: Supervised<'a>,
        post: Post,
        signals: &'a SignalPipe,
        observer: &'o mut dyn Observer,
    ) -> Self {
        let adopts_orphans = matches!(
            post,
            Post::Keeper {
                adopts_orphans: true,
                ..
            }
        );
        // Tidying is done now, when nobody is waiting for this process.
        holding.tidy();
        Self {
            tree: ProcessTree::new(
                holding.header(),
                run.command,
                run.keeper,
                adopts_orphans,
                run.options.leftovers,
            ),
            meter: Meter::new(run.is_hold.then_some(run.command)),
            events: Events::new(
                post,
                signals,
                run.command,
                run.is_hold,
                run.options,
                run.started,
            ),
            holding,
            run,
            observer,
            phase: Phase::Running,
            milestone: None,
            ending: Ending::default(),
            is_command_over: false,
            is_closed: false,
            is_lingering: false,
            may_give_back: true,
            unkillable: Vec::new(),
            next_refresh: Instant::now() + REFRESH_INTERVAL,
        }
    }

    /// Goes on to the next milestone.
    pub fn run(&mut self) -> Milestone {
        loop {
            if let Some(milestone) = self.milestone.take() {
                return milestone;
            }
            let (patience, alarm) = match &self.phase {
                Phase::Running => (self.meter.time_to_next_sample(), None),
                Phase::Settling { .. } | Phase::Signalling { .. } => (QUICK_POLL, None),
                Phase::Closed { nested_call } => (SLOW_POLL, nested_call.alarm()),
                Phase::Over => return Milestone::Over,
            };
            let event = self.events.next(&mut self.holding, patience, alarm);
            self.handle(event);
        }
    }

    fn handle(&mut self, event: RunEvent) {
        match event {
            RunEvent::CommandEnded(status) => self.command_ended(status),
            RunEvent::Order(HoldOrder::Release(code))
                if !self.is_command_over && self.ending.stopped.is_none() =>
            {
                self.sample();
                (self.is_command_over, self.ending.status) = (true, Some(Status::Exited(code)));
                self.close();
            }
            RunEvent::Order(HoldOrder::CleanUp) if self.ending.stopped.is_none() => {
                self.command_ended(None)
            }
            RunEvent::Order(_) => {}
            RunEvent::WrapperEnded => {
                self.holding.adopt();
                // A hold lasts as long as its parent, and a wrapper is meant to leave a keeper that lingers.
                if !self.run.is_hold && !self.is_closed {
                    self.stop(StopReason::WrapperKilled);
                }
            }
            RunEvent::Stop(reason) => self.stop(reason),
            RunEvent::LateSignal(signal) => _ = self.ending.late_signal.get_or_insert(signal),
            RunEvent::Tick => self.tick(),
        }
    }

    fn command_ended(&mut self, status: Option<Status>) {
        if std::mem::replace(&mut self.is_command_over, true) {
            return;
        }
        self.ending.status = status;
        if !self.events.is_childless() || self.run.tmp.is_some() {
            self.milestone = Some(Milestone::CleaningUp);
        }
        if matches!(self.phase, Phase::Running) {
            self.ending.ran_s = self.run.started.elapsed().as_secs_f64();
            self.ending.stopped = self.run.is_hold.then_some(StopReason::NotReleased);
            let reach = if matches!(status, Some(Status::Signaled(_))) {
                Reach::AfterSignal
            } else {
                Reach::AfterExit
            };
            self.phase = Phase::Settling {
                until: Instant::now() + SILENT_MOMENT.min(self.run.options.grace),
                reach,
            };
        }
    }

    fn stop(&mut self, reason: StopReason) {
        let is_server_lost = reason == StopReason::ServerLost;
        self.ending.is_lock_lost |= is_server_lost;
        let grace = self.run.options.grace.min(if is_server_lost {
            GRACE_WITHOUT_SERVER
        } else {
            Duration::MAX
        });
        if let Phase::Signalling { escalation, .. } = &mut self.phase {
            return escalation.hurry(if is_server_lost { grace } else { Duration::MAX });
        }
        // A command that has ended keeps its status. One that died with its wrapper was stopped all the same.
        if !self.is_command_over || reason == StopReason::WrapperKilled {
            self.ending.stopped = Some(reason);
        } else if matches!(self.phase, Phase::Settling { .. })
            && self.living(Reach::Stop).is_empty()
        {
            return;
        }
        self.observer.notice(Notice::Stopping(reason));
        // A suspended wrapper could not return.
        let _ = self.holding.header().process.signal(Signal::CONT);
        self.sample();
        self.tree.freeze();
        // When its keeper dies, the command is sent SIGTERM by the kernel, so it is too late for SIGINT.
        let can_interrupt = reason != StopReason::KeeperKilled;
        let escalation =
            Escalation::for_stop(grace, can_interrupt, self.events.ignores_interrupts());
        self.phase = Phase::Signalling {
            escalation,
            reach: Reach::Stop,
        };
    }

    /// Looks at how things stand, and moves on to the next phase if it is time.
    fn tick(&mut self) {
        self.refresh();
        match self.phase {
            Phase::Running if self.meter.time_to_next_sample().is_zero() => self.measure(),
            Phase::Settling { until, reach } => {
                let left = self.living(reach);
                if left.is_empty() {
                    self.close();
                } else if Instant::now() >= until {
                    self.observer.notice(Notice::Leftovers(&infos(left)));
                    self.phase = Phase::Signalling {
                        escalation: Escalation::for_leftovers(self.run.options.grace),
                        reach,
                    };
                }
            }
            Phase::Signalling { reach, .. } => {
                let left = self.living(reach);
                let Phase::Signalling { escalation, .. } = &mut self.phase else {
                    return;
                };
                if left.is_empty() {
                    self.close();
                } else if !escalation.send_due(left.iter().map(|it| (it.info.process, it.relays))) {
                    self.give_up_on(infos(left));
                }
            }
            Phase::Closed { .. } => self.look_for_nested_calls(),
            Phase::Running | Phase::Over => {}
        }
    }

    fn measure(&mut self) {
        let was_idle = self.meter.idle_since();
        self.sample();
        if self.meter.idle_since() != was_idle {
            self.holding.show_idle(self.meter.idle_since());
        }
        let is_over_limit = self
            .run
            .options
            .idle_limit
            .is_some_and(|limit| self.meter.idle_for() >= limit);
        // If the queue cannot be read, nobody is known to wait, and the next sample asks again.
        if is_over_limit && self.holding.is_awaited().unwrap_or(false) {
            self.stop(StopReason::Idle);
            self.tick();
        }
    }

    fn sample(&mut self) {
        let began = Instant::now();
        let processes = self.tree.walk(false).ok();
        self.meter.sample(processes.as_deref(), began.elapsed());
    }

    /// The living processes within `reach`. Where they cannot be listed, that is said, and only the command counts.
    fn living(&mut self, reach: Reach) -> Vec<Descendant> {
        let mut found = Vec::new();
        // A walk can miss a process whose parent ends under it, so it takes two to find nobody.
        for _ in 0..2 {
            if found.is_empty() && !self.events.is_childless() {
                found = retry(|| self.tree.living(reach)).unwrap_or_else(|error| {
                    if self.tree.give_up_listing() {
                        self.observer
                            .notice(Notice::Trouble(&Cause::Unlisted(error).into()));
                    }
                    Vec::new()
                });
                found.retain(|it| it.info.process != self.run.command || !self.is_command_over);
            }
        }
        if !self.is_command_over && found.iter().all(|it| it.info.process != self.run.command) {
            found.push(Descendant::unseen(self.run.command));
        }
        found
    }

    fn give_up_on(&mut self, unkillable: Vec<ProcessInfo>) {
        self.observer.notice(Notice::Unkillable(&unkillable));
        self.unkillable = unkillable.iter().map(|it| it.process).collect();
        // Even without this line on record, the keeper that lingers keeps the lock.
        let _ = self.holding.record_stuck(self.unkillable.clone());
        self.close();
    }

    fn close(&mut self) {
        if !std::mem::replace(&mut self.is_closed, true) {
            if self.ending.ran_s == 0.0 {
                self.ending.ran_s = self.run.started.elapsed().as_secs_f64();
            }
            let was_cut_short = self.ending.stopped.is_some()
                || matches!(self.ending.status, Some(Status::Signaled(_)));
            if was_cut_short
                && self.unkillable.is_empty()
                && self.run.options.leftovers != Leftovers::All
            {
                let daemons = infos(self.living(Reach::Daemons));
                if !daemons.is_empty() {
                    self.observer.notice(Notice::Daemons(&daemons));
                }
            }
            if self.meter.idle_since().is_some() {
                self.holding.show_idle(None);
            }
            self.holding.close();
        }
        self.look_for_nested_calls();
    }

    fn look_for_nested_calls(&mut self) {
        // `break` removes the record, and with it the wait for what cannot be killed.
        let is_stuck = self.events.is_keeper()
            && self.unkillable.iter().any(|it| !it.has_ended())
            && self.holding.refresh().is_ok();
        self.phase = match self.holding.nested_call() {
            Ok(Some(nested_call)) => Phase::Closed { nested_call },
            Ok(None) if is_stuck => Phase::Closed {
                nested_call: WakeFifo::default(),
            },
            Ok(None) => Phase::Over,
            // A call may still run inside. The record stays, and counts for as long as any does.
            Err(error) => {
                self.report(&error.into());
                self.may_give_back = false;
                Phase::Over
            }
        };
        if matches!(self.phase, Phase::Closed { .. })
            && !std::mem::replace(&mut self.is_lingering, true)
        {
            self.holding.adopt();
            self.milestone = Some(Milestone::Lingering);
        }
    }

    fn refresh(&mut self) {
        if Instant::now() >= self.next_refresh {
            self.next_refresh = Instant::now() + REFRESH_INTERVAL;
            let _ = self
                .run
                .tmp
                .map(|tmp| sys::Dir::open_unless_link(tmp).and_then(|tmp| tmp.touch(".")));
            if let Err(lost) = self.holding.refresh() {
                self.report(&lost);
            }
        }
    }

    fn report(&mut self, trouble: &lock::Error) {
        report(trouble, &mut self.ending, self.observer);
    }

    pub fn ending(&self) -> Ending {
        Ending {
            usage: self.events.is_keeper().then(|| self.meter.usage()),
            ..self.ending
        }
    }

    /// Gives the lock back, once the run is over.
    pub fn finish(self) -> Ending {
        let mut ending = self.ending();
        if self.may_give_back {
            let removed = self
                .run
                .tmp
                .map(|tmp| self.holding.remove_tmp(tmp, !self.events.is_childless()));
            for trouble in removed
                .and_then(Result::err)
                .map(Into::into)
                .into_iter()
                .chain(self.holding.give_back())
            {
                report(&trouble, &mut ending, self.observer);
            }
        }
        ending
    }
}

/// The loss of the lock is told only once.
fn report(trouble: &lock::Error, ending: &mut Ending, observer: &mut dyn Observer) {
    let is_loss = matches!(trouble.cause(), Cause::Lost(_));
    if !(is_loss && ending.is_lock_lost) {
        observer.notice(Notice::Trouble(trouble));
    }
    ending.is_lock_lost |= is_loss;
}

fn infos(processes: Vec<Descendant>) -> Vec<ProcessInfo> {
    processes.into_iter().map(|process| process.info).collect()
}
