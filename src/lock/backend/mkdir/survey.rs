//! The contents of a mkdir lock's folder, and whether they block a contender.

use std::ffi::{OsStr, OsString};

use crate::record::{Id, Judged};
use crate::sys::Pid;

pub const PID: &str = "pid";

/// The result of listing a mkdir lock's folder and judging its entries.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// Whether the contender that made the survey has an entry there.
    pub is_mine: bool,
    /// All other entries, except `pid`.
    pub others: Vec<LockEntry>,
    pub script: Script,
}

#[derive(Clone, Debug)]
pub struct LockEntry {
    pub name: OsString,
    /// This is `None` if the entry counts as gone.
    pub obstacle: Option<Blocker>,
}

/// Whether `pid` shows that a shell script, which leaves no entry, holds the lock.
#[derive(Clone, Debug, Default)]
pub enum Script {
    #[default]
    Absent,
    /// The folder or its `pid` is empty and new: a script may be about to write there.
    Starting,
    Present(Blocker),
}

#[derive(Clone, Debug)]
pub enum Blocker {
    Run(Box<Judged>),
    Script(Option<Pid>),
    /// Something that neither runlock nor a script would have put there.
    Strange {
        id: Id,
        why: String,
    },
}

impl Survey {
    pub fn obstacle(&self) -> Option<Blocker> {
        self.obstacles()
            .next()
            .map(|(_, obstacle)| obstacle.clone())
    }

    /// Returns everything that blocks the contender, each with its name in the lock's folder.
    pub fn obstacles(&self) -> impl Iterator<Item = (&OsStr, &Blocker)> {
        let entries = self
            .others
            .iter()
            .filter_map(|entry| Some((entry.name.as_os_str(), entry.obstacle.as_ref()?)));
        let script = match &self.script {
            Script::Present(obstacle) => Some((OsStr::new(PID), obstacle)),
            Script::Absent | Script::Starting => None,
        };
        entries.chain(script)
    }

    pub fn obstacle_to_entering(&self) -> Option<Blocker> {
        match self.obstacle() {
            None if matches!(self.script, Script::Starting) => Some(Blocker::Script(None)),
            other => other,
        }
    }

    pub fn dead(&self) -> impl Iterator<Item = &OsStr> {
        self.others
            .iter()
            .filter(|entry| entry.obstacle.is_none())
            .map(|entry| entry.name.as_os_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PidFile {
    Empty,
    Names(Pid),
    Garbled,
}

impl PidFile {
    pub fn parse(bytes: &[u8]) -> Self {
        let digits = bytes
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(bytes)
            .trim_ascii();
        let number = str::from_utf8(digits)
            .ok()
            .filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
        match number.map(str::parse) {
            _ if digits.is_empty() => Self::Empty,
            Some(Ok(pid @ 1..)) => Self::Names(Pid::from_raw(pid)),
            _ => Self::Garbled,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cases, mutated};

    #[test]
    fn a_pid_reads_as_scripts_write_it() {
        for text in ["42", "42\n", " 42 \r\n", "\t042\n\n", "\u{feff}42\r\n"] {
            assert_eq!(
                PidFile::parse(text.as_bytes()),
                PidFile::Names(Pid::from_raw(42)),
                "{text:?}"
            );
        }
        for text in ["0", "-1", "+1", "4 2", "42x", "99999999999", "\0"] {
            assert_eq!(
                PidFile::parse(text.as_bytes()),
                PidFile::Garbled,
                "{text:?}"
            );
        }
        assert_eq!(PidFile::parse(b" \r\n"), PidFile::Empty);
    }

    #[test]
    fn a_fuzzed_pid_file_names_only_the_number_that_it_holds() {
        for mut random in cases() {
            let bytes = mutated(&mut random, b" 4194304\r\n");
            if let PidFile::Names(pid) = PidFile::parse(&bytes) {
                let digits: String = bytes
                    .iter()
                    .filter(|byte| byte.is_ascii_digit())
                    .map(|&b| char::from(b))
                    .collect();
                assert!(
                    pid.as_raw() > 0 && digits.trim_start_matches('0') == pid.to_string(),
                    "{bytes:?}"
                );
            }
        }
    }
}
