//! Reads a record and decides whether its holder is alive. A holder counts as gone only if there is proof.

use std::fs::File;
use std::path::Path;
use std::time::UNIX_EPOCH;

use super::{
    Activity, BackendKind, Damage, Grant, Header, Id, Judged, LeaseState, MAX_RECORD_BYTES,
    Membership, Record, Verdict,
};
use crate::sys;
use crate::sys::{Contents, Dir, Domain, Life, Process, Stat, clock, flock};

/// Judges records from this process's point of view.
#[derive(Clone)]
pub struct Judge {
    pub domain: Domain,
    /// The backend in use. The mkdir backend never calls flock, even to test another holder's lock.
    pub backend: BackendKind,
}

/// How a lease has changed since it was granted.
pub enum LaterState {
    Unchanged,
    Changed(LeaseState),
    Unreadable(String),
}

/// What the writer of a record has in common with this process.
struct Kinship {
    has_same_boot: bool,
    has_same_kernel: bool,
    /// Whether its pids and start times mean the same here.
    has_same_domain: bool,
}

impl Judge {
    /// Reads and judges the record of `id`, which must not be a lease.
    pub fn examine(&self, folder: &Dir, name: &Path, id: Id) -> sys::Result<Option<Judged>> {
        self.examine_holder(folder, name, id, || Ok(LaterState::Unchanged))
    }

    /// Reads and judges the record of `id`. `later_state` is called only if the record is a lease.
    pub fn examine_holder(
        &self,
        folder: &Dir,
        name: &Path,
        id: Id,
        later_state: impl FnOnce() -> sys::Result<LaterState>,
    ) -> sys::Result<Option<Judged>> {
        let contents = match folder.read(name, MAX_RECORD_BYTES) {
            Ok(Some(contents)) => contents,
            Ok(None) => return Ok(None),
            Err(error) if error.is_unfit_file() => {
                let damage = Damage::total(error.reason());
                return Ok(Some(on_damage(folder, name, id, damage, None)));
            }
            Err(error) => return Err(error),
        };
        let damage = match Record::parse(&contents.bytes) {
            Ok(record) if record.header.id == id => {
                return self
                    .on_record(record, folder, &contents, later_state)
                    .map(Some);
            }
            Ok(_) => Damage::total("it contains the id of another call".into()),
            Err(damage) => damage,
        };
        Ok(Some(on_damage(folder, name, id, damage, Some(&contents))))
    }

    fn on_record(
        &self,
        record: Record,
        folder: &Dir,
        contents: &Contents,
        later_state: impl FnOnce() -> sys::Result<LaterState>,
    ) -> sys::Result<Judged> {
        let kinship = self.kinship(&record.header, folder);
        let is_of_earlier_boot = || !kinship.has_same_boot && predates_boot(&contents.stat, folder);
        let mut lease = None;
        let verdict = match &record.grant {
            Some(Grant::Lease { .. }) if is_of_earlier_boot() => Verdict::Gone,
            Some(Grant::Lease { expiry, tied_to }) => {
                let tied_to = if kinship.has_same_domain {
                    *tied_to
                } else {
                    None
                };
                match later_state()? {
                    LaterState::Unchanged => {
                        self.on_lease(lease.insert(LeaseState::Until(expiry.clone())), tied_to)?
                    }
                    LaterState::Changed(state) => self.on_lease(lease.insert(state), tied_to)?,
                    LaterState::Unreadable(why) => Verdict::Unknown(why),
                }
            }
            _ if kinship.has_same_domain => on_processes(&record)?,
            _ => match self.ask_kernel(&record, &contents.file, &kinship) {
                Some(verdict) => verdict,
                None if is_of_earlier_boot() => Verdict::Gone,
                None => Verdict::Unknown(kinship.why_out_of_sight().into()),
            },
        };
        let has_same_pids = record.header.domain.pid_namespace == self.domain.pid_namespace;
        let touched = contents
            .stat
            .modified
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        Ok(Judged {
            id: record.header.id,
            record: Ok(record),
            verdict,
            lease,
            is_in_my_domain: kinship.has_same_domain,
            is_in_other_namespace: kinship.has_same_kernel && !has_same_pids,
            file_owner: Some(contents.stat.owner),
            touched: touched.as_secs_f64(),
        })
    }

