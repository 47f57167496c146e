//! `runlock init`.

use crate::error::{Error, Result};
use crate::settings::Settings;

pub fn init(_: &Settings) -> Result<()> {
    Err(Error::invalid("`runlock init` is not implemented yet"))
}
