//! Which of a run's processes each kind of ending reaches.

use std::collections::{HashMap, HashSet};

use super::identity::RunIdentity;
use crate::record::Leftovers;
use crate::sys::{Pid, Process, ProcessInfo};

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// This reaches what is still in the caller's session.
    AfterExit,
    /// This also reaches what hung below the command when it was last seen, in any session.
    AfterSignal,
    /// The same, but only what has the run's variable. The parent of the hold lives on.
    AfterClosedInput,
    /// This reaches what `AfterSignal` does, the command itself, and nested calls wherever they have gone.
    Stop,
    /// These are the rest, which are only named.
    Daemons,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub info: ProcessInfo,
    /// Whether it is the wrapper of a nested call, which passes on what it is sent.
    pub relays: bool,
    is_in_session: bool,
    /// Whether it has not lost its parent, or had not when the run began to end.
    pub(super) is_attached: bool,
    /// Whether it is in the session of the command or of a nested call.
    is_of_a_call: bool,
}

impl Member {
    /// The command, where no walk finds it.
    pub fn unseen(command: Process) -> Self {
        Self {
            info: ProcessInfo::hidden(command, "the command"),
            relays: false,
            is_in_session: true,
            is_attached: true,
            is_of_a_call: true,
        }
    }

    pub(super) fn is_within(&self, reach: Reach, leftovers: Leftovers) -> bool {
        let is_attached = self.is_attached && leftovers != Leftovers::Keep;
        match reach {
            Reach::Daemons => !self.is_within(Reach::Stop, leftovers),
            _ if self.is_in_session || leftovers == Leftovers::All => true,
            Reach::AfterExit => false,
            Reach::AfterSignal | Reach::AfterClosedInput => is_attached,
            Reach::Stop => is_attached || self.is_of_a_call,
        }
    }
}

/// The calls that are nested in a run, as far as its processes show them.
struct NestedCalls {
    /// Each keeper, with its command once that has passed the gate.
    commands: HashMap<Pid, Option<Pid>>,
    /// A wrapper whose command is still at the gate is left out, since it has only itself to signal.
    wrappers: HashSet<Pid>,
    sessions: HashSet<Pid>,
}

impl NestedCalls {
    fn among(found: &[ProcessInfo]) -> Self {
        let mut calls = Self {
            commands: HashMap::new(),
            wrappers: HashSet::new(),
            sessions: HashSet::new(),
        };
        for keeper in found.iter().filter(|info| info.is_keeper) {
            // A keeper's first child is its command, and the others are orphans.
            let command = found
                .iter()
                .find(|info| info.parent == keeper.process.pid && !info.is_keeper)
                .map(|info| info.process.pid);
            calls.commands.insert(keeper.process.pid, command);
            if let Some(command) = command {
                calls.wrappers.insert(keeper.parent);
                calls.sessions.insert(command);
            }
        }
        for info in found {
            if calls.wrappers.contains(&info.process.pid) {
                calls.sessions.insert(info.session);
            }
        }
        calls
    }

    fn has_adopted(&self, info: &ProcessInfo) -> bool {
        self.commands
            .get(&info.parent)
            .is_some_and(|&command| command != Some(info.process.pid))
    }
}

/// `found` has parents before their children. Those in `still_attached` count as attached whatever their parent.
pub(super) fn classify(
    run: &RunIdentity,
    found: Vec<ProcessInfo>,
    still_attached: &HashSet<Process>,
) -> Vec<Member> {
    let calls = NestedCalls::among(&found);
    let mut living_parents = HashSet::new();
    let mut members = Vec::new();
    for info in found {
        let pid = info.process.pid;
        let is_in_session = Some(info.session) == run.session;
        let is_attached = info.process == run.command
            || still_attached.contains(&info.process)
            || (living_parents.contains(&info.parent) && !calls.has_adopted(&info));
        if is_attached || is_in_session {
            living_parents.insert(pid);
        }
        members.push(Member {
            relays: calls.wrappers.contains(&pid),
            is_in_session,
            is_attached,
            is_of_a_call: info.session == run.command.pid || calls.sessions.contains(&info.session),
            info,
        });
    }
    members
}
