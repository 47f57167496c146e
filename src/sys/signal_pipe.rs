//! Turns signals into values. A single handler records each signal and wakes `poll` through a pipe, and the main loop
//! then acts on it.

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

/// The signals that a faulting instruction raises. Unless a process sent one, it means that runlock itself has crashed.
const CRASHES: [c_int; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
];
/// The signals that a failed write raises. The handler drops them, because the writer also gets an error and handles
/// that.
const FAILED_WRITES: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

/// The signals that are caught even if the caller ignored them, because they only wake runlock. Ignoring SIGCHLD would
/// also make the kernel discard children's exit statuses.
const ALWAYS_CAUGHT: [Signal; 2] = [Signal::CHLD, Signal::URG];

/// The pending signals that a process sent, one bit for each.
static SENT_BY_PROCESS: AtomicU64 = AtomicU64::new(0);
/// The pending signals that the kernel sent, one bit for each.
static SENT_BY_KERNEL: AtomicU64 = AtomicU64::new(0);
/// Whether the pipe holds a byte. It never holds two, so neither of its ends can block.
static IS_WOKEN: AtomicBool = AtomicBool::new(false);
/// The file descriptor of the pipe's writing end.
static WAKER: AtomicI32 = AtomicI32::new(-1);
/// The pid of the process that owns the pipe. If the handler runs under another pid, it is in a child that is about to
/// exec, and lets the signal take its default action.
static LISTENER: AtomicI32 = AtomicI32::new(0);

/// Lists every signal that can be caught and that ends a process by default.
pub fn fatal_signals() -> impl Iterator<Item = Signal> {
    (1..=os::last_signal())
        .map(Signal)
        .filter(|&signal| is_fatal(signal))
}

/// Returns a fatal signal that has been caught, but that `SignalPipe::take` has not returned yet.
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

/// Sets a signal's action, and returns whether the signal was ignored before.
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

/// The signal mask and the ignored signals that runlock was started with. The command must start with the same.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: SigSet,
    ignored: u64,
}

impl Inherited {
    pub fn ignores(&self, signal: Signal) -> bool {
        self.ignored & signal.bit() != 0
    }

    /// Restores the original signal state just before exec. Handlers need no restoring, because exec resets them.
    pub(super) fn restore(&self) {
        for signal in ALWAYS_CAUGHT {
            if self.ignores(signal) {
                set_action(signal, SIG_IGN);
            }
        }
        let _ = self.mask.thread_set_mask();
    }
}

/// A signal that has arrived, with what is known about its origin.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub signal: Signal,
    /// Whether the terminal sent the signal. If so, the whole foreground process group got it too.
    pub is_from_terminal: bool,
    /// Whether a process is known to have sent the signal to the whole process group. A signal does not carry that
    /// fact, so `take` always leaves this false.
    pub is_for_group: bool,
}

/// The queue of signals that have arrived. Its file descriptor is readable when there are new ones. A process may have
/// only one, because the handler's state is global.
pub struct SignalPipe {
    inherited: Inherited,
    woken: PipeReader,
    _waker: PipeWriter,
}

impl SignalPipe {
    /// Starts catching `signals`, even those that the caller blocked. A signal that the caller ignored stays ignored,
    /// unless it is in `ALWAYS_CAUGHT`.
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

    /// Opens a pipe for a newly forked child, and unblocks its signals. The child keeps its parent's handlers, and also
    /// receives the signals that the parent had not taken before the fork.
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

    /// Returns the signals that have arrived since the last call, without blocking.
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

/// Ends this process with `signal`, without a core dump. Pid 1 cannot kill itself, so it exits with 128 plus the
/// signal's number.
pub fn die_by(signal: Signal) -> ! {
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    os::forbid_core();
    set_action(signal, SIG_DFL);
    let _ = SigSet::empty().thread_set_mask();
    let _ = os::kill(Pid::this(), signal);
    fork::exit_now(128 + signal.0)
}
