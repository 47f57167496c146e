//! The record of a run, a waiter or a lease, as JSON lines: a header that never changes, then events.
//! docs/format.md describes it for other programs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{
    Allocation, Capacity, Expiry, Fingerprints, Id, Keys, Limit, LockSpec, MAX_SLOTS, Slot,
    StopRules,
};
use crate::sys::{Domain, Process};
use crate::text;

#[cfg(test)]
mod tests;

pub const MAX_RECORD_BYTES: u64 = 1 << 20;
const OPENING: &[u8] = br#"{"format":"#;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackendKind {
    Flock,
    Mkdir,
}

impl BackendKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Flock => "flock",
            Self::Mkdir => "mkdir",
        }
    }
}

/// The first line of a record, which says who asks for what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub id: Id,
    pub terms: LockSpec,
    #[serde(deserialize_with = "Option::deserialize")]
    pub slot: Option<Slot>,
    pub backend: BackendKind,
    /// The process that asked for the lock. For a run, this is the wrapper.
    pub process: Process,
    pub domain: Domain,
    pub user: u32,
    pub cwd: String,
    pub command: Vec<String>,
    pub since: f64,
    // Records written by version 0.1 lack the fields below.
    /// The release that wrote the record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Whether the writer saw the lock folder on a local file system, and so runs on this machine's kernel.
    #[serde(default)]
    pub local: bool,
    /// The caller's process session, which distinguishes the run's own processes from its daemons.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<i32>,
    /// The process for which `runlock hold` asks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Process>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub need: Option<Capacity>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
    // Records written by version 0.2 lack the fields below.
    #[serde(default, rename = "ending")]
    pub stop_rules: StopRules,
    /// Children of a hold's parent that belong to the run although they started before it, such as xdist's workers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub companions: Vec<Process>,
    /// The innermost run around this call. Leases do not count here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inside: Option<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_limit_ms: Option<u64>,
    #[serde(
        default,
        skip_serializing_if = "Allocation::is_empty",
        rename = "allotment"
    )]
    pub allocation: Allocation,
    /// The environment variables for the call's slots, ports and workers, which nested calls get too. Other users can
    /// read a record, so a resource's `env` is not stored here, except in records written by version 0.3.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    // Records written by version 0.3 lack the fields below.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", rename = "stamps")]
    pub fingerprints: Fingerprints,
    /// If this is the record of a resource's `setup`, `before` or `after`, the call that the script runs for.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "chore_of")]
    pub script_of: Option<Id>,
    /// Whether this waiter lets later calls pass for now, for example because it lacks only memory that other
    /// programs are using.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stands_back: bool,
}

/// Identifies a command in the history. `project` is a hash of the project, and `command` is a hash of the project,
/// the folder and the arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub project: String,
    pub command: String,
}

/// What a claim has become: a run, a lease or a guard. A claim without a grant may still be withdrawn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    Run {
        keeper: Process,
        command: Process,
        #[serde(deserialize_with = "Option::deserialize")]
        tmp: Option<PathBuf>,
    },
    Lease {
        expiry: Expiry,
        #[serde(deserialize_with = "Option::deserialize")]
        tied_to: Option<Process>,
    },
    /// Held by a program, through the library.
    Guard,
}

/// A line that is appended to a record after its header.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// When the wait ended. This replaces the time in the header, which is when the wait began.
    Since(f64),
    Granted(Grant),
    /// No new call may nest in this run.
    Closing,
    /// Processes of the run that survived SIGKILL.
    Stuck(Vec<Process>),
}

/// A parsed record: the header, with its events applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub header: Header,
    /// Whether the wait is over. A claim that sets up its slots stands for a while before it is granted.
    pub stands: bool,
    pub grant: Option<Grant>,
    pub is_closing: bool,
    pub stuck: Vec<Process>,
}

/// Why a record cannot be read, and what is still known about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Damage {
    pub reason: String,
    /// The widest terms that the record could contain, which others must assume that it holds.
    pub terms: Box<LockSpec>,
    pub is_newer: bool,
}

impl Header {
    pub const FORMAT: u32 = 1;

    pub fn to_line(&self) -> Vec<u8> {
        text::json_line(self)
    }
}

