//! The limits of a job, and how it is to be ended.

use std::time::Duration;

use crate::record::StopRules;
use crate::sys::Process;

#[derive(Default)]
pub struct RunOptions {
    pub time_limit: Option<Duration>,
    pub idle_limit: Option<Duration>,
    pub memory_limit: Option<u64>,
    pub stop_rules: StopRules,
    pub has_private_tmp: bool,
    pub tied_to: Option<Process>,
}
