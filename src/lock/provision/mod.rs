//! What a call is given beside its lock: a slot of each resource, ports, a number of workers, and their variables.
//!
//! All of it is chosen before the claim, is on record with it, and is checked by the claim's second look.

mod asked;
mod choice;
mod template;
mod variables;

pub use self::asked::{EnvRule, Provisions, Workers};
pub(super) use self::choice::{Chosen, PortSearch, choose};
pub use self::template::Template;
pub use self::variables::{WORKERS_VARIABLE, slot_variable};
pub(super) use self::variables::{of_claim, of_outer_runs};
