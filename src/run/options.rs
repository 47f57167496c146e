//! All that a call is given, as plain data.

use std::path::PathBuf;

use super::capacity::Sharing;
use super::job_options::RunOptions;
use crate::keys::workplace::Workplace;
use crate::lock::request::options::Options;
use crate::resources::asked::Provisions;

pub struct Call {
    pub lock: Options,
    pub provisions: Provisions,
    pub workplace: Workplace,
    pub sharing: Sharing,
    pub run: RunOptions,
    pub report: Option<PathBuf>,
    pub conflict_code: Option<u8>,
}
