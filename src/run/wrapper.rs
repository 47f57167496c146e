//! The wrapper: the process that the caller started, from its first step to its exit status.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::cancel::CancelWatch;
use super::exit::Exit;
use super::group_watch::GroupWatch;
use super::journal::Journal;
use super::keeper::{KeeperHandle, KeeperNews, Parting, Plan};
use super::notice::{Notice, Observer};
use super::options::Call;
use super::outcome::{Ending, NotRun, Outcome};
use super::signals::Stage;
use super::slots::{Fate, Slots};
use super::suite::Suite;
use super::supervisor::{Supervisor, SupervisorRole};
use super::{keeper, learning, private_tmp, signals, turn, variables};
use crate::error::{Cause, Error};
use crate::keys::workplace::Workplace;
use crate::lock::request::{Intent, Request};
use crate::lock::tenure::Tenure;
use crate::lock::wait::Wait;
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::terminal::Modes;
use crate::sys::{Pid, Process, Signal, fork, poll, signal_pipe};

/// How a call ends whose suite had the lock.
enum Conclusion {
    /// The keeper is named if it is about to exit.
    Ended { ending: Ending, keeper: Option<Pid> },
    /// The suite still has the lock, and the rest is the keeper's job.
    Detached,
}

pub fn run(call: &Call, suite: &Suite, observer: &mut dyn Observer) -> Exit {
    let mut journal = Journal::new(call);
    let (outcome, exiting_keeper) = match wrap(call, suite, &mut journal, observer) {
        Ok(Conclusion::Detached) => return Exit::SUCCESS,
        Ok(Conclusion::Ended { ending, keeper }) => (ending.into_outcome(), keeper),
        Err(why) => (Outcome::NotRun(why), None),
    };
    let exit = suite.exit(&outcome, call.conflict_code);
    observer.notice(Notice::Ended {
        outcome: &outcome,
        exit,
        waited: journal.waited,
    });
    let interruption = journal.record(&outcome, observer);
    // This comes last, so that the keeper exits while the run is being recorded.
    if let Some(keeper) = exiting_keeper {
        fork::wait_for(keeper);
    }
    interruption.map_or(exit, Exit::Signal)
}

