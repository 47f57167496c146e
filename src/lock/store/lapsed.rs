//! A note in `marks/` for a holder whose lapsed lease has been taken.

use serde::{Deserialize, Serialize};

use super::folder::{Folder, Part};
use crate::record::{Header, Keys, text};

pub const LOSS_PREFIX: &str = "lost.";
const MAX_BYTES: u64 = 16 << 20;
const LOSSES_KEPT: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Loss {
    pub keys: Keys,
    pub lapsed_at: f64,
}

fn loss_name(user: u32, holder: &str) -> String {
    format!(
        "{LOSS_PREFIX}{:032x}",
        text::digest(format!("{user}\0{}", text::fold(holder)))
    )
}

impl Folder {
    /// The note is not needed for safety, so one that cannot be read counts as empty.
    pub fn losses(&self, user: u32, holder: &str) -> Vec<Loss> {
        let marks = self.part(Part::Marks).ok().flatten();
        let found = marks.and_then(|marks| marks.read(loss_name(user, holder), MAX_BYTES).ok()?);
        found
            .and_then(|found| serde_json::from_slice(&found.bytes).ok())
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
        if losses.len() < before && losses.is_empty() {
            let _ = self.marks().and_then(|marks| marks.remove(name));
        } else if losses.len() < before {
            let _ = self.publish_mark(&name, &text::json_line(&losses));
        }
    }
}
