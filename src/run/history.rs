//! Past runs and leases. Each user has a file of JSON lines for either, and the file before it.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::report::{Kind, Report};
use crate::lock::Result;
use crate::lock::store::{Location, Part};
use crate::record::{Header, Id, Key, Keys, text};
use crate::sys::{self, Access, Context, Dir, Errno, Stat, unless_missing, user};

const FORMAT: u32 = 1;
const RUNS_KEPT: usize = 1000;
/// Lines are counted only when a file grows past a multiple of this, so that most runs just append.
const COUNT_EVERY_BYTES: u64 = 64 * 1024;
/// No more is read of a file, whoever wrote it.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// A marker that is older than this was left by a writer that was killed.
const ROTATION_PATIENCE: Duration = Duration::from_secs(60);
const MEASURES_OPENING: &[u8] = br#"{"format":1,"measures":"#;

/// Leases have files of their own, which version 0.1 does not read.
#[derive(Clone, Copy, PartialEq)]
pub enum Book {
    Runs,
    Leases,
}

impl Book {
    /// The older file comes first.
    fn file_names(self, user: u32) -> [String; 2] {
        let name = if self == Self::Runs {
            user.to_string()
        } else {
            format!("{user}.leases")
        };
        [format!("{name}.old"), name]
    }
}

/// Its JSON form is promised: fields may be added, never changed.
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
    /// The run around it.
    pub inside: Option<Id>,
}

impl PastRun {
    pub(super) fn new(header: &Header, report: Report) -> Self {
        let Header {
            terms,
            command,
            cwd,
            since,
            ..
        } = header.clone();
        Self {
            command,
            cwd,
            lock: terms.keys.label(),
            since,
            report,
            waited_for: Vec::new(),
            holder: terms.holder,
            inside: header.inside,
        }
    }
}

/// What can be learned from a run that came to its end. It opens its line, so that it is read without the rest.
#[derive(Serialize, Deserialize)]
pub struct Measures<'a> {
    pub project: &'a str,
    pub command: &'a str,
    pub passed: bool,
    pub ran_s: f64,
    pub cpu_s: f64,
    pub peak_memory_bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Line<'a> {
    format: u32,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    measures: Option<Measures<'a>>,
    keys: Vec<String>,
    run: PastRun,
}

fn open_folder(location: &Location) -> Result<Option<Dir>> {
    Ok(location
        .open()?
        .map(|folder| folder.part(Part::History))
        .transpose()?
        .flatten())
}

pub(super) fn append(location: &Location, book: Book, header: &Header, run: PastRun) -> Result<()> {
    let Report {
        outcome,
        exit_code,
        ran_s,
        cpu_s,
        peak_memory_bytes,
        ..
    } = run.report;
    let measures = header
        .signature
        .as_ref()
        .filter(|_| outcome == Kind::Exited)
        .and_then(|signature| {
            let (project, command) = (&signature.project, &signature.command);
            Some(Measures {
                project,
                command,
                passed: exit_code == 0,
                ran_s,
                cpu_s: cpu_s?,
                peak_memory_bytes: peak_memory_bytes?,
            })
        });
    let keys = header
        .terms
        .keys
        .iter()
        .map(|key| key.path.clone())
        .collect();
    // A newline comes first, so that a line that was cut short spoils only itself.
    let line = [
        b"\n",
        &text::json_line(&Line {
            format: FORMAT,
            measures,
            keys,
            run,
        })[..],
    ]
    .concat();

    let folder = location.open_or_create()?.part_or_create(Part::History)?;
    let [old, name] = book.file_names(user::real());
    let (mut file, before) = open_own(&folder, &name)?;
    file.write_all(&line)
        .at("write", folder.path().join(&name))?;
    let size = before.size + line.len() as u64;
    if size / COUNT_EVERY_BYTES > before.size / COUNT_EVERY_BYTES {
        let mut count = 0;
        for_each_line(&folder, &name, |_| count += 1)?;
        if count >= RUNS_KEPT || size > MAX_FILE_BYTES / 2 {
            rotate(&folder, &name, &old, &before)?;
        }
    }
    Ok(())
}

/// In a shared folder, somebody else may have put a file or a link there. That is moved aside, and never written.
fn open_own(folder: &Dir, name: &str) -> sys::Result<(File, Stat)> {
    let open = || {
        let file = match unless_missing(folder.open_file(name, Access::Append))? {
            Some(file) => file,
            None => folder.create(name, b"").or_else(|error| {
                if error.is(Errno::EEXIST) {
                    folder.open_file(name, Access::Append)
                } else {
                    Err(error)
                }
            })?,
        };
        Stat::of(&file, folder.path()).map(|stat| (file, stat))
    };
    // A backup may have made a second link to the history itself.
    let is_history = || {
        let mut start = [0; 11];
        folder
            .open_file(name, Access::Read)
            .is_ok_and(|mut file| file.read_exact(&mut start).is_ok())
            && &start == b"\n{\"format\":"
    };
    match open() {
        Ok((file, stat))
            if stat.is_regular()
                && stat.owner == user::effective()
                && (stat.links == 1 || is_history()) =>
        {
            Ok((file, stat))
        }
        Err(error) if !error.is_unfit_file() => Err(error),
        _ => folder
            .rename(name, format!("{name}.set-aside.{}", Id::random()))
            .and_then(|()| open()),
    }
}

