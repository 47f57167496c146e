//! All that a call is given, as plain data.

use std::path::PathBuf;

use crate::capacity::Sharing;
use crate::lock::request::options::Options;
use crate::project::workplace::Workplace;
use crate::resources::request::ResourceRequest;
use crate::supervise::options::RunOptions;

pub struct Call {
    pub lock: Options,
    pub resource_request: ResourceRequest,
    pub workplace: Workplace,
    pub sharing: Sharing,
    pub run: RunOptions,
    pub report: Option<PathBuf>,
    pub conflict_code: Option<u8>,
}
