//! When a waiter's turn should come, by how long the commands ahead of it usually take.

use std::collections::{BTreeSet, HashMap};

use super::learning;
use crate::lock::store::Location;
use crate::lock::{Listing, State};
use crate::sys::clock;

/// A run that has taken this much longer than usual, and a second more, is no longer like its past runs.
const OVERDUE_FACTOR: f64 = 1.25;

pub struct Forecast {
    location: Location,
    /// Each user's commands that have been looked up, with their usual duration if they are known.
    durations: HashMap<(u32, String), Option<f64>>,
}

fn key(listing: &Listing) -> Option<(u32, String)> {
    Some((
        listing.history_user,
        listing
            .signature
            .as_ref()
            .filter(|_| listing.holder.is_none())?
            .command
            .clone(),
    ))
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
        let missing: BTreeSet<_> = listings
            .iter()
            .filter_map(|call| key(call))
            .filter(|key| !self.durations.contains_key(key))
            .collect();
        for user in missing
            .iter()
            .map(|(user, _)| *user)
            .collect::<BTreeSet<u32>>()
        {
            let wanted: BTreeSet<&str> = missing
                .iter()
                .filter(|key| key.0 == user)
                .map(|key| key.1.as_str())
                .collect();
            let known =
                learning::known(&self.location, user, |_, command| wanted.contains(command));
            let duration = |command: &&str| {
                (
                    (user, command.to_string()),
                    known.get(*command).map(|learned| learned.median_s),
                )
            };
            self.durations.extend(wanted.iter().map(duration));
        }
    }

    pub fn usual_duration(&mut self, listing: &Listing) -> Option<f64> {
        self.learn(&[listing]);
        *self.durations.get(&key(listing)?)?
    }

    /// The start of each waiter in turn, and then of one more with `capacity`. It ends at the first that depends
    /// on a command which is not known.
    pub fn starts(
        &mut self,
        holders: &[&Listing],
        waiters: &[&Listing],
        capacity: usize,
    ) -> Vec<f64> {
        self.learn(&[holders, waiters].concat());
        let now = clock::unix_time();
        let mut end_of = |holder: &Listing| {
            let since = holder.since?;
            let usual = self.usual_duration(holder)?;
            let is_on_course =
                holder.state == State::Alive && now - since <= usual * OVERDUE_FACTOR + 1.0;
            is_on_course.then_some(((since + usual).max(now), holder.capacity))
        };
        // A nested call ends before the run around it.
        let outermost = holders.iter().filter(|holder| {
            holder.inside.is_none() || holders.iter().all(|outer| outer.id != holder.inside)
        });
        let Some(mut running) = outermost
            .map(|holder| end_of(holder))
            .collect::<Option<Vec<(f64, usize)>>>()
        else {
            return Vec::new();
        };
        let mut starts = Vec::new();
        let mut time = now;
        for waiter in waiters
            .iter()
            .map(Some)
            .chain([None])
            .take_while(|_| !holders.is_empty())
        {
            let capacity = waiter.map_or(capacity, |waiter| waiter.capacity);
            running.sort_by(|a, b| b.0.total_cmp(&a.0));
            while running
                .iter()
                .any(|&(_, theirs)| running.len() >= theirs.min(capacity))
            {
                time = running.pop().map_or(time, |(end, _)| time.max(end));
            }
            starts.push((time * 1000.0).round() / 1000.0);
            let Some(usual) = waiter.and_then(|waiter| self.usual_duration(waiter)) else {
                break;
            };
            running.push((time + usual, capacity));
        }
        starts
    }
}
