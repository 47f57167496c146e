//! The lock folder, and all that is kept in it. docs/format.md shows the layout.

mod folder;
mod held;
mod lapsed;
mod notes;
pub(super) mod private_tmp;
pub(super) mod queue;
pub(super) mod spent;
pub(super) mod ticket;
pub(super) mod tidy;
mod wake;

pub use folder::{Folder, Location, Part};
pub(super) use held::Store;
pub(super) use lapsed::Focus;
pub(super) use notes::SIGN_OF_LIFE;
pub use wake::WakeFifo;
