//! Options that have been checked and resolved: the keys, and the record that the call will publish.

pub mod nesting;
pub mod options;
pub mod outer_run;
mod repository_lock;

use std::ffi::OsString;
use std::time::Duration;

use self::nesting::Ancestry;
use self::options::Options;
use self::repository_lock::repository_lock;
use super::backend::site::ForeignSites;
use super::keys::target::checked_name;
use super::server::Address;
use super::store::folder::Location;
use crate::error::{Error, Result};
use crate::project::workplace::Workplace;
use crate::record::{
    Allocation, BackendKind, Capacity, Header, Id, Judge, Limit, LockSpec, MAX_RECORD_BYTES,
    MAX_SLOTS, Signature, StopRules,
};
use crate::sys::{Process, ProcessInfo, clock, user};
use crate::text;
use crate::text::secrets;

/// What a call wants the lock for. This adds to its `Options`.
#[derive(Default)]
pub struct Intent<'a> {
    pub command: &'a [OsString],
    /// The call takes a lease for this holder.
    pub lease_for: Option<&'a str>,
    /// The process for which a hold takes the lock. A hold inside a shared run becomes shared too.
    pub parent: Option<&'a ProcessInfo>,
    pub companions: &'a [Process],
    pub stop_rules: StopRules,
    pub idle_limit: Option<Duration>,
    pub signature: Option<Signature>,
    pub need: Option<Capacity>,
    /// The machine's total capacity, which all calls with a need share.
    pub budget: Option<Capacity>,
    /// Whether the call also waits until its memory is really available.
    pub heeds_real_memory: bool,
    /// The call is queued as if it had arrived this many seconds later.
    pub delay_s: f64,
    /// Whether the caller uses the library. Such a call ignores stop requests, so only its own time limit ends its
    /// wait.
    pub is_library: bool,
}

/// Everything that a wait needs in order to get a lock.
pub struct Request {
    pub header: Header,
    pub location: Location,
    pub(in crate::lock) judge: Judge,
    pub(in crate::lock) ancestry: Ancestry,
    pub foreign_sites: ForeignSites,
    pub(in crate::lock) wait: Option<Duration>,
    pub(in crate::lock) ticket: Option<String>,
    pub(in crate::lock) server: Option<Address>,
    pub(in crate::lock) budget: Capacity,
    pub(in crate::lock) heeds_real_memory: bool,
    pub(in crate::lock) delay_s: f64,
    pub(in crate::lock) obeys_stop: bool,
}

impl Request {
    pub fn new(options: &Options, workplace: &Workplace, intent: Intent) -> Result<Self> {
        refuse_contradictions(options)?;
        let keys = options.target.keys(workplace, options.server.is_some())?;
        let judge = options.judge()?;
        let terms = LockSpec {
            keys,
            limit: options.limit,
            outer: Vec::new(),
            holder: intent.lease_for.map(String::from),
            resources: options.target.resources(workplace)?,
            ports: None,
        };
        let header = first_header(terms, &judge, workplace, &intent)?;
        // A lease takes no repository lock, because no process stays alive to hold the flock.
        let repository_lock = match intent.lease_for {
            Some(_) => None,
            None => repository_lock(options, workplace)?,
        };
        Ok(Self {
            header,
            location: options.location.clone(),
            judge,
            ancestry: Ancestry::new(options.holder.clone()),
            foreign_sites: ForeignSites {
                lock_file: options.target.absolute_lock_file()?,
                repository_lock,
            },
            wait: options.wait,
            ticket: options
                .ticket
                .as_deref()
                .map(|ticket| checked_name("ticket", ticket))
                .transpose()?,
            server: options.server.as_deref().map(Address::parse).transpose()?,
            budget: intent.budget.unwrap_or(Capacity::UNLIMITED),
            heeds_real_memory: intent.heeds_real_memory,
            delay_s: intent.delay_s,
            obeys_stop: !intent.is_library,
        })
    }

    pub fn has_server(&self) -> bool {
        self.server.is_some()
    }
}

/// Builds the call's header from what is known before the lock folder is read.
fn first_header(
    terms: LockSpec,
    judge: &Judge,
    workplace: &Workplace,
    intent: &Intent,
) -> Result<Header> {
    let me = ProcessInfo::current()?;
    let header = Header {
        format: Header::FORMAT,
        id: Id::random(),
        terms,
        slot: None,
        backend: judge.backend,
        process: me.process,
        domain: judge.domain.clone(),
        user: user::real(),
        cwd: workplace.folder().map(text::decode).unwrap_or_default(),
        command: secrets::recorded_command(intent.command),
        since: clock::unix_time(),
        version: Some(env!("CARGO_PKG_VERSION").into()),
        local: false,
        session: Some(intent.parent.unwrap_or(&me).session.as_raw()),
        parent: intent.parent.map(|parent| parent.process),
        need: intent.need,
        signature: intent.signature.clone(),
        stop_rules: intent.stop_rules,
        companions: intent.companions.to_vec(),
        inside: None,
        idle_limit_ms: intent.idle_limit.map(|limit| limit.as_millis() as u64),
        allocation: Allocation::default(),
        env: Default::default(),
        fingerprints: Default::default(),
        script_of: None,
        stands_back: false,
    };
    // Leave half of the maximum size for the events that are appended later.
    if header.to_line().len() as u64 > MAX_RECORD_BYTES / 2 {
        return Err(Error::invalid(
            "these names and paths are too long to store together; lock the folder that contains them instead",
        ));
    }
    Ok(header)
}

fn refuse_contradictions(options: &Options) -> Result<()> {
    let problem = match (options.limit, &options.target.lock_file) {
        (Limit::Slots(count), _) if count == 0 || count > MAX_SLOTS => {
            format!("there can be 1 to {MAX_SLOTS} slots, not {count}")
        }
        (Limit::Slots(_), Some(_)) => {
            "--lock-file has no slots, because other tools would not respect them; use --name instead".into()
        }
        (Limit::Shared, Some(_)) if options.backend == BackendKind::Mkdir => {
            "a mkdir lock cannot be shared; use --backend flock, or --name in place of --lock-file"
                .into()
        }
        (Limit::Shared, _) if !options.target.resources.is_empty() => {
            "this call uses a resource, so it cannot be --shared, because each run needs a slot to itself; give the \
             resource more slots, or give this call a --name".into()
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(problem))
}
