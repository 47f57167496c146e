//! Kills the real binary, or makes it fail, at chosen system calls and SQL statements.

mod crash_sweep;
mod database_sweep;
mod denial_sweep;
mod error_sweep;
mod moments;
mod proxy;
mod slot_sweep;
mod tracer;

use self::tracer::SystemCall;
use crate::support::*;

/// What the binary is doing when the fault hits.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Scene {
    /// In a lock folder that does not exist yet.
    FirstRun,
    Takeover,
    /// Waiting for a lease, which `Scene::direct` releases once the call sleeps.
    HandOff,
    Acquire,
    Renew,
    Release,
    /// A run whose command leaves a worker behind.
    Workers,
    /// `runlock hold`, for a script.
    Hold,
    /// `runlock hold --for`, whose wrapper leaves at the grant.
    HoldFor,
    /// A run with a resource and a port.
    Resource,
}

/// The scenes that every sweep has.
const SCENES: [Scene; 6] = [
    Scene::FirstRun,
    Scene::Takeover,
    Scene::HandOff,
    Scene::Acquire,
    Scene::Renew,
    Scene::Release,
];
const SUITE_CODE: i32 = 7;

impl Scene {
    fn is_run(self) -> bool {
        !matches!(self, Self::Acquire | Self::Renew | Self::Release)
    }

    fn set_up<'a>(self, s: &'a Sandbox, steps: &str) -> Call<'a> {
        s.repository(".", Some("host:app"));
        match self {
            Self::Takeover => {
                // Killed as it is about to fork, with the record and the backend's lock in place.
                let at_fork = |call: &SystemCall| match call.name {
                    syscalls::Sysno::clone => tracer::Action::Kill,
                    _ => tracer::Action::Allow,
                };
                tracer::trace(s.runlock("-- true"), at_fork).interrupted();
                assert_eq!(s.remains().len(), 2);
            }
            Self::HandOff | Self::Renew | Self::Release => {
                _ = s.run("acquire --holder job").success()
            }
            Self::Resource => s.write(
                ".runlock.toml",
                "[resources.db]\nenv = { DB = 'shop_{slot}' }",
            ),
            Self::FirstRun | Self::Acquire | Self::Workers | Self::Hold | Self::HoldFor => {}
        }
        let call = match self {
            Self::FirstRun | Self::Takeover => s.suite(
                "a",
                "--private-tmp --grace 1h",
                &format!("exit={SUITE_CODE} {steps}"),
            ),
            Self::HandOff => s.suite("a", "--grace 1h", &format!("exit={SUITE_CODE} {steps}")),
            Self::Workers => s.suite("a", "--grace 0", "hold stray=plain"),
            Self::Hold => s.holding(
                "a",
                "--grace 0",
                &format!("{}; echo >&3; wait", s.stand_in("a", steps)),
            ),
            Self::HoldFor => s.shell(&format!(
                "runlock hold --for $$ --grace 0 & wait $! && {}; exit",
                s.stand_in("a", steps)
            )),
            Self::Resource => s.suite("a", "--use db --port PORT --grace 1h", steps),
            Self::Acquire => s.runlock("acquire --holder job"),
            Self::Renew => s.runlock("renew --holder job"),
            Self::Release => s.runlock("release --holder job"),
        };
        std::fs::create_dir(s.path("tmp")).unwrap();
        call.env("TMPDIR", s.path("tmp"))
    }

    /// To be shown each system call.
    fn direct(self, s: &Sandbox, call: &SystemCall) {
        if self == Self::HandOff && call.is_nap() {
            s.run("release --holder job").success();
        }
    }

    /// The next run gets in with no `break`. A lease that stands is ended as its holder would end it.
    fn assert_recovers(self, s: &Sandbox) {
        if self == Self::HandOff || !self.is_run() {
            s.run("release --holder job").success();
        }
        // A backend's lock is cleared by the next run that takes the same one.
        let options = if self == Self::Resource {
            "--use db"
        } else {
            ""
        };
        s.suite("next", options, "").assert().success();
    }
}

/// A thorough run tries every point. Any other takes a sample, which `TEST_SWEEP_OFFSET` moves.
fn points() -> impl Iterator<Item = usize> {
    let step = setting("TEST_SWEEP_STEP", if is_thorough() { 1 } else { 13 }) as usize;
    let offset = setting("TEST_SWEEP_OFFSET", 0) as usize;
    (offset % step..).step_by(step)
}
