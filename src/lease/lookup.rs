//! Finding one holder's leases.

use crate::error::{Cause, Error, Result};
use crate::lock::request::options::Options;
use crate::lock::store::holders::Holders;
use crate::lock::store::records::Store;
use crate::record::{Judged, Keys, Verdict};

/// Fails if the options name a kind of lock that cannot have leases.
pub fn refuse_unfit(options: &Options) -> Result<()> {
    if options.server.is_some() {
        Err(Error::invalid(
            "a lease cannot use --server, because a server's locks end when the connection closes; remove --server",
        ))
    } else if options.target.lock_file.is_some() {
        Err(Error::invalid(
            "a lease cannot use --lock-file, because a file lock ends with its process; use --name instead",
        ))
    } else {
        Ok(())
    }
}

/// One holder's leases, including lapsed ones. If the call names a lock, only the leases on that lock are included.
pub struct Leases {
    pub store: Store,
    pub holders: Holders,
    pub keys: Option<Keys>,
    pub found: Vec<Judged>,
}

impl Leases {
    /// Finds the holder's leases. Returns `None` if the lock folder does not exist.
    pub fn of(options: &Options, holder: &str) -> Result<Option<Self>> {
        refuse_unfit(options)?;
        let keys = options.keys_if_named()?;
        let Some(store) = options.open_store()? else {
            return Ok(None);
        };
        let holders = Holders::look(&store, None)?;
        let is_on_lock = |entry: &&Judged| {
            keys.as_ref()
                .is_none_or(|keys| keys.overlap(&entry.terms().keys))
        };
        let on_lock = || {
            holders
                .living
                .iter()
                .chain(&holders.over)
                .filter(is_on_lock)
        };
        let found: Vec<Judged> = on_lock()
            .filter(|lease| lease.is_my_lease() && lease.terms().is_lease_of(holder))
            .cloned()
            .collect();
        // If no lease was found, fail on an unreadable record rather than reporting "no lease", because that record may
        // be the lease.
        for entry in on_lock().filter(|entry| entry.record.is_err()) {
            if found.is_empty()
                && let Verdict::Unknown(why) = &entry.verdict
            {
                return Err(Cause::MaybeLease {
                    id: entry.id,
                    holder: holder.into(),
                    why: why.clone(),
                }
                .into());
            }
        }
        Ok(Some(Self {
            store,
            holders,
            keys,
            found,
        }))
    }
}
