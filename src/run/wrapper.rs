//! The wrapper is the process that the caller started. It waits for the lock, prepares the slots, and hands the lock to
//! a keeper process, which runs the command. The wrapper then forwards signals, and exits as the command did.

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

/// How a call ends after its suite got the lock.
#[expect(
    clippy::large_enum_variant,
    reason = "a call makes only a few of these"
)]
enum Conclusion {
    /// The suite has ended. `keeper` is set if the keeper is about to exit and must be waited for.
    Ended { ending: Ending, keeper: Option<Pid> },
    /// The suite still has the lock, and the rest is the keeper's job.
    Detached,
}

/// Runs one call from start to finish, reports and records its outcome, and returns how runlock should exit.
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
    });
    let interruption = recorder.record(&outcome);
    // Wait for the keeper last, so that it can exit while the run is being recorded.
    if let Some(keeper) = exiting_keeper {
        fork::wait_for(keeper);
    }
    interruption.map_or(exit, Exit::Signal)
}

/// Takes the call through its six steps. An error means that the command never started, and says why.
fn wrap(
    call: &Call,
    kind: &JobKind,
    recorder: &mut Recorder,
    observer: &dyn Observer,
) -> Result<Conclusion, NotRun> {
    // 1. Build the request. Any mistake in it is reported now, before the call waits.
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
        // Check the folder and find the program again. The previous run may have removed this worktree, or installed
        // another program of that name.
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

    // 4. Hand the lock to a keeper, which writes the command's process to the record and starts the command.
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
        parent.tell_granted(&running.held_lock, &slots.variables, slots.has_after());
    }
    wait.finish();
    if kind.is_detached() {
        return Ok(Conclusion::Detached);
    }

    // 5. Forward signals until the keeper has released the lock.
    let (last_message, late_signal) = running.relay_signals(kind, &signals);
    let Finished {
        mut ending,
        exiting_keeper,
    } = running
        .finish(last_message, &job, &mut epilogue, &signals, observer)
        .map_err(|failure| call_off(*failure, &slots, &signals))?;

    // 6. Return how the command ended. If it was cut short, restore the terminal's modes first.
    slots.reap_links();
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

/// The work that follows a run: leaving its slots, and recording the run if the wrapper is no longer there to do so.
struct RunEpilogue<'a, 'call> {
    kind: &'a JobKind,
    slots: &'a Slots<'a>,
    recorder: &'a mut Recorder<'call>,
}

impl Epilogue for RunEpilogue<'_, '_> {
    fn keep_descriptors(&mut self) {
        self.recorder.copy_report_descriptor();
    }

    fn hear_status(&mut self, expected: &Ending) {
        self.slots
            .judge_databases(UseOutcome::of(expected, self.kind));
    }

    fn before_release(&mut self, ending: &mut Ending, _: bool, host: &mut Host) {
        let outcome = UseOutcome::of(ending, self.kind);
        let kept = self.slots.judge_databases(outcome);
        ending.kept_database = kept.and_then(|name| name.parse().ok());
        ending.after = self.slots.leave(outcome, host);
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
