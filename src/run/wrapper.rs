//! The wrapper: the process that the caller started, from its first step to its exit status.

use std::io::stdin;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::cancel::CancelWatch;
use super::command::Program;
use super::exit::Exit;
use super::journal::Journal;
use super::keeper::{self, KeeperHandle, KeeperNews, Plan, Task};
use super::notice::{Notice, Observer};
use super::options::{Call, Work};
use super::outcome::{Ending, Outcome};
use super::signals::{self, Stage};
use super::supervisor::{HoldOrder, Milestone, Post, Supervisor};
use super::{learning, private_tmp, turn};
use crate::lock::{Cause, Error, Holding, Intent, Request, Wait, Workplace};
use crate::sys::fork::{self, Status};
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::terminal::Modes;
use crate::sys::{Pid, Process, ProcessInfo, Signal, descriptors, poll};

/// No status needs more, and whatever follows is not read.
const MAX_LINE_BYTES: usize = 64;

pub fn run(call: &Call, work: &Work, observer: &mut dyn Observer) -> Exit {
    let mut journal = Journal::new(call);
    let mut ending_keeper = None;
    let outcome = wrap(call, work, &mut journal, observer, &mut ending_keeper)
        .unwrap_or_else(|outcome| outcome);
    let exit = if matches!(work, Work::Hold) {
        Exit::of_hold
    } else {
        Exit::of
    }(&outcome, call.conflict_code);
    observer.notice(Notice::Ended {
        outcome: &outcome,
        exit,
        waited: journal.waited,
    });
    journal.record(&outcome, observer);
    // This comes last, so that the keeper exits while the run is being recorded.
    ending_keeper.into_iter().for_each(fork::wait_for);
    exit
}

/// Fails with the outcome of a call whose command never started.
fn wrap(
    call: &Call,
    work: &Work,
    journal: &mut Journal,
    observer: &mut dyn Observer,
    ending_keeper: &mut Option<Pid>,
) -> Result<Outcome, Outcome> {
    // 1. Work out what is asked for. Whatever is wrong with it fails before any wait.
    journal.open_report(observer)?;
    let signals = signals::catch()?;
    journal.expect_kill(false)?;
    let cancel = CancelWatch::new(&signals, call.run.tied_to, matches!(work, Work::Hold));
    let (words, parent) = match work {
        Work::Command(words) => (words.to_vec(), None),
        Work::Hold => parent().map(|parent| (parent.arguments(), Some(parent)))?,
    };
    let request = Request::new(
        &call.lock,
        &call.workplace,
        Intent {
            parent,
            ..learning::intent(call, &words)?
        },
    )?;
    journal.header = Some(request.header.clone());
    let find_task = || {
        parent.map_or_else(
            || Program::find(&words).map(Task::Start),
            |parent| Ok(Task::Hold(parent)),
        )
    };
    let mut task = find_task().map_err(Outcome::CannotRun)?;

    // 2. Wait for the lock. Until the keeper exists, dropping the claim gives the lock back.
    observer.notice(Notice::Asking(&request));
    let mut wait = Wait::begin(&request)?;
    let turn = turn::await_turn(&mut wait, &cancel, call.refresh_interval, journal, observer)?;
    if turn.has_waited {
        // The run ahead may have removed this worktree, or installed another program of that name.
        Workplace::default().folder()?;
        task = find_task().map_err(Outcome::CannotRun)?;
    }
    if let Some(reason) = cancel.reason(turn.has_waited) {
        return Err(Outcome::Left(reason));
    }

    // 3. Hand the lock to a keeper, which puts the command on record and starts it.
    let tmp = call
        .run
        .has_private_tmp
        .then(private_tmp::choose)
        .transpose()?;
    let plan = Plan {
        task,
        options: &call.run,
        tmp,
        slots: turn.claim.slots.clone(),
    };
    let modes = Modes::save();
    let (holding, mut keeper) = keeper::start(turn.claim, &plan, &signals, journal, observer)?;
    let (keeper_process, command) = match await_start(&mut keeper) {
        Ok(processes) => processes,
        Err(error) => return Err(call_off(holding, &keeper, &plan, error)),
    };
    let (started, header) = (Instant::now(), holding.header());
    let _ = journal.expect_kill(true);
    observer.notice(Notice::Started {
        id: header.id,
        slot: header.slot,
        command: command.pid,
        keeper: keeper.pid,
    });
    wait.finish();

    // 4. Pass signals on until the keeper has given the lock back.
    let (last_news, late_signal) = attend(&mut keeper, command, &signals, parent.is_some());
    let ending = match last_news {
        Some(KeeperNews::Done {
            ending,
            lingers: true,
        }) => ending,
        Some(KeeperNews::Done {
            ending,
            lingers: false,
        }) => {
            *ending_keeper = Some(keeper.pid);
            holding
                .session
                .into_iter()
                .for_each(|session| session.reap());
            ending
        }
        Some(KeeperNews::Failed(why)) => {
            return Err(call_off(holding, &keeper, &plan, Cause::Keeper(why).into()));
        }
        // The keeper was killed, so this process stops the run and gives the lock back.
        _ => {
            fork::wait_for(keeper.pid);
            let run = plan.supervised(command, keeper_process, started);
            let mut supervisor = Supervisor::new(holding, run, Post::Wrapper, &signals, observer);
            while supervisor.run() != Milestone::Over {}
            supervisor.finish()
        }
    };

    // 5. End as the command did.
    if ending.stopped.is_some() || matches!(ending.status, Some(Status::Signaled(_))) {
        modes.iter().for_each(Modes::restore);
    }
    Ok(Ending {
        late_signal: late_signal.or(ending.late_signal),
        ..ending
    }
    .into_outcome())
}

