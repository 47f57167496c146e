//! Choosing among the ports that are free.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::lock::admission::contender::Contender;
use crate::lock::admission::ports;
use crate::lock::store::holders::Holders;
use crate::project::workplace::Worktree;
use crate::record::{PortRange, WantedPorts};
use crate::sys::port::PortState;
use crate::text;

/// How long to wait for a port whose connections are closing. That normally takes a minute, so a port that is still
/// closing after this time counts as in use.
const CLOSING_PATIENCE: Duration = Duration::from_secs(130);

/// The preferred distance between chosen ports, because many servers also listen on the ports after their own.
const PORT_SPACING: u16 = 10;

/// What a call has learned by trying to bind ports. A call tries a port only after it has written that port to its
/// record, so that the attempt never gets in the way of another run's server.
#[derive(Default)]
pub struct PortSearch {
    in_use: BTreeMap<u16, PortState>,
    first_shortage: Option<Instant>,
}

impl PortSearch {
    pub fn note(&mut self, in_use: Vec<(u16, PortState)>) {
        self.in_use.extend(in_use);
    }

    /// Returns whether there would be enough ports for `me` after the other runs have ended and closing ports have
    /// closed. It also forgets which ports were in use, so that the next search tries them again.
    pub fn can_wait_help(
        &mut self,
        me: Contender,
        wanted: &WantedPorts,
        holders: &[Contender],
    ) -> bool {
        let may_close = self
            .first_shortage
            .get_or_insert_with(Instant::now)
            .elapsed()
            < CLOSING_PATIENCE;
        let mut lost = ports::taken(
            wanted.range,
            holders.iter().filter(|holder| me.holds_up(holder)),
        );
        for (port, state) in std::mem::take(&mut self.in_use) {
            if state == PortState::Unavailable || !may_close {
                lost.insert(port);
            }
        }
        lost.len() + ports::wanted(me, holders) <= wanted.range.size()
    }

    /// Chooses a port for each variable that wants one. Returns `None` if too few ports are left.
    pub fn choose(
        &self,
        me: Contender,
        holders: &Holders,
        worktree: &Worktree,
    ) -> Option<BTreeMap<String, u16>> {
        let mut chosen = BTreeMap::new();
        let Some(wanted) = &me.terms.ports else {
            return Some(chosen);
        };
        let holders = holders.contenders();
        let mut of_runs = ports::taken(wanted.range, &holders);
        of_runs.extend(wanted.kept.values());
        for name in &wanted.names {
            let seed = format!("{}\0{}\0{name}", me.user, worktree.path);
            let port = ports::given(me, name, &holders)
                .or_else(|| self.first_free(wanted.range, &seed, &of_runs))?;
            of_runs.insert(port);
            chosen.insert(name.clone(), port);
        }
        Some(chosen)
    }

    /// Finds a free port. The search starts at a position derived from `seed`, so a worktree usually gets the same port
    /// again.
    ///
    /// It tries every tenth port first. Two calls that choose at the same moment then get either ports that are far
    /// apart, or the same port, which their claims detect.
    fn first_free(&self, range: PortRange, seed: &str, of_runs: &BTreeSet<u16>) -> Option<u16> {
        let is_free = |port: &u16| !of_runs.contains(port) && !self.in_use.contains_key(port);
        let has_no_neighbour = |port: &u16| {
            let near =
                port.saturating_sub(PORT_SPACING - 1)..=port.saturating_add(PORT_SPACING - 1);
            of_runs.range(near).next().is_none()
        };
        let steps = range.size().div_ceil(PORT_SPACING.into());
        let start = range.low + (text::digest(seed) % steps as u128) as u16 * PORT_SPACING;
        let all = || (start..=range.high).chain(range.low..start);
        let mut spaced = all().filter(|port| (port - range.low).is_multiple_of(PORT_SPACING));
        spaced
            .find(|port| is_free(port) && has_no_neighbour(port))
            .or_else(|| all().find(|port| is_free(port) && has_no_neighbour(port)))
            .or_else(|| all().find(is_free))
    }
}
