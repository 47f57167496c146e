//! Finding one holder's leases.

use crate::error::{Cause, Error, Result};
use crate::lock::request::options::Options;
use crate::lock::store::holders::Holders;
use crate::lock::store::records::Store;
use crate::record::{Judged, Keys, Verdict};

pub fn refuse_unfit(options: &Options) -> Result<()> {
    if options.server.is_some() {
        Err(Error::invalid(
            "a lease has no meaning on a server, whose locks end with their session; drop --server",
        ))
    } else if options.target.lock_file.is_some() {
        Err(Error::invalid(
            "--lock-file has no leases, as other tools' locks end with a process; use --name",
        ))
    } else {
        Ok(())
    }
}

/// One holder's leases on the lock that is named, or on any if none is. Lapsed ones count.
pub struct Leases {
    pub store: Store,
    pub holders: Holders,
    pub keys: Option<Keys>,
    pub found: Vec<Judged>,
}

impl Leases {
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
        // "No lease" would be a guess while a record that may be the lease cannot be read.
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
