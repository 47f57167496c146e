//! Kills chosen processes of a call that has a `postgres` resource. The chaos test and the database sweep share this.

use nix::sys::signal::{kill, killpg};

use super::shop::Shop;
use crate::support::*;

const KEEPER_NAME: &str = "runlock-keeper";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    Wrapper,
    /// The keeper of `setup` or of the suite, whichever is running.
    Keeper,
    Link,
    /// The wrapper's process group.
    Group,
    /// The wrapper and all of its descendants.
    Everything,
}

/// The result of an attempt to kill a victim.
#[derive(Default)]
pub struct Blow {
    /// This is false if the call had no such process at that moment.
    pub has_landed: bool,
    /// The processes that the call had just before the blow.
    processes: Vec<Pid>,
}

impl Victim {
    /// Sends SIGKILL. The caller must not have reaped `wrapper`, or its pid could belong to another process.
    pub fn strike(self, wrapper: Pid) -> Blow {
        if self == Self::Everything {
            // Keep the wrapper from starting another process after the list has been made.
            let _ = kill(wrapper, SIGSTOP);
        }
        let processes = tree(wrapper);
        // The link has the keeper's name too, and the wrapper starts it before any keeper.
        let mut helpers = children(wrapper).into_iter().filter(|child| {
            std::fs::read_to_string(format!("/proc/{child}/comm"))
                .is_ok_and(|name| name.trim() == KEEPER_NAME)
        });
        let targets = match self {
            Self::Wrapper | Self::Group => vec![wrapper],
            Self::Link => Vec::from_iter(helpers.next()),
            Self::Keeper => Vec::from_iter(helpers.nth(1)),
            Self::Everything => processes.clone(),
        };
        if self == Self::Group {
            let _ = killpg(wrapper, SIGKILL);
        }
        for &target in &targets {
            let _ = kill(target, SIGKILL);
        }
        Blow {
            has_landed: !targets.is_empty(),
            processes,
        }
    }
}

impl Blow {
    /// Waits until the processes that survived the blow have ended too.
    #[track_caller]
    pub fn await_survivors(&self) {
        wait_until("the call's other processes end", || {
            !self.processes.iter().copied().any(is_alive)
        });
    }
}

fn tree(root: Pid) -> Vec<Pid> {
    let descendants = children(root).into_iter().flat_map(tree);
    [root].into_iter().chain(descendants).collect()
}

/// Waits until the server has no clients. The session of a killed client lasts until its statement has finished.
#[track_caller]
pub fn await_no_clients(shop: &Shop) {
    let clients = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND usename = 'ci'";
    wait_until("all sessions end", || shop.server.sql(clients) == "0");
}
