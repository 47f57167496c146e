//! Taking and ending a lease, and its rows in the history.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::cancel::CancelWatch;
use super::exit::Exit;
use super::history::row::PastRun;
use super::job::Host;
use super::journal::Journal;
use super::notice::{Notice, Observer};
use super::options::Call;
use super::outcome::{Ending, NotRun, Outcome, StopReason};
use super::report::{Report, in_microseconds};
use super::slots::Slots;
use super::{history, learning, signals, turn, variables};
use crate::error;
use crate::lock::claim::Claim;
use crate::lock::lease;
use crate::lock::lease::Granted;
use crate::lock::lease::lookup::{self, Leases};
use crate::lock::request::Intent;
use crate::lock::request::options::Options;
use crate::lock::wait::Wait;
use crate::record::{Header, Judged, Verdict};
use crate::store::census::contender;
use crate::store::folder::Location;
use crate::sys::clock;
use crate::sys::fork::Status;

/// A lease that is given back when it is dropped. One that its holder never heard of would block everyone.
pub struct PendingLease<'a> {
    pub granted: Granted,
    claim: Claim,
    journal: Journal<'a>,
}

/// If no lease is had, the observer has been told why.
pub fn acquire<'a>(
    call: &'a Call,
    holder: &str,
    ttl: Duration,
    words: &[OsString],
    observer: &mut dyn Observer,
) -> Result<PendingLease<'a>, Exit> {
    let mut journal = Journal::new(call);
    let intent = Intent {
        command: words,
        lease_for: Some(holder),
        ..Intent::default()
    };
    match take(call, intent, ttl, &mut journal, observer) {
        Ok((granted, claim)) => Ok(PendingLease {
            granted,
            claim,
            journal,
        }),
        Err(why) => {
            let outcome = Outcome::NotRun(why);
            let exit = Exit::of(&outcome, call.conflict_code);
            observer.notice(Notice::Ended {
                outcome: &outcome,
                exit,
                waited: journal.waited,
            });
            Err(exit)
        }
    }
}

fn take(
    call: &Call,
    intent: Intent,
    ttl: Duration,
    journal: &mut Journal,
    observer: &mut dyn Observer,
) -> Result<(Granted, Claim), NotRun> {
    lookup::refuse_unfit(&call.lock)?;
    let learned = learning::intent(call, intent.command)?;
    let intent = Intent {
        need: learned.need,
        budget: learned.budget,
        delay_s: learned.delay_s,
        ..intent
    };
    let (request, mut allocator) = turn::request(call, intent)?;
    let signals = signals::catch()?;
    let cancel = CancelWatch::new(&signals, call.run.tied_to, None);

    observer.notice(Notice::Asking(&request));
    let mut wait = Wait::begin(&request)?;
    let mut turn = turn::await_turn(&mut wait, &mut allocator, &cancel, call, journal, observer)?;
    let variables = variables::of_claim(&turn.claim, &allocator.variables, None);
    // The slots stay unfinished, so `after` is run by `runlock release`, or else by their next holder.
    let mut slots = Slots::new(call, &allocator.worktree, &allocator.slots, variables, None);
    turn.make_ready(&mut slots, &mut wait, &cancel, journal, observer)?;
    let claim = turn.claim;
    let granted = lease::grant(&claim, ttl, call.run.tied_to, slots.variables)?;
    if let Some(reason) = cancel.reason(false) {
        return Err(NotRun::Left(reason));
    }
    wait.finish();
    Ok((granted, claim))
}

impl PendingLease<'_> {
    pub fn keep(self, observer: &mut dyn Observer) {
        let header = self.claim.tenure().header().clone();
        lease::keep(self.claim);
        let report = Report {
            setup_s: in_microseconds(self.journal.prepared.as_secs_f64()),
            ..report(&header, "taken", None, self.journal.waited, 0.0)
        };
        let row = PastRun {
            waited_for: self.journal.waited_for,
            ..PastRun::new(&header, report)
        };
        history::append(&self.journal.call.lock.location, &header, row, observer);
    }
}

/// A resource of a lease whose `after` has not run yet.
pub struct DueAfter {
    pub resource: String,
    /// The folder of the resource's file.
    pub folder: PathBuf,
    pub has_lapsed: bool,
}

/// The `after` scripts that are due, in the order in which they are to run.
pub fn due_afters(leases: &Leases) -> Vec<DueAfter> {
    let mut due = Vec::new();
    for lease in &leases.found {
        for resource in lease.terms().resources.iter().rev() {
            let slot = contender(lease).slot_of(&resource.key);
            let note = slot.and_then(|slot| leases.store.folder.slot_note(resource, slot));
            let note = note.filter(|note| note.holder == Some(lease.id) && note.unfinished > 0);
            due.extend(note.and_then(|note| note.after_in).map(|folder| DueAfter {
                resource: resource.name.clone(),
                folder,
                has_lapsed: matches!(lease.verdict, Verdict::Lapsed(_)),
            }));
        }
    }
    due
}

/// Runs the `after` that is due on a lease's slots. `step` must be a call that uses them, as a step of that lease.
pub fn run_after(step: &Call, observer: &mut dyn Observer) -> Result<(), NotRun> {
    let intent = Intent {
        command: &["runlock".into(), "release".into()],
        ending: step.run.ending,
        ..Intent::default()
    };
    let (request, mut allocator) = turn::request(step, intent)?;
    let signals = signals::catch()?;
    let cancel = CancelWatch::new(&signals, None, None);
    let mut wait = Wait::begin(&request)?;
    let mut turn = turn::await_turn(
        &mut wait,
        &mut allocator,
        &cancel,
        step,
        &mut Journal::new(step),
        observer,
    )?;
    wait.finish();
    turn.claim.tenure().stand()?;
    let variables = variables::of_claim(&turn.claim, &allocator.variables, None);
    let slots = Slots::new(step, &allocator.worktree, &allocator.slots, variables, None);
    let mut host = Host {
        tenure: turn.claim.tenure_mut(),
        signals: &signals,
        observer,
    };
    slots.end_lease(&mut host, &cancel)
}

/// Returns how many leases the holder had.
pub fn release(
    options: &Options,
    holder: &str,
    observer: &mut dyn Observer,
) -> error::Result<usize> {
    let leases =
        lease::release(options, holder).map_err(|error| options.location.with_advice(error))?;
    for lease in &leases {
        record_end(&options.location, lease, None, observer);
    }
    Ok(leases.len())
}

pub(super) fn record_end(
    location: &Location,
    lease: &Judged,
    stopped: Option<StopReason>,
    observer: &mut dyn Observer,
) {
    let Ok(record) = &lease.record else { return };
    let age_s = clock::unix_time() - record.header.since;
    let (how, held_s) = match lease.verdict {
        Verdict::Lapsed(ago_s) => ("lapsed", age_s - ago_s),
        _ => ("released", age_s),
    };
    let report = report(&record.header, how, stopped, Duration::ZERO, held_s);
    let row = PastRun::new(&record.header, report);
    history::append(location, &record.header, row, observer);
}

fn report(
    lease: &Header,
    how: &str,
    stopped: Option<StopReason>,
    waited: Duration,
    held_s: f64,
) -> Report {
    let outcome = Outcome::Ran(Ending {
        status: Some(Status::Exited(0)),
        stopped,
        ran: Duration::try_from_secs_f64(held_s).ok(),
        ..Ending::default()
    });
    let report = Report::of(&outcome, Exit::of(&outcome, None), waited, Some(lease));
    Report {
        reason: report.reason.or(Some(how.into())),
        ..report
    }
}
