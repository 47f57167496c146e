//! What is known of a resource's slot from one run to the next.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Id;

/// Tells what a slot must have been made from, to be ready for a call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// A digest of the resource's settings and its inputs.
    pub sources: String,
    /// For a resource with no `setup`: a digest of the command, which has to make the slot itself.
    pub command: Option<String>,
}

/// A call's stamp for each of its resources, by the resource's name.
pub type Stamps = BTreeMap<String, Stamp>;

/// Version 0.3 writes only the worktree, so a slot that it has had is ready for nobody.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlotNote {
    /// The identity of the worktree that was the last to have the slot.
    pub worktree: String,
    /// That worktree's path, for people.
    pub path: String,
    pub holder: Option<Id>,
    /// When that call took the slot, or left it.
    pub at: f64,
    pub stamp: Option<Stamp>,
    /// How many calls have taken or borrowed the slot, and were not seen to leave it in order.
    pub unfinished: u32,
    /// The last `--fresh` of the resource, as of when the slot was taken.
    pub generation: Option<Id>,
    /// The note is not flushed to disk, so after a power cut it may be older than the slot's data.
    pub boot: String,
}
