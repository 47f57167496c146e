//! Signals as values. One handler notes them and wakes `poll`, and the main loop acts on them.

use std::ffi::{c_int, c_void};
use std::io::{PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::SeqCst};

use libc::{SIG_DFL, SIG_IGN, sighandler_t};
use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal::{SIGTTIN, SIGTTOU};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;

use super::{Context, Result, Signal, fork, os, retry};

/// The processor raises these at an instruction, so they are runlock's own crash unless a process sent them.
const CRASHES: [c_int; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
];
/// A failed write raises these. The write also returns an error, which is handled there.
const FAILED_WRITES: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

/// These only wake runlock, so they are caught even if the caller ignored them. An ignored SIGCHLD would also
/// discard exit statuses.
const ALWAYS_CAUGHT: [Signal; 2] = [Signal::CHLD, Signal::URG];

static SENT_BY_PROCESS: AtomicU64 = AtomicU64::new(0);
static SENT_BY_KERNEL: AtomicU64 = AtomicU64::new(0);
/// Whether the pipe holds a byte. It never holds two, so neither of its ends can block.
static IS_WOKEN: AtomicBool = AtomicBool::new(false);
static WAKER: AtomicI32 = AtomicI32::new(-1);
static LISTENER: AtomicI32 = AtomicI32::new(0);

/// Every signal that can be caught, and that ends a process by default.
pub fn fatal_signals() -> impl Iterator<Item = Signal> {
    (1..=os::last_signal())
        .map(Signal)
        .filter(|&signal| is_fatal(signal))
}

/// A fatal signal that has been caught, and not taken from the pipe.
pub fn pending_fatal() -> Option<Signal> {
    let pending = SENT_BY_PROCESS.load(SeqCst) | SENT_BY_KERNEL.load(SeqCst);
    fatal_signals().find(|signal| pending & signal.bit() != 0)
}

pub fn is_fatal(Signal(number): Signal) -> bool {
    use libc::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
    ![
        SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGCHLD, SIGURG, SIGWINCH,
    ]
    .contains(&number)
        && !os::MORE_HARMLESS_SIGNALS.contains(&number)
}

extern "C" fn handle(number: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    let errno = Errno::last_raw();
    let signal = Signal(number);
    let sender = os::sender(info);
    let me = Pid::this();
    let is_about_to_exec = me.as_raw() != LISTENER.load(SeqCst);
    let is_crash = CRASHES.contains(&number) && sender.is_none();
    let is_failed_write =
        FAILED_WRITES.contains(&number) && sender.is_none_or(|sender| sender == me);
    if is_about_to_exec || is_crash {
        set_action(signal, SIG_DFL);
        let _ = os::kill(me, signal);
    } else if !is_failed_write {
        note_and_wake(signal, sender);
    }
    Errno::set_raw(errno);
}

fn note_and_wake(signal: Signal, sender: Option<Pid>) {
    let noted = match sender {
        Some(_) => &SENT_BY_PROCESS,
        None => &SENT_BY_KERNEL,
    };
    noted.fetch_or(signal.bit(), SeqCst);
    if !IS_WOKEN.load(SeqCst) {
        // SAFETY: The buffer holds one byte, and write(2) is allowed in a handler.
        let written = unsafe { libc::write(WAKER.load(SeqCst), [0u8].as_ptr().cast(), 1) };
        IS_WOKEN.store(written == 1, SeqCst);
    }
}

fn handler() -> sighandler_t {
    handle as *const () as sighandler_t
}

/// Returns whether the signal was ignored before.
fn set_action(signal: Signal, action: sighandler_t) -> bool {
    // SAFETY: All zeros are a valid `sigaction`. The only function that is ever installed is `handle`, which is
    // async-signal-safe, and which is not entered twice because it blocks every signal.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        let mut new: libc::sigaction = std::mem::zeroed();
        new.sa_sigaction = action;
        new.sa_mask = *SigSet::all().as_ref();
        new.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_NOCLDSTOP;
        libc::sigaction(signal.0, &new, &mut old) == 0 && old.sa_sigaction == SIG_IGN
    }
}

/// The signal state that runlock was started with, which the command must get too.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: SigSet,
    ignored: u64,
}

