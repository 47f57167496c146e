//! Finding the run around a call that has a part of the same project's lock.

use crate::lock::holder::census::Holders;
use crate::lock::keys::Workplace;
use crate::lock::request::nesting::Ancestry;
use crate::lock::{Options, Result};
use crate::record::{LockSpec, Record};

pub struct OuterRun {
    pub record: Record,
    /// The run's terms, without the keys of other locks than the project's.
    pub terms: LockSpec,
}

/// The innermost run or lease around this process that has the project's lock, in any scope.
pub fn run_around(options: &Options, workplace: &Workplace) -> Result<Option<OuterRun>> {
    let look = || {
        let Some(store) = options.open_store()? else {
            return Ok(None);
        };
        let holders = Holders::look(&store, None)?;
        let outer = Ancestry::new(options.holder.clone()).outer(&holders)?;
        if outer.is_empty() {
            return Ok(None);
        }
        let whole = options.target.widest_keys(workplace)?;
        for entry in outer.iter().rev().filter_map(|&id| holders.get(id)) {
            if let (Ok(record), Some(keys)) = (&entry.record, entry.terms().keys.within(&whole)) {
                let terms = LockSpec {
                    keys,
                    ..record.header.terms.clone()
                };
                return Ok(Some(OuterRun {
                    record: record.clone(),
                    terms,
                }));
            }
        }
        Ok(None)
    };
    look().map_err(|error| options.location.with_advice(error))
}
