//! Range locks on a clone's `objects` folder, which show which scopes of the project are held, and how.
//!
//! The folder's flock is only shared or exclusive, so it cannot tell one worktree from another, or a worktree from a
//! resource. The range locks follow the same rule as the records: two calls conflict if the key of one covers the key
//! of the other, and either of them runs alone.

use std::fs::File;
use std::ops::Range;

use crate::lock::keys::kinds::{CLONE_STEP, steps_below_project};
use crate::record::LockSpec;
use crate::sys::flock;
use crate::text;

/// What a pair of bytes says about a scope. Calls that share lock the first byte, and calls that run alone lock the
/// second.
#[derive(Clone, Copy)]
enum Held {
    Whole,
    InPart,
}

fn first_byte(scope: &[&str], held: Held) -> i64 {
    let digest = text::digest(format!("scope {} {}", held as u8, scope.join("/")));
    (digest as u64 >> 3) as i64 * 2
}

/// The byte ranges that a call locks, and those that no other call may have locked.
pub struct ScopeLocks {
    own: Vec<Range<i64>>,
    conflicting: Vec<Range<i64>>,
}

impl ScopeLocks {
    pub fn of(terms: &LockSpec) -> Self {
        let is_alone = i64::from(terms.limit.max_holders() == 1);
        let (mut own, mut conflicting) = (Vec::new(), Vec::new());
        let mut add = |scope: &[&str], mine: Held, theirs: &[Held]| {
            let byte = first_byte(scope, mine) + is_alone;
            own.push(byte..byte + 1);
            for first in theirs.iter().map(|&held| first_byte(scope, held)) {
                conflicting.push(first + 1 - is_alone..first + 2);
            }
        };
        for key in terms.keys.iter() {
            let Some(steps) = steps_below_project(key) else {
                continue;
            };
            for depth in 0..steps.len() {
                add(&steps[..depth], Held::InPart, &[Held::Whole]);
            }
            // Skip resources, because the range locks on a resource's slots decide between its users.
            if !key.is_resource() {
                add(&steps, Held::Whole, &[Held::Whole, Held::InPart]);
            }
        }
        Self { own, conflicting }
    }

    pub fn are_in_conflict(&self, folder: &File) -> bool {
        self.conflicting
            .iter()
            .any(|bytes| flock::is_range_locked(folder, bytes.clone()))
    }

    /// Takes the range locks and then checks for conflicts. Of two calls that collide, at least one therefore sees
    /// the other and returns false.
    pub fn take(&self, folder: &File) -> bool {
        for bytes in &self.own {
            flock::lock_range(folder, bytes.clone());
        }
        !self.are_in_conflict(folder)
    }
}

/// Whether another call's range lock shows that it runs alone in the clone.
pub fn is_clone_held_alone(folder: &File) -> bool {
    let byte = first_byte(&[CLONE_STEP], Held::Whole) + 1;
    flock::is_range_locked(folder, byte..byte + 1)
}

/// Whether another call has a range lock for a resource, or for a scope that is narrower than the project.
pub fn is_project_held_in_part(folder: &File) -> bool {
    let first = first_byte(&[], Held::InPart);
    flock::is_range_locked(folder, first..first + 2)
}
