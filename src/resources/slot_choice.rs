//! Which slot of a resource a call gets, and on what footing.

use super::asked::{Provisions, Renewal};
use super::recipe::Recipe;
use crate::admission::contender::Contender;
use crate::admission::readiness::{self, Doubt, SlotState, Wanted};
use crate::admission::resources;
use crate::error::{Error, Result};
use crate::keys::workplace::Worktree;
use crate::record::{Header, Id, Judged, Resource, Slot, Stamp};
use crate::store::census::Census;
use crate::store::folder::Folder;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Footing {
    /// The call has the slot to itself, and runs the resource's commands.
    Own,
    /// A run around the call has it, and may be using it.
    Borrowed,
    /// The call is a step of the lease that has it.
    OfLease,
}

#[derive(Clone)]
pub struct ChosenSlot {
    pub resource: Resource,
    pub recipe: Recipe,
    pub footing: Footing,
    /// The slot as it was when it was chosen.
    pub state: SlotState,
    pub stamp: Stamp,
    pub generation: Option<Id>,
    /// This is `None` if the slot is ready.
    pub doubt: Option<Doubt>,
}

impl ChosenSlot {
    pub fn slot(&self) -> Slot {
        self.state.slot
    }
}

pub struct SlotChooser<'a> {
    /// This has the call's stamps.
    pub header: &'a Header,
    pub provisions: &'a Provisions,
    pub worktree: &'a Worktree,
    pub has_server: bool,
    pub folder: Option<&'a Folder>,
}

impl SlotChooser<'_> {
    /// `me` has been admitted, so there is a slot.
    pub fn choose(
        &self,
        me: Contender,
        resource: &Resource,
        holders: &Census,
        is_taken_elsewhere: impl Fn(Slot) -> bool,
    ) -> Result<ChosenSlot> {
        let contenders = holders.contenders();
        let mut free = resources::free_slots(me, resource, &contenders).unwrap_or_default();
        if let Some(lender) = resources::lender(me, resource, &contenders) {
            let lent = self.borrow(resource, free.remove(0), holders.get(lender.id));
            // A set-up would pull the data from under the run that lends it.
            let would_need_setup = lent.footing == Footing::Borrowed
                && lent.recipe.setup.is_some()
                && lent.doubt.is_some();
            if !would_need_setup {
                return Ok(lent);
            }
            if free.is_empty() {
                return Err(Error::invalid(format!(
                    "run {} around this call has slot {} of {}, set up for other inputs or settings than this call \
                     has; make this call outside that run",
                    lender.id,
                    lent.slot(),
                    resource.name
                )));
            }
        }
        // If callers with other lock folders have them all, the claim finds that out, and the call waits.
        let (taken, left): (Vec<Slot>, Vec<Slot>) =
            free.into_iter().partition(|&slot| is_taken_elsewhere(slot));
        let free = if left.is_empty() { taken } else { left };
        let states: Vec<SlotState> = free
            .iter()
            .map(|&slot| self.state(resource, slot))
            .collect();
        let chosen = readiness::choose(&states, &self.wanted(resource));
        Ok(self.own(
            resource,
            chosen.expect("an admitted call has a free slot").clone(),
        ))
    }

    /// How a slot would be for this call, if it were free.
    pub fn look_at(&self, resource: &Resource, slot: Slot) -> ChosenSlot {
        self.own(resource, self.state(resource, slot))
    }

    fn state(&self, resource: &Resource, slot: Slot) -> SlotState {
        match self.folder {
            Some(folder) => folder.slot_state(resource, slot, self.worktree.git_folder.as_deref()),
            None => SlotState {
                slot,
                note: None,
                was_taken_elsewhere: false,
            },
        }
    }

    fn wanted(&self, resource: &Resource) -> Wanted<'_> {
        let has_inputs = self.provisions.recipes[&resource.name].inputs.is_some();
        let doubt = if self.provisions.renewal != Renewal::None {
            Some(Doubt::Fresh)
        } else if self.has_server {
            Some(Doubt::OtherMachines)
        } else if !has_inputs && !self.worktree.is_certain {
            Some(Doubt::UncertainWorktree)
        } else {
            None
        };
        Wanted {
            stamp: &self.header.stamps[&resource.name],
            worktree: &self.worktree.identity,
            generation: self.folder.and_then(|folder| folder.generation(resource)),
            boot: &self.header.domain.boot,
            doubt,
        }
    }

    fn own(&self, resource: &Resource, state: SlotState) -> ChosenSlot {
        let wanted = self.wanted(resource);
        ChosenSlot {
            resource: resource.clone(),
            recipe: self.provisions.recipes[&resource.name].clone(),
            footing: Footing::Own,
            doubt: readiness::doubt(&state, &wanted),
            state,
            stamp: wanted.stamp.clone(),
            generation: wanted.generation,
        }
    }

    fn borrow(&self, resource: &Resource, slot: Slot, lender: Option<&Judged>) -> ChosenSlot {
        let chosen = self.look_at(resource, slot);
        let is_lease = lender.is_some_and(|lender| lender.terms().holder.is_some());
        // An earlier step of a lease may have set the slot up anew.
        let (footing, made_for) = if is_lease {
            (
                Footing::OfLease,
                chosen
                    .state
                    .note
                    .as_ref()
                    .and_then(|note| note.stamp.as_ref()),
            )
        } else {
            (
                Footing::Borrowed,
                lender.and_then(|lender| lender.header()?.stamps.get(&resource.name)),
            )
        };
        // A hold is for the command of the run around it, though it may know that by other words.
        let is_hold = self.header.parent.is_some();
        let doubt = match made_for {
            _ if is_lease && self.provisions.renewal == Renewal::Fresh => Some(Doubt::Fresh),
            None => Some(Doubt::NoStamp),
            Some(stamp) if stamp.sources != chosen.stamp.sources => Some(Doubt::OtherSources),
            Some(stamp) if stamp.command != chosen.stamp.command && !is_hold => {
                Some(Doubt::OtherCommand)
            }
            Some(_) => None,
        };
        ChosenSlot {
            footing,
            doubt,
            ..chosen
        }
    }
}
