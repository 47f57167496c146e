//! Decides which processes belong to a run. The code for leftovers, stops, takeovers and nesting all relies on this
//! module.
//!
//! A keeper that adopts orphans finds every member among its own descendants. Any other process starts from the
//! command and from the members that it has seen before, and also searches the machine for the run's environment
//! variable and tag.

mod identity;
mod reach;

use std::collections::HashSet;

use self::identity::Image;
pub use self::identity::{RUN_VARIABLE, RunIdentity};
pub use self::reach::{Member, Reach};
use super::{Header, Leftovers, Record};
use crate::sys;
use crate::sys::{Life, Pid, Process, ProcessInfo, process};

/// The processes from which a walk of the process tree starts.
enum Roots {
    /// This process is the keeper, and all the run's orphans become its children.
    Adopter,
    /// Start from the command, the members seen before, and any process that is recognised as a member. The value is
    /// the image of a hold's parent, if the keeper could not tag that parent.
    Search(Option<Image>),
    /// A hold's parent has released the lock. Only the members seen before still belong to the run.
    Seen,
}

pub struct Membership {
    run: RunIdentity,
    leftovers: Leftovers,
    roots: Roots,
    seen: Vec<Process>,
    attached: HashSet<Process>,
    /// Whether the run is ending. From then on, a process that loses its parent does not count as a daemon.
    is_ending: bool,
}

impl Membership {
    /// Returns `None` if the record is not that of a run.
    pub fn of(record: &Record) -> Option<Self> {
        let run = RunIdentity::of(record)?;
        Some(Self::new(&record.header, run.keeper, run.command))
    }

    pub fn new(header: &Header, keeper: Process, command: Process) -> Self {
        Self {
            run: RunIdentity::new(header, keeper, command),
            leftovers: header.stop_rules.leftovers,
            roots: Roots::Search(None),
            seen: header.companions.clone(),
            attached: HashSet::new(),
            is_ending: false,
        }
    }

    pub fn adopts_orphans(&self) -> bool {
        matches!(self.roots, Roots::Adopter)
    }

    /// Notes that this process is the keeper, and has become the parent of the run's orphans.
    pub fn adopt_orphans(&mut self) {
        self.roots = Roots::Adopter;
    }

    /// Remembers the image of a hold's parent if it could not be tagged, so that the keeper can still recognise its
    /// forks.
    pub fn remember_parent(&mut self) {
        let is_tagged = self.run.command.tag() == Some(self.run.id.tag());
        self.roots = Roots::Search((!is_tagged).then(|| Image::of(self.run.command)));
    }

    pub fn begin_ending(&mut self) {
        self.is_ending = true;
    }

    /// Removes a hold's parent from the run once it has released the lock. Processes that it starts from now on are
    /// not members either.
    pub fn drop_parent(&mut self) {
        self.roots = Roots::Seen;
        self.seen.retain(|&process| process != self.run.command);
    }

    /// Removes every process from the run. This is for a hold's parent that releases the lock and keeps its children.
    pub fn drop_all(&mut self) {
        self.roots = Roots::Seen;
        self.seen.clear();
    }

    /// Returns the members that can be found without searching the machine, which is enough for measuring usage.
    pub fn sample(&mut self) -> sys::Result<Vec<Member>> {
        self.walk(self.known_roots()?)
    }

    /// Returns the living members within `reach`. The keepers of nested calls are left out, because each exits when
    /// its own run has ended.
    pub fn living(&mut self, reach: Reach) -> sys::Result<Vec<Member>> {
        if self.leftovers == Leftovers::Keep
            && matches!(reach, Reach::AfterExit | Reach::AfterClosedInput)
        {
            return Ok(Vec::new());
        }
        let mut roots = self.known_roots()?;
        if let Roots::Search(parent_image) = &self.roots {
            let mut later = process::started_since(self.run.keeper.start)?;
            later.retain(|info| self.run.recognises(info, parent_image.as_ref()));
            roots.extend(later);
        }
        let mut members = self.walk(roots)?;
        if reach == Reach::AfterClosedInput {
            self.keep_those_with_variable(&mut members);
        }
        members.retain(|member| {
            !member.info.is_keeper
                && member.info.life != Life::Ended
                && member.is_within(reach, self.leftovers)
        });
        Ok(members)
    }

    /// Returns the processes that a caller must end after a run's keeper was killed. The caller and its ancestors are
    /// left out, because the caller may itself be a leftover script of that run.
    pub fn abandoned(&mut self) -> sys::Result<Vec<Member>> {
        let mut members = self.living(Reach::Stop)?;
        if !members.is_empty() {
            let callers = process::lineage()?;
            members.retain(|member| !callers.contains(&member.info.process));
        }
        Ok(members)
    }

    fn keep_those_with_variable(&self, members: &mut Vec<Member>) {
        let mut kept = HashSet::new();
        members.retain(|Member { info, .. }| {
            let is_kept = kept.contains(&info.parent) || self.run.has_variable(info.process);
            if is_kept {
                kept.insert(info.process.pid);
            }
            is_kept
        });
    }

    fn known_roots(&self) -> sys::Result<Vec<ProcessInfo>> {
        let command = match self.roots {
            Roots::Adopter => return Ok(vec![ProcessInfo::current()?]),
            Roots::Search(_) => Some(&self.run.command),
            Roots::Seen => None,
        };
        command
            .into_iter()
            .chain(&self.seen)
            .filter_map(|process| process.info().transpose())
            .collect()
    }

    /// Every process of the run at or below `roots`, with parents before their children.
    fn walk(&mut self, roots: Vec<ProcessInfo>) -> sys::Result<Vec<Member>> {
        let mut found = process::with_descendants(roots)?;
        found.sort_by_key(|info| info.process.start);
        self.drop_strangers(&mut found);
        found.retain(|info| info.process.pid != Pid::this());
        // Check for the command's death after the walk, because a walk during which it died has already seen its
        // children as orphans.
        self.is_ending |= self.run.command.has_ended();
        if !self.is_ending {
            self.attached.clear();
        }
        let members = reach::classify(&self.run, found, &self.attached);
        self.seen.clear();
        for member in &members {
            self.seen.push(member.info.process);
            if member.is_attached {
                self.attached.insert(member.info.process);
            }
        }
        Ok(members)
    }

    /// Removes the children of a hold's parent that do not belong to the run, with their descendants. These are its
    /// older children and `runlock hold` itself.
    fn drop_strangers(&self, found: &mut Vec<ProcessInfo>) {
        if self.adopts_orphans() {
            return;
        }
        let mut strangers = HashSet::new();
        found.retain(|info| {
            let is_stranger = info.process == self.run.wrapper
                || strangers.contains(&info.parent)
                || self.run.is_older(info.process);
            if is_stranger {
                strangers.insert(info.process.pid);
            }
            !is_stranger
        });
    }
}
