//! The guard that the first in line is likely to get, made before its turn so that a keeper can be forked with it.
//!
//! A waiter's record becomes its claim by a link, and that becomes its flock lock or its entry in a mkdir lock by
//! another. So the one file that a holder must keep open is open already.

use std::ffi::OsString;
use std::fs::File;

use super::Wait;
use crate::lock::admission::Party;
use crate::lock::guard::OnDrop;
use crate::lock::{Guard, backend};
use crate::sys::{Dir, Stat};

pub(in crate::lock) type Prepare<'a> = Box<dyn FnOnce(Guard) + 'a>;

/// The files that a guard has open, and where it has put them. Two guards with the same are interchangeable.
#[derive(PartialEq)]
pub struct Footprint(Vec<Mark>);

#[derive(PartialEq)]
pub(in crate::lock) struct Mark {
    file: (u64, u64),
    folder: (u64, u64),
    name: OsString,
}

impl Mark {
    pub fn of(file: &File, folder: &Dir, name: impl Into<OsString>) -> Option<Self> {
        let file = Stat::of(file, folder.path()).ok()?.identity;
        Some(Self { file, folder: folder.stat().ok()?.identity, name: name.into() })
    }
}

impl Guard {
    /// `None` if it cannot be told.
    pub(crate) fn footprint(&self) -> Option<Footprint> {
        let record = Mark::of(&self.record, &self.store.held, self.id().to_string());
        let locks = self.backend.iter().map(|held| held.mark(&self.record));
        locks.chain([record]).collect::<Option<_>>().map(Footprint)
    }
}

impl Wait<'_> {
    /// At most once in a wait.
    pub(super) fn forecast(&mut self, me: Party, holders: &[Party]) {
        let Some(waiting) = self.waiting.as_ref().filter(|it| it.describes(&self.header)) else { return };
        let forecast = || {
            let record = waiting.record().ok()?;
            let mut guard = Guard::new(&self.store, self.header.clone(), record, OnDrop::Nothing);
            for site in backend::sites(me, holders, None) {
                guard.backend.push(backend::forecast(&site, &guard.claimant())?);
            }
            Some(guard)
        };
        if let Some(prepare) = self.prepare.take()
            && let Some(guard) = forecast()
        {
            prepare(guard);
        }
    }
}
