//! Which slot of a resource a call gets, and whether that slot is ready for it.

use super::readiness;
use super::readiness::{NotReady, SlotState, Wanted};
use super::recipe::Recipe;
use super::request::{Renewal, ResourceRequest};
use super::values_digest;
use crate::error::{Error, Result};
use crate::lock::admission::contender::Contender;
use crate::lock::admission::resources;
use crate::lock::store::folder::Folder;
use crate::lock::store::holders::{Holders, contender};
use crate::project::workplace::Worktree;
use crate::record::{
    Allocation, Fingerprint, Fingerprints, Header, Id, Judged, Resource, RunValues, Slot, SlotNote,
    Spoiled, Verdict,
};

/// Whether a call owns its slot, or uses the slot of an outer run or a lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ownership {
    /// The call has the slot to itself, and runs the resource's scripts.
    Own,
    /// A run around the call has the slot, and may be using it.
    Borrowed,
    /// The call is a step of the lease that has the slot.
    OfLease,
}

/// A slot that a call has chosen or is considering, with the verdict on whether it is ready.
#[derive(Clone)]
pub struct ChosenSlot {
    pub resource: Resource,
    pub recipe: Recipe,
    pub ownership: Ownership,
    /// The slot as it was when it was chosen.
    pub state: SlotState,
    pub fingerprint: Fingerprint,
    /// What the placeholders in the resource's `env` stand for.
    pub values: RunValues,
    pub generation: Option<Id>,
    /// Why the slot is not ready, or `None` if it is.
    pub not_ready: Option<NotReady>,
}

impl ChosenSlot {
    pub fn slot(&self) -> Slot {
        self.state.slot
    }

    /// Whether this call makes a database for the slot. A nested call uses that of the run around it instead, unless it
    /// has `--fresh`, as under `runlock -- pytest --create-db`.
    pub fn makes_database(&self) -> bool {
        let is_borrowed =
            self.ownership == Ownership::Borrowed && self.not_ready != Some(NotReady::Fresh);
        self.recipe.postgres.is_some() && !is_borrowed
    }
}

pub struct SlotChooser<'a> {
    pub header: &'a Header,
    pub fingerprints: &'a Fingerprints,
    pub resource_request: &'a ResourceRequest,
    pub worktree: &'a Worktree,
    pub has_server: bool,
    pub folder: Option<&'a Folder>,
    /// What `{workers}` stands for.
    pub workers: u64,
}

