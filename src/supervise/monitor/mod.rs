//! Watches what a job uses and what the machine gives it: the memory limit, idleness and resource pressure.

mod machine_watch;
mod meter;
pub mod pressure;

use std::time::Duration;

use self::machine_watch::MachineWatch;
use self::meter::Meter;
use self::pressure::ResourcePressure;
use super::job::Job;
use super::options::RunOptions;
use super::outcome::{StopReason, Usage};
use crate::record::Member;
use crate::sys::Process;

pub struct Monitor {
    meter: Meter,
    /// This is `None` once the resource pressure has been judged.
    machine: Option<MachineWatch>,
}

impl Monitor {
    /// `folder` is where the job runs. `already_running` is the parent of a hold.
    pub fn new(job: &Job, folder: &str, already_running: Option<Process>) -> Self {
        Self {
            meter: Meter::new(already_running),
            machine: Some(MachineWatch::new([folder.into(), job.tmp_folder()])),
        }
    }

    pub fn time_to_next_sample(&self) -> Duration {
        self.meter.time_to_next_sample()
    }

    /// `members` is `None` if the job's processes could not be listed.
    pub fn sample(&mut self, members: Option<&[Member]>, cost_of_walk: Duration) {
        self.meter.sample(members, cost_of_walk);
        if let Some(machine) = &mut self.machine {
            machine.sample(members, self.meter.cpu());
        }
    }

    /// Returns the limit that the job had exceeded at the last sample, if any.
    pub fn passed_limit(&mut self, limits: &RunOptions, members: &[Member]) -> Option<StopReason> {
        let above = |limit| self.meter.memory_above(limit, members);
        if let Some(used_bytes) = limits.memory_limit.and_then(above) {
            return Some(StopReason::MemoryLimit { used_bytes });
        }
        let is_too_idle = self.meter.idle_for() >= limits.idle_limit?;
        is_too_idle.then_some(StopReason::Idle)
    }

    /// When the job became idle, in seconds since 1970.
    pub fn idle_since(&self) -> Option<f64> {
        self.meter.idle_since()
    }

    pub fn has_been_idle(&self) -> bool {
        self.meter.has_been_idle()
    }

    pub fn count_as_busy(&mut self) {
        self.meter.count_as_busy();
    }

    /// What the machine was short of during a job that took `ran`. Only the first call gives an answer.
    pub fn take_pressure(&mut self, ran: Duration) -> Option<ResourcePressure> {
        let evidence = self.machine.take()?.evidence(ran, self.meter.cpu());
        Some(ResourcePressure::judge(&evidence))
    }

    pub fn usage(&self) -> Usage {
        self.meter.usage()
    }
}
