//! Measuring a run over all its processes: processor time, peak memory, and whether it is idle.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::record::Member;
use crate::supervise::outcome::Usage;
use crate::sys::{Pid, Process, ProcessInfo, clock, fork};

/// The first interval between samples. It is short so that a short run is measured too, and it doubles until it reaches
/// the usual interval.
const FIRST_INTERVAL: Duration = Duration::from_millis(100);
const USUAL_INTERVAL: Duration = Duration::from_secs(1);
/// A run is idle while it uses less than this share of a core.
const IDLE_SHARE: f64 = 0.02;
/// Processor time is counted in ticks of 10 ms, so a shorter window cannot show that a run is idle.
const SHORTEST_IDLE_WINDOW: Duration = Duration::from_millis(350);
/// The time budget for reading how much of a process's memory is shared, which takes longer the larger the process is.
/// The budget starts at `FIRST_CREDIT_S` seconds, and refills at `CREDIT_SHARE` of a core.
const FIRST_CREDIT_S: f64 = 0.008;
const CREDIT_SHARE: f64 = 0.001;

/// A process's memory when its shared pages were last counted.
#[derive(Clone, Copy)]
struct Reading {
    resident: u64,
    proportional: u64,
    at: Instant,
}

#[derive(Clone, Copy)]
struct Moment {
    instant: Instant,
    unix_time: f64,
}

pub struct Meter {
    /// The processor time that the parent of a hold had already used when the run began.
    baseline: Duration,
    last_total: Duration,
    most_cpu: Duration,
    peak_bytes: u64,
    last_bytes: u64,
    last_sample: Instant,
    interval: Duration,
    idle_since: Option<Moment>,
    has_been_idle: bool,
    readings: HashMap<Process, Reading>,
    credit_s: f64,
}

/// Leaves out each child that is between vfork and exec, because it shows all of its parent's memory as its own.
fn memory_owners(members: &[Member]) -> Vec<ProcessInfo> {
    let infos = || members.iter().map(|member| &member.info);
    let resident: HashMap<Pid, u64> = infos()
        .map(|info| (info.process.pid, info.resident_bytes))
        .collect();
    let owner = |info: &ProcessInfo| {
        // Compare sizes first. This cheap test avoids the more expensive check for most forks.
        let is_like_parent = |&parents: &u64| parents.abs_diff(info.resident_bytes) <= parents / 8;
        if !info.is_plain_fork || !resident.get(&info.parent).is_some_and(is_like_parent) {
            Some(info.clone())
        } else if info.borrows_parents_memory() {
            None
        } else {
            // Read the process again, because it may still have been sharing its parent's memory when it was listed.
            info.process.info().ok()?
        }
    };
    infos().filter_map(owner).collect()
}

impl Meter {
    pub fn new(already_running: Option<Process>) -> Self {
        let baseline = already_running
            .and_then(|process| process.info().ok()?)
            .map_or(Duration::ZERO, |info| info.cpu);
        Self {
            baseline,
            last_total: baseline,
            most_cpu: baseline,
            peak_bytes: 0,
            last_bytes: 0,
            last_sample: Instant::now(),
            interval: FIRST_INTERVAL,
            idle_since: None,
            has_been_idle: false,
            readings: HashMap::new(),
            credit_s: FIRST_CREDIT_S,
        }
    }

    pub fn time_to_next_sample(&self) -> Duration {
        self.interval.saturating_sub(self.last_sample.elapsed())
    }

    /// Takes a sample. `processes` is `None` if they could not be listed, in which case the run counts as busy.
    pub fn sample(&mut self, processes: Option<&[Member]>, cost_of_walk: Duration) {
        let window = self.last_sample.elapsed();
        self.last_sample = Instant::now();
        // Sample less often if there are hundreds of processes, so that listing them takes about a hundredth of a core.
        let affordable = (cost_of_walk * 100).min(USUAL_INTERVAL * 2);
        self.interval = (self.interval * 2).min(USUAL_INTERVAL).max(affordable);
        let Some(processes) = processes else {
            self.count_as_busy();
            return;
        };

        let total =
            fork::usage_of_reaped().cpu + processes.iter().map(|member| member.info.cpu).sum();
        // A change in either direction counts as activity, because the total falls when a process ends between samples.
        if total.abs_diff(self.last_total) >= window.mul_f64(IDLE_SHARE) {
            self.count_as_busy();
        } else if window >= SHORTEST_IDLE_WINDOW {
            self.has_been_idle = true;
            self.idle_since.get_or_insert(Moment {
                instant: self.last_sample - window,
                unix_time: clock::unix_time() - window.as_secs_f64(),
            });
        }
        self.last_total = total;
        self.most_cpu = self.most_cpu.max(total);

        self.credit_s = FIRST_CREDIT_S.min(self.credit_s + window.as_secs_f64() * CREDIT_SHARE);
        let processes = memory_owners(processes);
        if processes.len() > 1 {
            self.count_shared_pages(&processes);
        }
        self.last_bytes = self.memory_of(&processes);
        self.peak_bytes = self.peak_bytes.max(self.last_bytes);
    }

