//! What a line of shell runs, as far as its words tell.

pub mod body;
pub mod catalogue;
pub mod line;
mod makefile;
pub mod meaning;
mod names;
mod script;
pub mod tool;
pub mod walk;
pub mod words;
