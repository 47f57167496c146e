//! What a call writes into the notes of its slots.

use crate::keys::workplace::Worktree;
use crate::lock::tenure::Tenure;
use crate::record::{SlotNote, Stamp};
use crate::resources::asked::Renewal;
use crate::resources::slot_choice::{ChosenSlot, Footing};
use crate::run::notice::{Notice, Observer};
use crate::sys::{self, clock};

pub fn take(
    chosen: &ChosenSlot,
    tenure: &Tenure,
    worktree: &Worktree,
    renewal: Renewal,
    observer: &mut dyn Observer,
) -> sys::Result<()> {
    let (folder, me) = (tenure.folder(), tenure.header());
    let mut generation = chosen.generation;
    if renewal != Renewal::None {
        folder.begin_generation(&chosen.resource, me.id)?;
        generation = Some(me.id);
    }
    match chosen.footing {
        Footing::OfLease => Ok(()),
        Footing::Borrowed => change(chosen, tenure, |note| {
            note.unfinished += 1;
            note.stamp.take_if(|_| chosen.doubt.is_some());
        }),
        Footing::Own => {
            if let Some(git_folder) = &worktree.git_folder
                && let Err(error) =
                    folder.note_slot_in_clone(&chosen.resource, chosen.slot(), git_folder)
            {
                observer.notice(Notice::PassedOver(&error));
            }
            let awaits_setup = chosen.doubt.is_some() && chosen.recipe.setup.is_some();
            let note = SlotNote {
                worktree: worktree.identity.clone(),
                path: worktree.path.clone(),
                holder: Some(me.id),
                at: clock::unix_time(),
                stamp: (!awaits_setup).then(|| chosen.stamp.clone()),
                unfinished: 1,
                generation,
                boot: me.domain.boot.clone(),
            };
            folder.write_slot_note(&chosen.resource, chosen.slot(), &note)
        }
    }
}

pub fn set_stamp(chosen: &ChosenSlot, tenure: &Tenure, stamp: Option<Stamp>) -> sys::Result<()> {
    change(chosen, tenure, |note| note.stamp = stamp)
}

/// For a call that has borrowed the slot, and has ended by itself.
pub fn give_back(chosen: &ChosenSlot, tenure: &Tenure) -> sys::Result<()> {
    change(chosen, tenure, |note| {
        note.unfinished = note.unfinished.saturating_sub(1)
    })
}

/// A call that borrowed the slot may have taken the stamp away, or may never have finished.
pub fn leave(chosen: &ChosenSlot, tenure: &Tenure, keeps_stamp: bool) -> sys::Result<()> {
    change(chosen, tenure, |note| {
        note.stamp.take_if(|_| !keeps_stamp || note.unfinished != 1);
        note.unfinished = 0;
        note.at = clock::unix_time();
    })
}

/// A note that has passed to another holder, as after `break`, is left alone.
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