    /// The memory in use, if the last sample has found more than `limit` and an exact count confirms that.
    pub fn memory_above(&mut self, limit: u64, processes: &[Member]) -> Option<u64> {
        if self.last_bytes <= limit {
            return None;
        }
        let processes = memory_owners(processes);
        let credit_s = std::mem::replace(&mut self.credit_s, f64::MAX);
        self.count_shared_pages(&processes);
        self.credit_s = credit_s;
        Some(self.memory_of(&processes)).filter(|&used| used > limit)
    }

    /// The run's processor time so far.
    pub fn cpu(&self) -> Duration {
        self.most_cpu.max(fork::usage_of_reaped().cpu)
    }

    /// Reads how much memory each process shares, until the time budget runs out. Large processes with old readings go
    /// first.
    fn count_shared_pages(&mut self, processes: &[ProcessInfo]) {
        let known = std::mem::take(&mut self.readings);
        self.readings = processes
            .iter()
            .filter_map(|info| Some((info.process, *known.get(&info.process)?)))
            .collect();
        let age_ms = |info: &ProcessInfo| {
            known
                .get(&info.process)
                .map_or(u32::MAX.into(), |reading| reading.at.elapsed().as_millis())
        };
        let mut wanted = Vec::from_iter(processes);
        wanted.sort_by_cached_key(|info| {
            std::cmp::Reverse(age_ms(info) * u128::from(info.resident_bytes))
        });
        for info in wanted {
            let at = Instant::now();
            if self.credit_s <= 0.0 {
                break;
            } else if let Some(proportional) = info.process.proportional_memory() {
                self.readings.insert(
                    info.process,
                    Reading {
                        resident: info.resident_bytes,
                        proportional,
                        at,
                    },
                );
            }
            self.credit_s -= at.elapsed().as_secs_f64();
        }
    }

    /// Estimates the processes' total memory, counting shared pages once. Memory that a process has gained since its
    /// last reading is assumed to be private. A process with no reading is assumed to share as much as another process
    /// of the same name.
    fn memory_of(&self, processes: &[ProcessInfo]) -> u64 {
        let shared = |info: &ProcessInfo| {
            self.readings
                .get(&info.process)
                .map(|reading| reading.resident.saturating_sub(reading.proportional))
        };
        let by_name: HashMap<&str, u64> = processes
            .iter()
            .filter_map(|info| Some((info.name.as_str(), shared(info)?)))
            .collect();
        let own = |info: &ProcessInfo| {
            let of_same_name = by_name.get(info.name.as_str()).copied();
            let shared = shared(info).or(of_same_name).unwrap_or(0);
            info.resident_bytes.saturating_sub(shared)
        };
        processes.iter().map(own).sum()
    }

    pub fn count_as_busy(&mut self) {
        self.idle_since = None;
    }

    pub fn has_been_idle(&self) -> bool {
        self.has_been_idle
    }

    /// When the run became idle, in seconds since 1970.
    pub fn idle_since(&self) -> Option<f64> {
        self.idle_since.map(|since| since.unix_time)
    }

    pub fn idle_for(&self) -> Duration {
        self.idle_since
            .map_or(Duration::ZERO, |since| self.last_sample - since.instant)
    }

    /// Returns the run's total usage. The kernel's figures for reaped children cover processes that ended between two
    /// samples.
    pub fn usage(&self) -> Usage {
        let reaped = fork::usage_of_reaped();
        let cpu = self.cpu().saturating_sub(self.baseline);
        Usage {
            cpu_s: cpu.as_secs_f64(),
            peak_memory_bytes: self.peak_bytes.max(reaped.largest_bytes),
        }
    }
}
