//! Tools for the unit tests: seeded randomness, and a search of interleavings.

pub mod interleave;

use fastrand::Rng;

use crate::record::{BackendKind, Header, Id, Key, Keys, LockSpec};
use crate::sys::{Domain, Pid, Process};

/// Returns one seeded random generator for each test case. Set `TEST_CASES` to run more than the default of 5,000.
pub fn cases() -> impl Iterator<Item = Rng> {
    let count = std::env::var("TEST_CASES")
        .map_or(5000, |count| count.parse().expect("TEST_CASES is a number"));
    (0..count).map(Rng::with_seed)
}

/// Whether to run the slow searches too. CI turns them on by setting `TEST_THOROUGH`.
pub fn is_thorough() -> bool {
    std::env::var_os("TEST_THOROUGH").is_some()
}

/// Returns a copy of `seed` with a few random edits.
pub fn mutated(random: &mut Rng, seed: &[u8]) -> Vec<u8> {
    const SPECIAL_BYTES: &[u8] = b"0123456789 \t\r\n\0.,:/@-+\"{}[]\\e\xff\xc3\xa9";
    let mut bytes = seed.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + random.usize(..12));
        match random.u8(..5) {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(start..end)),
            2 => drop(bytes.splice(start..start, bytes[start..end].to_vec())),
            3 => bytes.insert(start, random.u8(..)),
            _ => drop(bytes.splice(
                start..end.min(start + 1),
                random.choice(SPECIAL_BYTES).copied(),
            )),
        }
    }
    bytes
}

pub fn keys(paths: &[&str]) -> Keys {
    let keys: Vec<Key> = paths
        .iter()
        .map(|&path| Key {
            path: path.into(),
            label: path.into(),
        })
        .collect();
    keys.try_into().unwrap()
}

pub fn process(pid: i32) -> Process {
    Process {
        pid: Pid::from_raw(pid),
        start: 1,
    }
}

/// Builds a record's header for a made-up run of pytest.
pub fn header(id: Id, terms: LockSpec) -> Header {
    Header {
        format: Header::FORMAT,
        id,
        terms,
        slot: None,
        backend: BackendKind::Flock,
        process: process(1),
        domain: Domain {
            boot: "boot".into(),
            pid_namespace: 1,
            time_namespace: 1,
        },
        user: 0,
        cwd: "/".into(),
        command: vec!["pytest".into()],
        since: 1.5,
        version: None,
        local: true,
        session: None,
        parent: None,
        need: None,
        signature: None,
        stop_rules: Default::default(),
        companions: Vec::new(),
        inside: None,
        idle_limit_ms: None,
        allocation: Default::default(),
        env: Default::default(),
        fingerprints: Default::default(),
        script_of: None,
        stands_back: false,
    }
}
