//! The processes of a run, and which of them each kind of ending reaches.
//!
//! A keeper that adopts orphans finds them all by walking down from itself. Any other supervisor walks down from
//! the command and from what it has seen before, and at the end searches the machine for the run's mark.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::options::Leftovers;
use crate::record::{Header, run_mark};
use crate::sys::{self, Life, Pid, Process, ProcessInfo, process};

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// This reaches what is still in the caller's session.
    AfterExit,
    /// This also reaches what hung below the command when it was last seen, in any session.
    AfterSignal,
    /// This also reaches the command itself and nested calls, wherever they have gone.
    Stop,
    /// These are the rest, which are only named.
    Daemons,
}

#[derive(Clone)]
pub struct Descendant {
    pub info: ProcessInfo,
    /// Whether it is the wrapper of a nested call, which passes on what it is sent.
    pub relays: bool,
    is_member: bool,
    /// Whether it has not lost its parent, or had not when the run began to end.
    is_attached: bool,
    /// Whether it is in the session of the command or of a nested call.
    is_of_a_call: bool,
}

impl Descendant {
    /// The command, where no walk finds it.
    pub fn unseen(process: Process) -> Self {
        let nobody = Pid::from_raw(0);
        let info = ProcessInfo {
            process,
            name: "the command".into(),
            life: Life::Running,
            parent: nobody,
            session: nobody,
            is_keeper: false,
            has_threads: false,
            cpu: Duration::ZERO,
            resident_bytes: 0,
        };
        Self {
            info,
            relays: false,
            is_member: true,
            is_attached: true,
            is_of_a_call: true,
        }
    }
}

pub struct ProcessTree {
    mark: String,
    command: Process,
    wrapper: Process,
    /// Nothing that started before the keeper is the run's, but for the parent of a hold.
    since: u64,
    session: Pid,
    leftovers: Leftovers,
    adopts_orphans: bool,
    /// For a hold, this is the parent's command line, by which its forks are known.
    hold_words: Option<Vec<std::ffi::OsString>>,
    seen: Vec<Process>,
    attached: HashSet<Process>,
    is_frozen: bool,
    has_given_up: bool,
}

impl ProcessTree {
    pub fn new(
        header: &Header,
        command: Process,
        keeper: Process,
        adopts_orphans: bool,
        leftovers: Leftovers,
    ) -> Self {
        Self {
            mark: run_mark(header.id),
            command,
            wrapper: header.process,
            since: keeper.start,
            session: Pid::from_raw(header.session.unwrap_or_default()),
            leftovers,
            adopts_orphans,
            hold_words: header.parent.map(Process::arguments),
            seen: Vec::new(),
            attached: HashSet::new(),
            is_frozen: false,
            has_given_up: false,
        }
    }

    /// From now on a process that loses its parent does not become a daemon, because the stop is killing parents.
    pub fn freeze(&mut self) {
        self.is_frozen = true;
    }

    /// Returns whether this is the first time.
    pub fn give_up_listing(&mut self) -> bool {
        !std::mem::replace(&mut self.has_given_up, true)
    }

    /// The keepers of nested calls are left out, because they end by themselves once their runs have.
    pub fn living(&mut self, reach: Reach) -> sys::Result<Vec<Descendant>> {
        if reach == Reach::AfterExit && self.leftovers == Leftovers::Keep {
            return Ok(Vec::new());
        }
        let mut found = self.walk(true)?;
        if self.hold_words.is_some() && reach != Reach::Stop {
            self.keep_marked(&mut found);
        }
        found.retain(|it| {
            !it.info.is_keeper && it.info.life != Life::Ended && self.reaches(reach, it)
        });
        Ok(found)
    }

    fn reaches(&self, reach: Reach, process: &Descendant) -> bool {
        let is_attached = process.is_attached && self.leftovers != Leftovers::Keep;
        match reach {
            Reach::Daemons => !self.reaches(Reach::Stop, process),
            _ if process.is_member || self.leftovers == Leftovers::All => true,
            Reach::AfterExit => self.hold_words.is_some() && is_attached,
            Reach::AfterSignal => is_attached,
            Reach::Stop => is_attached || process.is_of_a_call,
        }
    }

