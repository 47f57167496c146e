//! What a call writes into the notes of its slots.

use crate::error::{Error, Result};
use crate::lock::tenure::Tenure;
use crate::project::workplace::Worktree;
use crate::record::{SlotNote, Spoiled};
use crate::resources::slot_choice::{ChosenSlot, Footing};
use crate::supervise::notice::{JobEvent, JobObserver};
use crate::sys;
use crate::sys::clock;

/// Tells other projects and other lock folders that this call uses the slot, so that it is no longer ready for them.
pub fn announce(
    chosen: &ChosenSlot,
    tenure: &Tenure,
    worktree: &Worktree,
    observer: &dyn JobObserver,
) -> Result<()> {
    let (folder, resource, slot) = (tenure.folder(), &chosen.resource, chosen.slot());
    folder.note_slots_project(resource, slot)?;
    let Some(git_folder) = &worktree.git_folder else {
        return Ok(());
    };
    let holds_data = chosen.recipe.setup.is_some() || !resource.slot_digests.is_empty();
    match folder.note_slot_in_clone(resource, slot, git_folder) {
        Ok(()) => Ok(()),
        Err(error) if chosen.state.was_taken_elsewhere && holds_data => {
            Err(Error::invalid(format!(
                "callers with another lock folder also use slot {slot} of {}, and runlock cannot tell them that \
                 this call changes it: {error}; use the same lock folder as they do, or allow writes to that file",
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
pub fn take(chosen: &ChosenSlot, tenure: &Tenure, worktree: &Worktree) -> sys::Result<()> {
    match chosen.footing {
        Footing::Borrowed => change(chosen, tenure, |note| {
            note.unfinished += 1;
            if chosen.doubt.is_some() {
                note.spoil(Spoiled::OtherCallInside);
            }
        }),
        Footing::OfLease => change(chosen, tenure, |note| {
            if note.unfinished > 1 {
                note.spoil(Spoiled::Interrupted);
            }
            // Steps take turns, so only the lease and this step have the slot.
            note.unfinished = 2;
            note.in_use_for = Some(chosen.stamp.clone());
        }),
        Footing::Own => {
            let me = tenure.header();
            let awaits_setup = chosen.doubt.is_some() && chosen.recipe.setup.is_some();
            let is_lease = me.terms.holder.is_some();
            let note = SlotNote {
                worktree: worktree.identity.clone(),
                path: worktree.path.clone(),
                holder: Some(me.id),
                at: clock::unix_time(),
                stamp: (!awaits_setup).then(|| chosen.stamp.clone()),
                unfinished: 1,
                generation: chosen.generation,
                boot: me.domain.boot.clone(),
                spoiled: Spoiled::Unstated,
                in_use_for: Some(chosen.stamp.clone()),
                allotment: chosen.values.allotment.clone(),
                workers: chosen.values.workers,
                is_lease,
                after_in: (is_lease && chosen.recipe.after.is_some())
                    .then(|| chosen.recipe.folder.clone()),
            };
            tenure
                .folder()
                .write_slot_note(&chosen.resource, chosen.slot(), &note)
        }
    }
}

/// Takes the fingerprint away before `setup` touches the slot.
pub fn begin_setup(chosen: &ChosenSlot, tenure: &Tenure, worktree: &Worktree) -> sys::Result<()> {
    change(chosen, tenure, |note| {
        note.spoil(Spoiled::Interrupted);
        note.in_use_for = Some(chosen.stamp.clone());
        // A lease's step may be in another worktree than the lease was taken in.
        note.worktree.clone_from(&worktree.identity);
        note.path.clone_from(&worktree.path);
    })
}

pub fn end_setup(chosen: &ChosenSlot, tenure: &Tenure) -> sys::Result<()> {
    change(chosen, tenure, |note| {
        note.stamp = Some(chosen.stamp.clone())
    })
}

/// Notes that a nested call or a lease's step has finished with the slot.
pub fn give_back(
    chosen: &ChosenSlot,
    tenure: &Tenure,
    spoiled: Option<Spoiled>,
) -> sys::Result<()> {
    change(chosen, tenure, |note| {
        note.unfinished = note.unfinished.saturating_sub(1).max(1);
        if let Some(why) = spoiled {
            note.spoil(why);
        }
    })
}

/// Notes that the slot's holder has finished with it, and that no `after` is due.
pub fn leave(chosen: &ChosenSlot, tenure: &Tenure, spoiled: Option<Spoiled>) -> sys::Result<()> {
    change(chosen, tenure, |note| {
        // A nested call that was killed has not counted itself out.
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
    tenure: &Tenure,
    edit: impl FnOnce(&mut SlotNote),
) -> sys::Result<()> {
    let me = tenure.header();
    let is_ours = |note: &SlotNote| {
        note.holder
            .is_some_and(|id| id == me.id || me.terms.outer.contains(&id))
    };
    let found = tenure.folder().slot_note(&chosen.resource, chosen.slot());
    let Some(mut note) = found.filter(is_ours) else {
        return Ok(());
    };
    edit(&mut note);
    tenure
        .folder()
        .write_slot_note(&chosen.resource, chosen.slot(), &note)
}
