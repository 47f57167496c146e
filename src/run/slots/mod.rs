//! A call's slots, from when it takes them to when it leaves them.
//!
//! ```text
//! take ── [after, if still owed] ── [setup] ── before ── the suite ── after ── leave
//! ```
//!
//! A slot's note says "unfinished" from before anything touches the slot until all is done. So whoever is killed,
//! and whenever, the next holder runs `after` and sets the slot up anew.

pub mod chores;
mod notes;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use self::chores::{ChoreResult, Clearing, Preparation};
use super::notice::{Notice, Observer};
use super::options::Call;
use super::outcome::{Ending, NotRun};
use super::private_tmp;
use super::suite::Suite;
use crate::admission::readiness::Doubt;
use crate::lock::claim::Claim;
use crate::lock::request::Request;
use crate::lock::tenure::Tenure;
use crate::resources::asked::Renewal;
use crate::resources::recipe::ChoreKind;
use crate::resources::slot_choice::{ChosenSlot, Footing};
use crate::resources::variables::{Variables, WARM_VARIABLE};
use crate::sys::fork::Status;
use crate::sys::signal_pipe::SignalPipe;

/// How far a call has come with a slot.
#[derive(Clone, Copy, PartialEq)]
enum Readying {
    Untouched,
    /// `setup` or `before` has begun, and may have left anything.
    Preparing,
    Prepared,
}

#[derive(Clone)]
struct SlotInUse {
    chosen: ChosenSlot,
    stage: Readying,
}

/// How the call's use of its slots has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    NeverRan,
    Passed,
    /// The command ended by itself, with another status than 0.
    Failed,
    CutShort,
}

impl Fate {
    pub fn of(ending: &Ending, suite: &Suite) -> Self {
        let is_in_doubt = ending.is_interrupted || ending.is_status_assumed || ending.is_lock_lost;
        match ending.status {
            _ if ending.was_cut_short() || is_in_doubt => Self::CutShort,
            // Nobody hears the signals of a hold's parent, but a script that catches one exits as a shell would.
            Some(Status::Exited(129 | 130 | 143)) if suite.hold_parent().is_some() => {
                Self::CutShort
            }
            Some(Status::Exited(0)) => Self::Passed,
            Some(_) => Self::Failed,
            None => Self::CutShort,
        }
    }
}

#[derive(Clone)]
pub struct Slots<'a> {
    call: &'a Call,
    in_use: Vec<SlotInUse>,
    /// All that the run gets.
    pub variables: Variables,
    /// The run's private `TMPDIR`.
    pub tmp: Option<PathBuf>,
}

impl<'a> Slots<'a> {
    /// Notes that the call has its slots. Nothing has touched them yet.
    pub fn take(
        call: &'a Call,
        request: &Request,
        claim: &Claim,
        variables: Variables,
        tmp: Option<PathBuf>,
        observer: &mut dyn Observer,
    ) -> crate::error::Result<Self> {
        let untouched = |chosen: &ChosenSlot| SlotInUse {
            chosen: chosen.clone(),
            stage: Readying::Untouched,
        };
        let slots = Self {
            call,
            in_use: claim.slots.iter().map(untouched).collect(),
            variables,
            tmp,
        };
        for slot in &slots.in_use {
            notes::take(
                &slot.chosen,
                claim.tenure(),
                &request.worktree,
                slots.renewal(),
                observer,
            )?;
        }
        Ok(slots)
    }

    fn renewal(&self) -> Renewal {
        self.call.lock.provisions.renewal
    }

    pub fn is_empty(&self) -> bool {
        self.in_use.is_empty()
    }

    pub fn has_chores(&self) -> bool {
        let has_chores = |SlotInUse { chosen, .. }: &SlotInUse| match chosen.footing {
            Footing::Own => chosen.recipe.has_chores(),
            Footing::OfLease => chosen.recipe.setup.is_some() && chosen.doubt.is_some(),
            Footing::Borrowed => false,
        };
        self.in_use.iter().any(has_chores)
    }

    /// Makes every slot ready. If that fails, the slots have been left, and only the lock is still to be given back.
    pub fn prepare(&mut self, work: &mut Preparation) -> Result<(), NotRun> {
        let prepared = self.prepare_each(work);
        if let Err(why) = &prepared {
            let fate = match why {
                NotRun::Failed(_) => Fate::NeverRan,
                _ => Fate::CutShort,
            };
            self.call_off(fate, work.tenure, work.signals, work.observer);
        }
        prepared
    }

    fn prepare_each(&mut self, work: &mut Preparation) -> Result<(), NotRun> {
        work.tenure.stand()?;
        if let Some(tmp) = &self.tmp {
            private_tmp::make(tmp)?;
        }
        for slot in self.in_use.iter().rev() {
            let is_owed = slot
                .chosen
                .state
                .note
                .as_ref()
                .is_some_and(|note| note.unfinished > 0);
            if is_owed && slot.chosen.footing == Footing::Own {
                chores::after(
                    &slot.chosen,
                    &self.variables,
                    work.tenure,
                    work.signals,
                    work.observer,
                );
            }
        }
        for index in 0..self.in_use.len() {
            self.prepare_one(index, work)?;
        }
        Ok(())
    }

