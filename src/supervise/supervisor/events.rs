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

/// A process whose end no descriptor tells of is looked at this often.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A request to stop that comes from another pid namespace brings no signal with it.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(400);
/// A wrapper that is suspended must not keep the lock from others, so the keeper waits only this long for an answer.
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

/// What a keeper listens to. Each is `None` once it has ended.
#[derive(Default)]
pub struct KeeperInputs {
    /// Its end tells that the wrapper has gone.
    pub wrapper: Option<Receiver<WrapperMessage>>,
    pub orders: Option<Box<dyn Orders>>,
}

pub enum RunEvent {
    /// Not every system tells the status to others than the command's parent.
    CommandEnded(Option<Status>),
    Order(Order),
    WrapperGone,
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

    /// A limit that has just been reached begins anew, with that much time.
    pub fn put_off_time_limit(&mut self, time: Duration) {
        self.time_limit = self
            .time_limit
            .unwrap_or_else(Instant::now)
            .checked_add(time);
    }

    /// Sleeps for at most `patience` if there is no event yet. `alarm` ends the sleep too.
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

    /// The end of a named FIFO wakes no sleeper on macOS. It is seen at the next sample, within a second.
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
        // The end is looked for first and told last, because a parent may give an order and exit in one breath.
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
            // This comes first, since older kernels forget the status once the shell has collected it.
            let status = exit.as_ref().and_then(|exit| process.status(exit));
            // Its shell has been woken too, often on this core, and need not wait out the search for leftovers.
            poll::let_others_run();
            end = Some(RunEvent::CommandEnded(status));
        }
        if end.is_some() {
            self.command = CommandWatch::Ended;
        }
        end
    }

    fn collect_wrappers_messages(&mut self) {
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
                // This answer came too late to be waited for.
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
        self.collect_wrappers_messages();
        self.inputs.wrapper.is_none()
    }

    pub fn await_answer(&mut self) -> Option<bool> {
        let wrapper = self.inputs.wrapper.as_mut()?;
        if !poll::readable(&[wrapper.as_fd()], ANSWER_PATIENCE)[0] {
            return None;
        }
        match wrapper.receive()? {
            WrapperMessage::WasInterrupted(answer) => Some(answer),
            WrapperMessage::Stop => None,
        }
    }

    fn collect_orders(&mut self) {
        self.collect_wrappers_messages();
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
