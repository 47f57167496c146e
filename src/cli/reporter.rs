//! Prints the events of a run as lines on stderr.

use std::cell::{OnceCell, RefCell};
use std::ffi::OsStr;
use std::time::{Duration, Instant};

use super::progress::WaitDisplay;
use super::scripts;
use super::scripts::ScriptDisplay;
use super::{databases, hints, messages, output, pressure, units};
use crate::error::Cause;
use crate::lock::request::Request;
use crate::record::Slot;
use crate::resources::recipe::ScriptKind;
use crate::resources::slots::event::{SlotEvent, SlotObserver};
use crate::run::event::{CallEvent, Observer};
use crate::settings::Settings;
use crate::settings::Verbosity;
use crate::shell::words::quoted;
use crate::supervise::event::{JobEvent, JobObserver};
use crate::supervise::outcome::{CancelReason, NotRun, Outcome};
use crate::text;
use crate::text::secrets;

/// What the call takes the lock for, which decides the wording of its messages.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose<'a> {
    /// Running a command. The value is the program's name as it was typed.
    Run(&'a OsStr),
    Hold {
        is_for_runner: bool,
    },
    Lease,
}

pub struct Reporter<'a> {
    settings: &'a Settings,
    purpose: Purpose<'a>,
    began: Instant,
    lock: OnceCell<String>,
    /// The name that messages use for the process that a hold is for.
    held_program: OnceCell<String>,
    display: RefCell<WaitDisplay<'a>>,
    script_display: RefCell<ScriptDisplay>,
}

impl<'a> Reporter<'a> {
    pub fn new(settings: &'a Settings, purpose: Purpose<'a>) -> Self {
        Self {
            settings,
            purpose,
            began: Instant::now(),
            lock: OnceCell::new(),
            held_program: OnceCell::new(),
            display: WaitDisplay::new(settings, purpose != Purpose::Lease).into(),
            script_display: RefCell::default(),
        }
    }

    fn program(&self) -> String {
        match self.purpose {
            Purpose::Run(name) => quoted(&secrets::recorded_command(&[name])),
            Purpose::Hold { .. } | Purpose::Lease => self
                .held_program
                .get()
                .map_or("the process that holds the lock", String::as_str)
                .into(),
        }
    }

    fn lock(&self) -> &str {
        self.lock.get().map_or("the lock", String::as_str)
    }

    fn erase_live_lines(&self) {
        self.display.borrow_mut().erase();
        self.script_display.borrow_mut().erase();
    }

    fn begin(&self, request: &Request) {
        let header = &request.header;
        self.lock.get_or_init(|| header.terms.keys.label());
        if matches!(self.purpose, Purpose::Hold { .. }) && !header.command.is_empty() {
            self.held_program
                .get_or_init(|| output::fit(&messages::running_command(&header.command), 40));
        }
        self.settings.verbosity.trace(|| {
            let folder = request.location.path();
            let backend = header.backend.name();
            format!(
                "asking for {} in {} as {}, with {backend}",
                self.lock(),
                folder.display(),
                header.id
            )
        });
    }

    /// Says that the lock was acquired, if the wait was announced in a log or the call is verbose.
    fn say_acquired(&self, waited: Duration, slot: Option<Slot>) {
        let verbosity = self.settings.verbosity;
        let behind = match self.display.borrow().logged_wait() {
            Some(behind) => behind,
            None if verbosity == Verbosity::Verbose => String::new(),
            None => return,
        };
        let slot = slot
            .map(|slot| format!(", slot {slot},"))
            .unwrap_or_default();
        let waited = units::exact_duration(waited.as_secs_f64());
        verbosity.say(format_args!(
            "took {}{slot} after {waited}{behind}",
            self.lock()
        ));
    }

    /// Returns the final message for a call that did not get to run.
    fn final_message(&self, outcome: &Outcome) -> Option<String> {
        let lock = self.lock();
        let unmet = match self.purpose {
            Purpose::Run(_) => format!("{} was not run", self.program()),
            Purpose::Hold { .. } => "the lock was not taken".into(),
            Purpose::Lease => "no lease was taken".into(),
        };
        match (outcome, self.purpose) {
            (Outcome::NotRun(NotRun::GaveUp(status)), _) => {
                // A call that waited for a template had already left the queue, so it has no place to keep.
                let awaited = &status.lock;
                let kept = if self.settings.call.lock.ticket.is_some() && awaited == lock {
                    "; your place is kept for 60s, so try again with the same --ticket"
                } else {
                    ""
                };
                Some(format!(
                    "gave up on {awaited} after {}; {unmet}{kept}",
                    units::exact_duration(self.began.elapsed().as_secs_f64())
                ))
            }
            (Outcome::NotRun(NotRun::CannotRun(why)), Purpose::Run(name)) => {
                Some(hints::cannot_run(&text::decode(name), *why))
            }
            (
                Outcome::NotRun(NotRun::Left(CancelReason::Signal(_) | CancelReason::ReaderGone))
                | Outcome::Ran(_)
                | Outcome::NotRun(NotRun::CannotRun(_)),
                _,
            ) => None,
            (
                Outcome::NotRun(NotRun::Left(CancelReason::ParentGone)),
                Purpose::Hold {
                    is_for_runner: true,
                },
            ) => None,
            (Outcome::NotRun(NotRun::Left(reason)), _) => {
                Some(format!("left the queue for {lock}: {reason}; {unmet}"))
            }
            (Outcome::NotRun(NotRun::Stopped(reason)), _) => Some(format!(
                "stopped while preparing the resources: {reason}; {unmet}"
            )),
            // Say that no tests ran instead of naming the program, because the script may have run that same program.
            (Outcome::NotRun(NotRun::Failed(error)), Purpose::Run(_))
                if matches!(error.cause(), Cause::Script(_)) =>
            {
                Some(format!("{error}; no tests ran"))
            }
            (Outcome::NotRun(NotRun::Failed(error)), _) => Some(format!("{error}; {unmet}")),
        }
    }
}

