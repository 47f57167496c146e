//! Whether a slot is ready for a call, and which free slot the call gets. In any doubt, a slot is not ready.

use crate::record::{Id, Slot, SlotNote, Stamp};

/// Why a slot is not ready for a call.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Doubt {
    #[error("it has not been used yet")]
    Unused,
    #[error("its last holder was not seen to finish")]
    Unfinished,
    #[error("its last run was cut short, or did not make it ready")]
    NoStamp,
    #[error("it was made for other inputs or settings")]
    OtherSources,
    #[error("it was made by another command")]
    OtherCommand,
    #[error("--fresh or -x has asked for a new start")]
    Fresh,
    #[error("the machine has restarted")]
    Restarted,
    #[error("a run in another lock folder has had it")]
    OtherLockFolder,
    #[error("other machines may have had it")]
    OtherMachines,
    #[error(
        "this worktree cannot be told from an earlier one at its path; give the resource `inputs`"
    )]
    UncertainWorktree,
    #[error("its `before` has failed")]
    BeforeFailed,
}

/// What a call wants of a resource's slot.
pub struct Wanted<'a> {
    pub stamp: &'a Stamp,
    pub worktree: &'a str,
    pub generation: Option<Id>,
    /// This is empty where a sandbox hides it.
    pub boot: &'a str,
    /// Why no slot at all can be ready for this call.
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SlotState {
    pub slot: Slot,
    pub note: Option<SlotNote>,
    /// Whether the last call in this clone to have it used another lock folder.
    pub was_taken_elsewhere: bool,
}

pub fn doubt(state: &SlotState, wanted: &Wanted) -> Option<Doubt> {
    let Some(note) = &state.note else {
        return Some(Doubt::Unused);
    };
    let are_boots_known = !note.boot.is_empty() && !wanted.boot.is_empty();
    match &note.stamp {
        _ if wanted.doubt.is_some() => wanted.doubt,
        _ if note.unfinished > 0 => Some(Doubt::Unfinished),
        None => Some(Doubt::NoStamp),
        Some(stamp) if stamp.sources != wanted.stamp.sources => Some(Doubt::OtherSources),
        Some(stamp) if stamp.command != wanted.stamp.command => Some(Doubt::OtherCommand),
        _ if note.generation != wanted.generation => Some(Doubt::Fresh),
        _ if are_boots_known && note.boot != wanted.boot => Some(Doubt::Restarted),
        _ if state.was_taken_elsewhere => Some(Doubt::OtherLockFolder),
        Some(_) => None,
    }
}

/// The best kind comes first.
#[derive(PartialEq, PartialOrd)]
enum Suitability {
    ReadyAndOwn,
    Ready,
    /// The worktree has moved on from what this slot was made for, so replacing that costs others least.
    Own,
    Unused,
    OthersOwn,
}

pub fn choose<'a>(free: &'a [SlotState], wanted: &Wanted) -> Option<&'a SlotState> {
    let rank = |state: &SlotState| {
        let Some(note) = &state.note else {
            return (Suitability::Unused, 0.0, state.slot);
        };
        let is_own = note.worktree == wanted.worktree;
        // Among slots that suit, the latest is taken, so that the others grow old and are the first to be replaced.
        let (kind, order) = match (doubt(state, wanted), is_own) {
            (None, true) => (Suitability::ReadyAndOwn, -note.at),
            (None, false) => (Suitability::Ready, -note.at),
            (Some(_), true) => (Suitability::Own, -note.at),
            (Some(_), false) => (Suitability::OthersOwn, note.at),
        };
        (kind, order, state.slot)
    };
    free.iter()
        .reduce(|best, next| if rank(next) < rank(best) { next } else { best })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::testing::cases;

    fn stamp(sources: &str, command: &str) -> Stamp {
        Stamp {
            sources: sources.into(),
            command: Some(command.into()),
        }
    }

    /// `usual` most of the time, so that ready slots are common.
    fn mostly<T>(random: &mut Rng, usual: T, other: T) -> T {
        if random.u8(..8) == 0 { other } else { usual }
    }

    fn any_state(random: &mut Rng, slot: Slot) -> SlotState {
        let stamp = stamp(
            mostly(random, "schema", "other"),
            mostly(random, "pytest", "ruff"),
        );
        let note = SlotNote {
            worktree: mostly(random, "theirs", "mine").into(),
            at: random.u8(..).into(),
            stamp: mostly(random, Some(stamp), None),
            unfinished: mostly(random, 0, 1),
            generation: mostly(random, None, Some(Id::random())),
            boot: mostly(random, "this", "earlier").into(),
            ..SlotNote::default()
        };
        SlotState {
            slot,
            note: mostly(random, Some(note), None),
            was_taken_elsewhere: mostly(random, false, true),
        }
    }

    fn for_each_case(check: impl Fn(&[SlotState], &Wanted)) {
        for mut random in cases() {
            let free: Vec<SlotState> = (0..random.u16(1..6))
                .map(|slot| any_state(&mut random, slot))
                .collect();
            let wanted = Wanted {
                stamp: &stamp("schema", "pytest"),
                worktree: "mine",
                generation: None,
                boot: "this",
                doubt: mostly(&mut random, None, Some(Doubt::Fresh)),
            };
            check(&free, &wanted);
        }
    }

    #[test]
    fn a_slot_is_ready_only_if_nothing_at_all_speaks_against_it() {
        for_each_case(|free, wanted| {
            for state in free {
                let is_spotless = state.note.as_ref().is_some_and(|note| {
                    (
                        note.stamp.as_ref(),
                        note.unfinished,
                        note.generation,
                        note.boot.as_str(),
                    ) == (Some(wanted.stamp), 0, None, "this")
                });
                let is_ready = is_spotless && !state.was_taken_elsewhere && wanted.doubt.is_none();
                assert_eq!(doubt(state, wanted).is_none(), is_ready, "{state:?}");
            }
        });
    }

    #[test]
    fn a_call_gets_a_ready_slot_then_its_own_then_an_unused_one_then_the_oldest() {
        for_each_case(|free, wanted| {
            let chosen = choose(free, wanted).unwrap();
            let is_ready = |state: &SlotState| doubt(state, wanted).is_none();
            let is_own = |state: &SlotState| {
                state
                    .note
                    .as_ref()
                    .is_some_and(|note| note.worktree == "mine")
            };
            let at = |state: &SlotState| state.note.as_ref().unwrap().at;
            if free.iter().any(is_ready) {
                assert!(is_ready(chosen));
                assert_eq!(
                    is_own(chosen),
                    free.iter().any(|state| is_ready(state) && is_own(state))
                );
            } else if free.iter().any(is_own) {
                assert!(is_own(chosen));
            } else if let Some(lowest) = free.iter().find(|state| state.note.is_none()) {
                assert_eq!(chosen, lowest);
            } else {
                assert!(free.iter().all(|state| at(chosen) <= at(state)));
            }
        });
    }
}
