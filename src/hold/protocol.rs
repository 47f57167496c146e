//! Both directions of the protocol between a hold and its parent, which is a script or a test runner's adapter.
//!
//! | Direction | Line | Meaning |
//! | --- | --- | --- |
//! | To the parent | The grant, as JSON or as shell commands | The parent has the lock. |
//! | To an adapter | `null` | The call needs no lock. |
//! | To an adapter | An empty line | The keeper has handled a `status` order, and has nothing more to print. |
//! | To an adapter | The end of the output | The lock has been given back. |
//! | From an adapter | `{"status": N}`, `{"end": N}`, `{"release": N}` or `"interrupted"` | See [`Order`]. |
//! | From a script | Any other line | The parent releases the lock. A number on the line is its status. |
//!
//! The adapters ship with their binary, so only the lines that scripts see are a stable interface.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use serde::{Deserialize, Serialize};

use crate::environment::{Variables, removed_by};
use crate::lock::held_lock::HeldLock;
use crate::record::{Id, Slot};
use crate::shell::words::quoted;
use crate::supervise::parent::{Order, Orders};
use crate::sys;
use crate::sys::{Context, descriptors, poll, terminal};
use crate::text;

/// The maximum length of an order. A longer line is cut off here.
const MAX_LINE_BYTES: usize = 64;

/// The format of the message that tells the parent that it has the lock.
#[derive(Clone, Default, PartialEq)]
pub enum GrantForm {
    #[default]
    Json,
    /// JSON, with the extra fields that only the adapters need.
    ForRunner {
        /// The variables that the project's code must not replace.
        guarded: Vec<String>,
    },
    Shell,
}

/// The grant as JSON. This format is a public interface: fields may be added, but never changed.
#[derive(Serialize)]
struct HoldGrant<'a> {
    id: Id,
    slot: Option<Slot>,
    env: &'a Variables,
    /// The variables that the parent must remove from its environment.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    unset: &'a [&'a str],
    #[serde(flatten)]
    for_runner: Option<RunnerGrant<'a>>,
}

#[derive(Serialize)]
struct RunnerGrant<'a> {
    guarded: &'a [String],
    /// Whether the runner must wait for an `after` before it exits.
    has_after: bool,
    /// The folder that the runner may create for its workers' markers. runlock removes it when the hold ends.
    markers: String,
}

pub fn send_grant(form: &GrantForm, held_lock: &HeldLock, variables: &Variables, has_after: bool) {
    let header = held_lock.header();
    let removed = removed_by(variables);
    let json = |for_runner| {
        text::json_for_terminal(&HoldGrant {
            id: header.id,
            slot: header.slot,
            env: variables,
            unset: &removed,
            for_runner,
        })
    };
    let export = |(name, value)| format!("export {}\n", quoted(&[format!("{name}={value}")]));
    send(&match form {
        GrantForm::Json => json(None),
        GrantForm::ForRunner { guarded } => json(Some(RunnerGrant {
            guarded,
            has_after,
            markers: text::decode(held_lock.folder().worker_markers(header.id)),
        })),
        GrantForm::Shell => {
            let unset = removed.iter().map(|name| format!("unset {name}\n"));
            variables.iter().map(export).chain(unset).collect()
        }
    });
}

pub fn send_no_lock_needed() {
    send("null\n");
}

/// Acknowledges a `status` order. The adapter waits for this line, so that no message from the keeper appears after the
/// shell's prompt.
pub fn send_status_heard() {
    send("\n");
}

fn send(text: &str) {
    // Ignore errors. They mean that the parent has exited or closed its pipes, which ends the hold anyway.
    let _ = terminal::print(text);
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum OrderLine {
    Release(i32),
    End(i32),
    Status(i32),
    Interrupted,
}

fn parse(line: &[u8]) -> Order {
    match serde_json::from_slice(line) {
        Ok(OrderLine::Release(status)) => Order::Release(status),
        Ok(OrderLine::End(status)) => Order::End(status),
        Ok(OrderLine::Status(status)) => Order::Status(status),
        Ok(OrderLine::Interrupted) => Order::Interrupted,
        Err(_) => Order::Release(String::from_utf8_lossy(line).trim().parse().unwrap_or(0)),
    }
}

pub struct OrderReader {
    input: File,
    line: Vec<u8>,
}

impl OrderReader {
    pub fn inherited(fd: RawFd) -> sys::Result<Self> {
        let input = descriptors::copy_inherited(fd).doing("read the caller's orders")?;
        Ok(Self {
            input,
            line: Vec::new(),
        })
    }
}

impl Orders for OrderReader {
    /// Reads one byte at a time, because the input after the end of a line may be meant for another reader.
    fn next_order(&mut self) -> Option<Order> {
        while poll::would_not_block(self.input.as_fd()) {
            let mut byte = [0];
            let has_ended = !matches!(sys::retry(|| self.input.read(&mut byte)), Ok(1));
            if has_ended && self.line.is_empty() {
                return Some(Order::EndOfInput);
            }
            if has_ended || byte == *b"\n" || self.line.len() == MAX_LINE_BYTES {
                return Some(parse(&std::mem::take(&mut self.line)));
            }
            self.line.extend(byte);
        }
        None
    }
}

impl AsFd for OrderReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.input.as_fd()
    }
}