impl Observer for Reporter<'_> {
    fn refresh_interval(&self) -> Option<Duration> {
        self.display.borrow().refresh_interval()
    }

    fn call_event(&self, event: CallEvent) {
        let verbosity = self.settings.verbosity;
        if !matches!(event, CallEvent::Waiting { .. }) {
            self.erase_live_lines();
        }
        match event {
            CallEvent::AwaitingReader(fifo) => verbosity.say(format_args!(
                "the report goes to the FIFO {}; waiting for a reader",
                fifo.display()
            )),
            CallEvent::Asking(request) => self.begin(request),
            CallEvent::Lapsed(lapse) => output::error(lapse),
            CallEvent::Waiting { status, is_news } => {
                self.display.borrow_mut().show(status, is_news)
            }
            CallEvent::EarlierLeftovers(left) => verbosity.say(format_args!(
                "stopping the processes that a killed run left running: {}",
                messages::processes(left)
            )),
            CallEvent::Acquired { waited, slot } => self.say_acquired(waited, slot),
            CallEvent::Started { command, keeper } => verbosity.trace(|| {
                format!(
                    "started {} as pid {command}, kept by pid {keeper}",
                    self.program()
                )
            }),
            CallEvent::Ended { outcome, exit } => {
                if let Outcome::NotRun(NotRun::GaveUp(status)) = outcome {
                    self.display.borrow_mut().show_refusal(status);
                }
                if let Some(message) = self.final_message(outcome) {
                    output::error(&message);
                }
                verbosity.trace(|| format!("done with {}; exit code {}", self.lock(), exit.code()));
            }
        }
    }
}

impl SlotObserver for Reporter<'_> {
    fn slot_event(&self, event: SlotEvent) {
        let verbosity = self.settings.verbosity;
        if !matches!(event, SlotEvent::ScriptRunning { .. }) {
            self.erase_live_lines();
        }
        match event {
            SlotEvent::SettingUp {
                resource,
                slot,
                not_ready,
            } => verbosity.say(format_args!(
                "setting up slot {slot} of {resource}: {not_ready}"
            )),
            SlotEvent::ScriptRunning {
                kind,
                label,
                elapsed,
            } => {
                // Show no progress for a hold's `after`. The hold's parent may have exited by then, and the line would
                // appear after the shell's prompt.
                let is_unattended =
                    kind == ScriptKind::After && matches!(self.purpose, Purpose::Hold { .. });
                if verbosity != Verbosity::Quiet && !is_unattended {
                    self.script_display.borrow_mut().show(label, elapsed);
                }
            }
            SlotEvent::ScriptEnded {
                label,
                elapsed,
                output,
            } if verbosity == Verbosity::Verbose => {
                scripts::show_output(output);
                verbosity.say(format_args!(
                    "the {label} took {}",
                    units::exact_duration(elapsed.as_secs_f64())
                ));
            }
            SlotEvent::ScriptOutput(output) if verbosity != Verbosity::Verbose => {
                scripts::show_output(output)
            }
            SlotEvent::Database(developer, event) => databases::report(developer, event, verbosity),
            SlotEvent::ScriptEnded { .. } | SlotEvent::ScriptOutput(_) => {}
        }
    }
}

impl JobObserver for Reporter<'_> {
    fn job_event(&self, event: JobEvent) {
        let verbosity = self.settings.verbosity;
        let program = self.program();
        let list = messages::processes;
        self.erase_live_lines();
        match event {
            JobEvent::Stopping(reason) => {
                output::error(&format_args!("stopping {program}: {reason}"))
            }
            JobEvent::UnderPressure(seen) => verbosity.say(pressure::line(&program, seen)),
            JobEvent::Leftovers(left) => verbosity.say(format_args!(
                "stopping the processes that {program} left running: {}; to keep them, use --leftovers keep",
                list(left)
            )),
            JobEvent::Daemons(left) => verbosity.say(format_args!(
                "daemons of {program} are still running: {}; to stop them too, use --leftovers all",
                list(left)
            )),
            JobEvent::Unkillable(left) => output::error(&format_args!(
                "cannot kill {}; the lock stays held until it ends",
                list(left)
            )),
            JobEvent::Lingering => verbosity
                .trace(|| format!("{program} has ended; the lock stays held until the processes that it started have \
                    ended")),
            JobEvent::Trouble(error) => output::error(error),
            JobEvent::PassedOver(error) => {
                verbosity.trace(|| format!("{error}; continuing without it"))
            }
        }
    }
}
