//! A view of the holders that leaves out, by the index, those that cannot concern one call.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::held::Store;
use super::index::{FEW, Summary};
use crate::lock::holder::census::{Holders, RecordStore};
use crate::lock::request::nesting::Ancestry;
use crate::record::{Damage, Header, Id, Judged, Record};
use crate::sys;

#[derive(Clone, Copy, PartialEq)]
pub enum Breadth {
    /// Only the holders that could make the call's claim unsafe. That is enough for a call that can go at once.
    Narrow,
    /// All but the lapsed leases of other locks.
    Wide,
}

pub struct Focus<'a> {
    store: &'a Store,
    me: &'a Header,
    ancestry: &'a Ancestry,
    breadth: Breadth,
    /// The holders that the last listing left out.
    skipped: RefCell<BTreeSet<Id>>,
}

impl<'a> Focus<'a> {
    pub fn new(store: &'a Store, me: &'a Header, ancestry: &'a Ancestry, breadth: Breadth) -> Self {
        Self {
            store,
            me,
            ancestry,
            breadth,
            skipped: RefCell::default(),
        }
    }

    fn skipped(&self) -> Vec<&'a Summary> {
        self.skipped
            .borrow()
            .iter()
            .filter_map(|&id| self.store.index().get(id))
            .collect()
    }

    pub fn has_skipped_living(&self) -> bool {
        self.skipped().iter().any(|holder| !holder.had_lapsed)
    }

    pub fn skipped_ports(&self) -> Vec<u16> {
        self.skipped()
            .iter()
            .flat_map(|holder| holder.ports.iter().copied())
            .collect()
    }

    /// Lets later calls skip what this look had to read.
    pub fn update_index(&self, holders: &Holders) {
        let skipped = self.skipped.borrow();
        if holders.holding.len() + holders.over.len() + skipped.len() > FEW {
            let examined = holders.holding.iter().chain(holders.lapsed());
            self.store
                .folder
                .update_index(self.store.index(), examined, &skipped);
        }
    }

    fn concerns_me(&self, holder: &Summary, breadth: Breadth) -> bool {
        let lease_holder = self.me.terms.holder.as_ref().or(self
            .ancestry
            .holder
            .as_ref()
            .map(|holder| &holder.name));
        let has_my_port = match breadth {
            Breadth::Narrow => holder
                .ports
                .iter()
                .any(|&port| self.me.allotment.has_port(port)),
            Breadth::Wide => self.me.terms.ports.is_some() && !holder.ports.is_empty(),
        };
        // A nested call keeps the holders around it counting, whatever its own keys.
        (breadth == Breadth::Wide && !holder.had_lapsed)
            || holder.is_nested
            || has_my_port
            || holder.overlaps(&self.me.terms.keys)
            || lease_holder.is_some_and(|name| holder.is_lease_of(name))
    }
}

impl RecordStore for Focus<'_> {
    fn list(&self) -> sys::Result<Vec<Id>> {
        let mut ids = self.store.list()?;
        let mut skipped = BTreeSet::new();
        if ids.len() > FEW {
            let index = self.store.index();
            let mut breadth = self.breadth;
            // A nested call may be part of a deadlock with any holder.
            for (id, holder) in ids.iter().filter_map(|&id| Some((id, index.get(id)?))) {
                if breadth == Breadth::Narrow && self.ancestry.may_be_inside(id, &holder.roots)? {
                    breadth = Breadth::Wide;
                }
            }
            let is_skipped = |&id: &Id| {
                index
                    .get(id)
                    .is_some_and(|holder| !self.concerns_me(holder, breadth))
            };
            skipped = ids.iter().copied().filter(is_skipped).collect();
            ids.retain(|id| !skipped.contains(id));
        }
        self.skipped.replace(skipped);
        Ok(ids)
    }

    fn examine(&self, id: Id) -> sys::Result<Option<Judged>> {
        self.store.examine(id)
    }

    fn read_back(&self, me: Id) -> sys::Result<Option<Result<Record, Damage>>> {
        self.store.read_back(me)
    }

    fn clear(&self, over: &Judged) -> sys::Result<bool> {
        self.store.clear(over)
    }
}