    fn prepare_one(&mut self, index: usize, work: &mut Preparation) -> Result<(), NotRun> {
        let chosen = self.in_use[index].chosen.clone();
        let has_setup = chosen.recipe.setup.is_some();
        if chosen.footing == Footing::Borrowed {
            return Ok(());
        }
        if let Some(doubt) = chosen.doubt.filter(|_| has_setup) {
            self.set_up(index, doubt, work)?;
        }
        if chosen.footing == Footing::Own && chosen.recipe.before.is_some() {
            // The slot may only have seemed ready, as when its server was made anew.
            let has_second_try = has_setup && chosen.doubt.is_none();
            match self.run(index, ChoreKind::Before, work)? {
                Err(_) if has_second_try => {
                    self.variables.insert(WARM_VARIABLE.into(), "0".into());
                    self.set_up(index, Doubt::BeforeFailed, work)?;
                    self.must_run(index, ChoreKind::Before, work)?;
                }
                Err(failure) => return Err(failure.into_not_run(work.observer)),
                Ok(()) => {}
            }
        }
        if self.in_use[index].stage == Readying::Preparing {
            self.in_use[index].stage = Readying::Prepared;
        }
        Ok(())
    }

    fn set_up(&mut self, index: usize, doubt: Doubt, work: &mut Preparation) -> Result<(), NotRun> {
        let chosen = self.in_use[index].chosen.clone();
        work.observer.notice(Notice::SettingUp {
            resource: &chosen.resource.name,
            slot: chosen.slot(),
            doubt,
        });
        notes::set_stamp(&chosen, work.tenure, None)?;
        self.must_run(index, ChoreKind::Setup, work)?;
        if self.has_same_stamp(&chosen) {
            notes::set_stamp(&chosen, work.tenure, Some(chosen.stamp.clone()))?;
        }
        Ok(())
    }

    /// Whether the inputs are still those that the slot was chosen for.
    fn has_same_stamp(&self, chosen: &ChosenSlot) -> bool {
        let stamp = self.call.lock.provisions.stamp(&chosen.resource.name);
        stamp.is_ok_and(|stamp| stamp == chosen.stamp)
    }

    fn must_run(
        &mut self,
        index: usize,
        kind: ChoreKind,
        work: &mut Preparation,
    ) -> Result<(), NotRun> {
        self.run(index, kind, work)?
            .map_err(|failure| failure.into_not_run(work.observer))
    }

    /// The outer error ends the call. The inner one is the command's own.
    fn run(
        &mut self,
        index: usize,
        kind: ChoreKind,
        work: &mut Preparation,
    ) -> Result<ChoreResult, NotRun> {
        self.in_use[index].stage = Readying::Preparing;
        let heir = |tenure: &mut Tenure, signals: &SignalPipe, observer: &mut dyn Observer| {
            tenure.adopt();
            self.call_off(Fate::CutShort, tenure, signals, observer);
        };
        chores::prepare(
            &self.in_use[index].chosen,
            kind,
            &self.variables,
            work,
            heir,
        )
    }

    /// For a call whose command will not start after all.
    pub fn call_off(
        &self,
        fate: Fate,
        tenure: &mut Tenure,
        signals: &SignalPipe,
        observer: &mut dyn Observer,
    ) {
        self.leave_those(
            |slot| slot.stage != Readying::Untouched,
            fate,
            tenure,
            signals,
            observer,
        );
        if let Some(tmp) = &self.tmp
            && let Err(error) = tenure.remove_tmp(tmp, self.has_chores())
        {
            observer.notice(Notice::PassedOver(&error));
        }
    }

    /// Runs each `after`, and notes which slots are ready now. Returns how long the commands took.
    pub fn leave(
        &self,
        fate: Fate,
        tenure: &mut Tenure,
        signals: &SignalPipe,
        observer: &mut dyn Observer,
    ) -> Duration {
        let began = Instant::now();
        self.leave_those(|_| true, fate, tenure, signals, observer);
        if self.has_chores() {
            began.elapsed()
        } else {
            Duration::ZERO
        }
    }

    fn leave_those(
        &self,
        is_touched: impl Fn(&SlotInUse) -> bool,
        fate: Fate,
        tenure: &mut Tenure,
        signals: &SignalPipe,
        observer: &mut dyn Observer,
    ) {
        for slot in self.in_use.iter().rev() {
            let chosen = &slot.chosen;
            let is_spoiled =
                is_touched(slot) && (fate == Fate::CutShort || slot.stage == Readying::Preparing);
            let noted = match chosen.footing {
                Footing::Own => {
                    let mut clearing = Clearing::Done;
                    if is_touched(slot) {
                        clearing =
                            chores::after(chosen, &self.variables, tenure, signals, observer);
                    }
                    match clearing {
                        Clearing::Done => notes::leave(
                            chosen,
                            tenure,
                            !is_spoiled && self.has_earned_stamp(chosen, fate),
                        ),
                        Clearing::Failed => notes::leave(chosen, tenure, false),
                        Clearing::StillOwed => Ok(()),
                    }
                }
                Footing::Borrowed if !is_spoiled => notes::give_back(chosen, tenure),
                Footing::Borrowed | Footing::OfLease => Ok(()),
            };
            // The note still says "unfinished" then, which only costs a set-up.
            if let Err(error) = noted {
                observer.notice(Notice::PassedOver(&error));
            }
        }
    }

    /// With no `setup`, it is a run that passes which makes a slot ready.
    fn has_earned_stamp(&self, chosen: &ChosenSlot, fate: Fate) -> bool {
        if self.renewal() == Renewal::Exclusive || self.call.lock.server.is_some() {
            return false;
        }
        let is_made = chosen.recipe.setup.is_some() || chosen.doubt.is_none();
        is_made || (fate == Fate::Passed && self.has_same_stamp(chosen))
    }
}
