//! Chooses a call's slots and ports for its claim, and works out the variables that go with them.

use std::collections::BTreeMap;
use std::ops::Range;

use super::ports::PortSearch;
use super::postgres::developer::{DeveloperDatabase, enclosing_copy};
use super::postgres::names::RunName;
use super::request::ResourceRequest;
use super::slot_choice::{ChosenSlot, SlotChooser};
use super::variables;
use super::variables::{Templates, VariableSource};
use super::{values_digest, watchers};
use crate::environment::Variables;
use crate::error::{Cause, Error, Result};
use crate::lock::admission::contender::Contender;
use crate::lock::admission::{ports, resources};
use crate::lock::allocator::{Admitted, Allocator, Choice, Confirmation, Proposal};
use crate::lock::backend;
use crate::lock::request::Request;
use crate::lock::store::folder::Folder;
use crate::lock::store::holders::Holders;
use crate::project::workplace::{Workplace, Worktree};
use crate::record::{Allocation, Fingerprints, Header};
use crate::sys::port;
use crate::sys::port::PortState;

/// The `Allocator` that the lock consults during a claim. After the claim, it holds the call's slots and variables.
pub struct ResourceAllocator<'a> {
    pub resource_request: &'a ResourceRequest,
    /// The call's worktree. It is looked up only if the call has resources or ports.
    pub worktree: Worktree,
    pub has_server: bool,
    /// The start and end times of recent runs, which are used to divide the cores when the number of workers is
    /// automatic.
    recent_runs: Vec<Range<f64>>,
    fingerprints: Fingerprints,
    port_search: PortSearch,
    /// The databases of the first round, if this call is a later round of a watcher.
    watchers_databases: BTreeMap<String, String>,
    /// The slots that were chosen last, in the order of the resources in the settings file.
    pub slots: Vec<ChosenSlot>,
    /// The variables of those slots and ports, and of the runs and leases around the call.
    pub variables: Variables,
    /// The resources' `env`, which is stored for nested calls where no other user can read it.
    private: Templates,
}

impl<'a> ResourceAllocator<'a> {
    /// Computes the fingerprints, and adds to `request` what admission needs to know about the resources and ports.
    pub fn new(
        resource_request: &'a ResourceRequest,
        workplace: &Workplace,
        request: &mut Request,
        recent_runs: Vec<Range<f64>>,
    ) -> Result<Self> {
        let terms = &mut request.header.terms;
        if let Some(ports) = &resource_request.ports
            && ports.names.len() > ports.range.size()
        {
            return Err(Error::invalid(format!(
                "this call needs {} ports, and RUNLOCK_PORTS={} has only {}",
                ports.names.len(),
                ports.range,
                ports.range.size()
            )));
        }
        terms.ports.clone_from(&resource_request.ports);
        for resource in &mut terms.resources {
            resource.slot_digests = values_digest::of_slots(resource_request, resource);
            resource.names_digest = values_digest::of_names(resource_request, resource);
        }
        let needs_worktree = !terms.resources.is_empty() || terms.ports.is_some();
        let mut watchers_databases = BTreeMap::new();
        if resource_request.is_same_again {
            watchers_databases =
                watchers::ask_for_the_same_again(&mut request.header, &request.location)?;
        }
        Ok(Self {
            watchers_databases,
            resource_request,
            fingerprints: resource_request.fingerprints()?,
            worktree: if needs_worktree {
                workplace.worktree()?
            } else {
                Worktree::default()
            },
            has_server: request.has_server(),
            recent_runs,
            port_search: PortSearch::default(),
            slots: Vec::new(),
            variables: Variables::new(),
            private: Templates::new(),
        })
    }

    pub fn slot_chooser<'s>(
        &'s self,
        header: &'s Header,
        holders: &Holders,
        folder: Option<&'s Folder>,
    ) -> SlotChooser<'s> {
        let me = Contender::of(header);
        SlotChooser {
            header,
            fingerprints: &self.fingerprints,
            resource_request: self.resource_request,
            worktree: &self.worktree,
            has_server: self.has_server,
            folder,
            workers: variables::workers(me, self.resource_request, holders, &self.recent_runs),
        }
    }

    /// Decides whether to wait or to fail when other programs are using too many of the ports that no run has claimed.
    fn lack_ports(&mut self, admitted: &Admitted) -> Result<Choice> {
        let me = admitted.me;
        let holders = admitted.holders.contenders();
        match &me.terms.ports {
            Some(wanted) if !self.port_search.can_wait_help(me, wanted, &holders) => {
                Err(Cause::NoPorts(wanted.range).into())
            }
            _ => Ok(Choice::TooFewPorts),
        }
    }

    /// Returns the name of the database that this call's command gets for a resource.
    fn name_database(
        &self,
        developer: &DeveloperDatabase,
        chosen: &ChosenSlot,
        admitted: &Admitted,
    ) -> String {
        let resource = &developer.resource;
        let contenders = admitted.holders.contenders();
        let lender = resources::lender(admitted.me, &chosen.resource, &contenders)
            .filter(|_| !chosen.makes_database());
        if let Some(lent) = lender.and_then(|lender| lender.allocation.databases.get(resource)) {
            // This call may have been made by one of that run's workers, or by its `setup`.
            let enclosing = enclosing_copy(resource).map(|(name, _)| name);
            let is_lenders = |name: &String| RunName::within(name) == RunName::within(lent);
            return enclosing.filter(is_lenders).unwrap_or_else(|| lent.clone());
        }
        let of_watcher = self
            .watchers_databases
            .get(resource)
            .and_then(|name| RunName::within(name));
        let new = || developer.name_run(admitted.me.id, &admitted.store.folder.private_key());
        of_watcher.unwrap_or_else(new).copy()
    }

    /// Works out all of the call's variables, and returns the public ones, which are written to its record.
    fn give_variables(&mut self, source: &VariableSource) -> Result<Variables> {
        let on_record = source.on_record(&self.slots);
        self.private = source.of_resources();
        let mut given = source.of_outer_runs();
        given.retain(|name, _| !on_record.contains_key(name));
        given.extend(self.private.clone());
        self.variables = variables::finish(&given)?;
        self.variables.extend(on_record.clone());
        self.resource_request.add_database_variables(
            &mut self.variables,
            &source.values(),
            None,
        )?;
        Ok(on_record)
    }
}

