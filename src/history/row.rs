//! One row of the history, as it is stored and as it is shown.

use serde::{Deserialize, Serialize};

use super::report::{Kind, Report};
use crate::record::{Header, Id};

pub const FORMAT: u32 = 1;
const MEASURES_OPENING: &[u8] = br#"{"format":1,"measures":"#;

/// One past run or lease. Its JSON form is a stable interface: fields may be added, but never changed.
#[derive(Serialize, Deserialize)]
pub struct PastRun {
    pub command: Vec<String>,
    pub cwd: String,
    pub lock: String,
    pub since: f64,
    #[serde(flatten)]
    pub report: Report,
    #[serde(default)]
    pub waited_for: Vec<Id>,
    pub holder: Option<String>,
    /// The id of the enclosing run, if this call was nested.
    pub inside: Option<Id>,
    /// The database that was kept because the run failed. It may have been dropped since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_database: Option<String>,
    /// The paths of the lock's keys, which tell apart two projects that have the same name.
    #[serde(skip)]
    pub keys: Vec<String>,
}

impl PastRun {
    pub fn new(header: &Header, report: Report) -> Self {
        Self {
            command: header.command.clone(),
            cwd: header.cwd.clone(),
            lock: header.terms.keys.label(),
            since: header.since,
            report,
            waited_for: Vec::new(),
            holder: header.terms.holder.clone(),
            inside: header.inside,
            kept_database: None,
            keys: header.terms.keys.paths(),
        }
    }

    /// Returns a value that is equal for all runs on the same lock.
    pub fn lock_identity(&self) -> (&str, &[String]) {
        (&self.lock, &self.keys)
    }

    /// Returns the time at which the run's wait ended.
    pub fn started(&self) -> f64 {
        self.since + self.report.waited_s
    }

    pub fn ended(&self) -> f64 {
        self.started() + self.report.setup_s + self.report.ran_s
    }
}

/// The duration and usage of a run that exited by itself. They come first in the stored line, so that they can be read
/// without parsing the rest.
#[derive(Serialize, Deserialize)]
pub struct Measures<'a> {
    pub project: &'a str,
    pub command: &'a str,
    pub passed: bool,
    pub ran_s: f64,
    pub cpu_s: f64,
    pub peak_memory_bytes: u64,
}

impl<'a> Measures<'a> {
    fn of(header: &'a Header, report: &Report) -> Option<Self> {
        let signature = header.signature.as_ref()?;
        if report.outcome != Kind::Exited {
            return None;
        }
        Some(Self {
            project: &signature.project,
            command: &signature.command,
            passed: report.exit_code == 0,
            ran_s: report.ran_s,
            cpu_s: report.cpu_s?,
            peak_memory_bytes: report.peak_memory_bytes?,
        })
    }

    /// Parses the measures at the start of a stored line, and ignores the rest of the line.
    ///
    /// A call with `--fit` or `--priority auto` reads the whole history. With 1,700 rows, such a call takes 10 million
    /// instructions this way, and 23 million (about 0.7 ms more) if serde has to skip the rest of each line.
    pub(super) fn opening(line: &'a [u8]) -> Option<Self> {
        let rest = line.strip_prefix(MEASURES_OPENING)?;
        Self::deserialize(&mut serde_json::Deserializer::from_slice(rest)).ok()
    }
}

#[derive(Serialize, Deserialize)]
pub struct StoredRow<'a> {
    pub format: u32,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    measures: Option<Measures<'a>>,
    pub keys: Vec<String>,
    pub run: PastRun,
}

impl<'a> StoredRow<'a> {
    pub fn new(header: &'a Header, run: PastRun) -> Self {
        Self {
            format: FORMAT,
            measures: Measures::of(header, &run.report),
            keys: header.terms.keys.paths(),
            run,
        }
    }
}
