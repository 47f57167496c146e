//! The lock folder, and all that is kept in it. docs/format.md shows the layout.

mod folder;
mod held;
mod lapsed;
mod notes;
pub(super) mod private_tmp;
pub(super) mod queue;
mod sticky;
pub(super) mod ticket;
pub(super) mod tidy;
mod wake;

pub use folder::{Folder, Location, Part};
pub(super) use held::{Store, holds_a_record};
pub(super) use notes::SIGN_OF_LIFE;
pub use wake::WakeFifo;
