//! Taking a lock and giving it back.
//!
//! `Options` say which lock, and become a `Request` with *keys*. The request then passes through these states,
//! each with a type of its own:
//!
//! 1. **`Wait`.** It reads the records in the lock folder (`store`) and asks `admission::decide`. If it must
//!    wait, it publishes a record in the queue and sleeps on whoever is ahead.
//! 2. **`Claim`.** It publishes a record among the holders, and looks again. Of two that collide, at least one
//!    sees the other and withdraws. Safety rests on this step, and the queue only gives order. It then takes the
//!    flock or mkdir lock (`backend`). Dropping a claim withdraws it.
//! 3. **`Holding`.** `grant` records who holds the lock, and reads that back. `close` admits no more nested
//!    calls, and `give_back` removes what is still its own. Dropping a holding does nothing, so that no panic
//!    can free the lock under a running suite.
//!
//! The library's `Guard` is a granted holding that is closed and given back when it is dropped.

mod admission;
mod backend;
mod claim;
mod error;
mod holder;
mod keys;
mod library;
pub mod provision;
mod request;
#[cfg_attr(not(feature = "postgres"), path = "server/absent.rs")]
pub mod server;
pub mod status;
pub mod store;
mod wait;

pub use claim::Claim;
pub use error::{Cause, Error, Result};
pub use holder::escalation::{Escalation, Prospect, Schedule};
pub use holder::holding::Holding;
pub use holder::{admin, lease};
pub use keys::{Scope, Target, Workplace, checked_name, resolve};
pub use library::builder::Lock;
pub use library::guard::Guard;
pub use request::environment;
pub use request::nesting::LeaseHolder;
pub use request::options::Options;
pub use request::outer_run::run_around;
pub use request::{Intent, Request};
pub use status::listing::{
    HistoryKey, Lapse, Listing, LockStatus, Shortage, State, WaitStatus, Whereabouts,
};
pub use wait::{MAX_PLACE_OFFSET, Progress, Wait};
