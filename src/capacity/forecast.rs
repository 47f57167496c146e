//! Estimates when a waiter's turn will come, from how long the commands ahead of it usually take.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::learning;
use crate::lock::store::folder::Location;
use crate::record::listing::{HistoryKey, Listing, State};
use crate::sys::clock;

/// A run is overdue once it has taken this many times its usual duration, plus one second. Its past runs then no longer
/// predict its end.
const OVERDUE_FACTOR: f64 = 1.25;

pub struct Forecast {
    location: Location,
    /// The commands that have been looked up, with their usual duration if they are known.
    durations: HashMap<HistoryKey, Option<f64>>,
}

/// A run that holds the lock or is expected to get it.
struct Expected {
    end: f64,
    max_holders: usize,
}

fn has_free_slot(running: &[Expected], max_holders: usize) -> bool {
    running
        .iter()
        .all(|run| running.len() < run.max_holders.min(max_holders))
}

/// Removes runs in the order in which they end, until a run with `max_holders` fits. Returns the time at which it fits.
fn make_way(running: &mut Vec<Expected>, max_holders: usize, mut time: f64) -> f64 {
    running.sort_by(|a, b| b.end.total_cmp(&a.end));
    while !has_free_slot(running, max_holders)
        && let Some(ended) = running.pop()
    {
        time = time.max(ended.end);
    }
    time
}

fn in_milliseconds(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}

impl Forecast {
    pub fn new(location: &Location) -> Self {
        Self {
            location: location.clone(),
            durations: HashMap::new(),
        }
    }

    /// Reads each user's history once, for the commands that have not been looked up yet.
    fn learn(&mut self, listings: &[&Listing]) {
        let mut missing: BTreeMap<u32, BTreeSet<&str>> = BTreeMap::new();
        for key in listings
            .iter()
            .filter_map(|call| call.details.history_key.as_ref())
        {
            if !self.durations.contains_key(key) {
                missing.entry(key.user).or_default().insert(&key.command);
            }
        }
        for (user, commands) in missing {
            let known = learning::known(&self.location, user, |_, command| {
                commands.contains(command)
            });
            for command in commands {
                let key = HistoryKey {
                    user,
                    command: command.into(),
                };
                self.durations
                    .insert(key, known.get(command).map(|known| known.median_s));
            }
        }
    }

    /// Returns how many seconds the command usually takes, if the history knows it.
    pub fn usual_duration(&mut self, listing: &Listing) -> Option<f64> {
        self.learn(&[listing]);
        *self.durations.get(listing.details.history_key.as_ref()?)?
    }

    /// Returns the expected start time of each waiter in order, and then of one more call with `max_holders`. The list
    /// stops at the first time that depends on a command with no known duration.
    pub fn starts(
        &mut self,
        holders: &[&Listing],
        waiters: &[&Listing],
        max_holders: usize,
    ) -> Vec<f64> {
        if holders.is_empty() {
            return Vec::new();
        }
        self.learn(&[holders, waiters].concat());
        let mut time = clock::unix_time();
        let Some(mut running) = self.expected_ends(holders, time) else {
            return Vec::new();
        };
        // If the first waiter is blocked although a slot seems free, assume that no more can run than are running now.
        // For example, calls inside one run take turns on that run's slot, however many slots the resource has.
        let first = waiters
            .first()
            .map_or(max_holders, |waiter| waiter.details.max_holders);
        let most = if has_free_slot(&running, first) {
            running.len()
        } else {
            usize::MAX
        };
        let mut starts = Vec::new();
        for waiter in waiters {
            let max_holders = waiter.details.max_holders.min(most);
            time = make_way(&mut running, max_holders, time);
            starts.push(in_milliseconds(time));
            let Some(usual) = self.usual_duration(waiter) else {
                return starts;
            };
            running.push(Expected {
                end: time + usual,
                max_holders,
            });
        }
        starts.push(in_milliseconds(make_way(
            &mut running,
            max_holders.min(most),
            time,
        )));
        starts
    }

    /// Returns when each holder is expected to end, or `None` if that cannot be estimated for one of them.
    fn expected_ends(&mut self, holders: &[&Listing], now: f64) -> Option<Vec<Expected>> {
        let mut running = Vec::new();
        for holder in holders {
            // Skip a nested call, because it ends before its enclosing run.
            if holder.inside.is_some() && holders.iter().any(|outer| outer.id == holder.inside) {
                continue;
            }
            let since = holder.since?;
            let usual = self.usual_duration(holder)?;
            if holder.state != State::Alive || now - since > usual * OVERDUE_FACTOR + 1.0 {
                return None;
            }
            running.push(Expected {
                end: now.max(since + usual),
                max_holders: holder.details.max_holders,
            });
        }
        Some(running)
    }
}
