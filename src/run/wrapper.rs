//! The wrapper: the process that the caller started, from its first step to its exit status.

use super::event::{CallEvent, Observer};
use super::options::Call;
use super::{turn, variables};
use crate::history::recorder::Recorder;
use crate::lock::request::Intent;
use crate::lock::wait::Wait;
use crate::project::workplace::Workplace;
use crate::resources::slots::{Slots, UseOutcome};
use crate::supervise::cancel::CancelWatch;
use crate::supervise::event::JobEvent;
use crate::supervise::exit::Exit;
use crate::supervise::job::{Epilogue, Host, Job};
use crate::supervise::kind::JobKind;
use crate::supervise::outcome::{Ending, NotRun, Outcome};
use crate::supervise::running_job::{Finished, NotStarted, RunningJob};
use crate::supervise::{private_tmp, signals};
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::terminal::Modes;
use crate::sys::{Pid, fork};

/// How a call ends whose suite had the lock.
enum Conclusion {
    /// The keeper is named if it is about to exit.
    Ended { ending: Ending, keeper: Option<Pid> },
    /// The suite still has the lock, and the rest is the keeper's job.
    Detached,
}

pub fn run(call: &Call, kind: &JobKind, observer: &dyn Observer) -> Exit {
    let mut recorder = turn::recorder(call, observer);
    let (outcome, exiting_keeper) = match wrap(call, kind, &mut recorder, observer) {
        Ok(Conclusion::Detached) => return Exit::SUCCESS,
        Ok(Conclusion::Ended { ending, keeper }) => (ending.into_outcome(), keeper),
        Err(why) => (Outcome::NotRun(why), None),
    };
    let exit = kind.exit(&outcome, call.conflict_code);
    observer.call_event(CallEvent::Ended {
        outcome: &outcome,
        exit,
        waited: recorder.waited,
    });
    let interruption = recorder.record(&outcome);
    // This comes last, so that the keeper exits while the run is being recorded.
    if let Some(keeper) = exiting_keeper {
        fork::wait_for(keeper);
    }
    interruption.map_or(exit, Exit::Signal)
}

/// Fails with the outcome of a call whose command never started.
fn wrap(
    call: &Call,
    kind: &JobKind,
    recorder: &mut Recorder,
    observer: &dyn Observer,
) -> Result<Conclusion, NotRun> {
    // 1. Work out what is asked for. Whatever is wrong with it fails before any wait.
    recorder.open_report(|fifo| observer.call_event(CallEvent::AwaitingReader(fifo)))?;
    let signals = signals::catch()?;
    recorder.expect_kill(false)?;
    let cancel = CancelWatch::new(&signals, call.run.tied_to, kind.parent());
    let words = kind.words();
    let intent = Intent {
        command: &words,
        parent: kind.parent(),
        companions: kind.companions(),
        stop_rules: call.run.stop_rules,
        idle_limit: call.run.idle_limit,
        ..turn::intent(call, &kind.learned_words())?
    };
    let (request, mut allocator) = turn::request(call, intent)?;
    recorder.header = Some(request.header.clone());
    let mut program = kind.find_program()?;

    // 2. Wait for the lock. Until the keeper exists, dropping the claim gives the lock back.
    observer.call_event(CallEvent::Asking(&request));
    let mut wait = Wait::begin(&request)?;
    let mut turn = turn::await_turn(&mut wait, &mut allocator, &cancel, call, recorder, observer)?;
    if turn.has_waited {
        // The run ahead may have removed this worktree, or installed another program of that name.
        Workplace::default().folder()?;
        program = kind.find_program()?;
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
    let variables = variables::of_claim(&turn.claim, &allocator.variables, tmp.as_deref());
    let mut slots = Slots::new(&allocator, &call.run, observer, variables, tmp);
    turn.make_ready(&mut slots, &mut wait, &cancel, recorder)?;

    // 4. Hand the lock to a keeper, which puts the command on record and starts it.
    let job = Job {
        kind,
        program,
        variables: &slots.variables,
        options: &call.run,
        tmp: slots.tmp.as_deref(),
        has_slots: !slots.is_empty(),
        has_scripts: slots.has_scripts(),
    };
    let mut epilogue = RunEpilogue {
        kind,
        slots: &slots,
        recorder,
    };
    let modes = Modes::save();
    let held_lock = turn.claim.hand_over();
    let mut running = RunningJob::start(held_lock, &job, &mut epilogue, &signals, observer)
        .map_err(|failure| call_off(*failure, &slots, &signals))?;
    if let Err(error) = epilogue.recorder.expect_kill(true) {
        observer.job_event(JobEvent::PassedOver(&error));
    }
    observer.call_event(CallEvent::Started {
        command: running.started.command.pid,
        keeper: running.started.keeper.pid,
    });
    if let JobKind::Parent(parent) = kind {
        parent.tell_granted(
            running.held_lock.header(),
            &slots.variables,
            slots.has_after(),
        );
    }
    wait.finish();
    if kind.is_detached() {
        return Ok(Conclusion::Detached);
    }

    // 5. Pass signals on until the keeper has given the lock back.
    let (last_message, late_signal) = running.relay_signals(kind, &signals);
    let Finished {
        mut ending,
        exiting_keeper,
    } = running
        .finish(last_message, &job, &mut epilogue, &signals, observer)
        .map_err(|failure| call_off(*failure, &slots, &signals))?;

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

/// What follows a run: leaving its slots, and recording it if the wrapper is not there to do so.
struct RunEpilogue<'a, 'call> {
    kind: &'a JobKind,
    slots: &'a Slots<'a>,
    recorder: &'a mut Recorder<'call>,
}

impl Epilogue for RunEpilogue<'_, '_> {
    fn keep_descriptors(&mut self) {
        self.recorder.copy_report_descriptor();
    }

    fn before_release(&mut self, ending: &mut Ending, _: bool, host: &mut Host) {
        ending.after = self.slots.leave(UseOutcome::of(ending, self.kind), host);
    }

    fn after_telling(&mut self, unheard: Option<Ending>) {
        if let Some(ending) = unheard {
            self.recorder.record(&ending.into_outcome());
        }
        self.recorder.close_report();
    }
}

/// Cleans up after a command that could not be started.
fn call_off(
    NotStarted {
        error,
        mut held_lock,
    }: NotStarted,
    slots: &Slots,
    signals: &SignalPipe,
) -> NotRun {
    let mut host = Host {
        held_lock: &mut held_lock,
        signals,
    };
    slots.call_off(UseOutcome::NeverRan, &mut host);
    held_lock.give_back();
    NotRun::Failed(error)
}
