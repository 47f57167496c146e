//! The wrapper: starts the keeper, opens the gate, and passes signals on.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::unistd::{getpgid, getpgrp, getsid};

use super::channel::{Channel, FromKeeper, NotStarted, OpenGate, TakeCharge};
use super::keeper::{self, Charge};
use super::warden::{Role, Warden};
use super::{Departure, Notice, Observer, Options, Outcome, Program};
use crate::lock::{self, Guard};
use crate::owner::Grant;
use crate::sys::signals::{self, Inbox, Received, STOP_REQUEST};
use crate::sys::{self, Errno, Fault, Pid, Process, Signal, poll, spawn};

/// A keeper that has given the lock back. Dropping this reaps it, which is left for last so that the wrapper
/// can record the run meanwhile.
#[derive(Default)]
pub struct ExitingKeeper(Option<Pid>);

impl Drop for ExitingKeeper {
    fn drop(&mut self) {
        self.0.into_iter().for_each(spawn::wait_for);
    }
}

/// Runs `program` under `guard`. `departure` is asked last thing before the start.
pub fn run(
    mut guard: Guard,
    program: &Program,
    options: &Options,
    inbox: &Inbox,
    departure: impl FnOnce() -> Option<Departure>,
    observer: &mut dyn Observer,
) -> (Outcome, ExitingKeeper) {
    let fork = || -> sys::Result<_> {
        let (channels, gates) = (Channel::pair()?, Channel::pair()?);
        // Neither child may run the wrapper's handlers.
        signals::block_all();
        Ok((channels, gates, spawn::fork().inspect_err(|_| inbox.unblock())?))
    };
    let ((channel, keepers_end), (gate, commands_end), keeper) = match fork() {
        Ok(forked) => forked,
        Err(fault) => return (Outcome::from(fault), ExitingKeeper::default()),
    };
    let Some(keeper) = keeper else {
        drop((channel, gate));
        let charge = Charge { guard, program, options, inherited: inbox.inherited(), observer };
        spawn::live_as_child(|| keeper::keep(charge, keepers_end, commands_end));
    };
    drop((keepers_end, commands_end));
    inbox.unblock();

    let mut wrapper = Wrapper { channel, gate, keeper, inbox };
    match wrapper.start(&mut guard, departure) {
        Ok(started) => {
            observer.notice(Notice::Started { command: started.command.pid, keeper });
            guard.leave_queue();
            wrapper.attend(started, guard, options, observer)
        }
        Err(outcome) => {
            wrapper.call_off();
            (outcome, ExitingKeeper::default())
        }
    }
}

struct Wrapper<'a> {
    channel: Channel,
    gate: Channel,
    keeper: Pid,
    inbox: &'a Inbox,
}

struct Started {
    keeper: Process,
    command: Process,
    tmp: Option<PathBuf>,
    at: Instant,
}

impl Wrapper<'_> {
    fn start(
        &mut self,
        guard: &mut Guard,
        departure: impl FnOnce() -> Option<Departure>,
    ) -> Result<Started, Outcome> {
        let keeper = Process::identify(self.keeper)?;
        let killed =
            || Fault::pathless("start the command", io::Error::other("runlock's keeper process was killed"));
        // The group's SIGSTOP can catch the keeper as it leaves, and the group's SIGCONT then misses it.
        while !poll::readable(&[self.channel.as_fd()], Duration::from_secs(1))[0] {
            let _ = keeper.signal(Signal::SIGCONT);
        }
        let (command, tmp) = match self.channel.receive() {
            Some(FromKeeper::Ready { command, tmp }) => (command, tmp),
            Some(FromKeeper::Failed(why)) => return Err(Outcome::from(lock::Error::invalid(why))),
            _ => return Err(Outcome::from(killed())),
        };
        let mut record = || {
            guard.grant(Grant::Run { keeper, command, tmp: tmp.clone() })?;
            if guard.loses_server() {
                return Err(Outcome::Failed(
                    lock::Cause::Server("lost the server just before the start".into()).into(),
                ));
            }
            Ok(())
        };
        let cleared = record().and_then(|()| match departure() {
            Some(departure) => Err(Outcome::Left(departure)),
            None if self.channel.send(&TakeCharge) => Ok(()),
            None => Err(Outcome::from(killed())),
        });
        // The keeper would remove it too, unless it is the keeper's death that stopped the start.
        cleared.inspect_err(|_| drop(tmp.as_deref().map(sys::remove_tree)))?;
        self.gate.send(&OpenGate { tmp: tmp.clone() });
        Ok(Started { keeper, command, tmp, at: Instant::now() })
    }

    /// At closed channels, the command and the keeper exit and leave the lock to the wrapper.
    fn call_off(self) {
        drop((self.gate, self.channel));
        spawn::wait_for(self.keeper);
    }

    fn attend(
        mut self,
        started: Started,
        mut guard: Guard,
        options: &Options,
        observer: &mut dyn Observer,
    ) -> (Outcome, ExitingKeeper) {
        while !self.channel.has_news() {
            poll::readable(&[self.channel.as_fd(), self.inbox.as_fd()], Duration::from_secs(3600));
            for received in self.inbox.take() {
                if received.signal == STOP_REQUEST {
                    let _ = sys::insist(|| started.keeper.signal(STOP_REQUEST));
                } else {
                    relay(received, started.command);
                }
            }
        }
        let mut has_keeper_to_reap = false;
        let ending = if let Some(FromKeeper::Done { ending, lingers }) = self.channel.receive() {
            guard.leave_held();
            has_keeper_to_reap = !lingers;
            drop(guard);
            ending
        } else {
            spawn::wait_for(self.keeper);
            let role = Role::Wrapper { exit: started.command.watch() };
            Warden::new(role, guard, started.command, started.tmp, options, self.inbox, observer)
                .see_through(started.at)
        };
        let outcome = match self.gate.has_news().then(|| self.gate.receive()).flatten() {
            Some(NotStarted::Exec(errno)) => Outcome::CannotRun(Errno::from_raw(errno).into()),
            Some(NotStarted::SetUp(errno)) => {
                Outcome::from(Fault::pathless("tie the command to its keeper", Errno::from_raw(errno)))
            }
            None => Outcome::Ran(ending),
        };
        (outcome, ExitingKeeper(has_keeper_to_reap.then_some(self.keeper)))
    }
}

/// Passes a signal on, unless the terminal has sent it to the command as well.
pub(super) fn relay(Received { signal, is_from_terminal }: Received, command: Process) {
    // When a terminal hangs up, only the leader of its session is told.
    let was_for_group = is_from_terminal && !(signal == Signal::SIGHUP && getsid(None) == Ok(Pid::this()));
    if !was_for_group || getpgid(Some(command.pid)) != Ok(getpgrp()) {
        let _ = sys::insist(|| command.signal(signal));
    }
}
