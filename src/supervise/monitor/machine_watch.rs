//! Collects evidence of resource pressure on the machine each time a run is sampled. `pressure` judges that evidence.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::pressure::{CoreUse, Evidence};
use crate::record::Member;
use crate::sys::{CoreTimes, Process, machine};

/// The most threads that one sample reads. Leaving out the rest can only make a run seem less starved.
const MOST_THREADS_READ: usize = 200;
/// While other programs use fewer cores than this, the threads' waiting times are not read.
const QUIET_BELOW: f64 = 0.25;

/// A process's counters, as of the last sample.
#[derive(Clone, Copy, Default)]
struct Counters {
    cpu: Duration,
    /// The total time that the process's threads have waited for a core, or `None` if that was not read.
    waited: Option<Duration>,
}

struct Sample {
    at: Instant,
    cores: CoreTimes,
    own_cpu: Duration,
}

pub struct MachineWatch {
    /// The run's folder and its `TMPDIR`.
    folders: [PathBuf; 2],
    memory_kills: Option<u64>,
    last: Option<Sample>,
    counters: HashMap<Process, Counters>,
    /// How many threads were waiting for a core between the last two samples, on average.
    waiting: f64,
    starved: Duration,
}

impl MachineWatch {
    pub fn new(folders: [PathBuf; 2]) -> Self {
        Self {
            folders,
            memory_kills: machine::memory_kills(),
            last: None,
            counters: HashMap::new(),
            waiting: 0.0,
            starved: Duration::ZERO,
        }
    }

    /// Takes a sample. `own_cpu` is the run's processor time so far. If `members` is `None`, as it is once the
    /// processes have gone, their waiting time cannot be read and is assumed to have continued at the same rate.
    pub fn sample(&mut self, members: Option<&[Member]>, own_cpu: Duration) {
        let Some(cores) = machine::core_times() else {
            return;
        };
        let at = Instant::now();
        let Some(last) = self.last.replace(Sample { at, cores, own_cpu }) else {
            self.read_waits(members.unwrap_or_default(), MOST_THREADS_READ);
            return;
        };
        let window = at - last.at;
        let in_cores = |now: Duration, before| now.saturating_sub(before).div_duration_f64(window);
        let own = in_cores(own_cpu, last.own_cpu);
        let busy = in_cores(cores.busy, last.cores.busy);
        if let Some(members) = members {
            let most_threads = if busy - own < QUIET_BELOW {
                0
            } else {
                MOST_THREADS_READ
            };
            self.waiting = self
                .read_waits(members, most_threads)
                .div_duration_f64(window);
        }
        let core_use = CoreUse {
            own,
            waiting: self.waiting,
            busy,
            idle: in_cores(cores.idle, last.cores.idle),
        };
        self.starved +=
            Duration::try_from_secs_f64(window.as_secs_f64() * core_use.starved_share())
                .unwrap_or_default();
    }

    /// Returns how long the threads have waited for a core since the last sample.
    fn read_waits(&mut self, members: &[Member], mut threads_left: usize) -> Duration {
        let earlier = std::mem::take(&mut self.counters);
        let mut total = Duration::ZERO;
        for Member { info, .. } in members {
            // A process that was not in the last sample has started since then, so all of its waiting time counts.
            let before = earlier.get(&info.process).copied();
            let waited_before = before.map_or(Some(Duration::ZERO), |before| before.waited);
            let has_slept = before.is_some_and(|before| before.cpu == info.cpu);
            let mut waited = None;
            if !has_slept && threads_left > 0 {
                let threads = info.waits_for_core();
                threads_left = threads_left.saturating_sub(threads.len());
                waited = Some(threads.iter().sum::<Duration>());
            }
            if let Some((now, before)) = waited.zip(waited_before) {
                total += now.saturating_sub(before);
            }
            // If a process used no processor time, keep its old counter. It may have been starved, and its waiting time
            // then counts in the next sample.
            let waited = if has_slept { waited_before } else { waited };
            self.counters.insert(
                info.process,
                Counters {
                    cpu: info.cpu,
                    waited,
                },
            );
        }
        total
    }

    pub fn evidence(&mut self, ran: Duration, own_cpu: Duration) -> Evidence {
        if self.last.is_some() {
            self.sample(None, own_cpu);
        }
        let [own_disk, tmp_disk] = self
            .folders
            .each_ref()
            .map(|folder| machine::disk_space(folder));
        Evidence {
            ran,
            starved: self.starved,
            memory_kills_before: self.memory_kills,
            memory_kills_after: machine::memory_kills(),
            own_disk,
            tmp_disk,
        }
    }
}
