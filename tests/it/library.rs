//! The public API. What compiles here is promised for good.

use std::time::Duration;

use runlock::{Error, Guard, Lock};

use crate::support::*;

fn lock(s: &Sandbox, name: &str) -> Lock {
    Lock::named(name).dir(s.path("locks")).wait(Duration::ZERO)
}

#[test]
fn a_guard_and_the_command_exclude_each_other() {
    let s = Sandbox::new();
    let mut holder = s.holder("a", "--name db", "");
    let error: Error = lock(&s, "DB").acquire().unwrap_err();
    assert!(error.is_busy() && error.to_string() == "DB is busy");
    s.let_go("a");
    let guard: Guard = lock(&s, "db").wait(PATIENCE).acquire().unwrap();
    holder.finish().success();
    // What this process starts is nested in the guard, so the outsider must be an orphan.
    let outsider = "(while kill -0 $$ 2>/dev/null; do :; done; runlock -n --name db -- true; echo $? > code) &";
    s.shell(outsider).assert().success();
    wait_until("the outsider ends", || s.read("code").ends_with('\n'));
    assert_eq!(
        (s.read("code").as_str(), s.is_free("--name db")),
        ("75\n", true)
    );
    guard.release().unwrap();
    assert_eq!(s.remains(), [""; 0]);
}

#[test]
fn threads_take_turns_and_share_slots() {
    let s = Sandbox::new();
    let guards = [(); 2].map(|()| lock(&s, "db").slots(2).acquire().unwrap());
    assert_eq!(guards.each_ref().map(Guard::slot), [Some(0), Some(1)]);
    assert!(lock(&s, "db").shared().acquire().unwrap_err().is_busy());
    let patient = lock(&s, "db").wait(PATIENCE);
    let waiter = std::thread::spawn(move || patient.acquire());
    drop(guards);
    assert_eq!(waiter.join().unwrap().unwrap().slot(), None);
}

#[test]
fn broken_is_not_busy_and_a_lost_lock_fails_its_release() {
    let s = Sandbox::new();
    for broken in [
        lock(&s, " "),
        lock(&s, "db").slots(0),
        Lock::project().dir(s.path("log/locks")),
    ] {
        let error: Box<dyn std::error::Error + Send + Sync> = broken.acquire().unwrap_err().into();
        assert!(!error.downcast_ref::<Error>().unwrap().is_busy());
    }
    let guard = lock(&s, "db").acquire().unwrap();
    std::fs::remove_dir_all(s.path("locks")).unwrap();
    assert!(guard.release().unwrap_err().to_string().contains("lost"));
}

/// Every public item of version 0.1, with the type and the traits that it had.
#[test]
fn the_released_api_is_whole() {
    fn is_plain<T: Send + Sync + Unpin + std::fmt::Debug + 'static>() {}
    fn is_unwind_safe<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    let _ = is_plain::<Lock>;
    let _ = is_plain::<Guard>;
    let _ = is_plain::<Error>;
    let _ = is_unwind_safe::<Lock>;
    let _ = is_unwind_safe::<Guard>;
    let _: fn() -> Lock = Lock::project;
    let _: fn(String) -> Lock = Lock::named;
    let _: fn(&Lock) -> Lock = Lock::clone;
    let _: fn(Lock) -> Lock = Lock::shared;
    let _: fn(Lock, u16) -> Lock = Lock::slots;
    let _: fn(Lock, std::path::PathBuf) -> Lock = Lock::dir;
    let _: fn(Lock, Duration) -> Lock = Lock::wait;
    let _: fn(&Lock) -> Result<Guard, Error> = Lock::acquire;
    let _: fn(&Guard) -> Option<u16> = Guard::slot;
    let _: fn(Guard) -> Result<(), Error> = Guard::release;
    let is_busy: fn(&Error) -> bool = Error::is_busy;
    assert!(!is_busy(&Lock::named("").acquire().unwrap_err()));
}

#[test]
#[allow(unsafe_code, reason = "only a fork has a copy of a guard")]
fn a_fork_cannot_release_its_parents_lock() {
    use nix::unistd::{ForkResult, fork};
    let s = Sandbox::new();
    let guard = lock(&s, "db").acquire().unwrap();
    // SAFETY: The child only frees memory, which libc makes safe after a fork, and exits.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        let _ = guard.release();
        // SAFETY: This ends the process at once.
        unsafe { libc::_exit(0) }
    };
    nix::sys::wait::waitpid(child, None).unwrap();
    assert!(lock(&s, "db").acquire().unwrap_err().is_busy());
    guard.release().unwrap();
}
