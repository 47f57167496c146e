//! The protocol: taking a lock and giving it back.
//!
//! `Options` say which lock, and become a `Request` with *keys*. The request then passes through these states,
//! each with a type of its own:
//!
//! 1. **`Wait`.** It reads the records in the lock folder (`store`) and asks `admission::decide`. If it must
//!    wait, it publishes a record in the queue and sleeps on whoever is ahead.
//! 2. **`Claim`.** It publishes a record among the holders, and looks again. Of two that collide, at least one
//!    sees the other and withdraws. Safety rests on this step, and the queue only gives order. It then takes the
//!    flock or mkdir lock (`backend`). Dropping a claim withdraws it.
//! 3. **`HeldLock`.** `grant` records who holds the lock, and reads that back. `close` admits no more nested
//!    calls, and `give_back` removes what is still its own. Dropping a held lock does nothing, so that no panic
//!    can free the lock under a running suite.

pub mod keys;

pub mod admin;
pub mod admission;
pub mod allocator;
pub mod backend;
pub mod claim;
pub mod escalation;
pub mod held_lock;
pub mod lapse;
pub mod request;
#[cfg_attr(not(feature = "postgres"), path = "server/absent.rs")]
pub mod server;
pub mod store;
mod takeover;
pub mod wait;