impl Inherited {
    pub fn ignores(&self, signal: Signal) -> bool {
        self.ignored & signal.bit() != 0
    }

    /// Comes just before exec, which resets every handler.
    pub(super) fn restore(&self) {
        for signal in ALWAYS_CAUGHT {
            if self.ignores(signal) {
                set_action(signal, SIG_IGN);
            }
        }
        let _ = self.mask.thread_set_mask();
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub signal: Signal,
    /// A terminal signals the whole foreground group, and not runlock alone.
    pub is_from_terminal: bool,
    /// Whether a process is known to have sent it to the whole group, which the signal itself does not tell.
    pub is_for_group: bool,
}

/// The signals that have arrived. It is readable when there are new ones. A process has one.
pub struct SignalPipe {
    inherited: Inherited,
    woken: PipeReader,
    _waker: PipeWriter,
}

impl SignalPipe {
    /// Catches `signals`, even those that the caller blocked. One that the caller ignored stays ignored.
    pub fn catch(signals: impl Iterator<Item = Signal>) -> Result<Self> {
        let mask = SigSet::all()
            .thread_swap_mask(SigmaskHow::SIG_BLOCK)
            .doing("block signals")?;
        let mut pipe = Self::open(Inherited { mask, ignored: 0 })?;
        for signal in signals {
            let was_ignored = set_action(signal, handler());
            if was_ignored {
                pipe.inherited.ignored |= signal.bit();
            }
            if was_ignored && !ALWAYS_CAUGHT.contains(&signal) {
                set_action(signal, SIG_IGN);
            }
        }
        let mut still_blocked = SigSet::empty();
        for signal in [SIGTTIN, SIGTTOU] {
            if mask.contains(signal) {
                still_blocked.add(signal);
            }
        }
        let _ = still_blocked.thread_set_mask();
        Ok(pipe)
    }

    /// The pipe of a new child, which goes on with its parent's handlers and hears what the parent had not taken.
    pub fn for_child(&self) -> Result<Self> {
        let pipe = Self::open(self.inherited)?;
        SigSet::empty().thread_set_mask().doing("unblock signals")?;
        Ok(pipe)
    }

    fn open(inherited: Inherited) -> Result<Self> {
        let (woken, waker) = std::io::pipe().doing("set up signal handling")?;
        IS_WOKEN.store(false, SeqCst);
        WAKER.store(waker.as_raw_fd(), SeqCst);
        LISTENER.store(Pid::this().as_raw(), SeqCst);
        Ok(Self {
            inherited,
            woken,
            _waker: waker,
        })
    }

    pub fn inherited(&self) -> Inherited {
        self.inherited
    }

    pub fn take(&self) -> Vec<Received> {
        if IS_WOKEN.load(SeqCst) && retry(|| (&self.woken).read(&mut [0])).is_ok() {
            IS_WOKEN.store(false, SeqCst);
        }
        let mut received = Vec::new();
        for (noted, is_from_kernel) in [(&SENT_BY_KERNEL, true), (&SENT_BY_PROCESS, false)] {
            let bits = noted.swap(0, SeqCst);
            for signal in (1..=64)
                .map(Signal)
                .filter(|&signal| bits & signal.bit() != 0)
            {
                received.push(Received {
                    signal,
                    is_from_terminal: os::is_from_terminal(signal, is_from_kernel),
                    is_for_group: false,
                });
            }
        }
        received
    }

    /// Suspends this process as Ctrl-Z would have, and returns when it is resumed.
    pub fn suspend(&self) {
        set_action(Signal::TSTP, SIG_DFL);
        let _ = os::kill(Pid::this(), Signal::TSTP);
        set_action(Signal::TSTP, handler());
    }
}

impl AsFd for SignalPipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.woken.as_fd()
    }
}

impl Drop for SignalPipe {
    fn drop(&mut self) {
        WAKER.store(-1, SeqCst);
    }
}

/// Ends this process by `signal`, and leaves no core. Pid 1 cannot, and exits with 128 plus the number.
pub fn die_by(signal: Signal) -> ! {
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    os::forbid_core();
    set_action(signal, SIG_DFL);
    let _ = SigSet::empty().thread_set_mask();
    let _ = os::kill(Pid::this(), signal);
    fork::exit_now(128 + signal.0)
}
