//! What a call writes into the notes of its slots.

use crate::error::{Error, Result};
use crate::lock::held_lock::HeldLock;
use crate::project::workplace::Worktree;
use crate::record::{SlotNote, Spoiled};
use crate::resources::slot_choice::{ChosenSlot, Ownership};
use crate::supervise::event::{JobEvent, JobObserver};
use crate::sys;
use crate::sys::clock;

/// Tells other projects and other lock folders that this call uses the slot, so that it is no longer ready for them.
pub fn announce(
    chosen: &ChosenSlot,
    held_lock: &HeldLock,
    worktree: &Worktree,
    observer: &dyn JobObserver,
) -> Result<()> {
    let (folder, resource, slot) = (held_lock.folder(), &chosen.resource, chosen.slot());
    folder.note_slots_user(resource, slot)?;
    let Some(git_folder) = &worktree.git_folder else {
        return Ok(());
    };
    let has_setup = chosen.recipe.setup.is_some() && chosen.recipe.postgres.is_none();
    let holds_data = has_setup || !resource.slot_digests.is_empty();
    match folder.note_slot_in_clone(resource, slot, git_folder) {
        Ok(()) => Ok(()),
        Err(error) if chosen.state.was_taken_elsewhere && holds_data => {
            Err(Error::invalid(format!(
                "callers with another lock folder also use slot {slot} of {}, and runlock cannot record for them \
                 that this call changes the slot: {error}; use the same lock folder as they do, or allow writes to that file",
                resource.name
            )))
        }
        Err(error) => {
            observer.job_event(JobEvent::PassedOver(&error));
            Ok(())
        }
    }
}

/// Notes that the call has the slot and has not finished with it.
pub fn take(chosen: &ChosenSlot, held_lock: &HeldLock, worktree: &Worktree) -> sys::Result<()> {
    match chosen.ownership {
        Ownership::Borrowed => change(chosen, held_lock, |note| {
            note.unfinished += 1;
            if chosen.not_ready.is_some() {
                note.spoil(Spoiled::OtherCallInside);
            }
        }),
        Ownership::OfLease => change(chosen, held_lock, |note| {
            if note.unfinished > 1 {
                note.spoil(Spoiled::Interrupted);
            }
            // Steps take turns, so only the lease and this step have the slot.
            note.unfinished = 2;
            note.in_use_for = Some(chosen.fingerprint.clone());
        }),
        Ownership::Own => {
            let me = held_lock.header();
            let awaits_setup = chosen.not_ready.is_some() && chosen.recipe.setup.is_some();
            let is_lease = me.terms.holder.is_some();
            let note = SlotNote {
                worktree: worktree.identity.clone(),
                path: worktree.path.clone(),
                holder: Some(me.id),
                at: clock::unix_time(),
                fingerprint: (!awaits_setup).then(|| chosen.fingerprint.clone()),
                unfinished: 1,
                generation: chosen.generation,
                boot: me.domain.boot.clone(),
                spoiled: Spoiled::Unstated,
                in_use_for: Some(chosen.fingerprint.clone()),
                allocation: chosen.values.allocation.clone(),
                workers: chosen.values.workers,
                is_lease,
                after_in: (is_lease && chosen.recipe.after.is_some())
                    .then(|| chosen.recipe.folder.clone()),
            };
            held_lock
                .folder()
                .write_slot_note(&chosen.resource, chosen.slot(), &note)
        }
    }
}

/// Clears the fingerprint in the note before `setup` touches the slot, so that an interrupted `setup` leaves it not
/// ready.
pub fn begin_setup(
    chosen: &ChosenSlot,
    held_lock: &HeldLock,
    worktree: &Worktree,
) -> sys::Result<()> {
    change(chosen, held_lock, |note| {
        note.spoil(Spoiled::Interrupted);
        note.in_use_for = Some(chosen.fingerprint.clone());
        // Record the worktree again, because a step may run in a different worktree from the one that took the lease.
        note.worktree.clone_from(&worktree.identity);
        note.path.clone_from(&worktree.path);
    })
}

/// Stores the fingerprint in the note after `setup` has succeeded.
pub fn end_setup(chosen: &ChosenSlot, held_lock: &HeldLock) -> sys::Result<()> {
    change(chosen, held_lock, |note| {
        note.fingerprint = Some(chosen.fingerprint.clone())
    })
}

/// Notes that a nested call or a lease's step has finished with the slot.
pub fn give_back(
    chosen: &ChosenSlot,
    held_lock: &HeldLock,
    spoiled: Option<Spoiled>,
) -> sys::Result<()> {
    change(chosen, held_lock, |note| {
        note.unfinished = note.unfinished.saturating_sub(1).max(1);
        if let Some(why) = spoiled {
            note.spoil(why);
        }
    })
}

/// Notes that the slot's holder has finished with it, and that no `after` is due.
pub fn leave(
    chosen: &ChosenSlot,
    held_lock: &HeldLock,
    spoiled: Option<Spoiled>,
) -> sys::Result<()> {
    change(chosen, held_lock, |note| {
        // A count other than 1 means that a nested call was killed before it could give the slot back.
        let inside = (note.unfinished != 1).then_some(Spoiled::Interrupted);
        if let Some(why) = spoiled.or(inside) {
            note.spoil(why);
        }
        note.unfinished = 0;
        note.at = clock::unix_time();
    })
}

/// Edits the note, unless it has passed to another holder, as it may have after `break`.
fn change(
    chosen: &ChosenSlot,
    held_lock: &HeldLock,
    edit: impl FnOnce(&mut SlotNote),
) -> sys::Result<()> {
    let me = held_lock.header();
    let is_ours = |note: &SlotNote| {
        note.holder
            .is_some_and(|id| id == me.id || me.terms.outer.contains(&id))
    };
    let found = held_lock
        .folder()
        .slot_note(&chosen.resource, chosen.slot());
    let Some(mut note) = found.filter(is_ours) else {
        return Ok(());
    };
    edit(&mut note);
    held_lock
        .folder()
        .write_slot_note(&chosen.resource, chosen.slot(), &note)
}
