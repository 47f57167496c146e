//! Describes holders, waiters and waits for messages and JSON output.

use serde::{Deserialize, Serialize};

use super::{
    Allocation, Capacity, Grant, Header, Id, Judged, Key, LeaseState, PortRange, Slot, Verdict,
};
use crate::sys::{Life, Pid, ProcessInfo};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Alive,
    Suspended,
    Unknown,
}

/// Where a holder's pid belongs, as seen from this process.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Whereabouts {
    #[default]
    Here,
    InSandbox,
    /// This process is in a sandbox, and the holder is not.
    Outside,
    /// It holds the repository's lock, and has its record in another lock folder.
    OtherFolder,
}

/// A holder or waiter as `runlock status` shows it. Its JSON form is stable: fields may be added, but never changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// This is `None` for another tool's lock.
    pub id: Option<Id>,
    pub pid: Option<i32>,
    pub state: State,
    /// Why the state is unknown.
    pub reason: Option<String>,
    pub command: Vec<String>,
    pub cwd: Option<String>,
    pub since: Option<f64>,
    pub slot: Option<Slot>,
    pub holder: Option<String>,
    pub expires: Option<f64>,
    pub user: Option<u32>,
    /// The host name, for calls that the server knows.
    pub host: Option<String>,
    /// Whether `pid` belongs to another pid namespace.
    pub sandboxed: bool,
    /// The innermost run or lease around it.
    pub inside: Option<Id>,
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    pub idle_s: Option<f64>,
    pub expected_start: Option<f64>,
    #[serde(flatten)]
    pub allocation: Allocation,
    #[serde(skip)]
    pub details: Details,
}

/// Facts about a call that messages and forecasts use, but that are not part of its JSON.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    pub whereabouts: Whereabouts,
    /// Where to find the command's past runs. This is `None` for a lease.
    pub history_key: Option<HistoryKey>,
    /// How many may hold the lock at once, this one included.
    pub max_holders: usize,
    /// The processes that outlive a killed run.
    pub leftovers: Vec<ProcessInfo>,
    /// Whether a test runner has reported its result but is still running.
    pub has_outlived_its_tests: bool,
}

/// The user whose history contains a command, and the command's hash in that history.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HistoryKey {
    pub user: u32,
    pub command: String,
}

impl Details {
    fn of(entry: &Judged, header: &Header) -> Self {
        let whereabouts = if !entry.is_in_other_namespace {
            Whereabouts::Here
        } else if header.domain.is_outermost() {
            Whereabouts::Outside
        } else {
            Whereabouts::InSandbox
        };
        let history_key = match (&header.signature, &header.terms.holder) {
            (Some(signature), None) => Some(HistoryKey {
                user: header.user,
                command: signature.command.clone(),
            }),
            _ => None,
        };
        let leftovers = match &entry.verdict {
            Verdict::Abandoned(members) => {
                members.iter().map(|member| member.info.clone()).collect()
            }
            _ => Vec::new(),
        };
        Self {
            whereabouts,
            history_key,
            max_holders: header.terms.max_holders(),
            leftovers,
            has_outlived_its_tests: false,
        }
    }
}

impl Listing {
    pub fn of(entry: &Judged) -> Self {
        let state = match &entry.verdict {
            Verdict::Unknown(_) => State::Unknown,
            verdict if verdict.is_suspended() => State::Suspended,
            _ => State::Alive,
        };
        let listing = Self {
            id: Some(entry.id),
            user: entry.file_owner,
            state,
            reason: entry.verdict.unknown_because().map(String::from),
            ..Self::default()
        };
        let Ok(record) = &entry.record else {
            return listing;
        };
        let header = &record.header;
        let process = match record.grant {
            Some(Grant::Lease { tied_to, .. }) => tied_to,
            _ => Some(header.parent.unwrap_or(header.process)),
        };
        Self {
            pid: process.map(|process| process.pid.as_raw()),
            command: header.command.clone(),
            cwd: Some(header.cwd.clone()),
            since: Some(header.since),
            slot: header.slot,
            allocation: header.allocation.clone(),
            holder: header.terms.holder.clone(),
            expires: match &entry.lease {
                Some(LeaseState::Until(expiry)) => Some(expiry.unix_time()),
                _ => None,
            },
            sandboxed: entry.is_in_other_namespace,
            inside: header.terms.outer.last().copied(),
            memory_bytes: header.need.map(|need| need.memory_bytes),
            cpus: header.need.map(Capacity::cpus),
            details: Details::of(entry, header),
            ..listing
        }
    }

