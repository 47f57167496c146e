//! The one place where a supervisor sleeps. Whatever wakes it becomes an event.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::supervised::Supervised;
use crate::lock::Holding;
use crate::run::outcome::StopReason;
use crate::run::signals::{self, Stages};
use crate::sys::channel::Receiver;
use crate::sys::fork::{self, Reaped, Status};
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::{ExitWatch, Process, Signal, poll};

/// A process whose end no descriptor tells of is looked at this often.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A request to stop that comes from another pid namespace brings no signal with it.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(400);

/// What the parent of a hold tells its keeper, directly or through the wrapper. The adapters write these too.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldOrder {
    /// The parent lets go, with this status.
    Release(i32),
    /// The parent keeps the lock, and expects to end with this status.
    Status(i32),
    /// The input of `runlock hold` ended without a line.
    InputClosed,
}

pub enum RunEvent {
    /// Not every system tells the status to others than the command's parent.
    CommandEnded(Option<Status>),
    Order(HoldOrder),
    /// Whoever gave the orders has gone. For a child, that is the wrapper.
    OrdersEnded,
    Stop(StopReason),
    LateSignal(Signal),
    /// This follows every waking, after the events that it brought.
    Tick,
}

/// A process that is not a child.
struct Watched {
    process: Process,
    exit: Option<ExitWatch>,
}

impl Watched {
    fn new(process: Process) -> Self {
        Self {
            process,
            exit: process.watch(),
        }
    }
}

/// How the command's end is learned.
enum CommandWatch {
    Child(Process),
    Other(Watched),
    Ended,
}

pub struct Events<'a> {
    queue: VecDeque<RunEvent>,
    signals: &'a SignalPipe,
    stages: Stages,
    orders: Option<Receiver<HoldOrder>>,
    command: CommandWatch,
    has_children: bool,
    tie: Option<Watched>,
    time_limit: Option<Instant>,
    last_stop_check: Instant,
}

impl<'a> Events<'a> {
    /// The events of a wrapper whose keeper has been killed.
    pub fn for_wrapper(signals: &'a SignalPipe, run: &Supervised) -> Self {
        let command = CommandWatch::Other(Watched::new(run.command));
        let mut events = Self::new(signals, command, run);
        events.stages = Stages::OF_WRAPPER;
        events
            .queue
            .push_back(RunEvent::Stop(StopReason::KeeperKilled));
        events
    }

    pub fn for_keeper(
        signals: &'a SignalPipe,
        run: &Supervised,
        is_child: bool,
        orders: Receiver<HoldOrder>,
    ) -> Self {
        let command = if is_child {
            CommandWatch::Child(run.command)
        } else {
            CommandWatch::Other(Watched::new(run.command))
        };
        Self {
            orders: Some(orders),
            ..Self::new(signals, command, run)
        }
    }

    fn new(signals: &'a SignalPipe, command: CommandWatch, run: &Supervised) -> Self {
        let Supervised {
            options, started, ..
        } = *run;
        Self {
            queue: VecDeque::new(),
            signals,
            stages: Stages::OF_KEEPER,
            orders: None,
            has_children: matches!(command, CommandWatch::Child(_)),
            command,
            tie: options.tied_to.map(Watched::new),
            time_limit: options
                .time_limit
                .and_then(|limit| started.checked_add(limit)),
            last_stop_check: started,
        }
    }

    pub fn has_children(&self) -> bool {
        self.has_children
    }

    /// Sleeps for at most `patience` if there is no event yet. `alarm` ends the sleep too.
    pub fn next(
        &mut self,
        holding: &mut Holding,
        patience: Duration,
        alarm: Option<BorrowedFd>,
    ) -> RunEvent {
        if self.queue.is_empty() {
            self.sleep(holding, patience, alarm);
            self.collect(holding);
        }
        self.queue.pop_front().unwrap_or(RunEvent::Tick)
    }

    fn sleep(&self, holding: &Holding, mut limit: Duration, alarm: Option<BorrowedFd>) {
        let mut alarms = vec![self.signals.as_fd()];
        alarms.extend(self.orders.as_ref().map(AsFd::as_fd));
        alarms.extend(holding.session.as_ref().map(|session| session.alarm()));
        alarms.extend(alarm);
        let command = match &self.command {
            CommandWatch::Other(watched) => Some(watched),
            _ => None,
        };
        for watched in command.into_iter().chain(&self.tie) {
            match &watched.exit {
                Some(exit) => alarms.push(exit.as_fd()),
                None => limit = limit.min(POLL_INTERVAL),
            }
        }
        if let Some(time_limit) = self.time_limit {
            limit = limit.min(time_limit.saturating_duration_since(Instant::now()));
        }
        poll::readable(&alarms, limit);
    }

    fn collect(&mut self, holding: &mut Holding) {
        let received = self.signals.take();
        let (stage, command) = match &self.command {
            CommandWatch::Child(process) | CommandWatch::Other(Watched { process, .. }) => {
                (self.stages.while_running, Some(*process))
            }
            CommandWatch::Ended => (self.stages.after_end, None),
        };
        if let Some(signal) = signals::respond(self.signals, &received, stage, command) {
            self.queue.push_back(RunEvent::LateSignal(signal));
        }
        // The end is looked for first and told last, because a parent may give an order and exit in one breath.
        let end = self.look_for_end();
        self.collect_orders();
        self.queue.extend(end);
        let is_woken = received
            .iter()
            .any(|received| received.signal == Signal::URG);
        self.collect_stops(holding, is_woken);
        self.queue.push_back(RunEvent::Tick);
    }

    fn look_for_end(&mut self) -> Option<RunEvent> {
        let mut end = None;
        while self.has_children {
            match (fork::reap_any(), &self.command) {
                (Reaped::Child(pid, status), CommandWatch::Child(command))
                    if command.pid == pid =>
                {
                    end = Some(RunEvent::CommandEnded(Some(status)));
                }
                (Reaped::Child(..), _) => {}
                (Reaped::AllRunning, _) => break,
                (Reaped::NoChildren, _) => self.has_children = false,
            }
        }
        if let CommandWatch::Other(Watched { process, exit }) = &self.command
            && process.has_ended()
        {
            let status = exit.as_ref().and_then(|exit| process.status(exit));
            end = Some(RunEvent::CommandEnded(status));
        }
        if end.is_some() {
            self.command = CommandWatch::Ended;
        }
        end
    }

    fn collect_orders(&mut self) {
        while let Some(orders) = self.orders.as_mut().filter(|orders| orders.has_news()) {
            match orders.receive() {
                Some(order) => self.queue.push_back(RunEvent::Order(order)),
                None => {
                    self.orders = None;
                    self.queue.push_back(RunEvent::OrdersEnded);
                }
            }
        }
    }

    fn collect_stops(&mut self, holding: &mut Holding, is_woken: bool) {
        let mut stop = |reason| self.queue.push_back(RunEvent::Stop(reason));
        if let Some(session) = &mut holding.session
            && session.is_lost()
        {
            holding.session = None;
            stop(StopReason::ServerLost);
        }
        if is_woken || self.last_stop_check.elapsed() >= STOP_CHECK_INTERVAL {
            self.last_stop_check = Instant::now();
            if holding.take_stop_request() {
                stop(StopReason::Requested);
            }
        }
        if let Some(tied) = &self.tie
            && tied.process.has_ended()
        {
            self.tie = None;
            stop(StopReason::TiedProcessEnded);
        }
        if self.time_limit.is_some_and(|at| Instant::now() >= at) {
            self.time_limit = None;
            stop(StopReason::TimeLimit);
        }
    }
}