impl SlotChooser<'_> {
    /// Chooses the best of the free slots. There is one, because `me` has been admitted.
    pub fn choose(
        &self,
        me: Contender,
        resource: &Resource,
        holders: &Holders,
        is_taken_elsewhere: impl Fn(Slot) -> bool,
    ) -> Result<ChosenSlot> {
        let contenders = holders.contenders();
        let mut free = resources::free_slots(me, resource, &contenders).unwrap_or_default();
        if let Some(lender) = resources::lender(me, resource, &contenders) {
            let lent = self.borrow(resource, free.remove(0), holders.get(lender.id));
            // Do not borrow a slot that needs `setup`, because `setup` would destroy the data that the outer run is
            // using.
            let has_data = lent.recipe.setup.is_some() || lent.recipe.postgres.is_some();
            let would_need_setup = lent.ownership == Ownership::Borrowed
                && has_data
                && lent.not_ready.is_some()
                && !lent.makes_database();
            if !would_need_setup {
                return Ok(lent);
            }
            if self.resource_request.is_same_again && lent.recipe.postgres.is_some() {
                return Err(outdated_watcher(&resource.name));
            }
            if free.is_empty() {
                return Err(Error::invalid(format!(
                    "this call is inside run {}, whose slot {} of {} was set up for other inputs or another `setup`; \
                     make this call outside that run",
                    lender.id,
                    lent.slot(),
                    resource.name
                )));
            }
        }
        // Prefer slots that no caller with another lock folder has. If such callers have every slot, choose one anyway:
        // the claim then detects the conflict, and the call waits.
        let (taken, left): (Vec<Slot>, Vec<Slot>) =
            free.into_iter().partition(|&slot| is_taken_elsewhere(slot));
        let free = if left.is_empty() { taken } else { left };
        let rank = |slot: &ChosenSlot| {
            readiness::rank(&slot.state, slot.not_ready, &self.worktree.identity)
        };
        let best = free
            .into_iter()
            .map(|slot| self.look_at(resource, slot))
            .reduce(|best, next| {
                if rank(&next) < rank(&best) {
                    next
                } else {
                    best
                }
            });
        Ok(best.expect("an admitted call has a free slot"))
    }

    /// Judges a slot again once all the call's slots and ports are known, because variables may contain any of them.
    pub fn confirm(&self, chosen: ChosenSlot, allocation: &Allocation) -> ChosenSlot {
        match chosen.ownership {
            Ownership::Borrowed => chosen,
            ownership => self.judge(
                &chosen.resource,
                chosen.state,
                ownership,
                allocation.clone(),
            ),
        }
    }

    /// Looks for a finished run that is still releasing a slot which will then be ready for this call. Waiting for that
    /// run avoids setting up `chosen`.
    pub fn releasing_holder(
        &self,
        me: Contender,
        chosen: &ChosenSlot,
        holders: &Holders,
    ) -> Option<Id> {
        let is_worth_waiting = chosen.recipe.setup.is_some() || chosen.recipe.inputs.is_some();
        if chosen.not_ready.is_none() || chosen.ownership != Ownership::Own || !is_worth_waiting {
            return None;
        }
        let resource = &chosen.resource;
        let will_be_ready = |holder: &&Judged| {
            let Some(slot) = contender(holder).slot_of(&resource.key) else {
                return false;
            };
            if slot >= resource.count || me.is_inside(holder.id) || !is_releasing(holder, holders) {
                return false;
            }
            let mut state = self.state(resource, slot);
            // Judge the slot as if the holder had finished. The count may be 0 already, if the holder has written its
            // last note.
            if let Some(note) = &mut state.note {
                note.unfinished = note.unfinished.saturating_sub(1);
            }
            self.alone(resource, state, Ownership::Own)
                .not_ready
                .is_none()
        };
        holders
            .living
            .iter()
            .find(will_be_ready)
            .map(|holder| holder.id)
    }

    /// Judges a slot for this call as if the slot were free.
    pub fn look_at(&self, resource: &Resource, slot: Slot) -> ChosenSlot {
        self.alone(resource, self.state(resource, slot), Ownership::Own)
    }

    fn state(&self, resource: &Resource, slot: Slot) -> SlotState {
        match self.folder {
            Some(folder) => folder.slot_state(resource, slot, self.worktree.git_folder.as_deref()),
            None => SlotState::unused(slot),
        }
    }

    /// Judges a slot before the call's other slots and its ports are known, by assuming that they will be the same as
    /// the last holder's.
    fn alone(&self, resource: &Resource, state: SlotState, ownership: Ownership) -> ChosenSlot {
        let last = state.note.as_ref().map(|note| note.allocation.clone());
        let mut allocation = last.unwrap_or_default();
        allocation.slots.insert(resource.name.clone(), state.slot);
        self.judge(resource, state, ownership, allocation)
    }

    fn judge(
        &self,
        resource: &Resource,
        state: SlotState,
        ownership: Ownership,
        allocation: Allocation,
    ) -> ChosenSlot {
        let recipe = &self.resource_request.recipes[&resource.name];
        let mut values = RunValues {
            id: self.header.id,
            workers: self.workers,
            allocation,
        };
        let lease_note = state
            .note
            .as_ref()
            .filter(|_| ownership == Ownership::OfLease);
        if let Some(note) = lease_note {
            values = note.holders_values(&values);
        }
        let fingerprint = Fingerprint {
            variables: Some(values_digest::of_variables(
                self.resource_request,
                &resource.name,
                &values,
                self.folder,
            )),
            ..self.fingerprints[&resource.name].clone()
        };
        let generation = self.folder.and_then(|folder| folder.generation(resource));
        let wanted = Wanted {
            fingerprint: &fingerprint,
            worktree: &self.worktree.identity,
            reuse: recipe.reuse,
            generation,
            boot: &self.header.domain.boot,
            not_ready: self.why_no_slot_is_ready(recipe),
        };
        let not_ready = match ownership {
            // Each run gets a new database, so the slot's past does not matter.
            _ if recipe.postgres.is_some() => None,
            Ownership::OfLease => self.why_not_ready_for_step(lease_note, &wanted),
            _ => readiness::why_not_ready(&state, &wanted),
        };
        ChosenSlot {
            resource: resource.clone(),
            recipe: recipe.clone(),
            ownership,
            state,
            fingerprint,
            values,
            generation,
            not_ready,
        }
    }

    fn why_no_slot_is_ready(&self, recipe: &Recipe) -> Option<NotReady> {
        let needs_identity = recipe.inputs.is_none() || recipe.reuse == readiness::Reuse::Worktree;
        if self.resource_request.renewal != Renewal::None {
            Some(NotReady::Fresh)
        } else if self.has_server {
            Some(NotReady::OtherMachines)
        } else if needs_identity && !self.worktree.is_certain {
            Some(NotReady::UncertainWorktree)
        } else {
            None
        }
    }

    /// Judges a slot for a step of a lease. The lease has held the slot all along, so only earlier steps can have
    /// spoiled it.
    fn why_not_ready_for_step(&self, note: Option<&SlotNote>, wanted: &Wanted) -> Option<NotReady> {
        match note {
            _ if self.resource_request.renewal == Renewal::Fresh => Some(NotReady::Fresh),
            None => Some(NotReady::Spoiled(Spoiled::Unstated)),
            Some(note) if note.unfinished > 1 => Some(NotReady::Spoiled(Spoiled::Interrupted)),
            Some(note) => readiness::mismatch(note, wanted),
        }
    }

    fn borrow(&self, resource: &Resource, slot: Slot, lender: Option<&Judged>) -> ChosenSlot {
        let state = self.state(resource, slot);
        if lender.is_some_and(|lender| lender.terms().holder.is_some()) {
            return self.alone(resource, state, Ownership::OfLease);
        }
        let chosen = self.alone(resource, state, Ownership::Borrowed);
        // Prefer the fingerprint in the slot's note, which is newer than the lender's record if the inputs changed
        // during `setup`.
        let in_note = chosen.state.note.as_ref().and_then(|note| {
            let holder = note.holder?;
            let is_lenders = self.header.terms.outer.contains(&holder);
            note.in_use_for.as_ref().filter(|_| is_lenders)
        });
        let made_for = in_note.or_else(|| lender?.header()?.fingerprints.get(&resource.name));
        // Do not compare commands for a hold. A hold belongs to the outer run's command, but may spell it differently.
        let is_hold = self.header.parent.is_some();
        // The variables are not compared, because a tool between the two calls may have filtered them.
        let not_ready = match made_for {
            None => Some(NotReady::Spoiled(Spoiled::Unstated)),
            Some(fingerprint) if fingerprint.sources != chosen.fingerprint.sources => {
                Some(NotReady::OtherSources)
            }
            Some(fingerprint) if fingerprint.command != chosen.fingerprint.command && !is_hold => {
                Some(NotReady::OtherCommand)
            }
            Some(_)
                if chosen.recipe.postgres.is_some()
                    && self.resource_request.renewal == Renewal::Fresh =>
            {
                Some(NotReady::Fresh)
            }
            Some(_) => None,
        };
        ChosenSlot {
            not_ready,
            ..chosen
        }
    }
}

/// The error for a watcher's round whose database was made from other inputs.
pub fn outdated_watcher(resource: &str) -> Error {
    Error::invalid(format!(
        "the inputs of {resource} have changed since this watcher started, so its database is out of date; restart the \
         watcher"
    ))
}

/// Whether a run's command has ended, and only its clean-up and its `after` still keep the lock.
fn is_releasing(holder: &Judged, holders: &Holders) -> bool {
    let is_script = |call: &Judged| {
        call.header()
            .is_some_and(|header| header.script_of.is_some())
    };
    matches!(holder.verdict, Verdict::Alive { .. })
        && !holder.verdict.is_suspended()
        && holder.has_ended()
        && holder
            .record
            .as_ref()
            .is_ok_and(|record| record.stuck.is_empty())
        && holders
            .running_inside(holder.id)
            .all(|call| is_script(call) || call.has_ended())
}