    fn kinship(&self, header: &Header, folder: &Dir) -> Kinship {
        let theirs = &header.domain;
        let mine = &self.domain;
        let is_boot_hidden = theirs.boot.is_empty() || mine.boot.is_empty();
        let has_same_boot = !is_boot_hidden && theirs.boot == mine.boot;
        // A sandbox may hide the boot id, or have its own. But if both sides see the folder on a local file system,
        // they share a kernel.
        let has_same_kernel = has_same_boot || (header.local && folder.is_local());
        let may_have_same_boot = has_same_boot || (has_same_kernel && is_boot_hidden);
        let has_same_namespaces = theirs.pid_namespace == mine.pid_namespace
            && theirs.time_namespace == mine.time_namespace;
        Kinship {
            has_same_boot,
            has_same_kernel,
            has_same_domain: may_have_same_boot && has_same_namespaces,
        }
    }

    fn on_lease(&self, state: &LeaseState, tied_to: Option<Process>) -> sys::Result<Verdict> {
        let LeaseState::Until(expiry) = state else {
            return Ok(Verdict::Gone);
        };
        let left = expiry.seconds_left(&self.domain)?;
        if let Some(process) = tied_to
            && process.life()? == Life::Ended
        {
            return Ok(Verdict::Gone);
        }
        if left <= 0.0 {
            return Ok(Verdict::Lapsed(-left));
        }
        Ok(Verdict::Alive {
            activity: Activity::Running,
            witness: tied_to,
        })
    }

    /// Judges a holder by testing the flock on its record. On the flock backend every holder locks its own record,
    /// and the kernel releases that lock when the holder dies.
    fn ask_kernel(&self, record: &Record, file: &File, kinship: &Kinship) -> Option<Verdict> {
        let both_use_flock =
            self.backend == BackendKind::Flock && record.header.backend == BackendKind::Flock;
        if !kinship.has_same_kernel || !both_use_flock {
            return None;
        }
        let is_unlocked = flock::try_lock(file, flock::LockMode::Shared).ok()?;
        if is_unlocked {
            Some(Verdict::Gone)
        } else if record.stuck.is_empty() {
            Some(Verdict::OUT_OF_SIGHT)
        } else {
            Some(Verdict::Unknown(
                "one of its processes could not be killed".into(),
            ))
        }
    }
}

impl Kinship {
    fn why_out_of_sight(&self) -> &'static str {
        if self.has_same_boot {
            "it is in a sandbox or container that has its own pids"
        } else {
            "it was started on another machine, in another boot or in a container"
        }
    }
}

/// Judges a record that cannot be parsed. `contents` is `None` if the file could not even be read.
fn on_damage(
    folder: &Dir,
    name: &Path,
    id: Id,
    damage: Damage,
    contents: Option<&Contents>,
) -> Judged {
    // A power cut can leave a file without its contents. Such a record from before the last boot counts as gone.
    let is_left_by_power_cut = contents.is_some_and(|contents| {
        !damage.is_newer
            && Record::could_be(&contents.bytes)
            && predates_boot(&contents.stat, folder)
    });
    let verdict = if is_left_by_power_cut {
        Verdict::Gone
    } else {
        let path = folder.path().join(name);
        Verdict::Unknown(format!(
            "its record {} cannot be read: {}",
            path.display(),
            damage.reason
        ))
    };
    Judged {
        id,
        record: Err(damage),
        verdict,
        lease: None,
        is_in_my_domain: false,
        is_in_other_namespace: false,
        file_owner: contents.map(|contents| contents.stat.owner),
        touched: 0.0,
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
    // A run that has closed has dealt with its own leftovers. Without a session, which records of version 0.1 lack,
    // leftovers cannot be found.
    let may_have_leftovers = !record.is_closing && record.header.session.is_some();
    if !may_have_leftovers {
        return Ok(Verdict::Gone);
    }
    let Some(mut membership) = Membership::of(record) else {
        return Ok(Verdict::Gone);
    };
    // If listing processes is denied, treat the run as gone. The leftovers cannot be seen, and waiting would not
    // change that.
    Ok(match sys::retry(|| membership.abandoned()) {
        Ok(found) if !found.is_empty() => Verdict::Abandoned(found),
        Err(error) if !error.is_denied() => return Err(error),
        _ => Verdict::Gone,
    })
}

/// Returns what a living holder is doing. `witness_life` is the state of the first living process in its record.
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

/// Whether the file was last changed before this machine booted. This is always false on a network file system, where
/// the writer may be another machine.
fn predates_boot(stat: &Stat, folder: &Dir) -> bool {
    clock::booted_at().is_ok_and(|boot| stat.modified < boot) && folder.is_local()
}