/// The process that a hold is for. One that has only adopted this orphan, such as pid 1, must never be taken for it:
/// every call on the machine would count as nested in it.
fn parent() -> Result<Process, Error> {
    let (me, pid) = (ProcessInfo::current()?, Pid::parent());
    let has_started_me = |parent: &ProcessInfo| {
        parent.session == me.session || me.session == me.process.pid || parent.is_keeper
    };
    let parent = if pid.as_raw() > 0 {
        ProcessInfo::of(pid)?
    } else {
        None
    };
    parent.filter(has_started_me).map(|parent| parent.process).ok_or_else(|| {
        Error::invalid("the process that started `runlock hold` has ended, or is outside its pid namespace")
    })
}

/// Returns the keeper and the command.
fn await_start(keeper: &mut KeeperHandle) -> Result<(Process, Process), Error> {
    // The group's SIGSTOP can catch the keeper as it leaves the group, and the group's SIGCONT then misses it.
    while !poll::readable(&[keeper.news.as_fd()], Duration::from_secs(1))[0] {
        let _ = Process::identify(keeper.pid).and_then(|keeper| keeper.signal(Signal::CONT));
    }
    match keeper.news.receive() {
        Some(KeeperNews::Started { keeper, command }) => Ok((keeper, command)),
        Some(KeeperNews::Failed(why)) => Err(Cause::Keeper(why).into()),
        _ => Err(Cause::Keeper("runlock's keeper process was killed".into()).into()),
    }
}

/// The command has not passed its gate, and never will. A keeper that has failed does not touch the lock.
fn call_off(holding: Holding, keeper: &KeeperHandle, plan: &Plan, error: Error) -> Outcome {
    fork::kill_and_reap(keeper.pid);
    let _ = plan.tmp.as_ref().map(|tmp| holding.remove_tmp(tmp, false));
    holding.give_back();
    Outcome::Failed(error)
}

/// Returns the keeper's last word, if it lived to say one, and any signal that came after the command's end.
fn attend(
    keeper: &mut KeeperHandle,
    command: Process,
    signals: &SignalPipe,
    is_hold: bool,
) -> (Option<KeeperNews>, Option<Signal>) {
    let mut stage = if is_hold {
        Stage::Holding
    } else {
        Stage::Running
    };
    let (mut late_signal, mut line) = (None, is_hold.then(Vec::new));
    loop {
        let input = stdin();
        let alarms: Vec<_> = [keeper.news.as_fd(), signals.as_fd()]
            .into_iter()
            .chain(line.as_ref().map(|_| input.as_fd()))
            .collect();
        let is_ready = poll::readable(
            &alarms,
            if keeper.news.has_buffered() {
                Duration::ZERO
            } else {
                Duration::MAX
            },
        );
        // Signals come first, so that one which the command got too is never taken for a late one.
        late_signal = late_signal.or(signals::respond(
            signals,
            &signals.take(),
            stage,
            Some(command),
        ));
        if is_ready[0] || keeper.news.has_buffered() {
            match keeper.news.receive() {
                Some(KeeperNews::CommandEnded) if is_hold => {}
                Some(KeeperNews::CommandEnded) => stage = Stage::CleaningUp,
                last => return (last, late_signal),
            }
        } else if let Some(order) = line.as_mut().filter(|_| is_ready[2]).and_then(read_order) {
            keeper.orders.send(&order);
            line = None;
        }
    }
}

/// Reads on in the line that ends a `hold`.
fn read_order(line: &mut Vec<u8>) -> Option<HoldOrder> {
    match descriptors::read_input_byte() {
        None if line.is_empty() => Some(HoldOrder::CleanUp),
        Some(byte) if byte != b'\n' && line.len() < MAX_LINE_BYTES => {
            line.push(byte);
            None
        }
        _ => Some(HoldOrder::Release(
            String::from_utf8_lossy(line).trim().parse().unwrap_or(0),
        )),
    }
}