    /// The parent of a hold may have other children than the run's. A fork shows the environment that its parent
    /// was started with, and so no mark, but it is the run's once that parent has died.
    fn keep_marked(&self, found: &mut Vec<Descendant>) {
        let is_fork = |process: Process| {
            self.command.has_ended() && Some(process.arguments()) == self.hold_words
        };
        let mut marked = HashSet::new();
        found.retain(|Descendant { info, .. }| {
            info.process != self.command
                && (marked.contains(&info.parent)
                    || info.process.has_variable(&self.mark)
                    || is_fork(info.process))
                && marked.insert(info.process.pid)
        });
    }

    /// Every process of the run, with parents before their children. A search of the machine is made only if
    /// `is_thorough`.
    pub fn walk(&mut self, is_thorough: bool) -> sys::Result<Vec<Descendant>> {
        let mut found = process::with_descendants(self.roots(is_thorough)?)?;
        found.sort_by_key(|it| it.process.start);
        let mut strangers = HashSet::new();
        found.retain(|it| {
            let is_stranger = it.process != self.command
                && (it.process.start < self.since
                    || it.process == self.wrapper
                    || strangers.contains(&it.parent));
            // The keeper that adopts is the root, and its children are no strangers.
            it.process.pid != Pid::this() && !(is_stranger && strangers.insert(it.process.pid))
        });
        // A walk that meets the command's death finds its children orphaned already.
        self.is_frozen |= self.command.has_ended();
        let found = self.classify(found);
        self.seen = found.iter().map(|it| it.info.process).collect();
        self.attached = found
            .iter()
            .filter(|it| it.is_attached)
            .map(|it| it.info.process)
            .collect();
        Ok(found)
    }

    fn roots(&self, is_thorough: bool) -> sys::Result<Vec<ProcessInfo>> {
        if self.adopts_orphans {
            return Ok(vec![ProcessInfo::current()?]);
        }
        let known = [&self.command]
            .into_iter()
            .chain(&self.seen)
            .filter_map(|process| process.info().transpose());
        let mut roots = known.collect::<sys::Result<Vec<_>>>()?;
        if is_thorough {
            roots.extend(process::marked(&self.mark, self.since)?);
        }
        Ok(roots)
    }

    fn classify(&self, found: Vec<ProcessInfo>) -> Vec<Descendant> {
        // A nested keeper's first child is its command, and the others are orphans. A command that is still at its
        // gate has the keeper's name, and its wrapper has only itself to signal.
        let keepers: HashMap<Pid, Pid> = found
            .iter()
            .filter(|it| it.is_keeper)
            .map(|it| (it.process.pid, it.parent))
            .collect();
        let mut commands: HashMap<Pid, Pid> = HashMap::new();
        for child in found
            .iter()
            .filter(|it| !it.is_keeper && keepers.contains_key(&it.parent))
        {
            commands.entry(child.parent).or_insert(child.process.pid);
        }
        let wrappers: HashSet<Pid> = commands.keys().map(|keeper| keepers[keeper]).collect();
        let mut sessions: HashSet<Pid> = found
            .iter()
            .filter(|it| wrappers.contains(&it.process.pid))
            .map(|it| it.session)
            .collect();
        sessions.extend(commands.values().chain([&self.command.pid]));

        let mut living_parents = HashSet::new();
        let classify = |info: ProcessInfo| {
            let (pid, is_member) = (info.process.pid, info.session == self.session);
            let is_orphan =
                keepers.contains_key(&info.parent) && commands.get(&info.parent) != Some(&pid);
            let is_attached = info.process == self.command
                || (self.is_frozen && self.attached.contains(&info.process))
                || (living_parents.contains(&info.parent) && !is_orphan);
            living_parents.extend((is_attached || is_member).then_some(pid));
            Descendant {
                relays: wrappers.contains(&pid),
                is_member,
                is_attached,
                is_of_a_call: sessions.contains(&info.session),
                info,
            }
        };
        found.into_iter().map(classify).collect()
    }
}
