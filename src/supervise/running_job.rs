//! The wrapper's side of a job: starting its keeper, and taking over if that keeper is killed.
//!
//! The wrapper of a resource's script is whichever process starts it: the call's wrapper, or for `after` its keeper.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::backchannel::{KeeperExit, KeeperMessage, WrapperMessage};
use super::event::JobObserver;
use super::group_watch::GroupWatch;
use super::job::{Epilogue, Job, Started};
use super::keeper::Keeper;
use super::kind::JobKind;
use super::outcome::{Ending, StopReason};
use super::signals;
use super::signals::Stage;
use super::supervisor::events::KeeperInputs;
use super::supervisor::{Supervisor, SupervisorRole};
use crate::error::{Cause, Error, Result};
use crate::lock::held_lock::HeldLock;
use crate::sys;
use crate::sys::channel::{Receiver, Sender, channel};
use crate::sys::fork;
use crate::sys::fork::Forked;
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::{Pid, Process, Signal, poll, signal_pipe};

pub struct RunningJob {
    pub held_lock: HeldLock,
    pub started: Started,
    pub from_keeper: Receiver<KeeperMessage>,
    pub to_keeper: Sender<WrapperMessage>,
}

/// The command has not passed its gate, and never will. The caller must give the lock back.
pub struct NotStarted {
    pub error: Error,
    pub held_lock: HeldLock,
}

pub struct Finished {
    pub ending: Ending,
    /// The keeper, if it is about to exit. The caller must reap it.
    pub exiting_keeper: Option<Pid>,
}

struct Pipes {
    to_wrapper: Sender<KeeperMessage>,
    from_keeper: Receiver<KeeperMessage>,
    to_keeper: Sender<WrapperMessage>,
    inputs: KeeperInputs,
}

impl Pipes {
    fn open(job: &Job) -> sys::Result<Self> {
        let (to_wrapper, from_keeper) = channel()?;
        let (to_keeper, from_wrapper) = channel()?;
        Ok(Self {
            to_wrapper,
            from_keeper,
            to_keeper,
            inputs: KeeperInputs {
                wrapper: Some(from_wrapper),
                orders: job.kind.orders()?,
            },
        })
    }
}

impl RunningJob {
    /// Forks the keeper, and returns once the command's pid is in the record.
    pub fn start(
        held_lock: HeldLock,
        job: &Job,
        epilogue: &mut dyn Epilogue,
        signals: &SignalPipe,
        observer: &dyn JobObserver,
    ) -> std::result::Result<Self, Box<NotStarted>> {
        let forked = Pipes::open(job).and_then(|pipes| Ok((pipes, fork::split()?)));
        let (pipes, forked) = match forked {
            Ok(forked) => forked,
            Err(error) => return Err(not_started(error.into(), held_lock)),
        };
        let Pipes {
            to_wrapper,
            mut from_keeper,
            to_keeper,
            inputs,
        } = pipes;
        let Forked::Parent { child } = forked else {
            fork::live_as_child(move || {
                drop((from_keeper, to_keeper));
                Keeper {
                    job,
                    epilogue,
                    wrapper: to_wrapper,
                }
                .run(held_lock, signals, inputs, observer);
            })
        };
        drop((to_wrapper, inputs));
        match await_start(child, &mut from_keeper) {
            Ok(started) => Ok(Self {
                held_lock,
                started,
                from_keeper,
                to_keeper,
            }),
            Err(error) => {
                fork::kill_and_reap(child);
                Err(not_started(error, held_lock))
            }
        }
    }

    /// Passes signals on to the command until the job has ended. Returns the keeper's last message, if it
    /// lived to send one, and any signal that came after the command's end.
    pub fn relay_signals(
        &mut self,
        kind: &JobKind,
        signals: &SignalPipe,
    ) -> (Option<KeeperMessage>, Option<Signal>) {
        let command = self.started.command;
        let stages = kind.signal_stages();
        let mut stage = stages.while_running;
        let mut late_signal = None;
        let mut was_interrupted = false;
        let mut group = (stage == Stage::Running).then(GroupWatch::new);
        loop {
            let alarms = [self.from_keeper.as_fd(), signals.as_fd()];
            let patience = group.as_mut().map_or(Duration::MAX, GroupWatch::keep_up);
            let has_news = self.from_keeper.has_buffered() || poll::readable(&alarms, patience)[0];
            // Handle signals before messages, so that a signal which the command also received is never mistaken for
            // one that came after the command ended.
            let received = match &mut group {
                Some(group) => group.take(signals),
                None => signals.take(),
            };
            was_interrupted |= received
                .iter()
                .any(|received| signal_pipe::is_fatal(received.signal));
            let fatal = signals::respond(signals, &received, stage, Some(command));
            late_signal = late_signal.or(fatal);
            if has_news {
                match self.from_keeper.receive() {
                    Some(KeeperMessage::CommandEnded) => {
                        stage = stages.after_end;
                        group = None;
                    }
                    Some(KeeperMessage::AsksIfInterrupted) => {
                        stage = stages.after_end;
                        self.to_keeper
                            .send(&WrapperMessage::WasInterrupted(was_interrupted));
                    }
                    last => return (last, late_signal),
                }
            }
        }
    }

    /// Ends the job, given the keeper's last message. There is none if the keeper was killed.
    pub fn finish(
        self,
        last_message: Option<KeeperMessage>,
        job: &Job,
        epilogue: &mut dyn Epilogue,
        signals: &SignalPipe,
        observer: &dyn JobObserver,
    ) -> std::result::Result<Finished, Box<NotStarted>> {
        let keeper = self.started.keeper.pid;
        let (ending, exiting_keeper) = match last_message {
            Some(KeeperMessage::Done(ending, KeeperExit::Now)) => {
                self.held_lock.reap_server_link();
                (ending, Some(keeper))
            }
            Some(KeeperMessage::Done(ending, KeeperExit::Later)) => (ending, None),
            Some(KeeperMessage::Failed(why)) => {
                fork::kill_and_reap(keeper);
                return Err(not_started(Cause::Keeper(why).into(), self.held_lock));
            }
            // The keeper was killed, so this process stops the job and gives the lock back.
            _ => {
                fork::wait_for(keeper);
                let role = SupervisorRole::Wrapper;
                let supervisor =
                    Supervisor::new(self.held_lock, job, self.started, role, signals, observer);
                (supervisor.run_to_end().finish(epilogue), None)
            }
        };
        Ok(Finished {
            ending,
            exiting_keeper,
        })
    }
}

fn not_started(error: Error, held_lock: HeldLock) -> Box<NotStarted> {
    Box::new(NotStarted { error, held_lock })
}

fn await_start(keeper: Pid, messages: &mut Receiver<KeeperMessage>) -> Result<Started> {
    // Resume a keeper that is silent. A SIGSTOP for the process group can catch it just as it leaves the group, and
    // the group's SIGCONT then misses it.
    while !poll::readable(&[messages.as_fd()], Duration::from_secs(1))[0] {
        let _ = Process::identify(keeper).and_then(|keeper| keeper.signal(Signal::CONT));
    }
    match messages.receive() {
        Some(KeeperMessage::Started { keeper, command }) => Ok(Started {
            keeper,
            command,
            at: Instant::now(),
        }),
        Some(KeeperMessage::Failed(why)) => Err(Cause::Keeper(why).into()),
        _ => Err(Cause::Keeper(StopReason::KeeperKilled.to_string()).into()),
    }
}
