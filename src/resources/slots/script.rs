//! Runs one of a resource's scripts as a job. The script gets its own keeper, and its own record nested inside the
//! call.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::event::{SlotEvent, SlotObserver};
use crate::environment::Variables;
use crate::error::{Cause, Error, Result};
use crate::lock::held_lock::HeldLock;
use crate::resources::recipe::ScriptKind;
use crate::resources::slot_choice::ChosenSlot;
use crate::supervise::backchannel::{KeeperMessage, WrapperMessage};
use crate::supervise::cancel::CancelWatch;
use crate::supervise::command::Program;
use crate::supervise::event::{JobEvent, JobObserver};
use crate::supervise::job::{Epilogue, Host, Job};
use crate::supervise::kind::{JobKind, ScriptCommand};
use crate::supervise::options::RunOptions;
use crate::supervise::outcome::{CancelReason, Ending, NotRun, StopReason};
use crate::supervise::running_job::{NotStarted, RunningJob};
use crate::sys;
use crate::sys::capture::{Capture, Tail};
use crate::sys::fork;
use crate::sys::fork::Status;
use crate::sys::{Errno, poll};

const TICK: Duration = Duration::from_millis(100);
/// The time limit of `after`. The run's own limit does not apply, because `after` must also clean up after a run that
/// reached that limit. It still needs a limit, because nobody can stop it with Ctrl-C.
const AFTER_TIME_LIMIT: Duration = Duration::from_secs(120);

pub struct Script<'a> {
    pub kind: ScriptKind,
    pub text: &'a str,
    pub chosen: &'a ChosenSlot,
    pub variables: Variables,
    /// The options of the run, whose limits apply to the script too.
    pub limits: &'a RunOptions,
    pub observer: &'a dyn SlotObserver,
}

/// How a script that was started has ended.
pub struct ScriptEnd {
    pub ending: Ending,
    pub output: Tail,
    /// Why the whole call must end, if it was cancelled while the script ran.
    pub cancelled: Option<NotRun>,
}

/// Cleans up for a call whose wrapper was killed during a script. The script's record keeps the slot held during the
/// clean-up.
pub type Rescue<'a> = &'a dyn Fn(&mut Host);

struct ScriptEpilogue<'a> {
    /// The lock of the call that the script is for.
    run: &'a mut HeldLock,
    rescue: Option<Rescue<'a>>,
}

impl Epilogue for ScriptEpilogue<'_> {
    fn before_release(&mut self, _: &mut Ending, is_wrapper_gone: bool, host: &mut Host) {
        if let Some(rescue) = self.rescue.filter(|_| is_wrapper_gone) {
            self.run.adopt();
            rescue(&mut Host {
                held_lock: self.run,
                signals: host.signals,
            });
        }
    }
}

/// An observer that passes on only problems, because the call itself reports how its script ended.
struct OnlyTrouble<'a>(&'a dyn JobObserver);

impl JobObserver for OnlyTrouble<'_> {
    fn job_event(&self, event: JobEvent) {
        if matches!(event, JobEvent::Trouble(_) | JobEvent::Unkillable(_)) {
            self.0.job_event(event);
        }
    }
}

