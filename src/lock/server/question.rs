//! The question that a waiting call sends to a server, and the answer that it gets.

use serde::{Deserialize, Serialize};

use crate::record::listing::Listing;
use crate::record::{Id, LockSpec, Slot};

/// A request that this machine would admit.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub terms: LockSpec,
    /// The slots that are free on this machine, the best first.
    pub slots: Vec<Option<Slot>>,
    /// The runs here that cannot end while this call waits.
    pub holds_up: Vec<Id>,
    pub may_wait: bool,
    pub delay_s: f64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Granted(Option<Slot>),
    Pending,
    Wait {
        holders: Vec<Listing>,
        ahead: usize,
        trouble: Option<String>,
    },
}
