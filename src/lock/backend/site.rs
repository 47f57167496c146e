//! The types that both backends use: where a lock is, who wants it, and who has it.

use std::ops::Range;
use std::path::PathBuf;

use crate::lock::store::records::Store;
use crate::record::Header;
use crate::record::listing::Listing;
use crate::sys;
use crate::sys::Dir;
use crate::sys::flock::LockMode;

/// A call that has published its claim, and so may take backend locks.
pub struct Claimant<'a> {
    pub store: &'a Store,
    pub header: &'a Header,
}

impl Claimant<'_> {
    pub(super) fn link_record(&self, into: &Dir, name: &str) -> sys::Result<()> {
        self.store
            .records
            .link(&self.header.id.to_string(), into, name)
    }
}

/// A flock on a clone's `objects` folder, which callers with different lock folders can all open.
#[derive(Clone)]
pub struct RepositoryLock {
    pub objects: PathBuf,
    pub mode: LockMode,
}

/// The locks of a call that are not in the lock folder.
pub struct ForeignSites {
    pub lock_file: Option<PathBuf>,
    pub repository_lock: Option<RepositoryLock>,
}

/// The location of one backend lock.
#[derive(Clone)]
pub enum Site {
    /// A name among runlock's own locks.
    Own(String),
    LockFile(PathBuf),
    RepositoryLock(RepositoryLock),
    /// The bytes of a clone's `objects` folder that stand for a resource's slot.
    SlotInRepository(PathBuf, Range<i64>),
}

/// The owner of a backend lock that is taken although the records say that it is free.
#[derive(Clone)]
pub struct Occupant {
    pub listing: Listing,
    /// Whether it is likely to be gone in a moment.
    pub is_transient: bool,
}

/// The result of trying a backend lock: the lock, or whoever has it.
pub type Taken<T> = Result<T, Box<Occupant>>;