impl Script<'_> {
    /// Runs the script to its end, and fails only if it could not be started.
    pub fn run(
        &self,
        host: &mut Host,
        cancel: Option<&CancelWatch>,
        rescue: Option<Rescue>,
    ) -> Result<ScriptEnd> {
        let held_lock = self.inside(host.held_lock)?;
        let on_record = self.open_output(host).and_then(|output| {
            let held_lock = held_lock.publish()?;
            self.run_with(held_lock, output, host, cancel, rescue)
        });
        if on_record.is_ok() || self.kind != ScriptKind::After {
            return on_record;
        }
        // The disk may be full, and `after` may be what frees it. So try again without writing anything.
        let unrecorded = self.inside(host.held_lock)?;
        self.run_with(unrecorded, Capture::discarding()?, host, cancel, rescue)
    }

    fn label(&self) -> String {
        format!("{} of {}", self.kind, self.chosen.resource.name)
    }

    fn inside(&self, run: &HeldLock) -> sys::Result<HeldLock> {
        let lines = self.text.lines().map(str::trim);
        let lines: Vec<&str> = lines.filter(|line| !line.is_empty()).collect();
        let shown = vec!["sh".into(), "-ec".into(), lines.join("; ")];
        run.for_script(self.label(), shown, &self.chosen.recipe.folder)
    }

    fn open_output(&self, host: &Host) -> Result<Capture> {
        if self.kind != ScriptKind::Setup {
            return Ok(Capture::temporary()?);
        }
        let folder = host.held_lock.folder();
        let log = folder.new_setup_log(&self.chosen.resource, self.chosen.slot())?;
        Ok(Capture::of(log))
    }

    fn run_with(
        &self,
        held_lock: HeldLock,
        output: Capture,
        host: &mut Host,
        cancel: Option<&CancelWatch>,
        rescue: Option<Rescue>,
    ) -> Result<ScriptEnd> {
        let began = Instant::now();
        let is_after = self.kind == ScriptKind::After;
        let options = RunOptions {
            time_limit: if is_after {
                Some(AFTER_TIME_LIMIT)
            } else {
                self.limits.time_limit
            },
            idle_limit: self.limits.idle_limit,
            memory_limit: self.limits.memory_limit,
            stop_rules: held_lock.header().stop_rules,
            ..RunOptions::default()
        };
        let words: Vec<OsString> = ["/bin/sh", "-ec", self.text].map(OsString::from).into();
        let kind = JobKind::Script(ScriptCommand {
            words: words.clone(),
            folder: self.chosen.recipe.folder.clone(),
            output: output.file(),
            outlives_wrapper: is_after,
        });
        let job = Job {
            kind: &kind,
            program: Some(
                Program::find(&words).expect("a script has no NUL, and its shell is a path"),
            ),
            variables: &self.variables,
            options: &options,
            tmp: None,
            has_slots: false,
            has_scripts: false,
        };

        let epilogue = &mut ScriptEpilogue {
            run: host.held_lock,
            rescue,
        };
        let quiet = &OnlyTrouble(self.observer);
        let mut running =
            RunningJob::start(held_lock, &job, epilogue, host.signals, quiet).map_err(give_back)?;

        let mut cancelled = None;
        let last_message = loop {
            let mut alarms = vec![running.from_keeper.as_fd()];
            if let Some(cancel) = cancel.filter(|_| cancelled.is_none()) {
                alarms.extend(cancel.alarms());
            }
            if running.from_keeper.has_buffered() || poll::readable(&alarms, TICK)[0] {
                match running.from_keeper.receive() {
                    Some(KeeperMessage::CommandEnded) => continue,
                    last => break last,
                }
            }
            output.free_old_output();
            self.observer.slot_event(SlotEvent::ScriptRunning {
                kind: self.kind,
                label: &self.label(),
                elapsed: began.elapsed(),
            });
            if let Some(why) = reason_to_stop(host.held_lock, cancel)
                && cancelled.is_none()
            {
                cancelled = Some(why);
                running.to_keeper.send(&WrapperMessage::Stop);
            }
        };

        let epilogue = &mut ScriptEpilogue {
            run: host.held_lock,
            rescue: None,
        };
        let finished = running
            .finish(last_message, &job, epilogue, host.signals, quiet)
            .map_err(give_back)?;
        if let Some(keeper) = finished.exiting_keeper {
            fork::wait_for(keeper);
        }
        let tail = output.tail();
        output.trim();
        self.observer.slot_event(SlotEvent::ScriptEnded {
            label: &self.label(),
            elapsed: began.elapsed(),
            output: &tail,
        });
        Ok(ScriptEnd {
            ending: finished.ending,
            output: tail,
            cancelled: cancelled.or_else(|| reason_to_stop(host.held_lock, cancel)),
        })
    }

    /// The error for a script that has not succeeded.
    pub fn failure(&self, ending: &Ending) -> Option<Error> {
        let folder = self.chosen.recipe.folder.display();
        let how = match (ending.exec_error, ending.stopped, ending.status) {
            (Some(error), ..) => {
                let why = sys::reason(&std::io::Error::from(Errno::from_raw(error.0)));
                format!("could not start in {folder}: {why}")
            }
            (_, Some(reason), _) => format!("was stopped: {reason}"),
            (.., Some(Status::Exited(0))) => return None,
            (.., Some(Status::Exited(code))) => format!("failed with exit code {code} in {folder}"),
            (.., Some(Status::Signaled(signal))) => format!("was killed by {signal}"),
            (.., None) => "is still running and could not be killed".into(),
        };
        let place = match self.chosen.recipe.postgres {
            Some(_) => String::new(),
            None => format!(" on slot {}", self.chosen.slot()),
        };
        Some(Cause::Script(format!("the {}{place} {how}", self.label())).into())
    }
}

fn give_back(not_started: Box<NotStarted>) -> Error {
    not_started.held_lock.give_back();
    not_started.error
}

/// Returns why the call that owns the script must end, or `None` if it can continue.
pub(super) fn reason_to_stop(run: &mut HeldLock, cancel: Option<&CancelWatch>) -> Option<NotRun> {
    let Some(cancel) = cancel else {
        // The run is over, so only `runlock stop` can still cut its clean-up short.
        return run
            .take_stop_request()
            .then_some(NotRun::Stopped(StopReason::Requested));
    };
    let reason = match cancel.reason(false) {
        Some(CancelReason::TiedProcessEnded) => StopReason::TiedProcessEnded,
        Some(reason) => return Some(NotRun::Left(reason)),
        None if run.take_stop_request() => StopReason::Requested,
        None if run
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
