//! The id of a run, a waiter or a lease: 50 random bits, as ten characters that are easy to type.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::sys::Pid;
use crate::text;

/// Crockford's base 32, which leaves out the letters that look like digits.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const LENGTH: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Id(u64);

#[derive(Debug, thiserror::Error)]
#[error("an id is {LENGTH} letters and digits, as `runlock status` shows them")]
pub struct NotAnId;

impl Id {
    /// Returns a random id. The standard library seeds its hasher randomly, and hashing the pid gives a forked child
    /// different ids from its parent.
    pub fn random() -> Self {
        Self::from_bits(RandomState::new().hash_one(Pid::this()))
    }

    /// A stable id for something that has none, so that `break` can name it.
    pub fn derived_from(bytes: &[u8]) -> Self {
        Self::from_bits(text::digest(bytes) as u64)
    }

    pub fn from_bits(bits: u64) -> Self {
        Self(bits & ((1 << (5 * LENGTH)) - 1))
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    /// Returns the number with which a hold tags its processes. The tag is stored as a resource limit, and is too
    /// large to be a real limit.
    pub fn tag(self) -> u64 {
        1 << 62 | self.0
    }

    pub fn is_tag(number: u64) -> bool {
        Self::from_bits(number).tag() == number
    }

    /// The name under which this run writes a file before renaming it into place.
    pub fn draft_name(self) -> String {
        format!(".draft.{self}")
    }

    pub fn is_draft_name(name: &std::ffi::OsStr) -> bool {
        name.to_str()
            .and_then(|name| name.strip_prefix(".draft."))
            .is_some_and(|id| id.parse::<Self>().is_ok())
    }
}

impl FromStr for Id {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        let push = |bits: u64, byte| {
            Some(bits << 5 | ALPHABET.iter().position(|&digit| digit == byte)? as u64)
        };
        if text.len() != LENGTH {
            return Err(NotAnId);
        }
        text.bytes().try_fold(0, push).map(Self).ok_or(NotAnId)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let digit = |place: usize| char::from(ALPHABET[(self.0 >> (5 * place)) as usize % 32]);
        out.pad(&(0..LENGTH).rev().map(digit).collect::<String>())
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl TryFrom<String> for Id {
    type Error = NotAnId;

    fn try_from(text: String) -> Result<Self, NotAnId> {
        text.parse()
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.to_string()
    }
}
