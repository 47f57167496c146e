//! The one place where a supervisor sleeps. Whatever wakes it becomes an event.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use crate::lock::held_lock::HeldLock;
use crate::supervise::backchannel::WrapperMessage;
use crate::supervise::job::{Job, Started};
use crate::supervise::outcome::StopReason;
use crate::supervise::parent::{Order, Orders};
use crate::supervise::signals;
use crate::supervise::signals::Stages;
use crate::sys::channel::Receiver;
use crate::sys::fork::{Reaped, Status};
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::{ExitWatch, Process, Signal, fork, poll};

/// How often to check on a process if no file descriptor can report its exit.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often to check for a stop request. A request from another pid namespace comes with no signal to wake the keeper.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(400);
/// How long the keeper waits for the wrapper's answer. A suspended wrapper must not keep others waiting for the lock.
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

/// What a keeper listens to. Each is `None` once it has ended.
#[derive(Default)]
pub struct KeeperInputs {
    /// Messages from the wrapper. End of file means that the wrapper has gone.
    pub wrapper: Option<Receiver<WrapperMessage>>,
    pub orders: Option<Box<dyn Orders>>,
}

pub enum RunEvent {
    /// The status may be unknown, because some systems report it only to the command's parent.
    CommandEnded(Option<Status>),
    Order(Order),
    WrapperGone,
    Stop(StopReason),
    LateSignal(Signal),
    /// Sent each time the supervisor wakes, after any other events.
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

/// How the supervisor learns that the command has ended.
enum CommandWatch {
    Child(Process),
    Other(Watched),
    Ended,
}

pub struct Events<'a> {
    queue: VecDeque<RunEvent>,
    signals: &'a SignalPipe,
    stages: Stages,
    inputs: KeeperInputs,
    command: CommandWatch,
    has_children: bool,
    tie: Option<Watched>,
    time_limit: Option<Instant>,
    last_stop_check: Instant,
}

impl<'a> Events<'a> {
    /// The events of a wrapper whose keeper has been killed.
    pub fn for_wrapper(signals: &'a SignalPipe, job: &Job, started: Started) -> Self {
        let command = CommandWatch::Other(Watched::new(started.command));
        let mut events = Self::new(signals, command, job, started.at);
        events.stages = Stages::OF_WRAPPER;
        events
            .queue
            .push_back(RunEvent::Stop(StopReason::KeeperKilled));
        events
    }

    pub fn for_keeper(
        signals: &'a SignalPipe,
        job: &Job,
        started: Started,
        is_child: bool,
        inputs: KeeperInputs,
    ) -> Self {
        let command = if is_child {
            CommandWatch::Child(started.command)
        } else {
            CommandWatch::Other(Watched::new(started.command))
        };
        Self {
            inputs,
            ..Self::new(signals, command, job, started.at)
        }
    }

    fn new(signals: &'a SignalPipe, command: CommandWatch, job: &Job, started: Instant) -> Self {
        let options = job.options;
        Self {
            queue: VecDeque::new(),
            signals,
            stages: Stages::OF_KEEPER,
            inputs: KeeperInputs::default(),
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

    /// Extends the time limit by `time`. If the limit has just been reached, it is set to `time` from now.
    pub fn extend_time_limit(&mut self, time: Duration) {
        self.time_limit = self
            .time_limit
            .unwrap_or_else(Instant::now)
            .checked_add(time);
    }

    /// Returns the next event. If there is none yet, it sleeps for at most `patience`, or until `alarm` is readable.
    pub fn next(
        &mut self,
        held_lock: &mut HeldLock,
        patience: Duration,
        alarm: Option<BorrowedFd>,
    ) -> RunEvent {
        if self.queue.is_empty() {
            self.sleep(held_lock, patience, alarm);
            self.collect(held_lock);
        }
        self.queue.pop_front().unwrap_or(RunEvent::Tick)
    }

    /// Sleeps until something may have happened. On macOS, end of file on a named FIFO does not wake a sleeper, so it
    /// is noticed only at the next sample, within a second.
    fn sleep(&self, held_lock: &HeldLock, mut limit: Duration, alarm: Option<BorrowedFd>) {
        let mut alarms = vec![self.signals.as_fd()];
        alarms.extend(self.inputs.wrapper.as_ref().map(AsFd::as_fd));
        alarms.extend(self.inputs.orders.as_ref().map(|orders| orders.as_fd()));
        alarms.extend(held_lock.session.as_ref().map(|session| session.alarm()));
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

    fn collect(&mut self, held_lock: &mut HeldLock) {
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
        // Check for the command's end before reading orders, but queue it after them. A parent may send an order and
        // exit immediately, and that order must be handled first.
        let end = self.look_for_end();
        self.collect_orders();
        self.queue.extend(end);
        let is_woken = received
            .iter()
            .any(|received| received.signal == Signal::URG);
        self.collect_stops(held_lock, is_woken);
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
            // Read the status first, because older kernels forget it once the shell has reaped the process.
            let status = exit.as_ref().and_then(|exit| process.status(exit));
            // Yield the processor. The parent's shell has been woken too, often on this core, and should not have to
            // wait for the search for leftovers.
            poll::let_others_run();
            end = Some(RunEvent::CommandEnded(status));
        }
        if end.is_some() {
            self.command = CommandWatch::Ended;
        }
        end
    }

    fn collect_wrapper_messages(&mut self) {
        while let Some(wrapper) = self
            .inputs
            .wrapper
            .as_mut()
            .filter(|wrapper| wrapper.has_news())
        {
            match wrapper.receive() {
                Some(WrapperMessage::Stop) => {
                    self.queue.push_back(RunEvent::Stop(StopReason::Requested))
                }
                // Ignore an answer that arrived after the keeper had stopped waiting for it.
                Some(WrapperMessage::WasInterrupted(_)) => {}
                None => {
                    self.inputs.wrapper = None;
                    self.queue.push_back(RunEvent::WrapperGone);
                }
            }
        }
    }

    /// Whether the wrapper has closed its pipe, as of this moment.
    pub fn is_wrapper_gone(&mut self) -> bool {
        self.collect_wrapper_messages();
        self.inputs.wrapper.is_none()
    }

    pub fn await_answer(&mut self) -> Option<bool> {
        let wrapper = self.inputs.wrapper.as_mut()?;
        if !poll::becomes_readable(wrapper.as_fd(), ANSWER_PATIENCE) {
            return None;
        }
        match wrapper.receive()? {
            WrapperMessage::WasInterrupted(answer) => Some(answer),
            WrapperMessage::Stop => None,
        }
    }

    fn collect_orders(&mut self) {
        self.collect_wrapper_messages();
        while let Some(order) = self
            .inputs
            .orders
            .as_mut()
            .and_then(|orders| orders.next_order())
        {
            if matches!(order, Order::Release(_) | Order::End(_) | Order::EndOfInput) {
                self.inputs.orders = None;
            }
            self.queue.push_back(RunEvent::Order(order));
        }
    }

    fn collect_stops(&mut self, held_lock: &mut HeldLock, is_woken: bool) {
        let mut stop = |reason| self.queue.push_back(RunEvent::Stop(reason));
        if let Some(session) = &mut held_lock.session
            && session.is_lost()
        {
            held_lock.session = None;
            stop(StopReason::ServerLost);
        }
        if is_woken || self.last_stop_check.elapsed() >= STOP_CHECK_INTERVAL {
            self.last_stop_check = Instant::now();
            if held_lock.take_stop_request() {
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
