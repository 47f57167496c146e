//! Resources and ports: what a call asks for, and what it is given.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub type Slot = u16;
pub const MAX_SLOTS: Slot = 1024;

/// A part of the project's lock, which has slots of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    pub name: String,
    /// The path of its key.
    pub key: String,
    pub count: Slot,
    /// The environment variables that each get a port along with the slot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<String>,
    /// The only slot that the call accepts. A watcher's later rounds ask for the slot of its first round.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_slot: Option<Slot>,
    /// For each slot, a digest of the values of the resource's `env`, if that contains the slot. Slots of two
    /// projects that have the same digest are the same slot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slot_digests: Vec<String>,
    /// If there are `slot_digests`, a digest of the names of the variables in `env`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub names_digest: Option<String>,
}

impl Resource {
    pub fn new(name: String, key: String, count: Slot) -> Self {
        Self {
            name,
            key,
            count,
            ports: Vec::new(),
            only_slot: None,
            slot_digests: Vec::new(),
            names_digest: None,
        }
    }

    /// The path of the key of the resource's project.
    pub fn project(&self) -> &str {
        let last_part = self.key.trim_end_matches('/').rfind('/');
        &self.key[..last_part.map_or(0, |slash| slash + 1)]
    }

    pub fn slot_digest(&self, slot: Slot) -> Option<&String> {
        self.slot_digests.get(usize::from(slot))
    }

    /// Identifies the way in which this resource numbers its slots. Two branches get different results if one has renamed
    /// the resource, or has changed `{slot}` to `{slot+1}`.
    pub fn numbering(&self) -> (&str, Option<&String>) {
        (&self.key, self.slot_digest(0))
    }

    /// Finds the slot of this resource that has the same values as `slot` of `other`. This applies only if the two are in
    /// different projects or have different numberings, because otherwise the slots' numbers already keep runs apart.
    ///
    /// Within a project the variables must have the same names too. Otherwise one file's `test_{slot}` for MySQL would
    /// be taken for its `test_{slot}` for MongoDB.
    pub fn same_slot_as(&self, other: &Self, slot: Slot) -> Option<Slot> {
        let digest = other.slot_digest(slot)?;
        let index = self.slot_digests.iter().position(|own| own == digest)?;
        let is_renumbered =
            self.names_digest == other.names_digest && self.numbering() != other.numbering();
        (self.project() != other.project() || is_renumbered).then_some(index as Slot)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortRange {
    pub low: u16,
    pub high: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WantedPorts {
    /// The variables that are each to get a port.
    pub names: Vec<String>,
    pub range: PortRange,
    /// The ports that a watcher has kept from its first round.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kept: BTreeMap<String, u16>,
}

impl WantedPorts {
    pub fn new(names: Vec<String>, range: PortRange) -> Self {
        Self {
            names,
            range,
            kept: BTreeMap::new(),
        }
    }
}

/// The slots and ports that a call was given. Its JSON form is stable: fields may be added, but never changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    /// The slot of each resource, by the resource's name.
    #[serde(default)]
    pub slots: BTreeMap<String, Slot>,
    /// Each port, by the name of its variable.
    #[serde(default)]
    pub ports: BTreeMap<String, u16>,
    /// The name of the run's database, for each resource that has the `postgres` key.
    #[serde(default)]
    pub databases: BTreeMap<String, String>,
}

impl PortRange {
    /// The default range, which lies below the ports that the system uses for outgoing connections.
    pub const DEFAULT: Self = Self {
        low: 20_000,
        high: 29_999,
    };

    pub fn size(self) -> usize {
        (self.low..=self.high).len()
    }

    pub fn contains(self, port: u16) -> bool {
        (self.low..=self.high).contains(&port)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.low <= other.high && other.low <= self.high
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}", self.low, self.high)
    }
}

impl Allocation {
    pub const NONE: &Self = &Self {
        slots: BTreeMap::new(),
        ports: BTreeMap::new(),
        databases: BTreeMap::new(),
    };

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty() && self.ports.is_empty()
    }

    pub fn shares_a_port_with(&self, other: &Self) -> bool {
        self.ports.values().any(|&port| other.has_port(port))
    }

    pub fn has_port(&self, port: u16) -> bool {
        self.ports.values().any(|&own| own == port)
    }
}
