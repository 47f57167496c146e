//! Sees a run through to its end, in one loop over one kind of event. That is the keeper's job, or the wrapper's
//! if the keeper has been killed.

mod events;

use std::path::Path;
use std::time::{Duration, Instant};

pub use self::events::HoldOrder;
use self::events::{Events, RunEvent};
use super::meter::Meter;
use super::notice::{Notice, Observer};
use super::options::RunOptions;
use super::outcome::{Ending, StopReason};
use super::suite::{Suite, Tags};
use crate::lock::store::WakeFifo;
use crate::lock::{self, Cause, Escalation, Holding, Prospect, Schedule};
use crate::record::{Leftovers, Member, Membership, Reach};
use crate::sys::channel::Receiver;
use crate::sys::fork::Status;
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::{self, Process, ProcessInfo, Signal, retry};

/// Without the server, another machine may have the lock already.
const GRACE_WITHOUT_SERVER: Duration = Duration::from_secs(1);
/// A parent that dies closes its descriptors a moment before it can be seen to have ended.
const DYING_MOMENT: Duration = Duration::from_millis(250);
const QUICK_POLL: Duration = Duration::from_millis(20);
const SLOW_POLL: Duration = Duration::from_millis(500);
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

pub struct Supervised<'a> {
    pub suite: &'a Suite,
    pub command: Process,
    pub keeper: Process,
    pub options: &'a RunOptions,
    pub tmp: Option<&'a Path>,
    pub started: Instant,
}

/// Which process supervises.
pub enum Overseer {
    KeeperOfChild {
        orders: Receiver<HoldOrder>,
        adopts_orphans: bool,
    },
    KeeperOfParent {
        orders: Receiver<HoldOrder>,
        tags: Tags,
    },
    /// The keeper has been killed.
    Wrapper,
}

enum Phase {
    Running,
    /// The input of a hold has ended without a line, which may be the first sign of its parent's end.
    AwaitingParent {
        until: Instant,
    },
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
    /// The holders cannot be listed. The record stays, and counts for as long as any call runs inside it.
    LeftOnRecord,
}

#[derive(Clone, Copy, PartialEq)]
enum CommandState {
    /// The parent of a hold may have told the status that it expects.
    Running {
        expected: Option<Status>,
    },
    Ended,
    /// The parent of a hold has let go, and may live on.
    Released,
}

/// The moments at which the supervisor's caller has something to do.
#[derive(PartialEq)]
pub enum Milestone {
    CleaningUp,
    /// The caller need not wait for the rest.
    Lingering,
    Over,
}

pub struct Supervisor<'a, 'o> {
    holding: Holding,
    run: Supervised<'a>,
    pub observer: &'o mut dyn Observer,
    signals: &'a SignalPipe,
    events: Events<'a>,
    membership: Membership,
    /// Only a keeper measures.
    meter: Option<Meter>,
    tags: Option<Tags>,
    phase: Phase,
    command: CommandState,
    ending: Ending,
    unkillable: Vec<Process>,
    has_said_unlisted: bool,
    next_refresh: Instant,
}

impl<'a, 'o> Supervisor<'a, 'o> {
    pub fn new(
        holding: Holding,
        run: Supervised<'a>,
        role: Overseer,
        signals: &'a SignalPipe,
        observer: &'o mut dyn Observer,
    ) -> Self {
        let mut membership = Membership::new(holding.header(), run.keeper, run.command);
        let keepers_events = |orders, is_child| {
            Events::for_keeper(
                signals,
                run.command,
                is_child,
                orders,
                run.options,
                run.started,
            )
        };
        let (events, meter, tags) = match role {
            Overseer::KeeperOfChild {
                orders,
                adopts_orphans,
            } => {
                if adopts_orphans {
                    membership.adopt_orphans();
                }
                (keepers_events(orders, true), Some(Meter::new(None)), None)
            }
            Overseer::KeeperOfParent { orders, tags } => {
                membership.remember_parent();
                (
                    keepers_events(orders, false),
                    Some(Meter::new(Some(run.command))),
                    Some(tags),
                )
            }
            Overseer::Wrapper => (
                Events::for_wrapper(signals, run.command, run.options, run.started),
                None,
                None,
            ),
        };
        Self {
            holding,
            run,
            observer,
            signals,
            events,
            membership,
            meter,
            tags,
            phase: Phase::Running,
            command: CommandState::Running { expected: None },
            ending: Ending::default(),
            unkillable: Vec::new(),
            has_said_unlisted: false,
            next_refresh: Instant::now() + REFRESH_INTERVAL,
        }
    }

    pub fn holding(&mut self) -> &mut Holding {
        &mut self.holding
    }

    /// Goes on to the next milestone.
    pub fn run(&mut self) -> Milestone {
        loop {
            let (patience, alarm) = match &self.phase {
                Phase::Running => (
                    self.meter
                        .as_ref()
                        .map_or(QUICK_POLL, Meter::time_to_next_sample),
                    None,
                ),
                Phase::AwaitingParent { .. }
                | Phase::Settling { .. }
                | Phase::Signalling { .. } => (QUICK_POLL, None),
                Phase::Closed { nested_call } => (SLOW_POLL, nested_call.alarm()),
                Phase::Over | Phase::LeftOnRecord => return Milestone::Over,
            };
            let event = self.events.next(&mut self.holding, patience, alarm);
            if let Some(milestone) = self.handle(event) {
                return milestone;
            }
        }
    }

