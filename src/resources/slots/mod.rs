//! A call's slots, from when it takes them to when it leaves them.
//!
//! ```text
//! [a missed after] ── take ── [setup] ── before ── the suite ── after ── leave
//! ```
//!
//! A slot's note says "unfinished" from before anything touches the slot until `after` has ended. So if any process is
//! killed at any point, the next holder runs `after` and sets the slot up again.

mod database;
pub mod event;
mod leaving;
mod notes;
mod preparing;
mod script;

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Instant;

use self::event::SlotObserver;
pub use self::leaving::UseOutcome;
use self::script::Script;
use super::allocator::ResourceAllocator;
use super::postgres::link::Link;
use super::postgres::names::RunName;
use super::recipe::ScriptKind;
use super::request::ResourceRequest;
use super::slot_choice::{ChosenSlot, Ownership};
use super::variables::SLOT_VARIABLE;
use crate::environment::Variables;
use crate::project::workplace::Worktree;
use crate::record::{Id, RUN_VARIABLE, Spoiled};
use crate::supervise::options::RunOptions;

/// How far a call has got in preparing a slot.
#[derive(Clone, Copy, PartialEq)]
enum SlotStage {
    /// The slot's note still belongs to the previous holder.
    Chosen,
    /// The note belongs to this call, and no script has touched the slot yet.
    Taken,
    /// `setup` or `before` has begun. If the call ends now, the slot is not ready, for this reason.
    Preparing(Spoiled),
    Prepared,
}

/// The server side of a slot.
struct RunDatabase {
    run: RunName,
    link: Link,
    /// Whether the command was about to start. Until then, there is nothing to judge.
    has_started: bool,
    /// The outcome that was judged last, and the kept database that it led to.
    judged: RefCell<Option<(UseOutcome, Option<String>)>>,
}

struct SlotInUse {
    chosen: ChosenSlot,
    stage: SlotStage,
    /// This is set for a `postgres` resource once its server has answered.
    database: Option<RunDatabase>,
}

/// All the slots that a call uses, one for each of its resources.
pub struct Slots<'a> {
    resource_request: &'a ResourceRequest,
    /// The options of the run, whose limits apply to its scripts too.
    limits: &'a RunOptions,
    observer: &'a dyn SlotObserver,
    has_server: bool,
    worktree: &'a Worktree,
    in_use: Vec<SlotInUse>,
    /// All the variables that the run gets.
    pub variables: Variables,
    /// The run's private `TMPDIR`.
    pub tmp: Option<PathBuf>,
    /// When the call gives up waiting for a template that another call is building.
    pub deadline: Option<Instant>,
}

impl<'a> Slots<'a> {
    pub fn new(
        allocator: &'a ResourceAllocator,
        limits: &'a RunOptions,
        observer: &'a dyn SlotObserver,
        variables: Variables,
        tmp: Option<PathBuf>,
    ) -> Self {
        let in_use = allocator.slots.iter().map(|chosen| SlotInUse {
            chosen: chosen.clone(),
            stage: SlotStage::Chosen,
            database: None,
        });
        Self {
            resource_request: allocator.resource_request,
            limits,
            observer,
            has_server: allocator.has_server,
            worktree: &allocator.worktree,
            in_use: in_use.collect(),
            variables,
            tmp,
            deadline: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.in_use.is_empty()
    }

    /// Whether this call may run any `setup`, `before` or `after`, or wait for a database.
    pub fn has_scripts(&self) -> bool {
        let has_scripts = |SlotInUse { chosen, .. }: &SlotInUse| match chosen.ownership {
            _ if chosen.makes_database() => true,
            Ownership::Own => chosen.recipe.has_scripts(),
            Ownership::OfLease => chosen.recipe.setup.is_some() && chosen.not_ready.is_some(),
            Ownership::Borrowed => false,
        };
        self.in_use.iter().any(has_scripts)
    }

    /// Whether an `after` will run when this call leaves its slots.
    pub fn has_after(&self) -> bool {
        self.in_use.iter().any(|slot| {
            slot.chosen.ownership == Ownership::Own && slot.chosen.recipe.after.is_some()
        })
    }

    /// One of a slot's scripts, if the resource has it, with the variables of the call whose id is `run`.
    fn script<'s>(
        &'s self,
        chosen: &'s ChosenSlot,
        kind: ScriptKind,
        run: Id,
    ) -> Option<Script<'s>> {
        let text = chosen.recipe.script(kind)?;
        let mut variables = self.variables.clone();
        variables.insert(SLOT_VARIABLE.into(), chosen.slot().to_string());
        variables.insert(RUN_VARIABLE.into(), run.to_string());
        Some(Script {
            kind,
            text,
            chosen,
            variables,
            limits: self.limits,
            observer: self.observer,
        })
    }
}