/// Fails with the outcome of a call whose command never started.
fn wrap(
    call: &Call,
    suite: &Suite,
    journal: &mut Journal,
    observer: &mut dyn Observer,
) -> Result<Conclusion, NotRun> {
    // 1. Work out what is asked for. Whatever is wrong with it fails before any wait.
    journal.open_report(observer)?;
    let signals = signals::catch()?;
    journal.expect_kill(false)?;
    let cancel = CancelWatch::new(&signals, call.run.tied_to, suite.hold_parent());
    let words = suite.words();
    let intent = Intent {
        command: &words,
        parent: suite.hold_parent(),
        companions: suite.companions(),
        ending: call.run.ending,
        idle_limit: call.run.idle_limit,
        ..learning::intent(call, &suite.learned_words())?
    };
    let request = Request::new(&call.lock, &call.workplace, intent)?;
    journal.header = Some(request.header.clone());
    let mut program = suite.find_program()?;

    // 2. Wait for the lock. Until the keeper exists, dropping the claim gives the lock back.
    observer.notice(Notice::Asking(&request));
    let mut wait = Wait::begin(&request)?;
    let mut turn = turn::await_turn(&mut wait, &cancel, call, journal, observer)?;
    if turn.has_waited {
        // The run ahead may have removed this worktree, or installed another program of that name.
        Workplace::default().folder()?;
        program = suite.find_program()?;
    }
    if let Some(reason) = cancel.reason(turn.has_waited) {
        return Err(NotRun::Left(reason));
    }

    // 3. Make the slots ready.
    let tmp = if call.run.has_private_tmp {
        Some(private_tmp::choose()?)
    } else {
        None
    };
    let variables = variables::of_claim(&turn.claim, tmp.as_deref());
    let mut slots = Slots::take(call, &request, &turn.claim, variables, tmp, observer)?;
    turn.make_ready(&mut slots, &mut wait, &cancel, journal, observer)?;

    // 4. Hand the lock to a keeper, which puts the command on record and starts it.
    let plan = Plan {
        suite,
        program,
        options: &call.run,
        slots,
    };
    let modes = Modes::save();
    let (tenure, mut keeper) = keeper::start(turn.claim, &plan, &signals, journal, observer)?;
    let (keeper_process, command) = match await_start(&mut keeper) {
        Ok(processes) => processes,
        Err(error) => return Err(call_off(tenure, &keeper, &plan, &signals, observer, error)),
    };
    let started = Instant::now();
    if let Err(error) = journal.expect_kill(true) {
        observer.notice(Notice::PassedOver(&error));
    }
    observer.notice(Notice::Started {
        header: tenure.header(),
        variables: &plan.slots.variables,
        command: command.pid,
        keeper: keeper.pid,
    });
    wait.finish();
    if suite.is_detached() {
        return Ok(Conclusion::Detached);
    }

    // 5. Pass signals on until the keeper has given the lock back.
    let (last_news, late_signal) = attend(&mut keeper, suite, command, &signals);
    let mut exiting_keeper = None;
    let mut ending = match last_news {
        Some(KeeperNews::Done(ending, parting)) => {
            if parting == Parting::Exits {
                exiting_keeper = Some(keeper.pid);
                tenure.reap_server_link();
            }
            ending
        }
        Some(KeeperNews::Failed(why)) => {
            return Err(call_off(
                tenure,
                &keeper,
                &plan,
                &signals,
                observer,
                Cause::Keeper(why).into(),
            ));
        }
        // The keeper was killed, so this process stops the run and gives the lock back.
        _ => {
            fork::wait_for(keeper.pid);
            let run = plan.supervised(command, keeper_process, started);
            let supervisor =
                Supervisor::new(tenure, run, SupervisorRole::Wrapper, &signals, observer);
            plan.finish(supervisor.run_to_end(), &signals)
        }
    };

    // 6. End as the command did.
    if ending.was_cut_short()
        && let Some(modes) = modes
    {
        modes.restore();
    }
    ending.late_signal = late_signal.or(ending.late_signal);
    Ok(Conclusion::Ended {
        ending,
        keeper: exiting_keeper,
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
fn call_off(
    mut tenure: Tenure,
    keeper: &KeeperHandle,
    plan: &Plan,
    signals: &SignalPipe,
    observer: &mut dyn Observer,
    error: Error,
) -> NotRun {
    fork::kill_and_reap(keeper.pid);
    plan.slots
        .call_off(Fate::NeverRan, &mut tenure, signals, observer);
    tenure.give_back();
    NotRun::Failed(error)
}

/// Returns the keeper's last word, if it lived to say one, and any signal that came after the command's end.
fn attend(
    keeper: &mut KeeperHandle,
    suite: &Suite,
    command: Process,
    signals: &SignalPipe,
) -> (Option<KeeperNews>, Option<Signal>) {
    let stages = suite.signal_stages();
    let mut stage = stages.while_running;
    let mut late_signal = None;
    let mut was_interrupted = false;
    let mut group = (stage == Stage::Running).then(GroupWatch::new);
    loop {
        let alarms = [keeper.news.as_fd(), signals.as_fd()];
        let patience = group.as_mut().map_or(Duration::MAX, GroupWatch::keep_up);
        let has_news = keeper.news.has_buffered() || poll::readable(&alarms, patience)[0];
        // Signals come first, so that one which the command got too is never taken for a late one.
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
            match keeper.news.receive() {
                Some(KeeperNews::CommandEnded) => {
                    stage = stages.after_end;
                    group = None;
                }
                Some(KeeperNews::AsksIfInterrupted) => {
                    stage = stages.after_end;
                    keeper.answer(was_interrupted);
                }
                last => return (last, late_signal),
            }
        }
    }
}
