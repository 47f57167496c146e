//! What the parent of a hold tells its keeper, a line at a time.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use serde::Deserialize;

use crate::sys::{self, Context, descriptors, poll};

/// No order needs more.
const MAX_LINE_BYTES: usize = 64;

/// The adapters write these as JSON. Any other line lets go, with the status that it has or else with 0.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldOrder {
    /// The parent lets go, with this status.
    Release(i32),
    /// The parent is about to end with this status, and waits until its leftovers have ended and `after` has run.
    End(i32),
    /// The parent keeps the lock, and expects to end with this status.
    Status(i32),
    /// The parent's tests were cut short, whatever status it ends with.
    Interrupted,
    #[serde(skip)]
    EndOfInput,
}

pub struct Orders {
    input: File,
    line: Vec<u8>,
}

impl Orders {
    pub fn inherited(fd: RawFd) -> sys::Result<Self> {
        let input = descriptors::copy_inherited(fd).doing("read the caller's orders")?;
        Ok(Self {
            input,
            line: Vec::new(),
        })
    }

    /// Reads what there is now, and nothing past the end of a line, which may be another reader's.
    pub fn read_on(&mut self) -> Option<HoldOrder> {
        while poll::would_not_block(self.input.as_fd()) {
            let mut byte = [0];
            let has_ended = !matches!(sys::retry(|| self.input.read(&mut byte)), Ok(1));
            if has_ended && self.line.is_empty() {
                return Some(HoldOrder::EndOfInput);
            }
            if has_ended || byte == *b"\n" || self.line.len() == MAX_LINE_BYTES {
                return Some(parse(&std::mem::take(&mut self.line)));
            }
            self.line.extend(byte);
        }
        None
    }
}

impl AsFd for Orders {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.input.as_fd()
    }
}

fn parse(line: &[u8]) -> HoldOrder {
    let status = || String::from_utf8_lossy(line).trim().parse().unwrap_or(0);
    serde_json::from_slice(line).unwrap_or_else(|_| HoldOrder::Release(status()))
}