impl Allocator for ResourceAllocator<'_> {
    fn choose(&mut self, admitted: &Admitted) -> Result<Choice> {
        let Admitted { me, holders, .. } = *admitted;
        let folder = &admitted.store.folder;
        if admitted.has_waited {
            self.fingerprints = self.resource_request.fingerprints()?;
        }

        let chooser = self.slot_chooser(admitted.header, holders, Some(folder));
        let mut allocation = Allocation::default();
        let mut slots = Vec::new();
        for resource in &me.terms.resources {
            let sites = &admitted.request.foreign_sites;
            let is_taken = |slot| backend::is_slot_taken_elsewhere(sites, resource, slot);
            let chosen = chooser.choose(me, resource, holders, is_taken)?;
            allocation
                .slots
                .insert(resource.name.clone(), chosen.slot());
            if let Some(developer) = self.resource_request.database(&resource.name) {
                let name = self.name_database(developer, &chosen, admitted);
                allocation.databases.insert(resource.name.clone(), name);
            }
            slots.push(chosen);
        }
        match self.port_search.choose(me, holders, &self.worktree) {
            Some(ports) => allocation.ports = ports,
            None => return self.lack_ports(admitted),
        }
        let confirm = |slot| chooser.confirm(slot, &allocation);
        let slots: Vec<ChosenSlot> = slots.into_iter().map(confirm).collect();
        let releasing = |slot| chooser.releasing_holder(me, slot, holders);
        if admitted.may_wait
            && let Some(holder) = slots.iter().find_map(releasing)
        {
            return Ok(Choice::AwaitRelease(holder));
        }

        let source = VariableSource {
            me: Contender {
                allocation: &allocation,
                ..me
            },
            resource_request: self.resource_request,
            holders,
            folder,
            workers: chooser.workers,
        };
        self.slots = slots;
        Ok(Choice::Made(Proposal {
            env: self.give_variables(&source)?,
            allocation,
            fingerprints: self.fingerprints.clone(),
        }))
    }

    fn confirm(&mut self, admitted: &Admitted, written: &Header) -> Result<Confirmation> {
        let folder = &admitted.store.folder;
        let in_use = ports_in_use(admitted, &written.allocation)?;
        if !in_use.is_empty() {
            self.port_search.note(in_use);
            return Ok(Confirmation::ChooseAgain);
        }
        let git_folder = self.worktree.git_folder.as_deref();
        let has_changed = |chosen: &ChosenSlot| {
            folder.slot_state(&chosen.resource, chosen.slot(), git_folder) != chosen.state
        };
        if self.slots.iter().any(has_changed) {
            return Ok(Confirmation::Collided);
        }
        if !self.private.is_empty() {
            folder.keep_private_variables(written.id, &self.private)?;
        }
        if self.resource_request.is_same_again {
            folder.note_watcher(written)?;
        }
        Ok(Confirmation::Stands)
    }
}

/// Tries to bind each chosen port, and returns the ports that are not free. A port that is borrowed from an outer run
/// or kept by a watcher is not tried, because that run or watcher may be listening on it.
fn ports_in_use(admitted: &Admitted, allocation: &Allocation) -> Result<Vec<(u16, PortState)>> {
    if allocation.ports.is_empty() {
        return Ok(Vec::new());
    }
    let me = Contender {
        allocation,
        ..admitted.me
    };
    let contenders = admitted.holders.contenders();
    let store = admitted.store;
    let watchers = store.folder.watchers(&store.judge.domain);
    let mut in_use = Vec::new();
    for (name, &port) in &allocation.ports {
        if ports::given(me, name, &contenders).is_some() {
            continue;
        }
        let is_kept = watchers
            .iter()
            .any(|watcher| watcher.allocation.has_port(port));
        let state = if is_kept {
            PortState::Unavailable
        } else {
            port::state(port)?
        };
        if state != PortState::Free {
            in_use.push((port, state));
        }
    }
    Ok(in_use)
}
