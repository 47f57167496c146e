//! `runlock acquire` and `runlock release`: taking a lease, ending it, and recording both in the history.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::event::{CallEvent, Observer};
use super::options::Call;
use super::{turn, variables};
use crate::error;
use crate::history::recorder::Recorder;
use crate::lease;
use crate::lease::Granted;
use crate::lease::lookup;
use crate::lease::lookup::Leases;
use crate::lease::rows;
use crate::lock::claim::Claim;
use crate::lock::request::Intent;
use crate::lock::request::options::Options;
use crate::lock::store::folder::Location;
use crate::lock::store::holders::contender;
use crate::lock::wait::Wait;
use crate::record::Verdict;
use crate::resources::slots::Slots;
use crate::supervise::cancel::CancelWatch;
use crate::supervise::exit::Exit;
use crate::supervise::job::Host;
use crate::supervise::outcome::{NotRun, Outcome};
use crate::supervise::signals;

/// A lease that has been granted, but whose holder has not been told yet. Dropping it releases the lease, because a
/// lease that its holder does not know about would block everyone.
pub struct PendingLease<'a> {
    pub granted: Granted,
    claim: Claim,
    location: &'a Location,
    recorder: Recorder<'a>,
}

/// Waits for the lock, prepares the slots and grants a lease. On failure, it tells the observer why and returns the
/// exit status.
pub fn acquire<'a>(
    call: &'a Call,
    holder: &str,
    ttl: Duration,
    words: &[OsString],
    observer: &'a dyn Observer,
) -> Result<PendingLease<'a>, Exit> {
    let mut recorder = turn::recorder(call, observer);
    let intent = Intent {
        command: words,
        lease_for: Some(holder),
        ..Intent::default()
    };
    match take(call, intent, ttl, &mut recorder, observer) {
        Ok((granted, claim)) => Ok(PendingLease {
            granted,
            claim,
            location: &call.lock.location,
            recorder,
        }),
        Err(why) => {
            let outcome = Outcome::NotRun(why);
            let exit = Exit::of(&outcome, call.conflict_code);
            observer.call_event(CallEvent::Ended {
                outcome: &outcome,
                exit,
            });
            Err(exit)
        }
    }
}

fn take(
    call: &Call,
    intent: Intent,
    ttl: Duration,
    recorder: &mut Recorder,
    observer: &dyn Observer,
) -> Result<(Granted, Claim), NotRun> {
    lookup::refuse_unfit(&call.lock)?;
    let learned = turn::intent(call, intent.command)?;
    let intent = Intent {
        need: learned.need,
        budget: learned.budget,
        delay_s: learned.delay_s,
        ..intent
    };
    let (request, mut allocator) = turn::request(call, intent)?;
    let signals = signals::catch()?;
    let cancel = CancelWatch::new(&signals, call.run.tied_to, None);

    observer.call_event(CallEvent::Asking(&request));
    let mut wait = Wait::begin(&request)?;
    let mut turn = turn::await_turn(&mut wait, &mut allocator, &cancel, call, recorder, observer)?;
    let variables = variables::of_claim(&turn.claim, &allocator.variables, None);
    // Prepare the slots and leave them marked as unfinished. `runlock release` runs their `after`, or else their next
    // holder does.
    let mut slots = Slots::new(&allocator, &call.run, observer, variables, None);
    turn.make_ready(&mut slots, &mut wait, &cancel, recorder)?;
    let claim = turn.claim;
    let granted = lease::grant(&claim, ttl, call.run.tied_to, slots.variables)?;
    if let Some(reason) = cancel.reason(false) {
        return Err(NotRun::Left(reason));
    }
    wait.finish();
    Ok((granted, claim))
}

impl PendingLease<'_> {
    /// Makes the lease outlast this process, and records it in the history.
    pub fn keep(self, observer: &dyn Observer) {
        let header = self.claim.held_lock().header().clone();
        lease::keep(self.claim);
        rows::record_taken(self.location, &header, self.recorder, observer);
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
pub fn run_after(step: &Call, observer: &dyn Observer) -> Result<(), NotRun> {
    let intent = Intent {
        command: &["runlock".into(), "release".into()],
        stop_rules: step.run.stop_rules,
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
        &mut turn::recorder(step, observer),
        observer,
    )?;
    wait.finish();
    turn.claim.held_lock().stand()?;
    let variables = variables::of_claim(&turn.claim, &allocator.variables, None);
    let slots = Slots::new(&allocator, &step.run, observer, variables, None);
    let mut host = Host {
        held_lock: turn.claim.held_lock_mut(),
        signals: &signals,
    };
    slots.end_lease(&mut host, &cancel)
}

/// Releases the holder's leases, records that in the history, and returns how many leases there were.
pub fn release(options: &Options, holder: &str, observer: &dyn Observer) -> error::Result<usize> {
    let leases =
        lease::release(options, holder).map_err(|error| options.location.with_advice(error))?;
    for lease in &leases {
        rows::record_end(&options.location, lease, None, observer);
    }
    Ok(leases.len())
}
