//! Records in `marks/` that another caller has taken the lock of a lapsed lease, so that the lease's holder can be
//! told.

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::marks::Mark;
use crate::record::{Header, Keys};
use crate::text;

const LOSSES_KEPT: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Loss {
    pub keys: Keys,
    pub lapsed_at: f64,
}

fn loss_name(user: u32, holder: &str) -> String {
    Mark::LostLeases.name_by_digest(format!("{user}\0{}", text::fold(holder)))
}

impl Folder {
    pub fn losses(&self, user: u32, holder: &str) -> Vec<Loss> {
        self.read_json_mark(&loss_name(user, holder))
            .unwrap_or_default()
    }

    pub(super) fn note_loss(&self, lease: &Header, lapsed_at: f64) {
        let holder = lease.terms.holder.as_deref().unwrap_or_default();
        let mut losses = self.losses(lease.user, holder);
        losses.insert(
            0,
            Loss {
                keys: lease.terms.keys.clone(),
                lapsed_at,
            },
        );
        losses.truncate(LOSSES_KEPT);
        let _ = self.publish_mark(&loss_name(lease.user, holder), &text::json_line(&losses));
    }

    /// Forgets a holder's losses on `keys`, or on every lock.
    pub fn forget_losses(&self, user: u32, holder: &str, keys: Option<&Keys>) {
        let name = loss_name(user, holder);
        let mut losses = self.losses(user, holder);
        let before = losses.len();
        losses.retain(|loss| keys.is_some_and(|keys| !keys.overlap(&loss.keys)));
        if losses.len() == before {
            return;
        }
        if losses.is_empty() {
            self.remove_mark(&name);
        } else {
            let _ = self.publish_mark(&name, &text::json_line(&losses));
        }
    }
}