impl Event {
    pub fn to_line(&self) -> Vec<u8> {
        text::json_line(self)
    }
}

impl Record {
    /// Whether runlock could have written these bytes. A power cut may leave a record empty, or full of zeros.
    pub fn could_be(bytes: &[u8]) -> bool {
        let first_zero = bytes.iter().position(|&byte| byte == 0);
        let (written, rest) = bytes.split_at(first_zero.unwrap_or(bytes.len()));
        let is_rest_blank = rest.iter().all(|&byte| byte == 0);
        written.starts_with(OPENING) || (is_rest_blank && OPENING.starts_with(written))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Damage> {
        // Ignore a last line that has no newline. It is still being written, so nobody has acted on it yet.
        let mut lines = bytes
            .split_inclusive(|&byte| byte == b'\n')
            .filter(|line| line.ends_with(b"\n"));
        let first = lines
            .next()
            .ok_or_else(|| Damage::total("it is empty or cut short".into()))?;
        Self::from_lines(first, lines).map_err(|reason| Damage::of(first, reason))
    }

    fn from_lines<'a>(
        first: &[u8],
        events: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Self, String> {
        let header: Header = serde_json::from_slice(first).map_err(why_unreadable)?;
        let has_sane_slots = header.slot.is_none_or(|slot| slot < MAX_SLOTS)
            && !matches!(header.terms.limit, Limit::Slots(count) if count == 0 || count > MAX_SLOTS);
        if header.format != Header::FORMAT || !has_sane_slots {
            return Err("it is malformed (a number is out of range)".into());
        }
        let mut record = Self {
            header,
            stands: false,
            grant: None,
            is_closing: false,
            stuck: Vec::new(),
        };
        for event in events {
            match serde_json::from_slice(event).map_err(why_unreadable)? {
                Event::Since(time) => {
                    record.header.since = time;
                    record.stands = true;
                }
                Event::Granted(_) if record.grant.is_some() => {
                    return Err("it is malformed (it says twice that the lock was granted)".into());
                }
                Event::Granted(grant) => record.grant = Some(grant),
                Event::Closing => record.is_closing = true,
                Event::Stuck(processes) => record.stuck.extend(processes),
            }
        }
        Ok(record)
    }

    /// Returns the processes that keep the run alive for as long as any of them lives, starting with the wrapper.
    pub fn processes(&self) -> Vec<Process> {
        let wrapper = self.header.process;
        match self.grant {
            // Once a hold is closing, its parent has released it and no longer belongs to the run.
            Some(Grant::Run { keeper, .. }) if self.is_closing && self.header.parent.is_some() => {
                vec![wrapper, keeper]
            }
            Some(Grant::Run {
                keeper, command, ..
            }) => vec![wrapper, keeper, command],
            _ => vec![wrapper],
        }
    }
}

fn why_unreadable(error: serde_json::Error) -> String {
    if !error.is_data() {
        return "it is garbled".into();
    }
    let message = error.to_string();
    let without_position = message.split(" at line").next().unwrap_or_default();
    format!("it is malformed ({without_position:.80})")
}

impl Damage {
    pub fn total(reason: String) -> Self {
        Self {
            reason,
            terms: Box::new(LockSpec::exclusive(Keys::everything())),
            is_newer: false,
        }
    }

    /// Recovers what it can from an unreadable header. Every format keeps `format` and `terms.keys` in the same
    /// place, so each is parsed separately.
    fn of(header: &[u8], reason: String) -> Self {
        #[derive(Deserialize)]
        struct OnlyFormat {
            format: u64,
        }
        #[derive(Deserialize)]
        struct OnlyTerms {
            terms: OnlyKeys,
        }
        #[derive(Deserialize)]
        struct OnlyKeys {
            keys: Keys,
        }

        let mut damage = Self::total(reason);
        if let Ok(OnlyTerms { terms }) = serde_json::from_slice(header) {
            damage.terms.keys = terms.keys;
        }
        if let Ok(OnlyFormat { format }) = serde_json::from_slice(header)
            && format > Header::FORMAT.into()
        {
            damage.reason = format!("a newer runlock wrote it, in format {format}");
            damage.is_newer = true;
        }
        damage
    }
}
