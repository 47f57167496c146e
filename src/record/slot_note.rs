//! What is known of a resource's slot from one run to the next.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Allocation, Id};

/// A fingerprint of everything that a slot must have been made from, to be ready for a call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// A digest of the resource's `setup` and its inputs. This is all that a nested call compares.
    pub sources: String,
    /// For a resource with no `setup`: a digest of the command, which has to make the slot itself.
    pub command: Option<String>,
    /// For a resource with `setup` and no `inputs`: the commit that is checked out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// A digest of the final values of the resource's `env`, and of the variables that choose a server. These depend
    /// on the slot, so the digest is added once a slot has been chosen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variables: Option<String>,
}

/// A call's fingerprint for each of its resources, by the resource's name.
pub type Fingerprints = BTreeMap<String, Fingerprint>;

/// Why a slot was left without a fingerprint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Spoiled {
    #[error("its last run was interrupted")]
    Interrupted,
    #[error("its last `setup` failed")]
    SetupFailed,
    #[error("its `before` failed")]
    BeforeFailed,
    #[error("its last `after` failed")]
    AfterFailed,
    #[error("the inputs changed during its last run")]
    InputsChanged,
    #[error("its last run did not pass")]
    NotPassed,
    #[error("its last run used -x, and so may have changed any slot")]
    Exclusive,
    #[error("its last run used --server, so other machines may have used the slot since")]
    OnServer,
    #[error("it was last used by a lease")]
    LeaseEnded,
    #[error("a call inside its last run had different inputs or a different command")]
    OtherCallInside,
    #[error("its last run did not leave it ready")]
    #[default]
    #[serde(other)]
    Unstated,
}

/// The values that a call's placeholders stand for. They hold no secret.
#[derive(Clone, Debug, PartialEq)]
pub struct RunValues {
    pub id: Id,
    pub workers: u64,
    pub allocation: Allocation,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlotNote {
    /// The identity of the worktree that used the slot last.
    pub worktree: String,
    /// That worktree's path, for messages.
    pub path: String,
    pub holder: Option<Id>,
    /// When that call took the slot, or left it.
    pub at: f64,
    /// The fingerprint that the slot is ready for, once no call is unfinished.
    #[serde(rename = "stamp")]
    pub fingerprint: Option<Fingerprint>,
    /// How many calls have taken or borrowed the slot and have not been seen to finish cleanly.
    pub unfinished: u32,
    /// The last `--fresh` of the resource, as of when the slot was taken.
    pub generation: Option<Id>,
    /// The boot in which the note was written. The note is not flushed to disk, so after a power cut it may be older
    /// than the slot's data.
    pub boot: String,
    /// Why `fingerprint` is missing.
    #[serde(default)]
    pub spoiled: Spoiled,
    /// The fingerprint that the holder uses the slot for. Nested calls compare theirs with it, also during `setup`.
    #[serde(default)]
    pub in_use_for: Option<Fingerprint>,
    /// The holder's slots and ports. A later holder needs them to run an `after` that was missed.
    #[serde(default, rename = "allotment")]
    pub allocation: Allocation,
    #[serde(default)]
    pub workers: u64,
    #[serde(default)]
    pub is_lease: bool,
    /// For a lease with an `after`: the folder of the resource's file, where `runlock release` finds that script.
    #[serde(default)]
    pub after_in: Option<PathBuf>,
}

impl SlotNote {
    pub fn spoil(&mut self, why: Spoiled) {
        self.fingerprint = None;
        self.spoiled = why;
    }

    /// The values of the call that has the slot, or had it last. Those that the note lacks are taken from `fallback`.
    pub fn holders_values(&self, fallback: &RunValues) -> RunValues {
        let mut allocation = fallback.allocation.clone();
        allocation.slots.extend(self.allocation.slots.clone());
        allocation.ports.extend(self.allocation.ports.clone());
        allocation
            .databases
            .extend(self.allocation.databases.clone());
        RunValues {
            id: self.holder.unwrap_or(fallback.id),
            workers: if self.workers > 0 {
                self.workers
            } else {
                fallback.workers
            },
            allocation,
        }
    }
}