    /// A holder that has no record here, such as flock(1) or a script.
    pub fn of_other_tool(pid: Option<Pid>) -> Self {
        let info = pid.and_then(|pid| ProcessInfo::of(pid).ok().flatten());
        let is_suspended = info
            .as_ref()
            .is_some_and(|info| info.life == Life::Suspended);
        Self {
            pid: pid.map(Pid::as_raw),
            state: if is_suspended {
                State::Suspended
            } else {
                State::Alive
            },
            command: info.map(|info| info.name).into_iter().collect(),
            ..Self::default()
        }
    }
}

/// A lock with its holders and waiters. Its JSON form is stable: fields may be added, but never changed.
#[derive(Serialize)]
pub struct LockStatus {
    /// The key's path. For a key that only the server knows, this is another unique string.
    #[serde(skip)]
    pub key: String,
    pub name: String,
    pub backend: &'static str,
    pub holders: Vec<Listing>,
    pub waiters: Vec<Listing>,
}

impl LockStatus {
    pub fn new(key: &Key, backend: &'static str) -> Self {
        Self {
            key: key.path.clone(),
            name: key.label.clone(),
            backend,
            holders: Vec::new(),
            waiters: Vec::new(),
        }
    }
}

/// Why a call is waiting, as it is shown to the user.
#[derive(Clone, Debug, Default)]
pub struct WaitStatus {
    pub lock: String,
    /// How many calls may hold the lock at once, according to this request.
    pub max_holders: usize,
    /// The holders in the way, each with the name of the lock that it holds.
    pub holders: Vec<(String, Listing)>,
    pub ahead: usize,
    /// Whether more waiters may be ahead than were counted, because a long queue is not read in full.
    pub may_be_more_ahead: bool,
    /// The waiters ahead, in order, if there are few enough to read them all.
    pub waiters: Option<Vec<Listing>>,
    pub shortage: Option<Shortage>,
    /// The port range, if the call waits because too few of its ports are free.
    pub full_range: Option<PortRange>,
    /// Why the server cannot be asked just now.
    pub server_trouble: Option<String>,
}

impl WaitStatus {
    /// Whether the call waits for a lock, and not for capacity or ports.
    pub fn is_for_lock(&self) -> bool {
        self.shortage.is_none() && self.full_range.is_none()
    }
}

/// The capacity that a request lacks.
#[derive(Clone, Copy, Debug)]
pub struct Shortage {
    pub need: Capacity,
    pub in_use: Capacity,
    pub budget: Capacity,
    /// The memory that is really available, if only that is lacking.
    pub available_bytes: Option<u64>,
}

impl Shortage {
    pub fn lacks_memory(&self) -> bool {
        self.available_bytes.is_some()
            || self.in_use.plus(self.need).memory_bytes > self.budget.memory_bytes
    }

    pub fn lacks_cores(&self) -> bool {
        self.in_use.plus(self.need).millicpus > self.budget.millicpus
    }
}

/// A lease that ran out before its holder's next step.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{holder} lost its lease on {lock}, which expired {ago_s:.0}s ago; {}", self.outlook())]
pub struct Lapse {
    pub holder: String,
    pub lock: String,
    pub ago_s: f64,
    pub was_taken: bool,
}

impl Lapse {
    fn outlook(&self) -> &'static str {
        if self.was_taken {
            "another caller has had the lock since"
        } else {
            "nobody has had the lock since, so `runlock renew` can still restore the lease"
        }
    }
}
