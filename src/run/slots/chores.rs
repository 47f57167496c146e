//! Waiting for a slot's commands, and judging how they ended.

use std::time::Duration;

use crate::error::{Cause, Error};
use crate::lock::tenure::Tenure;
use crate::record::RUN_VARIABLE;
use crate::resources::recipe::ChoreKind;
use crate::resources::slot_choice::ChosenSlot;
use crate::resources::variables::{SLOT_VARIABLE, Variables};
use crate::run::cancel::CancelWatch;
use crate::run::chore::Chore;
use crate::run::notice::{Notice, Observer};
use crate::run::outcome::{CancelReason, Ending, NotRun, StopReason};
use crate::sys::capture::Tail;
use crate::sys::fork::Status;
use crate::sys::signal_pipe::SignalPipe;
use crate::sys::{self, Errno};

const TICK: Duration = Duration::from_millis(100);
/// Nobody can stop `after` with Ctrl-C, and the lock waits for it.
const AFTER_TIME_LIMIT: Duration = Duration::from_secs(120);

/// What a call needs at hand to run `setup` and `before`.
pub struct Preparation<'a> {
    pub tenure: &'a mut Tenure,
    pub signals: &'a SignalPipe,
    pub cancel: &'a CancelWatch<'a>,
    pub observer: &'a mut dyn Observer,
    /// Each of these commands may take as long as the suite.
    pub time_limit: Option<Duration>,
}

pub struct Failure {
    error: Error,
    output: Tail,
}

pub type ChoreResult = Result<(), Failure>;

impl Failure {
    pub fn into_not_run(self, observer: &mut dyn Observer) -> NotRun {
        observer.notice(Notice::ChoreOutput(&self.output));
        NotRun::Failed(self.error)
    }
}

fn chore(
    chosen: &ChosenSlot,
    kind: ChoreKind,
    variables: &Variables,
    run: &Tenure,
    time_limit: Option<Duration>,
) -> Option<Chore> {
    let script = chosen.recipe.script(kind)?.into();
    let mut variables = variables.clone();
    variables.insert(SLOT_VARIABLE.into(), chosen.slot().to_string());
    variables.insert(RUN_VARIABLE.into(), run.header().id.to_string());
    Some(Chore {
        kind,
        label: format!("{kind} of {}", chosen.resource.name),
        script,
        folder: chosen.recipe.folder.clone(),
        variables,
        time_limit,
    })
}

/// Runs `setup` or `before`. The outer error ends the call, and the inner one is the command's own.
pub fn prepare(
    chosen: &ChosenSlot,
    kind: ChoreKind,
    variables: &Variables,
    work: &mut Preparation,
    heir: impl FnOnce(&mut Tenure, &SignalPipe, &mut dyn Observer),
) -> Result<ChoreResult, NotRun> {
    let Some(chore) = chore(chosen, kind, variables, work.tenure, work.time_limit) else {
        return Ok(Ok(()));
    };
    let mut running = chore.start(work.tenure, work.signals, work.observer, heir)?;
    let mut end_of_call = None;
    while !running.await_end(&work.cancel.alarms(), TICK) {
        work.observer.notice(running.notice());
        if let Some(why) = work.reason_to_stop()
            && end_of_call.is_none()
        {
            end_of_call = Some(why);
            running.stop();
        }
    }
    let (ending, output) = running.finish(work.signals, work.observer);
    if let Some(why) = end_of_call.or_else(|| work.reason_to_stop()) {
        return Err(why);
    }
    match ending.stopped {
        // `runlock stop` was given the chore's own id.
        Some(StopReason::Requested) => Err(NotRun::Stopped(StopReason::Requested)),
        Some(StopReason::TimeLimit) => {
            work.observer.notice(Notice::ChoreOutput(&output));
            Err(NotRun::Stopped(StopReason::TimeLimit))
        }
        _ => Ok(judge(&chore, chosen, &ending, output)),
    }
}

impl Preparation<'_> {
    fn reason_to_stop(&mut self) -> Option<NotRun> {
        let reason = match self.cancel.reason(false) {
            Some(CancelReason::TiedProcessEnded) => StopReason::TiedProcessEnded,
            Some(reason) => return Some(NotRun::Left(reason)),
            None if self.tenure.take_stop_request() => StopReason::Requested,
            None if self
                .tenure
                .session
                .as_mut()
                .is_some_and(|session| session.is_lost()) =>
            {
                StopReason::ServerLost
            }
            None => return None,
        };
        Some(NotRun::Stopped(reason))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Clearing {
    Done,
    Failed,
    /// `after` could not start or was killed, so the slot's next holder owes it.
    StillOwed,
}

/// Runs `after`, if there is one. A failure is told, and changes no status.
pub fn after(
    chosen: &ChosenSlot,
    variables: &Variables,
    tenure: &mut Tenure,
    signals: &SignalPipe,
    observer: &mut dyn Observer,
) -> Clearing {
    let limit = Some(AFTER_TIME_LIMIT);
    let Some(chore) = chore(chosen, ChoreKind::After, variables, tenure, limit) else {
        return Clearing::Done;
    };
    let mut running = match chore.start(tenure, signals, observer, |_, _, _| {}) {
        Ok(running) => running,
        Err(error) => {
            observer.notice(Notice::Trouble(&error));
            return Clearing::StillOwed;
        }
    };
    while !running.await_end(&[], TICK) {
        observer.notice(running.notice());
    }
    let (ending, output) = running.finish(signals, observer);
    let Err(failure) = judge(&chore, chosen, &ending, output) else {
        return Clearing::Done;
    };
    observer.notice(Notice::ChoreOutput(&failure.output));
    observer.notice(Notice::Trouble(&failure.error));
    match (ending.exec_error, ending.stopped, ending.status) {
        (None, None, Some(Status::Exited(_))) | (_, Some(StopReason::TimeLimit), _) => {
            Clearing::Failed
        }
        _ => Clearing::StillOwed,
    }
}

fn judge(chore: &Chore, chosen: &ChosenSlot, ending: &Ending, output: Tail) -> ChoreResult {
    let how = match (ending.exec_error, ending.stopped, ending.status) {
        (Some(error), ..) => {
            let why = sys::reason(&std::io::Error::from(Errno::from_raw(error.0)));
            format!("could not start in {}: {why}", chore.folder.display())
        }
        (_, Some(reason), _) => format!("was stopped: {reason}"),
        (.., Some(Status::Exited(0))) => return Ok(()),
        (.., Some(Status::Exited(code))) => format!("failed with exit code {code}"),
        (.., Some(Status::Signaled(signal))) => format!("was killed by {signal}"),
        (.., None) => "could not be ended".into(),
    };
    let error = Cause::Chore(format!(
        "the {} on slot {} {how}",
        chore.label,
        chosen.slot()
    ))
    .into();
    Err(Failure { error, output })
}
