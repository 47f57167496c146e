//! Which processes are a run's. Leftovers, stops, takeovers and nesting all ask here, and nowhere else.
//!
//! A keeper that adopts orphans finds them all by walking down from itself. Anybody else walks down from the
//! command and from what it has seen before, and searches the machine for the run's marks.

mod identity;
mod reach;

use std::collections::HashSet;

use self::identity::Image;
pub use self::identity::{RUN_VARIABLE, RunIdentity};
pub use self::reach::{Member, Reach};
use super::{Header, Leftovers, Record};
use crate::sys;
use crate::sys::{Life, Pid, Process, ProcessInfo, process};

/// Where the walks start.
enum Roots {
    /// This process is the keeper, and all the run's orphans become its children.
    Adopter,
    /// The command, those that were seen, and those that are recognised. A keeper knows the image of a held
    /// parent that it could not tag.
    Search(Option<Image>),
    /// The parent of a hold has let go. Only those that were seen before are still the run's.
    Seen,
}

pub struct Membership {
    run: RunIdentity,
    leftovers: Leftovers,
    roots: Roots,
    seen: Vec<Process>,
    attached: HashSet<Process>,
    /// Once the run is ending, a process that loses its parent does not become a daemon.
    is_ending: bool,
}

impl Membership {
    /// Gives `None` for a record that is not of a run.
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

    /// For the keeper, if it has become the parent of the run's orphans.
    pub fn adopt_orphans(&mut self) {
        self.roots = Roots::Adopter;
    }

    /// For the keeper of a hold. A fork of the parent is known by this where it cannot be tagged.
    pub fn remember_parent(&mut self) {
        let is_tagged = self.run.command.tag() == Some(self.run.id.tag());
        self.roots = Roots::Search((!is_tagged).then(|| Image::of(self.run.command)));
    }

    pub fn begin_ending(&mut self) {
        self.is_ending = true;
    }

    /// The parent of a hold has let go, so it and all that it starts from now on are not the run's.
    pub fn drop_parent(&mut self) {
        self.roots = Roots::Seen;
        self.seen.retain(|&process| process != self.run.command);
    }

    /// The parent of a hold has let go, and keeps its children.
    pub fn drop_all(&mut self) {
        self.roots = Roots::Seen;
        self.seen.clear();
    }

    /// The processes that can be found quickly, which is enough for measuring.
    pub fn sample(&mut self) -> sys::Result<Vec<Member>> {
        self.walk(self.known_roots()?)
    }

    /// The keepers of nested calls are left out, because they end by themselves once their runs have.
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

    /// What a caller must end, of a run whose keeper was killed. A script that is left over may itself be that caller.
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
        // A walk that meets the command's death finds its children orphaned already.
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

    /// The parent of a hold has other children than the run's: its older ones, and `runlock hold` itself.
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
