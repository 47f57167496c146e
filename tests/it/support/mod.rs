//! What the tests are written in.

mod call;
#[cfg(all(target_os = "linux", not(darwin_shim)))]
pub mod island;
pub mod node;
pub mod postgres;
mod sandbox;
mod stand_in;
pub mod terminal;

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use nix::sys::signal::Signal::{self, *};
pub use nix::unistd::Pid;
pub use predicates::prelude::*;
pub use predicates::str::contains;
pub use serde_json::Value;

pub use self::call::{Call, Running};
pub use self::sandbox::Sandbox;

/// `TEST_BINARY` names another build to test, such as the wheel's.
pub const RUNLOCK: &str = match option_env!("TEST_BINARY") {
    Some(binary) => binary,
    None => env!("CARGO_BIN_EXE_runlock"),
};
pub const BUSY: i32 = 75;
pub const STOPPED: i32 = 124;
pub const FAILURE: i32 = 125;
/// Only a failing test waits this long. The longest calls take about 10 s alone, and several times that on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

#[track_caller]
pub fn wait_until(what: &str, mut has_happened: impl FnMut() -> bool) {
    let began = Instant::now();
    let mut pause = Duration::from_micros(500);
    while !has_happened() {
        assert!(began.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(pause);
        pause = Duration::from_millis(20).min(pause * 5 / 4);
    }
}

/// `TEST_THOROUGH` asks for every case of the sweeps, and forbids skipping. CI sets it.
pub fn is_thorough() -> bool {
    std::env::var_os("TEST_THOROUGH").is_some()
}

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Past the test harness, which would hide it.
pub fn tell(message: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = std::io::stderr().write_all(format!("{test}: {message}\n").as_bytes());
}

/// Whether the test must be skipped. If so, that is said.
pub fn lacks(what: &str, is_there: bool) -> bool {
    assert!(
        is_there || !is_thorough(),
        "a thorough run skips nothing, and this test needs {what}"
    );
    if !is_there {
        tell(&format!("SKIPPED, needs {what}"));
    }
    !is_there
}

pub fn lacks_program(name: &str) -> bool {
    lacks(name, which::which(name).is_ok())
}

/// Builds of the releases, oldest first, which `.ci/run` makes. To a build over the macOS shim, they are of another
/// system.
pub fn releases() -> Vec<String> {
    let binaries = std::env::var("TEST_RELEASED").unwrap_or_default();
    if lacks(
        "TEST_RELEASED, builds of the releases",
        !binaries.is_empty(),
    ) {
        return Vec::new();
    }
    binaries.split(':').map(String::from).collect()
}

/// Whether the binary has the Linux module, and not that of macOS or its shim.
pub const IS_LINUX: bool = cfg!(all(target_os = "linux", not(darwin_shim)));

/// Root in a container may still be refused namespaces.
pub fn lacks_root() -> bool {
    let can_unshare = || {
        duct::cmd!("unshare", "-mnpf", "--mount-proc", "true")
            .stderr_null()
            .run()
            .is_ok()
    };
    lacks(
        "root on Linux, with namespaces",
        nix::unistd::geteuid().is_root() && can_unshare(),
    )
}

/// A process's state and its parent's pid, or nothing if there is no such process.
fn state_and_parent(pid: Pid) -> Vec<String> {
    let text = match cfg!(target_os = "linux") {
        true => std::fs::read_to_string(format!("/proc/{pid}/stat")),
        false => duct::cmd!("ps", "-o", "stat=,ppid=", "-p", pid.to_string()).read(),
    };
    text.unwrap_or_default()
        .rsplit(") ")
        .next()
        .unwrap()
        .split_whitespace()
        .take(2)
        .map(String::from)
        .collect()
}

pub fn is_alive(pid: Pid) -> bool {
    state_and_parent(pid)
        .first()
        .is_some_and(|state| !state.starts_with(['Z', 'X']))
}

pub fn is_suspended(pid: Pid) -> bool {
    state_and_parent(pid)[0].starts_with('T')
}

#[cfg(target_os = "linux")]
pub fn is_asleep(pid: Pid) -> bool {
    state_and_parent(pid)[0].starts_with('S')
}

/// Returns a process's children, oldest first. Only Linux lists them, so elsewhere the result is empty.
pub fn children(parent: Pid) -> Vec<Pid> {
    std::fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"))
        .unwrap_or_default()
        .split_whitespace()
        .map(|pid| Pid::from_raw(pid.parse().unwrap()))
        .collect()
}

pub fn parent_of(pid: Pid) -> Pid {
    Pid::from_raw(state_and_parent(pid)[1].parse().unwrap())
}

pub fn kill(pid: Pid, signal: Signal) {
    nix::sys::signal::kill(pid, signal).unwrap();
}

/// A pipe that nothing reads.
pub fn broken_pipe() -> std::io::PipeWriter {
    let (_, writer) = std::io::pipe().unwrap();
    // Another test's child may have the reading end for an instant.
    wait_until("the pipe is broken", || (&writer).write(b".").is_err());
    writer
}

pub fn json(text: &[u8]) -> serde_json::Value {
    serde_json::from_slice(text)
        .unwrap_or_else(|error| panic!("{error}: {}", String::from_utf8_lossy(text)))
}

/// A value for `RUNLOCK_PORTS` that no other test has, between runlock's own range and that of outgoing connections.
pub fn own_ports(count: u32) -> String {
    const STRIDE: u32 = 8;
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let block = (std::process::id() * 37 + TAKEN.fetch_add(1, Ordering::SeqCst)) % 330;
        let low = 30_000 + block * STRIDE;
        let are_all = |holds: fn(u16) -> bool| (low..low + count).all(|port| holds(port as u16));
        if are_all(|port| TcpListener::bind(("0.0.0.0", port)).is_ok()) {
            // Another test's child may have the listener for an instant.
            wait_until("the probes are closed", || {
                are_all(|port| TcpStream::connect(("127.0.0.1", port)).is_err())
            });
            return format!("{low}-{}", low + count - 1);
        }
    }
}
