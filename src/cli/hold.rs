//! `runlock hold`.

use serde::Serialize;

use super::args::HoldArgs;
use super::output;
use crate::lock::Result;
use crate::record::{Header, Id, Slot};
use crate::run::{self, Call, ParentLink, Suite, Variables};
use crate::sys::Pid;

/// Its JSON form is promised: fields may be added, never changed.
#[derive(Serialize)]
struct HoldGrant<'a> {
    id: Id,
    slot: Option<Slot>,
    env: &'a Variables,
}

/// The process to hold for. An adapter's call is fitted to the run around it.
pub fn suite(args: &HoldArgs, call: &mut Call) -> Result<Suite> {
    let Some(ancestor) = args.ancestor else {
        return Suite::parent();
    };
    let link = args
        .adapter
        .orders_fd
        .map_or(ParentLink::Lifetime, ParentLink::Adapter);
    let companions: Vec<Pid> = args
        .adapter
        .companion
        .iter()
        .copied()
        .map(Pid::from_raw)
        .collect();
    let suite = Suite::ancestor(Pid::from_raw(ancestor), link, &companions)?;
    if args.adapter.join {
        run::join_outer_run(call, &suite)?;
    }
    Ok(suite)
}

pub fn print_grant(header: &Header, variables: &Variables) {
    let grant = HoldGrant {
        id: header.id,
        slot: header.slot,
        env: variables,
    };
    // A parent that cannot be told has gone or closed its pipes, and that ends the hold.
    let _ = output::answer(&output::json(&grant));
}
