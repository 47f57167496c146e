//! Decides whether one process belongs to a run. If there is any doubt, the answer is no.

use std::ffi::OsString;

use crate::record::{Grant, Header, Id, Record};
use crate::sys::{Pid, Process, ProcessInfo, machine};

pub const RUN_VARIABLE: &str = "RUNLOCK_RUN";

/// An upper bound on the pids that are given out within one tick of the clock that measures start times.
const PIDS_PER_TICK: i32 = 4096;

/// What the record says of a run's processes.
#[derive(Clone)]
pub struct RunIdentity {
    pub id: Id,
    /// The id that its processes have in their environment. A script's processes have the id of the script's run.
    known_as: Id,
    pub wrapper: Process,
    pub keeper: Process,
    /// The command's process. For a hold, this is the parent.
    pub command: Process,
    /// The caller's process session. Records written by version 0.1 lack it.
    pub session: Option<Pid>,
    pub is_hold: bool,
    /// Children of a hold's parent that belong to the run although they started before it.
    pub companions: Vec<Process>,
}

/// The arguments and environment that a process was started with. Its forks have the same ones.
#[derive(PartialEq)]
pub struct Image {
    arguments: Vec<OsString>,
    environment: Vec<OsString>,
}

impl Image {
    pub fn of(process: Process) -> Self {
        Self {
            arguments: process.arguments(),
            environment: process.environment(),
        }
    }
}

impl RunIdentity {
    pub fn of(record: &Record) -> Option<Self> {
        let Some(Grant::Run {
            keeper, command, ..
        }) = record.grant
        else {
            return None;
        };
        Some(Self::new(&record.header, keeper, command))
    }

    pub(super) fn new(header: &Header, keeper: Process, command: Process) -> Self {
        Self {
            id: header.id,
            known_as: header.script_of.unwrap_or(header.id),
            wrapper: header.process,
            keeper,
            command,
            session: header.session.map(Pid::from_raw),
            is_hold: header.parent.is_some(),
            companions: header.companions.clone(),
        }
    }

    /// Whether a process belongs to the run. `lineage` is the process followed by its ancestors.
    ///
    /// Descending from the wrapper is not enough, because when a shell execs runlock, the shell's other children
    /// become the wrapper's children.
    pub fn includes(&self, lineage: &[Process]) -> bool {
        if !self.is_hold {
            return lineage.contains(&self.keeper) || lineage.contains(&self.command);
        }
        match lineage.iter().position(|&process| process == self.command) {
            Some(0) => true,
            Some(parent) => !self.is_older(lineage[parent - 1]),
            None => lineage.first().is_some_and(|&caller| self.has_tag(caller)),
        }
    }

    /// Whether a process started before the grant. Such a process does not belong to the run, whoever its parent is.
    pub(super) fn is_older(&self, process: Process) -> bool {
        if process == self.command || self.companions.contains(&process) {
            return false;
        }
        if process.start != self.keeper.start {
            return process.start < self.keeper.start;
        }
        // Start times are coarse, so the order of the pids decides within one tick.
        let pids_later = process.pid.as_raw() - self.keeper.pid.as_raw();
        !(0..PIDS_PER_TICK).contains(&pids_later)
            && !self.has_tag(process)
            && !self.has_variable(process)
    }

    fn has_tag(&self, process: Process) -> bool {
        self.is_hold && process.tag() == Some(self.id.tag())
    }

    pub(super) fn has_variable(&self, process: Process) -> bool {
        process.has_variable(&format!("{RUN_VARIABLE}={}", self.known_as))
    }

    /// Whether the process descends from a server that `setup` or `before` left running. Such a server has the run's
    /// variable too, but is older than the keeper.
    fn is_below_older_server(&self, info: &ProcessInfo) -> bool {
        let parent = |child: &ProcessInfo| ProcessInfo::of(child.parent).ok().flatten();
        let mut ancestors = std::iter::successors(parent(info), parent);
        ancestors
            .find(|ancestor| ancestor.process.start <= self.keeper.start)
            .is_some_and(|older| {
                let has_own_session = Some(older.session) != self.session;
                older.process != self.command && has_own_session && self.has_variable(older.process)
            })
    }

    /// Whether a process that descends from no known member belongs to the run. `untagged_parent` is the image of a
    /// hold's parent that could not be tagged.
    pub(super) fn recognises(&self, info: &ProcessInfo, untagged_parent: Option<&Image>) -> bool {
        if self.has_tag(info.process) {
            return true;
        }
        if self.has_variable(info.process) {
            return !self.is_below_older_server(info);
        }
        // Require a plain fork. A second start of the same command has the same image, but it has called exec.
        let is_fork = || {
            info.is_plain_fork
                && untagged_parent.is_some_and(|image| *image == Image::of(info.process))
        };
        let may_lack_tags = !machine::SHOWS_EVERY_TAG || untagged_parent.is_some();
        Some(info.session) == self.session
            && ((may_lack_tags && self.is_untagged_in_own_group(info.process)) || is_fork())
            && is_orphan(info)
    }

    /// Whether the process is in a process group that the run leads. This is the fallback for when the environment
    /// and the tag cannot be read.
    fn is_untagged_in_own_group(&self, process: Process) -> bool {
        let own_groups = [Some(self.wrapper.pid), Some(self.command.pid)];
        own_groups.contains(&process.group()) && (self.is_hold || process.environment().is_empty())
    }
}

/// Whether the process has lost its original parent. The process that adopts an orphan is either pid 1 or in another
/// session.
fn is_orphan(info: &ProcessInfo) -> bool {
    info.parent.as_raw() == 1
        || matches!(ProcessInfo::of(info.parent), Ok(Some(parent)) if parent.session != info.session)
}
