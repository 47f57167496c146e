//! Judges whether the machine was short of memory, processor time or disk space during a run. This module does no I/O.
//!
//! Wrongly blaming the machine would hide a real bug, so evidence that is missing or uncertain is ignored.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sys::machine::DiskSpace;

const SHORTEST_RUN: Duration = Duration::from_secs(2);
const LEAST_STARVED_SHARE: f64 = 0.5;
const FULL_BELOW_BYTES: u64 = 16 << 20;

/// What the machine was short of. The JSON form is a public interface.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Pressure {
    #[error("memory")]
    Memory,
    #[error("processor")]
    Processor,
    #[error("disk")]
    Disk,
}

impl Pressure {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Processor, Self::Disk];
}

/// Measurements of the machine from before, during and after a run.
#[derive(Default)]
pub struct Evidence {
    pub ran: Duration,
    /// How much of that time the run spent waiting for cores that other programs were using.
    pub starved: Duration,
    pub memory_kills_before: Option<u64>,
    pub memory_kills_after: Option<u64>,
    pub own_disk: Option<DiskSpace>,
    pub tmp_disk: Option<DiskSpace>,
}

/// The shortages that were found. A field is `Some` only if its figure shows a shortage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResourcePressure {
    pub memory_kills: Option<u64>,
    pub starved_share: Option<f64>,
    pub left_in_folder: Option<u64>,
    pub left_in_tmp: Option<u64>,
}

impl ResourcePressure {
    pub fn judge(evidence: &Evidence) -> Self {
        let counts = evidence
            .memory_kills_after
            .zip(evidence.memory_kills_before);
        let share = evidence.starved.div_duration_f64(evidence.ran).min(1.0);
        // A disk counts as full only if it is also more than half used, because a sandbox may have a tiny file system
        // that is almost empty.
        let left_on = |disk: Option<DiskSpace>| {
            let is_full =
                |disk: &DiskSpace| disk.free_bytes < FULL_BELOW_BYTES.min(disk.total_bytes / 2);
            disk.filter(is_full).map(|disk| disk.free_bytes)
        };
        Self {
            memory_kills: counts
                .map(|(after, before)| after.saturating_sub(before))
                .filter(|&kills| kills > 0),
            starved_share: (evidence.ran >= SHORTEST_RUN && share >= LEAST_STARVED_SHARE)
                .then_some(share),
            left_in_folder: left_on(evidence.own_disk),
            left_in_tmp: left_on(evidence.tmp_disk),
        }
    }

    pub fn causes(&self) -> Vec<Pressure> {
        let applies = |cause: &Pressure| match cause {
            Pressure::Memory => self.memory_kills.is_some(),
            Pressure::Processor => self.starved_share.is_some(),
            Pressure::Disk => self.left_in_folder.or(self.left_in_tmp).is_some(),
        };
        Pressure::ALL.into_iter().filter(applies).collect()
    }
}

/// How the run, and the cores that it may use, spent the time between two samples. Each figure is a number of cores.
#[derive(Clone, Copy)]
pub struct CoreUse {
    pub own: f64,
    /// How many of the run's threads were ready to run and had no core, on average.
    pub waiting: f64,
    pub busy: f64,
    pub idle: f64,
}

impl CoreUse {
    /// The share of that time which the run has lost to other programs.
    pub fn starved_share(self) -> f64 {
        // Count waiting only up to what other programs used, because the run's workers may be competing with each
        // other. Then subtract idle cores: a run that waits while a core is idle is held back by something else, such
        // as a quota.
        let of_others = self.busy - self.own;
        let lost = (self.waiting.min(of_others) - self.idle).max(0.0);
        // Divide by at least one core, so that a run that mostly sleeps does not look starved.
        lost / (lost + self.own).max(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wait_for_cores_that_others_have_counts() {
        for (what, [own, waiting, busy, idle], is_starved) in [
            ("one of five on a core", [0.2, 0.8, 1.0, 0.0], true),
            (
                "two workers beside eight others",
                [0.4, 1.6, 2.0, 0.0],
                true,
            ),
            ("eight workers on two cores", [2.0, 6.0, 2.0, 0.0], false),
            (
                "many workers beside one other program",
                [7.0, 57.0, 8.0, 0.0],
                false,
            ),
            ("asleep on a crowded machine", [0.01, 0.04, 2.0, 0.0], false),
            ("held back by a quota", [1.0, 3.0, 40.0, 24.0], false),
        ] {
            let share = CoreUse {
                own,
                waiting,
                busy,
                idle,
            }
            .starved_share();
            assert_eq!(share >= LEAST_STARVED_SHARE, is_starved, "{what}");
        }
    }

    #[test]
    fn each_cause_needs_its_whole_evidence() {
        let causes = |evidence| ResourcePressure::judge(&evidence).causes();
        let time = |ran, starved| Evidence {
            ran: Duration::from_millis(ran),
            starved: Duration::from_millis(starved),
            ..Evidence::default()
        };
        let kills = |memory_kills_before, memory_kills_after| Evidence {
            memory_kills_before,
            memory_kills_after,
            ..Evidence::default()
        };
        let disk = |total: u64, free: u64| Evidence {
            tmp_disk: Some(DiskSpace {
                total_bytes: total << 20,
                free_bytes: free << 20,
            }),
            ..Evidence::default()
        };
        assert_eq!(causes(time(2000, 1000)), [Pressure::Processor]);
        assert_eq!(causes(kills(Some(2), Some(3))), [Pressure::Memory]);
        assert_eq!(causes(disk(1000, 15)), [Pressure::Disk]);
        for too_little in [
            time(0, 0),
            time(1999, 1999),
            time(4000, 1999),
            kills(None, Some(3)),
            kills(Some(3), Some(3)),
            kills(Some(3), Some(0)),
            disk(1000, 16),
            disk(8, 8),
            disk(0, 0),
        ] {
            assert_eq!(causes(too_little), []);
        }
    }
}
