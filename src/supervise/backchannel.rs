//! The messages between a wrapper and its keeper. Each learns that the other has died when its pipe reaches end of
//! file.

use serde::{Deserialize, Serialize};

use super::outcome::Ending;
use crate::sys::Process;

#[derive(Serialize, Deserialize)]
#[expect(
    clippy::large_enum_variant,
    reason = "a call makes only a few of these"
)]
pub enum KeeperMessage {
    /// The command's pid is in the record, and its gate is about to open.
    Started {
        keeper: Process,
        command: Process,
    },
    /// The command will not start. The wrapper must give the lock back.
    Failed(String),
    /// The command has ended, and the clean-up may take a while.
    CommandEnded,
    /// Asks whether a signal interrupted the run. The command may have caught one, and only the wrapper is in the
    /// caller's process group to receive it too.
    AsksIfInterrupted,
    Done(Ending, KeeperExit),
}

#[derive(Serialize, Deserialize)]
pub enum WrapperMessage {
    /// The answer to `AsksIfInterrupted`.
    WasInterrupted(bool),
    Stop,
}

/// What the keeper does once it has reported how the job ended.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum KeeperExit {
    Now,
    /// It still holds the lock, so the wrapper must not wait for it.
    Later,
}
