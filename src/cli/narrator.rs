//! Turns what a run has to tell into lines on stderr.

use std::ffi::OsStr;
use std::time::Duration;

use super::chores::{self, ChoreDisplay};
use super::grant::{self, GrantForm};
use super::progress::WaitDisplay;
use super::{hindrances, hints, messages, output, units};
use crate::error::Cause;
use crate::lock::request::Request;
use crate::record::{Slot, secrets, text};
use crate::resources::recipe::ChoreKind;
use crate::run::notice::{Notice, Observer};
use crate::run::outcome::{CancelReason, NotRun, Outcome};
use crate::settings::Settings;
use crate::settings::Verbosity;
use crate::shell::words::quoted;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose<'a> {
    /// This holds the program's name as it was typed.
    Run(&'a OsStr),
    Hold(GrantForm),
    Lease,
}

pub struct Narrator<'a> {
    settings: &'a Settings,
    purpose: Purpose<'a>,
    lock: String,
    /// What people call the process that a hold is for.
    held_program: String,
    display: WaitDisplay<'a>,
    chore_display: ChoreDisplay,
}

impl<'a> Narrator<'a> {
    pub fn new(settings: &'a Settings, purpose: Purpose<'a>) -> Self {
        Self {
            settings,
            purpose,
            lock: "the lock".into(),
            held_program: "the process that holds the lock".into(),
            display: WaitDisplay::new(settings, purpose != Purpose::Lease),
            chore_display: ChoreDisplay::default(),
        }
    }

    fn program(&self) -> String {
        match self.purpose {
            Purpose::Run(name) => quoted(&secrets::recorded_command(&[name])),
            Purpose::Hold(_) | Purpose::Lease => self.held_program.clone(),
        }
    }

    fn begin(&mut self, request: &Request) {
        let header = &request.header;
        self.lock = header.terms.keys.label();
        if matches!(self.purpose, Purpose::Hold(_)) && !header.command.is_empty() {
            self.held_program = output::fit(&messages::running_command(&header.command), 40);
        }
        self.settings.verbosity.trace(|| {
            let folder = request.location.path();
            let backend = header.backend.name();
            format!(
                "asking for {} in {} as {}, with {backend}",
                self.lock,
                folder.display(),
                header.id
            )
        });
    }

