//! Which lock a call takes on the repository, for callers that see another lock folder.

use super::options::Options;
use crate::error::Result;
use crate::lock::backend::site::Backstop;
use crate::lock::store::folder::Location;
use crate::project::workplace::Workplace;
use crate::record::BackendKind;
use crate::sys::flock::LockMode;

pub fn backstop(options: &Options, workplace: &Workplace) -> Result<Option<Backstop>> {
    if options.backend != BackendKind::Flock || options.location != Location::Default {
        return Ok(None);
    }
    let mode = if options.target.covers_whole_clone() && options.limit.capacity() == 1 {
        LockMode::Exclusive
    } else {
        LockMode::Shared
    };
    let objects = options.target.backstop_folder(workplace)?;
    Ok(objects.map(|objects| Backstop { objects, mode }))
}
