//! Starting the command: a child that waits at a gate, and calls exec once that is opened.
//!
//! The child may share its parent's memory until then (see `shared.rs`). So all that it needs is made before it
//! starts and is never freed, and it allocates nothing.

// The first is for Linux wherever stable Rust can make a system call without libc.
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[path = "shared.rs"]
mod child;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
#[path = "forked.rs"]
mod child;

use std::ffi::{CStr, CString, OsString, c_char};
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use super::signals::Inherited;
use super::{Context, Errno, Pid, Result, insist, poll};

/// Why a command did not start, though its gate was opened.
pub enum NotStarted {
    SetUp(Errno),
    Exec(Errno),
}

/// The end of the gate that opens it. Dropping it unopened makes the child exit.
pub struct Gate(UnixStream);

impl Gate {
    pub fn open(&self) {
        let _ = insist(|| (&self.0).write_all(&[0]));
    }

    /// To be asked once the child has ended.
    pub fn complaint(&self) -> Option<NotStarted> {
        let mut bytes = [0; 2];
        let is_told =
            poll::is_readable(self.0.as_fd()) && insist(|| (&self.0).read(&mut bytes)).ok() == Some(2);
        let [is_from_exec, errno] = bytes;
        let stage = if is_from_exec == 1 { NotStarted::Exec } else { NotStarted::SetUp };
        is_told.then(|| stage(Errno::from_raw(errno.into())))
    }
}

/// A command that is ready to start.
pub struct Launch {
    image: &'static Image,
    variables: Vec<(&'static str, OsString)>,
    gate: OwnedFd,
}

struct Image {
    file: &'static CStr,
    /// The arguments, ending in a null.
    arguments: Vec<*const c_char>,
    /// The same for a script without a `#!` line, which a shell would run.
    shell_arguments: Vec<*const c_char>,
    signals: Inherited,
}

const SHELL: &CStr = c"/bin/sh";

impl Launch {
    pub fn new(
        file: CString,
        arguments: Vec<CString>,
        variables: Vec<(&'static str, OsString)>,
        signals: Inherited,
    ) -> Result<(Self, Gate)> {
        let (gate, childs_end) = UnixStream::pair().doing("open a channel to the command")?;
        let file: &CStr = Box::leak(file.into_boxed_c_str());
        let pointers = arguments.leak().iter().map(|argument| argument.as_ptr());
        let arguments: Vec<_> = pointers.chain([std::ptr::null()]).collect();
        let shell_arguments = [&[SHELL.as_ptr(), file.as_ptr()], &arguments[1..]].concat();
        let image = Box::leak(Box::new(Image { file, arguments, shell_arguments, signals }));
        Ok((Self { image, variables, gate: childs_end.into() }, Gate(gate)))
    }

    /// For a fresh fork with every signal blocked. The child closes `private` before it waits.
    pub fn start(self, private: BorrowedFd) -> Result<Pid> {
        for (name, value) in &self.variables {
            // SAFETY: a fresh fork has one thread. Nothing changes the environment after this.
            unsafe { std::env::set_var(name, value) };
        }
        let (image, gate, private) = (self.image, self.gate.as_raw_fd(), private.as_raw_fd());
        let parent = Pid::this();
        child::start(move || {
            child::close(private);
            let (is_from_exec, errno) = match image.pass_gate(gate, parent) {
                Ok(false) => return,
                Ok(true) => (1, image.exec()),
                Err(errno) => (0, errno),
            };
            child::write(gate, &[is_from_exec, errno as u8]);
        })
    }
}

impl Image {
    /// False if the gate was dropped.
    fn pass_gate(&self, gate: RawFd, parent: Pid) -> nix::Result<bool> {
        let tied = child::terminate_with_parent();
        self.signals.restore_actions();
        if !child::read_byte(gate).or_else(|_| child::read_byte(gate))? {
            return Ok(false);
        }
        tied?;
        // A parent that died before the tie was made has sent no signal.
        if Pid::parent() != parent {
            return Err(Errno::ESRCH);
        }
        self.signals.restore_mask();
        Ok(true)
    }

    fn exec(&self) -> Errno {
        // SAFETY: both lists hold pointers to leaked C strings, and end in a null.
        unsafe {
            let errno = child::exec(self.file, &self.arguments);
            if errno == Errno::ENOEXEC {
                child::exec(SHELL, &self.shell_arguments);
            }
            errno
        }
    }
}
