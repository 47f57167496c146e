//! Replaces `server` in a build without the `postgres` feature. Parsing an address always fails, so none of the other
//! types can be constructed.

mod question;

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;

pub use self::question::{Answer, Question};
use crate::error::{Error, Result};
use crate::record::listing::LockStatus;
use crate::record::{Header, Keys};

pub enum Address {}
pub enum Server {}
pub enum Session {}

impl Address {
    pub fn parse(_: &OsStr) -> Result<Self> {
        Err(Error::invalid(
            "this build has no --server; to get it, add `--features postgres` to `cargo install`",
        ))
    }
}

pub fn serve_if_link(_: &[std::ffi::OsString]) {}

pub fn status(address: &Address, _: Option<&Keys>, _: &[&Keys]) -> Result<Vec<LockStatus>> {
    match *address {}
}

pub fn examine(address: &Address) -> Result<String> {
    match *address {}
}

impl Server {
    pub fn connect(address: &Address, _: &Header) -> Result<Self> {
        match *address {}
    }

    pub fn is_connecting(&mut self) -> Result<bool> {
        match *self {}
    }

    pub fn ask(&mut self, _: Question) -> Result<Answer> {
        match *self {}
    }

    pub fn stand_down(&mut self) {}

    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        match *self {}
    }

    pub fn into_session(self) -> Option<Session> {
        match self {}
    }
}

impl Session {
    pub fn alarm(&self) -> BorrowedFd<'_> {
        match *self {}
    }

    pub fn is_lost(&mut self) -> bool {
        match *self {}
    }

    pub fn is_awaited(&self) -> bool {
        match *self {}
    }

    pub fn close(self) {}

    pub fn reap(self) {}
}
