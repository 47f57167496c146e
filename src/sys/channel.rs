//! Sends messages between runlock's own processes, as lines of JSON on a pipe. When the pipe closes, the receiver knows
//! that the sender has ended.
//!
//! These are pipes rather than socket pairs, because sandboxes deny `sendto`.

use std::io::{BufRead, BufReader, ErrorKind, PipeReader, PipeWriter, Write};
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Context, Result, retry};

pub struct Sender<T>(PipeWriter, PhantomData<T>);

pub struct Receiver<T>(BufReader<PipeReader>, PhantomData<T>);

pub fn channel<T>() -> Result<(Sender<T>, Receiver<T>)> {
    let (reader, writer) = std::io::pipe().doing("open a pipe between runlock's processes")?;
    Ok((
        Sender(writer, PhantomData),
        Receiver(BufReader::with_capacity(512, reader), PhantomData),
    ))
}

/// Returns the receiver and the sender that `fork::start_anew` gave this process as its standard input and output.
#[cfg(feature = "postgres")]
pub fn of_standard_streams<In, Out>() -> Result<(Receiver<In>, Sender<Out>)> {
    let copy = |stream: BorrowedFd| {
        stream
            .try_clone_to_owned()
            .doing("reach runlock's parent process")
    };
    Ok((
        Receiver(
            BufReader::new(copy(std::io::stdin().as_fd())?.into()),
            PhantomData,
        ),
        Sender(copy(std::io::stdout().as_fd())?.into(), PhantomData),
    ))
}

impl<T> From<Sender<T>> for std::process::Stdio {
    fn from(sender: Sender<T>) -> Self {
        sender.0.into()
    }
}

impl<T> From<Receiver<T>> for std::process::Stdio {
    fn from(receiver: Receiver<T>) -> Self {
        receiver.0.into_inner().into()
    }
}

impl<T: Serialize> Sender<T> {
    /// Sends a message, and returns whether that worked. If it did not, treat the other process as gone.
    pub fn send(&self, message: &T) -> bool {
        let mut line = serde_json::to_vec(message).expect("messages hold only text and numbers");
        line.push(b'\n');
        let send = || match (&self.0).write_all(&line) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
            other => other.map(|()| true),
        };
        retry(send).unwrap_or(false)
    }
}

impl<T: DeserializeOwned> Receiver<T> {
    /// Blocks until there is a message. Returns `None` if the other end is gone.
    pub fn receive(&mut self) -> Option<T> {
        let mut line = Vec::new();
        retry(|| self.0.read_until(b'\n', &mut line)).ok()?;
        serde_json::from_slice(&line).ok()
    }

    /// Whether a message is already in the buffer. `poll` does not report such a message, because it has left the pipe.
    pub fn has_buffered(&self) -> bool {
        !self.0.buffer().is_empty()
    }

    /// Sleeps until the pipe has data or is closed, for at most `limit`.
    #[cfg(feature = "postgres")]
    pub fn wait_for_news(&self, limit: std::time::Duration) {
        super::poll::readable(&[self.as_fd()], limit);
    }

    /// Whether `receive` would return at once.
    pub fn has_news(&self) -> bool {
        self.has_buffered() || super::poll::readable(&[self.as_fd()], std::time::Duration::ZERO)[0]
    }
}

impl<T> AsFd for Receiver<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}
