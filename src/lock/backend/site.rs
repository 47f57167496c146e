//! What both backends work with: where a lock is, who wants it, and who has it.

use std::path::PathBuf;

use crate::lock::Listing;
use crate::lock::request::Backstop;
use crate::lock::store::Store;
use crate::record::Header;
use crate::sys::{self, Dir};

/// A claim that is on record.
pub struct Claimant<'a> {
    pub store: &'a Store,
    pub header: &'a Header,
}

impl Claimant<'_> {
    pub(super) fn link_record(&self, into: &Dir, name: &str) -> sys::Result<()> {
        self.store
            .held
            .link(&self.header.id.to_string(), into, name)
    }
}

#[derive(Clone)]
pub enum Site {
    /// A name among runlock's own locks.
    Own(String),
    LockFile(PathBuf),
    Backstop(Backstop),
}

/// Who has a backend's lock that the records say is free.
#[derive(Clone)]
pub struct Occupant {
    pub listing: Listing,
    /// Whether it is likely to be gone in a moment.
    pub is_transient: bool,
}

pub type Taken<T> = Result<T, Box<Occupant>>;
