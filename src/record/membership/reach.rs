//! Decides which of a run's processes are signalled, depending on how the run ends.

use std::collections::{HashMap, HashSet};

use super::identity::RunIdentity;
use crate::record::Leftovers;
use crate::sys::{Pid, Process, ProcessInfo};

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// The command has exited. This covers the processes that are still in the caller's session.
    AfterExit,
    /// The command was ended by a signal. This also covers its descendants as they were last seen, in any session.
    AfterSignal,
    /// A hold's input was closed, and its parent is still running. This is like `AfterSignal`, but covers only
    /// processes that have the run's variable, and their descendants.
    AfterClosedInput,
    /// The run is being stopped. This covers what `AfterSignal` does, the command itself, and nested calls in any
    /// session.
    Stop,
    /// All other members. These are only reported, and are not signalled.
    Daemons,
}

/// A process that belongs to a run.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub info: ProcessInfo,
    /// Whether it is the wrapper of a nested call, which forwards the signals that it receives.
    pub relays: bool,
    is_in_session: bool,
    /// Whether it still has its original parent, or still had it when the run began to end.
    pub(super) is_attached: bool,
    /// Whether it is in the session of the command or of a nested call.
    is_of_a_call: bool,
}

impl Member {
    /// Returns a member for the command, for when no walk can find it.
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
    /// The wrappers that forward signals. A wrapper whose command is still at the gate is left out, because it has
    /// nobody to forward to.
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

/// Works out how each process in `found` is related to the run. `found` must have parents before their children.
/// Processes in `still_attached` count as attached, whatever their parent is now.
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
