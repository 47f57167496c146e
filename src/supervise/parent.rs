//! The keeper's interface to the parent of a hold, which is a job that the keeper did not start.

use std::any::Any;
use std::ffi::OsString;
use std::os::fd::AsFd;

use crate::environment::Variables;
use crate::lock::held_lock::HeldLock;
use crate::record::Id;
use crate::sys;
use crate::sys::{Process, ProcessInfo};

/// What a parent can tell its keeper.
pub enum Order {
    /// The parent releases the lock with this status, and its children keep running.
    Release(i32),
    /// The parent is about to end with this status, and waits until the lock has been given back.
    End(i32),
    /// The parent keeps the lock, and expects to end with this status.
    Status(i32),
    /// The parent's tests were interrupted, whatever status it ends with.
    Interrupted,
    /// The parent will give no more orders.
    EndOfInput,
}

/// A source of orders. Its file descriptor turns readable when there may be one.
pub trait Orders: AsFd {
    /// Returns the next order that has arrived, without blocking.
    fn next_order(&mut self) -> Option<Order>;
}

pub trait Parent {
    fn info(&self) -> &ProcessInfo;

    /// Descendants that belong to the run although they are running already.
    fn companions(&self) -> &[Process];

    /// The parent's command line.
    fn words(&self) -> &[OsString];

    fn gives_orders(&self) -> bool;

    fn open_orders(&self) -> sys::Result<Option<Box<dyn Orders>>>;

    /// Whether the wrapper exits as soon as it has the lock, and leaves the rest to the keeper.
    fn is_detached(&self) -> bool;

    /// Called in the keeper. Until the result is dropped, the processes that the parent starts count as part of the
    /// run.
    fn attach(&self, run: Id) -> Box<dyn Any>;

    /// Tells the parent that it has the lock.
    fn tell_granted(&self, held_lock: &HeldLock, variables: &Variables, has_after: bool);

    /// Tells the parent that the keeper has handled an `Order::Status`, and has nothing more to print.
    fn tell_status_heard(&self);
}
