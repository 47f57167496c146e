//! An index of what never changes about the holders, so that a call need not read those that cannot concern it.
//!
//! Only granted records are in it, and a record that is not in it is always read. So it stays true whichever
//! release adds, renews or removes holders.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::record::{Grant, Id, Judged, Keys, Verdict, text};
use crate::sys::Process;

const NAME: &str = "held.index";
/// With no more records than this, reading them all is as quick as reading the index.
pub const FEW: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    keys: Vec<String>,
    holder: Option<String>,
    pub ports: Vec<u16>,
    /// A call below one of these processes may be inside it.
    pub roots: Vec<Process>,
    pub is_nested: bool,
    /// Whether it is a lease that had lapsed when it was last read.
    pub had_lapsed: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Index(BTreeMap<Id, Summary>);

impl Summary {
    fn of(holder: &Judged) -> Option<Self> {
        let header = &holder.record.as_ref().ok()?.header;
        let roots = match *holder.grant()? {
            Grant::Run {
                keeper, command, ..
            } => vec![keeper, command],
            Grant::Guard => vec![header.process],
            Grant::Lease { .. } => Vec::new(),
        };
        Some(Self {
            keys: header.terms.keys.paths(),
            holder: header.terms.holder.clone(),
            ports: header.allotment.ports.values().copied().collect(),
            roots,
            is_nested: !header.terms.outer.is_empty(),
            had_lapsed: matches!(holder.verdict, Verdict::Lapsed(_)),
        })
    }

    pub fn overlaps(&self, keys: &Keys) -> bool {
        keys.touch_any(&self.keys)
    }

    pub fn is_lease_of(&self, holder: &str) -> bool {
        self.holder
            .as_deref()
            .is_some_and(|own| text::is_same_name(own, holder))
    }
}

impl Index {
    pub fn get(&self, id: Id) -> Option<&Summary> {
        self.0.get(&id)
    }
}

impl Folder {
    pub(super) fn read_index(&self) -> Index {
        self.read_json_mark(NAME).unwrap_or_default()
    }

    /// Adds the holders that were `examined`, if that is worth a write. Of the rest, only the `skipped` stay.
    pub(super) fn update_index<'a>(
        &self,
        index: &Index,
        examined: impl Iterator<Item = &'a Judged>,
        skipped: &BTreeSet<Id>,
    ) {
        let examined: Vec<(Id, Summary)> = examined
            .filter_map(|holder| Some((holder.id, Summary::of(holder)?)))
            .collect();
        let new = examined
            .iter()
            .filter(|(id, _)| index.get(*id).is_none())
            .count();
        let has_newly_lapsed = examined.iter().any(|(id, summary)| {
            summary.had_lapsed && index.get(*id).is_none_or(|known| !known.had_lapsed)
        });
        if new >= FEW || has_newly_lapsed {
            let mut index = index.clone();
            index.0.retain(|id, _| skipped.contains(id));
            index.0.extend(examined);
            let _ = self.publish_mark(NAME, &text::json_line(&index));
        }
    }

    pub fn forget_index(&self) {
        self.remove_mark(NAME);
    }
}
