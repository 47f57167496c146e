//! All that a call is given, as plain data.

use std::path::PathBuf;
use std::time::Duration;

use crate::keys::workplace::Workplace;
use crate::lock::request::options::Options;
use crate::record::EndingRules;
use crate::resources::asked::Provisions;
use crate::sys::Process;

pub struct Call {
    pub lock: Options,
    pub provisions: Provisions,
    pub workplace: Workplace,
    pub sharing: Sharing,
    pub run: RunOptions,
    pub report: Option<PathBuf>,
    pub conflict_code: Option<u8>,
}

#[derive(Default)]
pub struct RunOptions {
    pub time_limit: Option<Duration>,
    pub idle_limit: Option<Duration>,
    pub memory_limit: Option<u64>,
    pub ending: EndingRules,
    pub has_private_tmp: bool,
    pub tied_to: Option<Process>,
}

#[derive(Default)]
pub struct Sharing {
    pub priority: Priority,
    pub waits_for_room: bool,
    /// A need that is not given is learned.
    pub memory_bytes: Option<u64>,
    pub millicpus: Option<u64>,
    /// A budget that is not given is the machine's.
    pub machine_memory_bytes: Option<u64>,
    pub machine_millicpus: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Priority {
    High,
    #[default]
    Normal,
    Low,
    Auto,
}
