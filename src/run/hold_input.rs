//! The line on its input with which the parent of `runlock hold` lets go.

use std::io::stdin;
use std::os::fd::AsFd;
use std::time::Duration;

use super::supervisor::HoldOrder;
use crate::sys::{descriptors, poll};

/// No status needs more, and whatever follows is not read.
const MAX_LINE_BYTES: usize = 64;

#[derive(Default)]
pub struct HoldInput {
    line: Vec<u8>,
}

impl HoldInput {
    /// On macOS the end of a named FIFO wakes no sleeper, so the input is looked at this often.
    pub const CHECK_INTERVAL: Duration = Duration::from_millis(500);

    /// Reads what there is now. Gives the order once the line or the input has ended.
    pub fn read_on(&mut self) -> Option<HoldOrder> {
        while poll::would_not_block(stdin().as_fd()) {
            match descriptors::read_input_byte() {
                None if self.line.is_empty() => return Some(HoldOrder::InputClosed),
                Some(byte) if byte != b'\n' && self.line.len() < MAX_LINE_BYTES => {
                    self.line.push(byte)
                }
                _ => {
                    let status = String::from_utf8_lossy(&self.line).trim().parse();
                    return Some(HoldOrder::Release(status.unwrap_or(0)));
                }
            }
        }
        None
    }
}