    /// A wait that was announced in a log gets a line that ends it.
    fn say_acquired(&self, waited: Duration, slot: Option<Slot>) {
        let verbosity = self.settings.verbosity;
        let behind = match self.display.logged_wait() {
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
            self.lock
        ));
    }

    /// The last word on a call that never got to run.
    fn final_message(&self, outcome: &Outcome, waited_s: f64) -> Option<String> {
        let lock = &self.lock;
        let unmet = match self.purpose {
            Purpose::Run(_) => format!("{} was not run", self.program()),
            Purpose::Hold(_) => "the lock was not taken".into(),
            Purpose::Lease => "no lease was taken".into(),
        };
        match (outcome, self.purpose) {
            (Outcome::NotRun(NotRun::GaveUp(_)), _) => {
                let has_ticket = self.settings.call.lock.ticket.is_some();
                let kept = if has_ticket {
                    "; your place is kept for 60s, for a call with the same --ticket"
                } else {
                    ""
                };
                Some(format!(
                    "gave up on {lock} after {}; {unmet}{kept}",
                    units::exact_duration(waited_s)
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
                Purpose::Hold(GrantForm::ForRunner),
            ) => None,
            (Outcome::NotRun(NotRun::Left(reason)), _) => {
                Some(format!("left the queue for {lock}: {reason}; {unmet}"))
            }
            (Outcome::NotRun(NotRun::Stopped(reason)), _) => {
                Some(format!("stopped the set-up: {reason}; {unmet}"))
            }
            // The script may have run the very program that the command names.
            (Outcome::NotRun(NotRun::Failed(error)), Purpose::Run(_))
                if matches!(error.cause(), Cause::Chore(_)) =>
            {
                Some(format!("{error}; no tests ran"))
            }
            (Outcome::NotRun(NotRun::Failed(error)), _) => Some(format!("{error}; {unmet}")),
        }
    }
}

impl Observer for Narrator<'_> {
    fn refresh_interval(&self) -> Option<Duration> {
        self.display.refresh_interval()
    }

    fn notice(&mut self, notice: Notice) {
        let verbosity = self.settings.verbosity;
        match notice {
            Notice::Waiting { status, is_news } => return self.display.show(status, is_news),
            Notice::ChoreRunning {
                kind,
                header,
                elapsed,
            } => {
                // The parent of a hold has gone by then, and a line would land behind the shell's prompt.
                let is_unattended =
                    kind == ChoreKind::After && matches!(self.purpose, Purpose::Hold(_));
                if verbosity != Verbosity::Quiet && !is_unattended {
                    self.chore_display.show(header, elapsed);
                }
                return;
            }
            _ => {}
        }
        self.display.erase();
        self.chore_display.erase();
        let list = messages::processes;
        match notice {
            Notice::AwaitingReader(fifo) => verbosity.say(format_args!(
                "the report goes to the FIFO {}; waiting for a reader",
                fifo.display()
            )),
            Notice::Asking(request) => self.begin(request),
            Notice::Lapsed(lapse) => output::error(lapse),
            Notice::Waiting { .. } | Notice::ChoreRunning { .. } => {}
            Notice::SettingUp {
                resource,
                slot,
                doubt,
            } => verbosity.say(format_args!(
                "setting up slot {slot} of {resource}: {doubt}"
            )),
            Notice::ChoreEnded {
                label,
                elapsed,
                output,
            } if verbosity == Verbosity::Verbose => {
                chores::show_output(output);
                verbosity.say(format_args!(
                    "the {label} took {}",
                    units::exact_duration(elapsed.as_secs_f64())
                ));
            }
            Notice::ChoreOutput(output) if verbosity != Verbosity::Verbose => {
                chores::show_output(output)
            }
            Notice::ChoreEnded { .. } | Notice::ChoreOutput(_) => {}
            Notice::EarlierLeftovers(left) => verbosity.say(format_args!(
                "stopping what a killed run left running: {}",
                list(left)
            )),
            Notice::Acquired { waited, slot } => self.say_acquired(waited, slot),
            Notice::Started {
                header,
                variables,
                command,
                keeper,
                has_after,
            } => {
                verbosity.trace(|| {
                    format!(
                        "started {} as pid {command}, kept by pid {keeper}",
                        self.program()
                    )
                });
                if let Purpose::Hold(form) = self.purpose {
                    grant::print(form, header, variables, has_after, self.settings);
                }
            }
            Notice::Stopping(reason) => {
                output::error(&format_args!("stopping {}: {reason}", self.program()))
            }
            Notice::Hindered(seen) => verbosity.say(hindrances::line(&self.program(), seen)),
            // The runner waits for this, so that no line lands behind the shell's prompt. It may have gone already.
            Notice::HeardStatus => drop(output::answer("\n")),
            Notice::Leftovers(left) => {
                let way_out = "; to leave them, use --leftovers keep";
                verbosity.say(format_args!(
                    "stopping what {} left running: {}{way_out}",
                    self.program(),
                    list(left)
                ));
            }
            Notice::Daemons(left) => {
                let way_out = "; to stop them too, use --leftovers all";
                verbosity.say(format_args!(
                    "daemons of {} are still running: {}{way_out}",
                    self.program(),
                    list(left)
                ));
            }
            Notice::Unkillable(left) => output::error(&format_args!(
                "cannot kill {}; the lock stays held until it ends",
                list(left)
            )),
            Notice::Lingering => verbosity.trace(|| {
                format!(
                    "{} has ended; the lock stays held for what it started",
                    self.program()
                )
            }),
            Notice::Trouble(error) => output::error(error),
            Notice::PassedOver(error) => {
                verbosity.trace(|| format!("{error}; going on without that"))
            }
            Notice::Ended {
                outcome,
                exit,
                waited,
            } => {
                if let Outcome::NotRun(NotRun::GaveUp(status)) = outcome {
                    self.display.show_refusal(status);
                }
                if let Some(message) = self.final_message(outcome, waited.as_secs_f64()) {
                    output::error(&message);
                }
                verbosity.trace(|| format!("done with {}; exit code {}", self.lock, exit.code()));
            }
        }
    }
}