/// Only one writer at a time may, or the second would replace the full file with the new one.
fn rotate(folder: &Dir, name: &str, old: &str, full: &Stat) -> sys::Result<()> {
    let marker = format!("{name}.rotating");
    if folder
        .stat_of(&marker)?
        .is_some_and(|stale| stale.age() > ROTATION_PATIENCE && stale.size == 0)
    {
        folder.remove(&marker)?;
    }
    if folder.create(&marker, b"").is_ok() {
        if folder
            .stat_of(name)
            .is_ok_and(|now| now.is_some_and(|now| now.identity == full.identity))
        {
            let _ = folder.rename(name, old);
        }
        folder.remove(&marker)?;
    }
    Ok(())
}

fn for_each_line(folder: &Dir, name: &str, mut visit: impl FnMut(&[u8])) -> sys::Result<()> {
    let file = match unless_missing(folder.open_file(name, Access::Read)) {
        Err(error) if error.is_unfit_file() => None,
        other => other?,
    };
    let Some(file) = file else { return Ok(()) };
    let (mut reader, mut line) = (
        BufReader::with_capacity(32 * 1024, file.take(MAX_FILE_BYTES)),
        Vec::new(),
    );
    while reader
        .read_until(b'\n', &mut line)
        .is_ok_and(|length| length > 0)
    {
        if line != b"\n" {
            visit(&line);
        }
        line.clear();
    }
    Ok(())
}

/// Visits the measures of a user's runs, oldest first. A history that is damaged or missing has fewer or none.
pub(super) fn for_each_measured(location: &Location, user: u32, mut visit: impl FnMut(Measures)) {
    let Ok(Some(folder)) = open_folder(location) else {
        return;
    };
    for name in Book::Runs.file_names(user) {
        let _ = for_each_line(&folder, &name, |line| {
            let parse =
                |rest| Measures::deserialize(&mut serde_json::Deserializer::from_slice(rest)).ok();
            line.strip_prefix(MEASURES_OPENING)
                .and_then(parse)
                .into_iter()
                .for_each(&mut visit);
        });
    }
}

/// Every user's last rows, or only those on `keys`, oldest first. A line that is damaged or newer is skipped.
pub fn read(location: &Location, books: &[Book], keys: Option<&Keys>) -> Result<Vec<PastRun>> {
    let is_among = |keys: &Keys, path: &String| {
        keys.touch(&Key {
            path: path.clone(),
            label: String::new(),
            alias: false,
        })
    };
    let is_wanted =
        |line: &Line| keys.is_none_or(|keys| line.keys.iter().any(|path| is_among(keys, path)));
    let Some(folder) = open_folder(location)? else {
        return Ok(Vec::new());
    };
    let names = folder.names()?;
    let users: BTreeSet<u32> = names
        .iter()
        .filter_map(|name| name.to_str()?.split('.').next()?.parse().ok())
        .collect();
    let mut rows = Vec::new();
    for (user, book) in users
        .into_iter()
        .flat_map(|user| books.iter().map(move |book| (user, book)))
    {
        let mut own: Vec<Option<PastRun>> = Vec::new();
        for name in book.file_names(user) {
            for_each_line(&folder, &name, |line| {
                let line = serde_json::from_slice(line)
                    .ok()
                    .filter(|line: &Line| line.format == FORMAT);
                own.extend(line.map(|line| is_wanted(&line).then_some(line.run)));
            })?;
        }
        let surplus = own.len().saturating_sub(RUNS_KEPT);
        rows.extend(own.into_iter().skip(surplus).flatten());
    }
    rows.sort_by(|a, b| a.since.total_cmp(&b.since));
    Ok(with_lease_endings(rows))
}

/// A lease has one row from when it was taken, and another if it was ended by hand. They are shown as one.
fn with_lease_endings(rows: Vec<PastRun>) -> Vec<PastRun> {
    let (mut merged, mut leases) = (Vec::<PastRun>::new(), HashMap::new());
    for row in rows {
        match row
            .report
            .id
            .filter(|_| row.holder.is_some())
            .map(|id| *leases.entry(id).or_insert(merged.len()))
        {
            Some(first) if first < merged.len() => {
                merged[first].report = Report {
                    waited_s: merged[first].report.waited_s,
                    ..row.report
                }
            }
            _ => merged.push(row),
        }
    }
    merged
}
