//! The settings of one call, as plain data.

use std::path::PathBuf;

use crate::capacity::Sharing;
use crate::lock::request::options::Options;
use crate::project::workplace::Workplace;
use crate::resources::request::ResourceRequest;
use crate::supervise::options::RunOptions;

/// Everything that one invocation of runlock asks for, after flags, variables and settings files have been combined.
pub struct Call {
    pub lock: Options,
    pub resource_request: ResourceRequest,
    pub workplace: Workplace,
    pub sharing: Sharing,
    pub run: RunOptions,
    /// Where to write the call's report.
    pub report: Option<PathBuf>,
    /// The exit code that the caller wants if runlock could not get the lock.
    pub conflict_code: Option<u8>,
}
