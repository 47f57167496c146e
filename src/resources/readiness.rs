//! Decides whether a slot is ready for a call, and ranks the free slots. If anything is uncertain, a slot is not ready.

use crate::record::{Fingerprint, Id, Slot, SlotNote, Spoiled};

/// Who a slot stays ready for after a run: the resource's `reuse` key.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reuse {
    /// Only the worktree that used the slot last, because a run may have left anything in it.
    #[default]
    Worktree,
    /// Every worktree of the project, because `before` restores everything that a run can change.
    Project,
}

/// Why a slot is not ready for a call.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum NotReady {
    #[error("it has not been used yet")]
    Unused,
    #[error("its last run was killed before runlock could record how it ended")]
    Unfinished,
    #[error("{0}")]
    Spoiled(Spoiled),
    #[error("another worktree used it last")]
    OtherWorktree,
    #[error("its inputs or its `setup` have changed")]
    OtherSources,
    #[error("it was set up for another commit, and the resource has no `inputs`")]
    OtherCommit,
    #[error("it was set up for other values of `env`, or for another server")]
    OtherVariables,
    #[error("it was set up by another command")]
    OtherCommand,
    #[error("it was discarded by --fresh or -x")]
    Fresh,
    #[error("the machine has restarted")]
    Restarted,
    #[error("a run with another lock folder used it last")]
    OtherLockFolder,
    #[error("another project or branch with the same values in `env` used it last")]
    OtherResource,
    #[error("other machines may have used it")]
    OtherMachines,
    #[error(
        "this file system cannot tell this worktree from an earlier one at the same path; to reuse slots, give the \
         resource `inputs` and `reuse = \"project\"`"
    )]
    UncertainWorktree,
    #[error("an input was written while `setup` was running")]
    WrittenDuringSetup,
}

/// What a slot must match in order to be ready for a call.
pub struct Wanted<'a> {
    pub fingerprint: &'a Fingerprint,
    pub worktree: &'a str,
    pub reuse: Reuse,
    pub generation: Option<Id>,
    /// The id of this boot, which is empty where a sandbox hides it.
    pub boot: &'a str,
    /// Why no slot at all can be ready for this call.
    pub not_ready: Option<NotReady>,
}

/// What is known about a slot from its earlier users.
#[derive(Clone, Debug, PartialEq)]
pub struct SlotState {
    pub slot: Slot,
    pub note: Option<SlotNote>,
    /// Whether the last call in this clone to use the slot had another lock folder.
    pub was_taken_elsewhere: bool,
    /// Whether the last call to use the same values of `env` belonged to another project.
    pub was_taken_by_other_resource: bool,
}

impl SlotState {
    pub fn unused(slot: Slot) -> Self {
        Self {
            slot,
            note: None,
            was_taken_elsewhere: false,
            was_taken_by_other_resource: false,
        }
    }
}

/// Why a free slot is not ready for a call, or `None` if it is.
pub fn why_not_ready(state: &SlotState, wanted: &Wanted) -> Option<NotReady> {
    let Some(note) = &state.note else {
        return Some(NotReady::Unused);
    };
    let are_boots_known = !note.boot.is_empty() && !wanted.boot.is_empty();
    let unfinished = if note.is_lease {
        NotReady::Spoiled(Spoiled::LeaseEnded)
    } else {
        NotReady::Unfinished
    };
    let unless = |is_fine: bool, not_ready| (!is_fine).then_some(not_ready);
    wanted
        .not_ready
        .or(unless(note.unfinished == 0, unfinished))
        .or_else(|| mismatch(note, wanted))
        .or(unless(
            note.generation == wanted.generation,
            NotReady::Fresh,
        ))
        .or(unless(
            !are_boots_known || note.boot == wanted.boot,
            NotReady::Restarted,
        ))
        .or(unless(
            !state.was_taken_elsewhere,
            NotReady::OtherLockFolder,
        ))
        .or(unless(
            !state.was_taken_by_other_resource,
            NotReady::OtherResource,
        ))
}

/// Returns how the slot's fingerprint or worktree differs from what the call wants, or `None` if they match.
pub fn mismatch(note: &SlotNote, wanted: &Wanted) -> Option<NotReady> {
    let is_for_others = wanted.reuse == Reuse::Worktree && note.worktree != wanted.worktree;
    match &note.fingerprint {
        None => Some(NotReady::Spoiled(note.spoiled)),
        _ if is_for_others => Some(NotReady::OtherWorktree),
        Some(fingerprint) if fingerprint.sources != wanted.fingerprint.sources => {
            Some(NotReady::OtherSources)
        }
        Some(fingerprint) if fingerprint.commit != wanted.fingerprint.commit => {
            Some(NotReady::OtherCommit)
        }
        Some(fingerprint) if fingerprint.variables != wanted.fingerprint.variables => {
            Some(NotReady::OtherVariables)
        }
        Some(fingerprint) if fingerprint.command != wanted.fingerprint.command => {
            Some(NotReady::OtherCommand)
        }
        Some(_) => None,
    }
}

