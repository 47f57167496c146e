//! The errors that taking or releasing a lock can give. A busy lock is kept distinct from a failure.

use std::path::PathBuf;

use crate::record::listing::{Lapse, Listing, WaitStatus};
use crate::record::{Id, PortRange};
use crate::sys::SysError;

pub type Result<T> = std::result::Result<T, Error>;

/// Why a lock could not be taken or given back. The message names the path or holder and the cause.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Cause>);

impl Error {
    /// Whether the lock was held by someone else for the whole wait, as opposed to something being wrong.
    pub fn is_busy(&self) -> bool {
        matches!(*self.0, Cause::Busy(_))
    }

    pub(crate) fn cause(&self) -> &Cause {
        &self.0
    }

    pub(crate) fn into_cause(self) -> Cause {
        *self.0
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Cause::Invalid(message.into()).into()
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self(Box::new(cause))
    }
}

impl From<SysError> for Error {
    fn from(error: SysError) -> Self {
        Cause::System(error).into()
    }
}

/// The cause of an error, with its message.
///
/// A message must never suggest a remedy that leads to a lock which excludes nobody. For example, it must not suggest
/// that one caller use a different `--dir`.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("{} is busy", .0.lock)]
    Busy(WaitStatus),
    /// The user gave a value, or a combination of values, that makes no sense.
    #[error("{0}")]
    Invalid(String),
    #[error("invalid value '{value}' for {name}: {why}")]
    Variable {
        name: &'static str,
        value: String,
        why: String,
    },
    #[error(transparent)]
    System(SysError),
    #[error(
        "{0}; fix this problem instead of choosing another lock folder, because all callers must use the same one"
    )]
    Folder(SysError),
    #[error(
        "{error}; {}allow writes to {}, the lock folder that all callers share (in Claude Code, add it to \
         sandbox.filesystem.allowWrite)",
        if *.is_missing { "make the folder by running `runlock -- true` once outside the sandbox, and " } else { "" },
        .folder.display()
    )]
    ReadOnlyFolder {
        error: SysError,
        folder: PathBuf,
        is_missing: bool,
    },
    #[error("{} {problem}, so locks there cannot be trusted; {remedy}", .path.display())]
    Untrusted {
        path: PathBuf,
        problem: &'static str,
        remedy: &'static str,
    },
    #[error(
        "cannot tell which project this is: {0}; repair the git repository, or give every caller the same --name"
    )]
    Repository(String),
    #[error("the current folder has been removed; change to one that exists")]
    FolderRemoved,
    #[error("the file {} did not read back as runlock wrote it: {why}", .path.display())]
    ReadBack { path: PathBuf, why: String },
    #[error(
        "{error}; the lock folder belongs to user {owner}, who can remove the folder or let other users write to it"
    )]
    OthersFolder { error: SysError, owner: u32 },
    #[error("{0}; runlock cannot check whether the command left any processes running")]
    Unlisted(SysError),
    #[error("lost the lock: {0}")]
    Lost(String),
    #[error(
        "this call is inside the shared run {0}, so it cannot have the lock to itself; \
         add --shared to this call, or remove it from the outer run"
    )]
    ExclusiveInsideShared(Id),
    #[error(
        "this call uses a resource, and is inside the shared run {0}, so it cannot have a slot to itself; \
         remove --shared from the outer run, or give that run a --name"
    )]
    ResourceInsideShared(Id),
    #[error(
        "cannot take a lease inside run {0}, because that run holds the same lock; use `runlock acquire` before the \
         run starts"
    )]
    LeaseInsideRun(Id),
    #[error("{holder} already holds {lock}; to keep it longer, use `runlock renew`")]
    AlreadyLeased { holder: String, lock: String },
    #[error("{holder} has no lease{}", why_no_lease(.lock, .lapse))]
    NoLease {
        holder: String,
        lock: Option<String>,
        lapse: Option<Lapse>,
    },
    #[error(
        "the lease of {holder} on {lock} has expired, and the lock is in use; renew the lease when the lock is free"
    )]
    LapsedAndInUse { holder: String, lock: String },
    #[error("cannot tell whether {id} is a lease of {holder}: {why}")]
    MaybeLease { id: Id, holder: String, why: String },
    #[error(
        "deadlock: this call needs {lock}, which is held by {holders}, and that holder is waiting for a run or lease \
         that this call belongs to; take both locks in one call"
    )]
    Deadlock { lock: String, holders: String },
    #[error(
        "deadlock: {} is held by pid {pid}, the flock(1) around this call; use either flock or runlock",
        .file.display()
    )]
    InsideFlock { file: PathBuf, pid: i32 },
    #[error(
        "too few ports are free in the range {0}, and waiting would not help, because other programs or the runs \
         around this call are using them; set RUNLOCK_PORTS to a wider range"
    )]
    NoPorts(PortRange),
    #[error("no run, lease or waiting call has the id {0}; `runlock status` lists the ids")]
    NoSuchId(Id),
    #[error(
        "{0} is alive, and `break` clears only a holder whose state is unknown; use `runlock stop {0}`"
    )]
    NotBreakable(Id),
    #[error(
        "{id} still holds the lock, because {call} is running inside it; use `runlock stop {call}`"
    )]
    StillInUse { id: Id, call: Id },
    #[error("cannot stop {id}: {why}")]
    NotStoppable { id: Id, why: String },
    /// The keeper's explanation of why the command did not start.
    #[error("{0}")]
    Keeper(String),
    /// How a resource's `setup`, `before` or `after` has failed.
    #[error("{0}")]
    Script(String),
    #[error("{0}")]
    Server(String),
}

fn why_no_lease(lock: &Option<String>, lapse: &Option<Lapse>) -> String {
    let on_lock = lock
        .as_ref()
        .map(|lock| format!(" on {lock}"))
        .unwrap_or_default();
    match lapse {
        Some(lapse) if lapse.was_taken => {
            format!("{on_lock}: {lapse}; take a new lease with `runlock acquire`")
        }
        Some(lapse) => format!("{on_lock}: {lapse}"),
        None => format!("{on_lock}; take one with `runlock acquire`"),
    }
}

impl Cause {
    pub(super) fn deadlock(lock: String, blockers: impl Iterator<Item = Listing>) -> Self {
        let name = |blocker: Listing| match (blocker.holder, blocker.pid, blocker.host) {
            (Some(holder), ..) => format!("the lease of {holder}"),
            (_, pid, Some(host)) => format!("pid {} on {host}", pid.unwrap_or_default()),
            (_, pid, None) => format!("pid {}", pid.unwrap_or_default()),
        };
        Self::Deadlock {
            lock,
            holders: blockers.map(name).collect::<Vec<_>>().join(" and "),
        }
    }
}
