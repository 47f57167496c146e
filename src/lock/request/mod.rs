//! Options that have been checked and resolved: the keys, and the record that the call will publish.

mod backstop;
pub mod nesting;
pub mod options;
pub mod outer_run;

use std::ffi::OsString;
use std::ops::Range;
use std::time::Duration;

use self::backstop::backstop;
use self::nesting::Ancestry;
use self::options::Options;
use crate::backend::site::ForeignSites;
use crate::error::{Error, Result};
use crate::keys::target::checked_name;
use crate::keys::workplace::{Workplace, Worktree};
use crate::record::{
    Allotment, BackendKind, EndingRules, Header, Id, Judge, Limit, LockSpec, MAX_RECORD_BYTES,
    MAX_SLOTS, Room, Signature, secrets, text,
};
use crate::resources::asked::Provisions;
use crate::resources::slot_choice::SlotChooser;
use crate::resources::values_digest;
use crate::server::Address;
use crate::store::folder::{Folder, Location};
use crate::sys::{Process, ProcessInfo, clock, user};

/// What a call wants the lock for, beyond what its options say.
#[derive(Default)]
pub struct Intent<'a> {
    pub command: &'a [OsString],
    /// The call takes a lease for this holder.
    pub lease_for: Option<&'a str>,
    /// The call holds the lock for this process, and so is shared inside a shared run.
    pub parent: Option<&'a ProcessInfo>,
    pub companions: &'a [Process],
    pub ending: EndingRules,
    pub idle_limit: Option<Duration>,
    pub signature: Option<Signature>,
    pub need: Option<Room>,
    /// The room that the machine has for all calls with a need.
    pub budget: Option<Room>,
    /// Whether the call also waits until its memory is really available.
    pub heeds_real_memory: bool,
    /// When each of the runs that have ended lately was going, for a call that shares out the cores.
    pub recent_runs: Vec<Range<f64>>,
    /// The call counts as having come this many seconds later.
    pub delay_s: f64,
    /// Nothing but its own limit ends the wait of a program that uses the library.
    pub is_library: bool,
}

pub struct Request {
    pub header: Header,
    pub location: Location,
    pub(in crate::lock) judge: Judge,
    pub(in crate::lock) ancestry: Ancestry,
    pub foreign_sites: ForeignSites,
    pub(in crate::lock) wait: Option<Duration>,
    pub(in crate::lock) ticket: Option<String>,
    pub(in crate::lock) server: Option<Address>,
    pub(in crate::lock) provisions: Provisions,
    /// This is looked up only for a call that has resources or ports.
    pub worktree: Worktree,
    pub(in crate::lock) budget: Room,
    pub(in crate::lock) heeds_real_memory: bool,
    pub(in crate::lock) delay_s: f64,
    pub(in crate::lock) obeys_stop: bool,
}

impl Request {
    pub fn new(options: &Options, workplace: &Workplace, intent: Intent) -> Result<Self> {
        refuse_contradictions(options)?;
        let keys = options.target.keys(workplace, options.server.is_some())?;
        let judge = options.judge()?;
        let mut resources = options.target.resources(workplace)?;
        for resource in &mut resources {
            resource.slot_digests = values_digest::of_slots(&options.provisions, resource);
        }
        let terms = LockSpec {
            keys,
            limit: options.limit,
            outer: Vec::new(),
            holder: intent.lease_for.map(String::from),
            resources,
            ports: options.provisions.ports.clone(),
        };
        let mut header = first_header(terms, &judge, workplace, &intent)?;
        header.stamps = options.provisions.stamps()?;
        if options.provisions.is_same_again {
            ask_for_the_same_again(&mut header, &options.location)?;
        }
        // No process stays to hold a flock for a lease.
        let backstop = match intent.lease_for {
            Some(_) => None,
            None => backstop(options, workplace)?,
        };
        let needs_worktree = !header.terms.resources.is_empty() || header.terms.ports.is_some();
        Ok(Self {
            worktree: if needs_worktree {
                workplace.worktree()?
            } else {
                Worktree::default()
            },
            provisions: Provisions {
                recent_runs: intent.recent_runs,
                ..options.provisions.clone()
            },
            header,
            location: options.location.clone(),
            judge,
            ancestry: Ancestry::new(options.holder.clone()),
            foreign_sites: ForeignSites {
                lock_file: options.target.absolute_lock_file()?,
                backstop,
            },
            wait: options.wait,
            ticket: options
                .ticket
                .as_deref()
                .map(|ticket| checked_name("ticket", ticket))
                .transpose()?,
            server: options.server.as_deref().map(Address::parse).transpose()?,
            budget: intent.budget.unwrap_or(Room::UNLIMITED),
            heeds_real_memory: intent.heeds_real_memory,
            delay_s: intent.delay_s,
            obeys_stop: !intent.is_library,
        })
    }

    /// `header` has the stamps as they are now.
    pub fn slot_chooser<'a>(
        &'a self,
        header: &'a Header,
        folder: Option<&'a Folder>,
        workers: u64,
    ) -> SlotChooser<'a> {
        SlotChooser {
            header,
            provisions: &self.provisions,
            worktree: &self.worktree,
            has_server: self.server.is_some(),
            folder,
            workers,
        }
    }
}

/// What a watcher's first round has started stays on that round's slots and ports.
fn ask_for_the_same_again(round: &mut Header, location: &Location) -> Result<()> {
    let watchers = location
        .open()?
        .map(|folder| folder.watchers(&round.domain))
        .unwrap_or_default();
    let Some(first) = watchers
        .into_iter()
        .find(|watcher| watcher.is_behind(round))
    else {
        return Ok(());
    };
    for resource in &mut round.terms.resources {
        let slot = first.allotment.slots.get(&resource.name).copied();
        resource.only_slot = slot.filter(|&slot| slot < resource.count);
    }
    if let Some(ports) = &mut round.terms.ports {
        ports.kept = first.allotment.ports;
    }
    Ok(())
}

/// The header as it is before any look at the lock folder.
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
        ending: intent.ending,
        companions: intent.companions.to_vec(),
        inside: None,
        idle_limit_ms: intent.idle_limit.map(|limit| limit.as_millis() as u64),
        allotment: Allotment::default(),
        env: Default::default(),
        stamps: Default::default(),
        chore_of: None,
        stands_back: false,
    };
    // Half is kept free for what is appended later.
    if header.to_line().len() as u64 > MAX_RECORD_BYTES / 2 {
        return Err(Error::invalid(
            "these names and paths are too long for one record; lock their folder",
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
            "--lock-file has no slots, as other tools know of none; use --name".into()
        }
        (Limit::Shared, Some(_)) if options.backend == BackendKind::Mkdir => {
            "a mkdir lock cannot be shared; use --backend flock, or --name in place of --lock-file"
                .into()
        }
        (Limit::Shared, _) if !options.target.resources.is_empty() => {
            "this call uses a resource, of which each run has a slot to itself, so it cannot be --shared; give the resource more slots, or give this call a --name".into()
        }
        _ => match &options.provisions.ports {
            Some(ports) if ports.names.len() > ports.range.size() => format!(
                "this call needs {} ports, and RUNLOCK_PORTS={} has only {}",
                ports.names.len(), ports.range, ports.range.size()
            ),
            _ => return Ok(()),
        },
    };
    Err(Error::invalid(problem))
}
