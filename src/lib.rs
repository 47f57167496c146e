//! The lock that the `runlock` command takes.
#![allow(dead_code, unused_imports)]

mod sys;
