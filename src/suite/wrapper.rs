//! The wrapper: starts the keeper, opens the gate, and passes signals on.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::unistd::{getpgid, getpgrp, getsid};

use super::channel::{Channel, FromKeeper, TakeCharge};
use super::keeper::{self, Charge};
use super::warden::{Role, Warden};
use super::{Departure, Notice, Observer, Options, Outcome, Program, private_tmp};
use crate::lock::{self, Guard};
use crate::owner::Grant;
use crate::sys::launch::{Gate, NotStarted};
use crate::sys::signals::{self, Inbox, Received, STOP_REQUEST};
use crate::sys::{self, Fault, Pid, Process, Signal, poll, spawn};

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
    program: Program,
    options: &Options,
    inbox: &Inbox,
    departure: impl FnOnce() -> Option<Departure>,
    observer: &mut dyn Observer,
) -> Result<(Outcome, ExitingKeeper), Outcome> {
    let tmp = options.has_private_tmp.then(private_tmp::choose).transpose()?;
    let (launch, gate) = program.prepare(&guard, tmp.as_deref(), inbox.inherited())?;
    let (channel, keepers_end) = Channel::pair()?;
    // Neither child may run the wrapper's handlers.
    signals::block_all();
    let Some(keeper) = spawn::fork().inspect_err(|_| inbox.unblock())? else {
        drop((channel, gate));
        let charge = Charge { guard, tmp, options, inherited: inbox.inherited(), observer };
        spawn::live_as_child(|| keeper::keep(charge, launch, keepers_end));
    };
    drop((keepers_end, launch));
    inbox.unblock();

    let mut wrapper = Wrapper { channel, gate, keeper, tmp, inbox };
    match wrapper.start(&mut guard, departure) {
        Ok(started) => {
            observer.notice(Notice::Started { command: started.command.pid, keeper });
            guard.leave_queue();
            Ok(wrapper.attend(started, guard, options, observer))
        }
        Err(outcome) => {
            wrapper.call_off();
            Err(outcome)
        }
    }
}

struct Wrapper<'a> {
    channel: Channel,
    gate: Gate,
    keeper: Pid,
    tmp: Option<PathBuf>,
    inbox: &'a Inbox,
}

struct Started {
    keeper: Process,
    command: Process,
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
        let command = match self.channel.receive() {
            Some(FromKeeper::Ready { command }) => Process::identify(Pid::from_raw(command))?,
            Some(FromKeeper::Failed(why)) => {
                // If a folder has that name, it is not this run's.
                self.tmp = None;
                return Err(Outcome::from(lock::Error::invalid(why)));
            }
            _ => return Err(Outcome::from(killed())),
        };
        guard.grant(Grant::Run { keeper, command, tmp: self.tmp.clone() })?;
        if guard.loses_server() {
            return Err(Outcome::Failed(
                lock::Cause::Server("lost the server just before the start".into()).into(),
            ));
        } else if let Some(departure) = departure() {
            return Err(Outcome::Left(departure));
        } else if !self.channel.send(&TakeCharge { command }) {
            return Err(Outcome::from(killed()));
        }
        self.gate.open();
        Ok(Started { keeper, command, at: Instant::now() })
    }

    /// At closed channels, the command and the keeper exit and leave the lock to the wrapper.
    fn call_off(self) {
        drop((self.gate, self.channel));
        spawn::wait_for(self.keeper);
        // The keeper has removed it, unless it was killed.
        let _ = self.tmp.map(std::fs::remove_dir);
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
            Warden::new(role, guard, started.command, self.tmp, options, self.inbox, observer)
                .see_through(started.at)
        };
        let outcome = match self.gate.complaint() {
            Some(NotStarted::Exec(errno)) => Outcome::CannotRun(errno.into()),
            Some(NotStarted::SetUp(errno)) => Outcome::from(Fault::pathless("set the command up", errno)),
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
