//! What a supervisor reports. It prints nothing itself.

use super::monitor::pressure::ResourcePressure;
use super::outcome::StopReason;
use crate::error::Error;
use crate::sys::ProcessInfo;

pub enum JobEvent<'a> {
    Stopping(StopReason),
    /// The job has failed, and there is evidence that the machine was short of something.
    UnderPressure(&'a ResourcePressure),
    /// These processes outlived the command, and are being ended.
    Leftovers(&'a [ProcessInfo]),
    /// These daemons outlived a job that was killed or stopped, and are left alone.
    Daemons(&'a [ProcessInfo]),
    Unkillable(&'a [ProcessInfo]),
    /// The command has ended, but nested calls keep the lock.
    Lingering,
    /// Something has failed, and the user must be told.
    Trouble(&'a Error),
    /// Something has failed, but the run can safely continue without it.
    PassedOver(&'a dyn std::error::Error),
}

/// Receives a job's events. The wrapper and the keeper each have a copy, and whichever learns of an event reports it.
pub trait JobObserver {
    fn job_event(&self, event: JobEvent);
}