    pub fn run_to_end(mut self) -> Ending {
        while self.run() != Milestone::Over {}
        self.finish()
    }

    fn handle(&mut self, event: RunEvent) -> Option<Milestone> {
        match event {
            RunEvent::Tick => return self.tick(),
            RunEvent::CommandEnded(status) => return self.command_ended(status),
            RunEvent::Order(order) => return self.obey(order),
            RunEvent::OrdersEnded => {
                self.holding.adopt();
                // A wrapper is meant to leave a keeper that lingers.
                if self.run.suite.dies_with_wrapper() && !self.holding.is_closed() {
                    self.stop(StopReason::WrapperKilled);
                }
            }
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

    /// Whether it is proved that the run has no process left, without any search.
    fn is_childless(&self) -> bool {
        self.membership.adopts_orphans() && !self.events.has_children()
    }

    fn obey(&mut self, order: HoldOrder) -> Option<Milestone> {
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

    fn command_ended(&mut self, status: Option<Status>) -> Option<Milestone> {
        let CommandState::Running { expected } = self.command else {
            return None;
        };
        self.command = CommandState::Ended;
        self.ending.status = status.or(expected);
        if matches!(self.phase, Phase::Running | Phase::AwaitingParent { .. }) {
            if self.ending.status.is_none() {
                self.run.suite.end_without_status(&mut self.ending);
            }
            self.settle(if self.ending.was_cut_short() {
                Reach::AfterSignal
            } else {
                Reach::AfterExit
            });
        }
        let may_take_a_while = !self.is_childless() || self.run.tmp.is_some();
        may_take_a_while.then_some(Milestone::CleaningUp)
    }

    fn settle(&mut self, reach: Reach) {
        self.note_duration();
        let until = Instant::now() + self.run.options.ending.silent_moment();
        self.phase = Phase::Settling { until, reach };
    }

    /// The run's time ends with its command, and does not count the clean-up.
    fn note_duration(&mut self) {
        self.ending.ran.get_or_insert(self.run.started.elapsed());
    }

    fn stop(&mut self, reason: StopReason) {
        let mut grace = self.run.options.ending.grace();
        if reason == StopReason::ServerLost {
            self.ending.is_lock_lost = true;
            grace = grace.min(GRACE_WITHOUT_SERVER);
        }
        if let Phase::Signalling { escalation, .. } = &mut self.phase {
            escalation.hurry(grace);
            return;
        }
        if self.command == CommandState::Released {
            self.holding.stop_nested_calls();
            return;
        }
        self.sample();
        self.membership.begin_ending();
        let members = self.living(Reach::Stop);
        // A command that has ended keeps its status. One that died with its wrapper was stopped all the same.
        if self.is_command_running() || reason == StopReason::WrapperKilled {
            self.ending.stopped = Some(reason);
        } else if matches!(self.phase, Phase::Settling { .. }) && members.is_empty() {
            return;
        }
        self.observer.notice(Notice::Stopping(reason));
        // A suspended wrapper could not return.
        let _ = self.holding.header().process.signal(Signal::CONT);
        let schedule = if reason == StopReason::KeeperKilled {
            // When its keeper dies, the command is sent SIGTERM by the kernel, so it is too late for SIGINT.
            Schedule::for_leftovers(grace)
        } else {
            Schedule::for_stop(
                grace,
                self.run.suite.ignores_interrupt(self.signals.inherited()),
            )
        };
        let escalation = self.holding.escalate(schedule, &members);
        self.phase = Phase::Signalling {
            escalation,
            reach: Reach::Stop,
        };
    }

    /// Looks at how things stand, and moves on to the next phase if it is time.
    fn tick(&mut self) -> Option<Milestone> {
        self.refresh();
        match self.phase {
            Phase::Running => self.measure(),
            Phase::AwaitingParent { until } if Instant::now() >= until => {
                self.command = CommandState::Ended;
                self.ending.stopped = Some(StopReason::NotReleased);
                self.settle(Reach::AfterClosedInput);
            }
            Phase::Settling { until, reach } => {
                let left = self.living(reach);
                if left.is_empty() {
                    return self.close();
                } else if Instant::now() >= until {
                    self.observer.notice(Notice::Leftovers(&infos(&left)));
                    let schedule = Schedule::for_leftovers(self.run.options.ending.grace());
                    let escalation = self.holding.escalate(schedule, &left);
                    self.phase = Phase::Signalling { escalation, reach };
                }
            }
            Phase::Signalling { reach, .. } => return self.signal(reach),
            Phase::Closed { .. } => return self.look_for_nested_calls(),
            Phase::AwaitingParent { .. } | Phase::Over | Phase::LeftOnRecord => {}
        }
        None
    }

    fn signal(&mut self, reach: Reach) -> Option<Milestone> {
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
        self.observer.notice(Notice::Unkillable(&infos(&left)));
        self.unkillable = left.iter().map(|member| member.info.process).collect();
        // Even without this line on record, the keeper that lingers keeps the lock.
        let _ = self.holding.record_stuck(self.unkillable.clone());
        self.close()
    }

    fn measure(&mut self) {
        let Some(meter) = self
            .meter
            .as_ref()
            .filter(|meter| meter.time_to_next_sample().is_zero())
        else {
            return;
        };
        let was_idle = meter.idle_since();
        self.sample();
        let Some(meter) = &mut self.meter else { return };
        // A run is not idle while it waits for a call of its own that is in the queue.
        if meter.idle_since().is_some() && self.holding.has_waiting_call() {
            meter.count_as_busy();
        }
        if meter.idle_since() != was_idle {
            self.holding.show_idle(meter.idle_since());
        }
        let is_over_limit = self
            .run
            .options
            .idle_limit
            .is_some_and(|limit| meter.idle_for() >= limit);
        // If the queue cannot be read, nobody is known to wait, and the next sample asks again.
        if is_over_limit && self.holding.must_give_way().unwrap_or(false) {
            self.stop(StopReason::Idle);
        }
    }

    fn sample(&mut self) {
        let began = Instant::now();
        let members = self.membership.sample().ok();
        if let Some(meter) = &mut self.meter {
            meter.sample(members.as_deref(), began.elapsed());
        }
    }

    /// The living processes within `reach`. Where they cannot be listed, that is said, and only the command counts.
    fn living(&mut self, reach: Reach) -> Vec<Member> {
        let mut found = self.walk(reach);
        // A walk can miss a process whose parent ends under it, so it takes two to find nobody.
        if found.is_empty() {
            found = self.walk(reach);
        }
        let command = self.run.command;
        if self.is_command_running() && found.iter().all(|member| member.info.process != command) {
            found.push(Member::unseen(command));
        }
        found
    }

    fn walk(&mut self, reach: Reach) -> Vec<Member> {
        if self.is_childless() {
            return Vec::new();
        }
        let mut found = retry(|| self.membership.living(reach)).unwrap_or_else(|error| {
            if !self.has_said_unlisted {
                self.has_said_unlisted = true;
                self.observer
                    .notice(Notice::Trouble(&Cause::Unlisted(error).into()));
            }
            Vec::new()
        });
        if !self.is_command_running() {
            found.retain(|member| member.info.process != self.run.command);
        }
        found
    }

    fn close(&mut self) -> Option<Milestone> {
        self.note_duration();
        if !self.holding.is_closed() {
            self.name_daemons();
            self.holding.close();
        }
        if self
            .meter
            .as_ref()
            .is_some_and(|meter| meter.has_been_idle())
        {
            self.holding.show_idle(None);
        }
        // A run around this one may have put a schedule on record for it.
        if matches!(self.phase, Phase::Signalling { .. }) || self.holding.header().inside.is_some()
        {
            self.holding.forget_ending();
        }
        self.look_for_nested_calls()
    }

    fn name_daemons(&mut self) {
        let spares_daemons = self.run.options.ending.leftovers != Leftovers::All;
        if self.ending.was_cut_short() && self.unkillable.is_empty() && spares_daemons {
            let daemons = infos(&self.living(Reach::Daemons));
            if !daemons.is_empty() {
                self.observer.notice(Notice::Daemons(&daemons));
            }
        }
    }

    fn look_for_nested_calls(&mut self) -> Option<Milestone> {
        // `break` removes the record, and with it the wait for what cannot be killed.
        let is_keeper = self.meter.is_some();
        let is_stuck = is_keeper
            && self.unkillable.iter().any(|process| !process.has_ended())
            && self.holding.refresh().is_ok();
        match self.holding.nested_call() {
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

    fn refresh(&mut self) {
        if Instant::now() < self.next_refresh {
            return;
        }
        self.next_refresh = Instant::now() + REFRESH_INTERVAL;
        if let Some(tmp) = self.run.tmp {
            let _ = sys::Dir::open_unless_link(tmp).and_then(|tmp| tmp.touch("."));
        }
        if let Err(lost) = self.holding.refresh() {
            report(&lost, &mut self.ending, self.observer);
        }
    }

    pub fn ending(&self) -> Ending {
        Ending {
            usage: self.meter.as_ref().map(Meter::usage),
            ..self.ending
        }
    }

    /// Gives the lock back, once the run is over.
    pub fn finish(self) -> Ending {
        let mut ending = self.ending();
        if matches!(self.phase, Phase::LeftOnRecord) {
            return ending;
        }
        if let Some(tmp) = self.run.tmp
            && let Err(error) = self.holding.remove_tmp(tmp, !self.is_childless())
        {
            report(&error.into(), &mut ending, self.observer);
        }
        for trouble in self.holding.give_back() {
            report(&trouble, &mut ending, self.observer);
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

fn infos(members: &[Member]) -> Vec<ProcessInfo> {
    members.iter().map(|member| member.info.clone()).collect()
}
