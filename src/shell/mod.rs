//! What a line of shell runs, as far as its words tell.

pub mod catalogue;
pub mod line;
pub mod meaning;
mod names;
pub mod tool;
pub mod walk;
pub mod words;