/// How well a free slot suits a call. The best kind comes first.
#[derive(PartialEq, PartialOrd)]
enum Suitability {
    ReadyAndOwn,
    Ready,
    /// This worktree used the slot last, but the slot is no longer ready for it. Setting it up again costs other
    /// worktrees the least.
    Own,
    Unused,
    OthersOwn,
    /// The slot may be stuck, for example because somebody is connected to its database.
    SetupFailed,
}

/// Ranks a free slot. A call gets the slot with the lowest rank.
pub fn rank(
    state: &SlotState,
    not_ready: Option<NotReady>,
    worktree: &str,
) -> impl PartialOrd + use<> {
    let Some(note) = &state.note else {
        return (Suitability::Unused, 0.0, state.slot);
    };
    let has_failed = note.fingerprint.is_none() && note.spoiled == Spoiled::SetupFailed;
    // Among suitable slots, prefer the most recently used. The others then grow old and are the first to be replaced.
    let (kind, order) = match (not_ready, note.worktree == worktree) {
        (None, true) => (Suitability::ReadyAndOwn, -note.at),
        (None, false) => (Suitability::Ready, -note.at),
        _ if has_failed => (Suitability::SetupFailed, note.at),
        // A slot that another project has used does not count as this worktree's own. As a result, two projects that
        // name the same databases settle on different slots.
        (Some(_), true) if !state.was_taken_by_other_resource => (Suitability::Own, -note.at),
        (Some(_), _) => (Suitability::OthersOwn, note.at),
    };
    (kind, order, state.slot)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::testing::cases;

    fn fingerprint(sources: &str, command: &str) -> Fingerprint {
        Fingerprint {
            sources: sources.into(),
            command: Some(command.into()),
            ..Fingerprint::default()
        }
    }

    /// Generates `usual` most of the time, so that ready slots are common.
    fn mostly<T>(random: &mut Rng, usual: T, other: T) -> T {
        if random.u8(..8) == 0 { other } else { usual }
    }

    fn any_state(random: &mut Rng, slot: Slot) -> SlotState {
        let fingerprint = Fingerprint {
            commit: mostly(random, None, Some("other".into())),
            variables: mostly(random, None, Some("other".into())),
            ..fingerprint(
                mostly(random, "schema", "other"),
                mostly(random, "pytest", "ruff"),
            )
        };
        let note = SlotNote {
            worktree: if random.bool() { "theirs" } else { "mine" }.into(),
            spoiled: if random.bool() {
                Spoiled::SetupFailed
            } else {
                Spoiled::Interrupted
            },
            at: random.u8(..).into(),
            fingerprint: mostly(random, Some(fingerprint), None),
            unfinished: mostly(random, 0, 1),
            generation: mostly(random, None, Some(Id::random())),
            boot: mostly(random, "this", "earlier").into(),
            ..SlotNote::default()
        };
        SlotState {
            slot,
            note: mostly(random, Some(note), None),
            was_taken_elsewhere: mostly(random, false, true),
            was_taken_by_other_resource: mostly(random, false, true),
        }
    }

    fn for_each_case(check: impl Fn(&[SlotState], &Wanted)) {
        for mut random in cases() {
            let free: Vec<SlotState> = (0..random.u16(1..6))
                .map(|slot| any_state(&mut random, slot))
                .collect();
            let wanted = Wanted {
                fingerprint: &fingerprint("schema", "pytest"),
                worktree: "mine",
                reuse: if random.bool() {
                    Reuse::Worktree
                } else {
                    Reuse::Project
                },
                generation: None,
                boot: "this",
                not_ready: mostly(&mut random, None, Some(NotReady::Fresh)),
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
                        note.fingerprint.as_ref(),
                        note.unfinished,
                        note.generation,
                        note.boot.as_str(),
                    ) == (Some(wanted.fingerprint), 0, None, "this")
                        && (wanted.reuse == Reuse::Project || note.worktree == "mine")
                });
                let is_ready = is_spotless
                    && !state.was_taken_elsewhere
                    && !state.was_taken_by_other_resource
                    && wanted.not_ready.is_none();
                assert_eq!(
                    why_not_ready(state, wanted).is_none(),
                    is_ready,
                    "{state:?}"
                );
            }
        });
    }

    #[test]
    fn a_call_gets_a_ready_slot_then_its_own_then_an_unused_one_then_the_oldest_then_a_failed_one()
    {
        for_each_case(|free, wanted| {
            let rank = |state: &SlotState| rank(state, why_not_ready(state, wanted), "mine");
            let chosen = free
                .iter()
                .min_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap())
                .unwrap();
            let has_failed = |state: &SlotState| {
                let note = state.note.as_ref();
                note.is_some_and(|note| {
                    note.fingerprint.is_none() && note.spoiled == Spoiled::SetupFailed
                })
            };
            let is_ready = |state: &SlotState| why_not_ready(state, wanted).is_none();
            let is_own = |state: &SlotState| {
                state
                    .note
                    .as_ref()
                    .is_some_and(|note| note.worktree == "mine")
                    && !has_failed(state)
                    && !state.was_taken_by_other_resource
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
                assert_eq!(has_failed(chosen), free.iter().all(has_failed));
                let mut alike = free
                    .iter()
                    .filter(|state| has_failed(state) == has_failed(chosen));
                assert!(alike.all(|state| at(chosen) <= at(state)));
            }
        });
    }
}
