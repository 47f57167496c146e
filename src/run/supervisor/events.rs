//! The one place where a supervisor sleeps. Whatever wakes it becomes an event.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::lock::Holding;
use crate::run::options::RunOptions;
use crate::run::outcome::StopReason;
use crate::run::signals::{self, Stage};
use crate::sys::channel::Receiver;
use crate::sys::fork::{self, Reaped, Status};
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::{ExitWatch, Process, Signal, poll};

/// This is for a process whose end no descriptor tells of.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A request to stop that comes from another pid namespace brings no signal with it.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(400);

/// Which process supervises.
pub enum Post {
    Keeper {
        orders: Receiver<HoldOrder>,
        adopts_orphans: bool,
    },
    /// The keeper has been killed.
    Wrapper,
}

/// What the wrapper of a `hold` has read from its input.
#[derive(Serialize, Deserialize)]
pub enum HoldOrder {
    /// A line came, with this status.
    Release(i32),
    /// The input ended without a line.
    CleanUp,
}

pub enum RunEvent {
    /// Only the command's parent learns its status.
    CommandEnded(Option<Status>),
    Order(HoldOrder),
    WrapperEnded,
    Stop(StopReason),
    LateSignal(Signal),
    /// This follows every waking, after the events that it brought.
    Tick,
}

/// A process that is not a child, until it has ended.
struct Watched(Process, Option<ExitWatch>);

impl Watched {
    fn new(process: Process) -> Self {
        Self(process, process.watch())
    }
}

pub struct Events<'a> {
    queue: VecDeque<RunEvent>,
    signals: &'a SignalPipe,
    is_keeper: bool,
    adopts_orphans: bool,
    orders: Option<Receiver<HoldOrder>>,
    /// The command, until it has ended.
    command: Option<Process>,
    /// The command again, unless it is this process's child.
    watched_command: Option<Watched>,
    has_children: bool,
    tie: Option<Watched>,
    time_limit: Option<Instant>,
    last_stop_check: Instant,
}

impl<'a> Events<'a> {
    pub fn new(
        post: Post,
        signals: &'a SignalPipe,
        command: Process,
        is_hold: bool,
        options: &RunOptions,
        started: Instant,
    ) -> Self {
        let (orders, adopts_orphans) = match post {
            Post::Keeper {
                orders,
                adopts_orphans,
            } => (Some(orders), adopts_orphans),
            Post::Wrapper => (None, false),
        };
        let is_keeper = orders.is_some();
        Self {
            queue: (!is_keeper)
                .then_some(RunEvent::Stop(StopReason::KeeperKilled))
                .into_iter()
                .collect(),
            signals,
            is_keeper,
            adopts_orphans,
            orders,
            command: Some(command),
            watched_command: (is_hold || !is_keeper).then(|| Watched::new(command)),
            has_children: is_keeper && !is_hold,
            tie: options.tied_to.map(Watched::new),
            time_limit: options
                .time_limit
                .and_then(|limit| started.checked_add(limit)),
            last_stop_check: started,
        }
    }

    pub fn is_keeper(&self) -> bool {
        self.is_keeper
    }

    /// Whether it is proved that the run has no process left, without any search.
    pub fn is_childless(&self) -> bool {
        self.adopts_orphans && !self.has_children
    }

    pub fn ignores_interrupts(&self) -> bool {
        self.signals.inherited().ignores(Signal::INT)
    }

    /// Sleeps for at most `patience` if there is no event yet. `alarm` ends the sleep too.
    pub fn next(
        &mut self,
        holding: &mut Holding,
        patience: Duration,
        alarm: Option<BorrowedFd>,
    ) -> RunEvent {
        if self.queue.is_empty() {
            let has_order = self.sleep(holding, patience, alarm);
            self.collect(holding, has_order);
        }
        self.queue.pop_front().unwrap_or(RunEvent::Tick)
    }

    /// Returns whether the wrapper has spoken or died.
    fn sleep(&self, holding: &Holding, mut limit: Duration, alarm: Option<BorrowedFd>) -> bool {
        let mut alarms: Vec<BorrowedFd> = self
            .orders
            .iter()
            .map(AsFd::as_fd)
            .chain([self.signals.as_fd()])
            .collect();
        alarms.extend(
            holding
                .session
                .as_ref()
                .map(|session| session.alarm())
                .into_iter()
                .chain(alarm),
        );
        for Watched(_, exit) in self.watched_command.iter().chain(&self.tie) {
            match exit {
                Some(exit) => alarms.push(exit.as_fd()),
                None => limit = limit.min(POLL_INTERVAL),
            }
        }
        let limit = self.time_limit.map_or(limit, |at| {
            limit.min(at.saturating_duration_since(Instant::now()))
        });
        poll::readable(&alarms, limit)[0] && self.orders.is_some()
    }

    fn collect(&mut self, holding: &mut Holding, has_order: bool) {
        let received = self.signals.take();
        let stage = match self.command {
            _ if self.is_keeper => Stage::Keeping,
            Some(_) => Stage::Running,
            None => Stage::CleaningUp,
        };
        self.queue.extend(
            signals::respond(self.signals, &received, stage, self.command)
                .map(RunEvent::LateSignal),
        );
        // An order comes first, because a parent may release and exit in one breath.
        if let Some(orders) = self.orders.as_mut().filter(|_| has_order) {
            let order = orders.receive().map(RunEvent::Order);
            self.orders.take_if(|_| order.is_none());
            self.queue
                .push_back(order.unwrap_or(RunEvent::WrapperEnded));
        }
        self.reap();
        if self
            .watched_command
            .take_if(|Watched(command, _)| command.has_ended())
            .is_some()
        {
            self.command = None;
            self.queue.push_back(RunEvent::CommandEnded(None));
        }

        let is_woken = received.iter().any(|it| it.signal == Signal::URG);
        let is_check_due = is_woken || self.last_stop_check.elapsed() >= STOP_CHECK_INTERVAL;
        if is_check_due {
            self.last_stop_check = Instant::now();
        }
        let reasons = [
            (
                holding
                    .session
                    .take_if(|session| session.is_lost())
                    .is_some(),
                StopReason::ServerLost,
            ),
            (
                is_check_due && holding.take_stop_request(),
                StopReason::Requested,
            ),
            (
                self.tie
                    .take_if(|Watched(tied, _)| tied.has_ended())
                    .is_some(),
                StopReason::TiedProcessEnded,
            ),
            (
                self.time_limit
                    .take_if(|at| Instant::now() >= *at)
                    .is_some(),
                StopReason::TimeLimit,
            ),
        ];
        self.queue.extend(
            reasons
                .into_iter()
                .filter(|(is_due, _)| *is_due)
                .map(|(_, reason)| RunEvent::Stop(reason)),
        );
        self.queue.push_back(RunEvent::Tick);
    }

    fn reap(&mut self) {
        while self.has_children {
            match fork::reap_any() {
                Reaped::Child(pid, status)
                    if self.command.take_if(|command| command.pid == pid).is_some() =>
                {
                    self.queue.push_back(RunEvent::CommandEnded(Some(status)));
                }
                Reaped::Child(..) => {}
                Reaped::AllRunning => break,
                Reaped::NoChildren => self.has_children = false,
            }
        }
    }
}
