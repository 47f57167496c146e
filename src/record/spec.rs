//! What a record asks for: which keys, how many calls may hold them at once, and inside which runs.

use serde::{Deserialize, Serialize};

use super::{Id, Resource, Slot, WantedPorts};
use crate::text;

/// The last part of a resource's key begins with this.
const RESOURCE_PREFIX: &str = "use.";

/// One lock. Keys are paths whose every part ends in `/`, and a key covers those that start with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub path: String,
    /// The name that users see.
    pub label: String,
}

impl Key {
    pub fn new(path: String, label: String) -> Self {
        Self { path, label }
    }

    /// Returns the key of a resource of this project. It lies below the project's key, so a lock on the project
    /// covers it in every release.
    pub fn resource(&self, name: &str) -> Self {
        let digest = text::digest(text::fold(name));
        Self {
            path: format!("{}{RESOURCE_PREFIX}{digest:032x}/", self.path),
            label: format!("{} ({name})", self.label),
        }
    }

    pub fn is_path_of_script(path: &str) -> bool {
        path.starts_with("chore/")
    }

    pub fn is_resource(&self) -> bool {
        let last_part = self.path.rsplit('/').nth(1).unwrap_or_default();
        !self.path.starts_with("path/") && last_part.starts_with(RESOURCE_PREFIX)
    }

    pub fn covers(&self, other: &Key) -> bool {
        other.path.starts_with(&self.path)
    }
}

/// A key as it is stored. Versions 0.2 and 0.3 also stored version 0.1's name for each key as an alias, which is
/// skipped on reading.
#[derive(Deserialize)]
struct StoredKey {
    #[serde(flatten)]
    key: Key,
    #[serde(default)]
    alias: bool,
}

/// A set of keys. They are sorted and none covers another, so one binary search finds those that overlap a given key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<StoredKey>")]
pub struct Keys(Vec<Key>);

impl Keys {
    pub fn paths(&self) -> Vec<String> {
        self.iter().map(|key| key.path.clone()).collect()
    }

    /// Returns a key that covers every lock. It is used in place of keys that cannot be read.
    pub fn everything() -> Self {
        Self(vec![Key::new(String::new(), "(every lock)".into())])
    }

    /// Returns the key of a script, which no other call has.
    pub fn of_script(id: Id, label: String) -> Self {
        Self(vec![Key::new(format!("chore/{id}/"), label)])
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Key> {
        self.0.iter()
    }

    /// The keys here that cover `key` or that it covers.
    pub fn overlapping<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Key> {
        let (before, after) = self
            .0
            .split_at(self.0.partition_point(|own| own.path < key.path));
        let wider = before.last().filter(|own| own.covers(key));
        wider
            .into_iter()
            .chain(after.iter().take_while(|own| key.covers(own)))
    }

    pub fn cover(&self, key: &Key) -> bool {
        self.overlapping(key)
            .next()
            .is_some_and(|own| own.covers(key))
    }

    pub fn touch(&self, key: &Key) -> bool {
        self.overlapping(key).next().is_some()
    }

    /// Whether any of these overlaps a key that is known only by its path.
    pub fn touch_any(&self, paths: &[String]) -> bool {
        let key = |path: &String| Key::new(path.clone(), String::new());
        paths.iter().any(|path| self.touch(&key(path)))
    }

    pub fn overlap(&self, other: &Keys) -> bool {
        self.iter().any(|key| other.touch(key))
    }

    /// Those of these keys that `wider` covers, if there are any.
    pub fn within(&self, wider: &Keys) -> Option<Self> {
        let covered: Vec<Key> = self
            .iter()
            .filter(|key| wider.cover(key))
            .cloned()
            .collect();
        Self::try_from(covered).ok()
    }

    /// Returns the label of the first key that overlaps `other`, or else a label for all the keys.
    pub fn label_beside(&self, other: &Keys) -> String {
        let shared = self.iter().find(|key| other.touch(key));
        shared.map_or_else(|| self.label(), |key| key.label.clone())
    }

    /// A short name for all of them.
    pub fn label(&self) -> String {
        let named: Vec<&str> = self.iter().take(3).map(|key| key.label.as_str()).collect();
        match self.0.len() - named.len() {
            0 => named.join(", "),
            more => format!("{} and {more} more", named.join(", ")),
        }
    }
}

impl TryFrom<Vec<StoredKey>> for Keys {
    type Error = &'static str;

    fn try_from(stored: Vec<StoredKey>) -> Result<Self, Self::Error> {
        let own = stored.into_iter().filter(|stored| !stored.alias);
        let keys: Vec<Key> = own.map(|stored| stored.key).collect();
        Self::try_from(keys)
    }
}

impl TryFrom<Vec<Key>> for Keys {
    type Error = &'static str;

    fn try_from(mut keys: Vec<Key>) -> Result<Self, Self::Error> {
        if keys.is_empty() || !keys.iter().all(|key| key.path.ends_with('/')) {
            return Err("malformed keys");
        }
        keys.sort_by(|a, b| a.path.cmp(&b.path));
        keys.dedup_by(|later, earlier| earlier.covers(later));
        Ok(Self(keys))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Exclusive,
    Slots(Slot),
    Shared,
}

impl Limit {
    /// How many may hold the lock at once, this one included.
    pub fn max_holders(self) -> usize {
        match self {
            Self::Exclusive => 1,
            Self::Slots(count) => count.into(),
            Self::Shared => usize::MAX,
        }
    }
}

/// The *terms* of a call: its keys, resources and ports, how it shares them, and the runs that it is inside.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LockSpec {
    pub keys: Keys,
    pub limit: Limit,
    /// The runs and leases that this call is inside, outermost first.
    pub outer: Vec<Id>,
    /// The name on a lease; `None` for a run.
    #[serde(deserialize_with = "Option::deserialize")]
    pub holder: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<Resource>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ports: Option<WantedPorts>,
}

impl LockSpec {
    pub fn exclusive(keys: Keys) -> Self {
        Self {
            keys,
            limit: Limit::Exclusive,
            outer: Vec::new(),
            holder: None,
            resources: Vec::new(),
            ports: None,
        }
    }

    /// The resource that has this key, if it is among those asked for.
    pub fn resource(&self, key: &str) -> Option<&Resource> {
        self.resources.iter().find(|resource| resource.key == key)
    }

    /// Whether these terms name the resource's own key, and not a wider key that covers it.
    pub fn has_only(&self, resource: &Resource) -> bool {
        self.keys.iter().any(|key| key.path == resource.key)
    }

    /// Returns how many calls may hold the lock at once, according to these terms.
    pub fn max_holders(&self) -> usize {
        let fewest_slots = self
            .resources
            .iter()
            .map(|resource| resource.count.into())
            .min();
        match fewest_slots {
            Some(count) if self.keys.iter().all(Key::is_resource) => count,
            _ => self.limit.max_holders(),
        }
    }

    pub fn is_lease_of(&self, holder: &str) -> bool {
        self.holder
            .as_deref()
            .is_some_and(|own| text::is_same_name(own, holder))
    }
}
