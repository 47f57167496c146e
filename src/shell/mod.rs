//! Works out what a line of shell would run, without running it.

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
