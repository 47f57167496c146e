//! Is a holder alive, gone or unknown? Only proof makes it gone.

use std::fs::File;
use std::path::Path;
use std::time::UNIX_EPOCH;

use super::{
    BackendKind, Damage, Grant, Id, LeaseState, LockSpec, MAX_RECORD_BYTES, Member, Membership,
    Record,
};
use crate::sys::{self, Contents, Dir, Domain, Life, Process, Stat, clock, flock, user};

/// What a living holder is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Running,
    Suspended,
    /// The parent of a hold has ended, and its keeper is about to give the lock back.
    Ending,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Alive {
        activity: Activity,
        /// The process that was found alive, if it is one of my domain.
        witness: Option<Process>,
    },
    /// The wrapper, the keeper and the command have died, but these processes of the run have not.
    Abandoned(Vec<Member>),
    Gone,
    /// A lease that has been past its TTL for so many seconds. It is as good as gone, but can be renewed.
    Lapsed(f64),
    Unknown(String),
}

impl Verdict {
    pub const OUT_OF_SIGHT: Self = Self::Alive {
        activity: Activity::Running,
        witness: None,
    };

    pub fn is_over(&self) -> bool {
        matches!(self, Self::Gone | Self::Lapsed(_))
    }

    pub fn activity(&self) -> Option<Activity> {
        match self {
            Self::Alive { activity, .. } => Some(*activity),
            _ => None,
        }
    }

    pub fn unknown_because(&self) -> Option<&str> {
        match self {
            Self::Unknown(why) => Some(why),
            _ => None,
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.activity() == Some(Activity::Suspended)
    }

    pub fn witness(&self) -> Option<Process> {
        if let Self::Alive { witness, .. } = self {
            *witness
        } else {
            None
        }
    }
}

/// A record as found on disk, and the verdict on it.
#[derive(Clone, Debug)]
pub struct Judged {
    pub id: Id,
    pub record: Result<Record, Damage>,
    pub verdict: Verdict,
    /// What has become of a lease.
    pub lease: Option<LeaseState>,
    /// Whether its pids are this process's own, so that they can be signalled.
    pub is_in_my_domain: bool,
    pub is_in_other_namespace: bool,
    /// Who owns the file. Unlike the record's own word, this can be trusted.
    pub file_owner: Option<u32>,
    /// When the file was last written or touched.
    pub touched: f64,
}

impl Judged {
    pub fn terms(&self) -> &LockSpec {
        match &self.record {
            Ok(record) => &record.header.terms,
            Err(damage) => &damage.terms,
        }
    }

    pub fn grant(&self) -> Option<&Grant> {
        self.record.as_ref().ok()?.grant.as_ref()
    }

    pub fn is_mine(&self) -> bool {
        self.file_owner == Some(user::effective())
    }

    /// A lease that is in force or has lapsed. Two users' holders of one name are different, except to root.
    pub fn is_my_lease(&self) -> bool {
        matches!(self.grant(), Some(Grant::Lease { .. }))
            && self.verdict != Verdict::Gone
            && self.file_owner.is_some_and(user::has_say_over)
    }

    /// Whether the command has ended, and what is left of the run is being cleared away.
    pub fn is_ending(&self) -> bool {
        match self.verdict {
            Verdict::Abandoned(_) => self.is_mine(),
            _ => self.verdict.activity() == Some(Activity::Ending),
        }
    }

