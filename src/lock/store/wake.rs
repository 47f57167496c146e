//! Wakes waiters through a FIFO that is named after the call that they wait for.
//!
//! The listener creates the FIFO, so a run that nobody waits for pays only for one failed `open`. To notify, a call
//! writes a byte that nobody reads, which wakes every listener. This works across users and pid namespaces. It only
//! affects speed, because a waiter that is not woken checks again within a second.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};

use super::folder::{Folder, Part};
use super::marks::Mark;
use crate::record::Id;

/// A FIFO that a waiter listens on. The default value never wakes anybody, and is also used on file systems without
/// FIFOs.
#[derive(Default)]
pub struct WakeFifo(Option<File>);

impl WakeFifo {
    /// Returns a file descriptor that becomes readable when the watched call has left.
    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref().map(File::as_fd)
    }
}

impl Folder {
    pub fn listen(&self, id: Id) -> WakeFifo {
        match self.marks() {
            Ok(marks) => WakeFifo(marks.create_fifo(&Mark::Bell.name(id))),
            Err(_) => WakeFifo::default(),
        }
    }

    pub fn notify(&self, id: Id) {
        let name = Mark::Bell.name(id);
        if let Ok(Some(marks)) = self.part(Part::Marks)
            && let Some(mut fifo) = marks.open_fifo(&name)
        {
            // Remove the FIFO before writing, so that a listener that wakes and listens again gets a new one.
            let _ = marks.remove(&name);
            let _ = fifo.write(&[0]);
        }
    }
}
