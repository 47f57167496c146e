//! The lock folder, and all that is kept in it. docs/format.md shows the layout.

pub mod folder;
pub mod holders;
mod lapsed;
pub mod marks;
pub mod notes;
pub mod private_tmp;
pub mod queue;
pub mod records;
pub mod spent;
pub mod ticket;
pub mod tidy;
pub mod wake;