    /// Whether it is ending, or is a claim whose maker is finding out whether it stands.
    pub fn is_transient(&self) -> bool {
        let is_claim = self.verdict.activity() == Some(Activity::Running) && self.grant().is_none();
        is_claim || self.is_ending()
    }
}

#[derive(Clone)]
pub struct Judge {
    pub domain: Domain,
    /// The mkdir backend makes no flock call, not even to test another's.
    pub backend: BackendKind,
}

impl Judge {
    /// Reads and judges the record of `id`. `later_state` tells of a lease's renewal or release.
    pub fn examine(
        &self,
        folder: &Dir,
        name: &Path,
        id: Id,
        later_state: impl FnOnce() -> sys::Result<Result<Option<LeaseState>, String>>,
    ) -> sys::Result<Option<Judged>> {
        let damaged = |damage: Damage, stat: Option<Stat>, is_runlocks: bool| {
            // A power cut can leave a name without its contents.
            let is_debris = is_runlocks
                && !damage.is_newer
                && stat.is_some_and(|stat| predates_boot(&stat, folder));
            let why = format!(
                "its record {} cannot be read: {}",
                folder.path().join(name).display(),
                damage.reason
            );
            let verdict = if is_debris {
                Verdict::Gone
            } else {
                Verdict::Unknown(why)
            };
            Ok(Some(Judged {
                id,
                record: Err(damage),
                verdict,
                lease: None,
                is_in_my_domain: false,
                is_in_other_namespace: false,
                file_owner: stat.map(|stat| stat.owner),
                touched: 0.0,
            }))
        };
        let Contents { bytes, stat, file } = match folder.read(name, MAX_RECORD_BYTES) {
            Ok(Some(contents)) => contents,
            Ok(None) => return Ok(None),
            Err(error) if error.is_unfit_file() => {
                return damaged(Damage::total(error.reason()), None, false);
            }
            Err(error) => return Err(error),
        };
        let record = match Record::parse(&bytes) {
            Ok(record) if record.header.id == id => record,
            Ok(_) => {
                return damaged(
                    Damage::total("it names another id".into()),
                    Some(stat),
                    true,
                );
            }
            Err(damage) => return damaged(damage, Some(stat), Record::could_be(&bytes)),
        };
        let theirs = &record.header.domain;
        let mine = &self.domain;
        let has_same_boot = theirs.boot == mine.boot && !mine.boot.is_empty();
        // A sandbox may hide the boot's id, or have one of its own. A local file system has only one kernel.
        let has_same_kernel = has_same_boot || (record.header.local && folder.is_local());
        let is_in_my_domain = (has_same_boot
            || (has_same_kernel && (theirs.boot.is_empty() || mine.boot.is_empty())))
            && (theirs.pid_namespace, theirs.time_namespace)
                == (mine.pid_namespace, mine.time_namespace);
        let is_of_earlier_boot = || !has_same_boot && predates_boot(&stat, folder);

        let mut lease = None;
        let verdict = match &record.grant {
            Some(Grant::Lease { .. }) if is_of_earlier_boot() => Verdict::Gone,
            Some(Grant::Lease { expiry, tied_to }) => match later_state()? {
                Ok(later) => {
                    let state =
                        lease.insert(later.unwrap_or_else(|| LeaseState::Until(expiry.clone())));
                    self.on_lease(state, tied_to.filter(|_| is_in_my_domain))?
                }
                Err(why) => Verdict::Unknown(why),
            },
            _ if is_in_my_domain => on_processes(&record)?,
            _ => match has_same_kernel
                .then(|| self.ask_kernel(&record, &file))
                .flatten()
            {
                Some(verdict) => verdict,
                None if is_of_earlier_boot() => Verdict::Gone,
                None if has_same_boot => {
                    Verdict::Unknown("it is in a sandbox or container with pids of its own".into())
                }
                None => Verdict::Unknown(
                    "it was started on another machine, in another boot or in a container".into(),
                ),
            },
        };
        let is_in_other_namespace = has_same_kernel && theirs.pid_namespace != mine.pid_namespace;
        Ok(Some(Judged {
            id,
            record: Ok(record),
            verdict,
            lease,
            is_in_my_domain,
            is_in_other_namespace,
            file_owner: Some(stat.owner),
            touched: stat
                .modified
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_secs_f64(),
        }))
    }

    fn on_lease(&self, state: &LeaseState, tied_to: Option<Process>) -> sys::Result<Verdict> {
        let LeaseState::Until(expiry) = state else {
            return Ok(Verdict::Gone);
        };
        let left = expiry.seconds_left(&self.domain)?;
        Ok(
            if tied_to.map(Process::life).transpose()? == Some(Life::Ended) {
                Verdict::Gone
            } else if left <= 0.0 {
                Verdict::Lapsed(-left)
            } else {
                Verdict::Alive {
                    activity: Activity::Running,
                    witness: tied_to,
                }
            },
        )
    }

    /// On the flock backend a holder locks its own record, so the kernel can speak for it.
    fn ask_kernel(&self, record: &Record, file: &File) -> Option<Verdict> {
        if [self.backend, record.header.backend] != [BackendKind::Flock; 2] {
            return None;
        }
        Some(match flock::try_lock(file, flock::LockMode::Shared).ok()? {
            true => Verdict::Gone,
            false if record.stuck.is_empty() => Verdict::OUT_OF_SIGHT,
            false => Verdict::Unknown("one of its processes could not be killed".into()),
        })
    }
}

fn on_processes(record: &Record) -> sys::Result<Verdict> {
    for process in &record.stuck {
        if process.life()? != Life::Ended {
            return Ok(Verdict::Unknown(format!(
                "its process {} could not be killed",
                process.pid
            )));
        }
    }
    for process in record.processes() {
        let life = process.life()?;
        if life != Life::Ended {
            return Ok(Verdict::Alive {
                activity: activity(record, life)?,
                witness: Some(process),
            });
        }
    }
    // A run that has closed has seen to its own leftovers, and version 0.1 put no session on record.
    let may_have_leftovers = !record.is_closing && record.header.session.is_some();
    if !may_have_leftovers {
        return Ok(Verdict::Gone);
    }
    let Some(mut membership) = Membership::of(record) else {
        return Ok(Verdict::Gone);
    };
    // Where processes cannot be listed, nobody can see the leftovers, and waiting would not change that.
    Ok(match sys::retry(|| membership.abandoned()) {
        Ok(found) if !found.is_empty() => Verdict::Abandoned(found),
        Err(error) if !error.is_denied() => return Err(error),
        _ => Verdict::Gone,
    })
}

/// `witness_life` is that of the first process on record that lives.
fn activity(record: &Record, witness_life: Life) -> sys::Result<Activity> {
    let life = match record.grant {
        Some(Grant::Run { command, .. }) if witness_life == Life::Running => command.life()?,
        _ => witness_life,
    };
    Ok(match life {
        Life::Suspended => Activity::Suspended,
        Life::Ended if record.header.parent.is_some() => Activity::Ending,
        Life::Running | Life::Ended => Activity::Running,
    })
}

/// On a file system that other machines share, an old file proves nothing about this machine's boot.
fn predates_boot(stat: &Stat, folder: &Dir) -> bool {
    clock::booted_at().is_ok_and(|boot| stat.modified < boot) && folder.is_local()
}
