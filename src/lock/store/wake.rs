//! How a waiter is woken: by a FIFO named after the one it waits for.
//!
//! The listener makes the FIFO, so a run that nobody waits for pays one failed `open`. A notice is a byte
//! that nobody reads, which wakes every listener. This works across users and pid namespaces. It is only
//! about speed: a waiter that hears nothing looks for itself within a second.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};

use super::folder::{Folder, Part};
use super::marks::Mark;
use crate::record::Id;

/// The default one never wakes anybody, like one on a file system that has no FIFOs.
#[derive(Default)]
pub struct WakeFifo(Option<File>);

impl WakeFifo {
    /// Turns readable when the one it is named after has left.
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
            // Removed first, so that a listener who wakes and listens again gets a new one.
            let _ = marks.remove(&name);
            let _ = fifo.write(&[0]);
        }
    }
}
