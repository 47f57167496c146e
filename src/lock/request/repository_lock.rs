//! Chooses the repository lock that a call takes, which excludes callers that see another lock folder.

use super::options::Options;
use crate::error::Result;
use crate::lock::backend::site::RepositoryLock;
use crate::lock::store::folder::Location;
use crate::project::workplace::Workplace;
use crate::record::BackendKind;
use crate::sys::flock::LockMode;

pub fn repository_lock(options: &Options, workplace: &Workplace) -> Result<Option<RepositoryLock>> {
    if options.backend != BackendKind::Flock || options.location != Location::Default {
        return Ok(None);
    }
    let mode = if options.target.covers_whole_clone() && options.limit.max_holders() == 1 {
        LockMode::Exclusive
    } else {
        LockMode::Shared
    };
    let objects = options.target.repository_lock_folder(workplace)?;
    Ok(objects.map(|objects| RepositoryLock { objects, mode }))
}
