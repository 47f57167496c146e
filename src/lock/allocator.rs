//! How a feature takes part in a claim. The lock decides whether a call may go, and an *allocator* decides which
//! slots and ports it then gets.

use std::collections::BTreeMap;

use super::admission::contender::Contender;
use super::request::Request;
use super::store::holders::Holders;
use super::store::records::Store;
use crate::error::Result;
use crate::record::{Allocation, Fingerprints, Header, Id};

/// What an attempt has seen by the time that admission lets the call go.
pub struct Admitted<'a> {
    pub request: &'a Request,
    /// The call's header, with the runs that it is inside.
    pub header: &'a Header,
    pub me: Contender<'a>,
    pub holders: &'a Holders,
    pub store: &'a Store,
    /// Whether the call has waited since the allocator was last asked. Files may have changed meanwhile.
    pub has_waited: bool,
    pub may_wait: bool,
}

/// What an allocator puts into the claim's record.
#[derive(Default)]
pub struct Proposal {
    pub allocation: Allocation,
    /// Environment variables that go into the record, where any user may read them.
    pub env: BTreeMap<String, String>,
    pub fingerprints: Fingerprints,
}

/// The result of `Allocator::choose`.
pub enum Choice {
    Made(Proposal),
    /// This holder is about to release a slot that is better than any free one.
    AwaitRelease(Id),
    /// Other programs are using too many of the ports, but may free some later.
    TooFewPorts,
}

/// The result of `Allocator::confirm`.
pub enum Confirmation {
    Stands,
    /// Something that was chosen is not free after all. The next attempt chooses again, without waiting.
    ChooseAgain,
    /// Another call has used a chosen slot in the meantime.
    Collided,
}

pub trait Allocator {
    /// Chooses the slots and ports. This is called before the claim is published.
    fn choose(&mut self, admitted: &Admitted) -> Result<Choice>;

    /// Checks that the choice is still good. This is called once the claim stands and has the backend's locks.
    /// `written` is the claim's header.
    fn confirm(&mut self, admitted: &Admitted, written: &Header) -> Result<Confirmation>;
}

/// The allocator of a call that wants nothing but its lock.
pub struct LockOnly;

impl Allocator for LockOnly {
    fn choose(&mut self, _: &Admitted) -> Result<Choice> {
        Ok(Choice::Made(Proposal::default()))
    }

    fn confirm(&mut self, _: &Admitted, _: &Header) -> Result<Confirmation> {
        Ok(Confirmation::Stands)
    }
}
