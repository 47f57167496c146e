//! Whether a holder is alive, gone or unknown.

use super::{Damage, Grant, Header, Id, LeaseState, LockSpec, Member, Record};
use crate::sys::{Process, user};

/// What a living holder is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Running,
    Suspended,
    /// The parent of a hold has ended, and its keeper is about to give the lock back.
    Ending,
}

/// Whether a holder is alive. An `Unknown` holder keeps its lock, because it may still be running.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Alive {
        activity: Activity,
        /// The process that was found alive, if its pid is valid in this process's domain.
        witness: Option<Process>,
    },
    /// The wrapper, the keeper and the command have died, but these processes of the run have not.
    Abandoned(Vec<Member>),
    Gone,
    /// A lease whose TTL expired this many seconds ago. It blocks nobody, but can still be renewed.
    Lapsed(f64),
    Unknown(String),
}

impl Verdict {
    pub const OUT_OF_SIGHT: Self = Self::Alive {
        activity: Activity::Running,
        witness: None,
    };

    pub fn is_over(&self) -> bool {
        matches!(self, Self::Gone | Self::Lapsed(_))
    }

    pub fn activity(&self) -> Option<Activity> {
        match self {
            Self::Alive { activity, .. } => Some(*activity),
            _ => None,
        }
    }

    pub fn unknown_because(&self) -> Option<&str> {
        match self {
            Self::Unknown(why) => Some(why),
            _ => None,
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.activity() == Some(Activity::Suspended)
    }

    pub fn witness(&self) -> Option<Process> {
        match self {
            Self::Alive { witness, .. } => *witness,
            _ => None,
        }
    }
}

/// A record as found on disk, and the verdict on it.
#[derive(Clone, Debug)]
pub struct Judged {
    pub id: Id,
    pub record: Result<Record, Damage>,
    pub verdict: Verdict,
    /// What has become of a lease.
    pub lease: Option<LeaseState>,
    /// Whether its pids mean the same to this process, so that they can be signalled.
    pub is_in_my_domain: bool,
    pub is_in_other_namespace: bool,
    /// The owner of the file. Unlike the user id inside the record, this can be trusted.
    pub file_owner: Option<u32>,
    /// When the file was last written or touched.
    pub touched: f64,
}

impl Judged {
    pub fn terms(&self) -> &LockSpec {
        match &self.record {
            Ok(record) => &record.header.terms,
            Err(damage) => &damage.terms,
        }
    }

    pub fn header(&self) -> Option<&Header> {
        self.record.as_ref().ok().map(|record| &record.header)
    }

    pub fn grant(&self) -> Option<&Grant> {
        self.record.as_ref().ok()?.grant.as_ref()
    }

    pub fn is_mine(&self) -> bool {
        self.file_owner == Some(user::effective())
    }

    /// Whether this is a lease, in force or lapsed, that this user controls. Holders with the same name but different
    /// users are distinct, except that root controls them all.
    pub fn is_my_lease(&self) -> bool {
        matches!(self.grant(), Some(Grant::Lease { .. }))
            && self.verdict != Verdict::Gone
            && self.file_owner.is_some_and(user::has_say_over)
    }

    /// Whether the command has ended, and what is left of the run is being cleared away.
    pub fn is_ending(&self) -> bool {
        match self.verdict {
            Verdict::Abandoned(_) => self.is_mine(),
            _ => self.verdict.activity() == Some(Activity::Ending),
        }
    }

    /// Whether the run's command or the lease is over, even if something still keeps its lock held.
    pub fn has_ended(&self) -> bool {
        self.verdict.is_over()
            || self.is_ending()
            || self.record.as_ref().is_ok_and(|record| record.is_closing)
    }

    /// Whether the holder is ending, or is a claim that is still being checked. Either state will change in a moment.
    pub fn is_transient(&self) -> bool {
        let is_claim = self.verdict.activity() == Some(Activity::Running)
            && self.grant().is_none()
            && !self.record.as_ref().is_ok_and(|record| record.stands);
        is_claim || self.is_ending()
    }
}
