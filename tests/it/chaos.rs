//! Backends, slots, shared runs, nesting, leases, priorities, room, holds and the released binary, all mixed, under
//! random KILL, STOP and TERM. The stand-ins' own kernel locks are the judge. `TEST_CHAOS_RUNS` and
//! `TEST_CHAOS_SEED` choose another run.

use std::fs::File;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::kill;

use crate::support::*;

const CALLERS: u64 = 6;

struct Caller<'a> {
    s: &'a Sandbox,
    name: String,
    random: Rng,
    disturbances: u64,
    releases: &'a [String],
}

impl Caller<'_> {
    fn options(&mut self, lock: &str) -> String {
        format!(
            "-q --grace 0.2 --name {lock} --backend {}",
            self.random.choice(["flock", "mkdir"]).unwrap()
        )
    }

    /// Says whether the call was left in peace. If so, it must have succeeded.
    fn see_through(&mut self, call: Call) -> bool {
        let mut running = call.env("RUNLOCK_MACHINE_MEMORY", "2G").start();
        let is_disturbed = self.random.u8(..4) == 0;
        if is_disturbed {
            self.disturbances += 1;
            // Not a wait for anything: this picks the moment of the blow.
            std::thread::sleep(Duration::from_micros(self.random.u64(..25_000)));
            let wrapper = running.pid();
            let keeper =
                std::fs::read_to_string(format!("/proc/{wrapper}/task/{wrapper}/children")).ok();
            // For a script with a hold, this is the hold.
            let keeper = keeper
                .and_then(|pids| pids.split(' ').next()?.parse().ok())
                .map(Pid::from_raw);
            let group = Pid::from_raw(-wrapper.as_raw());
            let victims = self
                .random
                .choice([
                    [Some(wrapper), None],
                    [Some(group), None],
                    [keeper, None],
                    [keeper, Some(wrapper)],
                ])
                .unwrap();
            let strike = |signal: Signal| {
                victims
                    .iter()
                    .flatten()
                    .for_each(|&victim| _ = kill(victim, signal))
            };
            let signal = self.random.choice([SIGKILL, SIGTERM, SIGSTOP]).unwrap();
            strike(signal);
            if signal == SIGSTOP {
                std::thread::sleep(Duration::from_micros(self.random.u64(..20_000)));
                strike(SIGCONT);
            }
        }
        let finished = running.finish().stderr(contains("panicked").not());
        if !is_disturbed {
            finished.success().stderr("");
        }
        !is_disturbed
    }

    fn run(&mut self, lock: &str) {
        let (mode, witness) = match self.random.u8(..4) {
            0 => ("--shared".into(), format!("beside={lock}")),
            1 => ("--slots 2".into(), format!("beside={lock} alone={lock}#")),
            2 => ("--name a --name b".into(), "alone=a alone=b".into()),
            _ => (String::new(), format!("alone={lock}")),
        };
        let mut options = format!("{} {mode}", self.options(lock));
        let mut steps = format!(
            "{witness} work={} {}",
            self.random.u8(..4),
            self.random.choice(["", "catch"]).unwrap()
        );
        let released = self
            .random
            .choice(self.releases)
            .filter(|_| self.random.u8(..5) == 0);
        if released.is_none() {
            options += self
                .random
                .choice([
                    "",
                    " --priority high",
                    " --priority low",
                    " --priority auto",
                ])
                .unwrap();
            let rooms = [
                ("", ""),
                (" --memory 1G --cpus 0", " beside=room among=2"),
                (" --memory 2G --cpus 0", " alone=room"),
            ];
            let (need, witness) = self.random.choice(rooms).unwrap();
            (options, steps) = (options + need, steps + witness);
        }
        let mut command = self.s.stand_in(&self.name, &steps);
        if self.random.u8(..4) == 0 {
            command = format!("runlock {} {mode} -- {command}", self.options(lock));
        }
        let call = match released {
            Some(binary) => Call::new(self.s, binary)
                .args(shlex::split(&format!("{options} -- {command}")).unwrap()),
            None if self.random.u8(..5) == 0 && !mode.contains("slots") => {
                let name = format!("{}-{}", self.name, self.disturbances);
                self.s.holding(
                    &name,
                    &options,
                    &format!("{command} && echo >&3 && wait $hold"),
                )
            }
            None => self.s.runlock(&format!("{options} -- {command}")),
        };
        self.see_through(call);
    }

    /// The released binary does not look for a killed run's workers, and clears its record, so these runs have a
    /// lock folder of their own.
    fn run_with_worker(&mut self) {
        let options = self.options("c") + " --grace 0 --dir workers";
        self.see_through(
            self.s
                .suite(&self.name, &options, "alone=c stray=plain work=5"),
        );
    }

    fn lease(&mut self, lock: &str) {
        let options = format!("{} --holder {}", self.options(lock), self.name);
        if self.see_through(
            self.s
                .runlock(&format!("acquire {}", options.replace("--grace 0.2", ""))),
        ) {
            let witness = File::create(self.s.path(format!("witness.{lock}"))).unwrap();
            witness.try_lock().expect("nobody runs beside a lease");
            self.see_through(self.s.suite(
                &self.name,
                &options,
                &format!("alone={lock}-leased work=1"),
            ));
            witness.unlock().unwrap();
        }
        self.s
            .run(&format!("release --holder {}", self.name))
            .success();
    }
}

#[test]
fn nothing_overlaps_and_everything_recovers() {
    let (runs, seed) = (
        setting("TEST_CHAOS_RUNS", if is_thorough() { 3000 } else { 300 }),
        setting("TEST_CHAOS_SEED", 1),
    );
    let s = Sandbox::new();
    let releases = if cfg!(darwin_shim) {
        Vec::new()
    } else {
        releases()
    };
    let act = |number: u64| {
        let mut caller = Caller {
            s: &s,
            name: format!("caller{number}"),
            random: Rng::with_seed(seed * CALLERS + number),
            disturbances: 0,
            releases: &releases,
        };
        for _ in 0..runs.div_ceil(CALLERS) {
            let lock = caller.random.choice(["a", "b"]).unwrap();
            match caller.random.u8(..20) {
                0 => caller.run_with_worker(),
                1 | 2 => caller.lease(lock),
                _ => caller.run(lock),
            }
        }
        caller.disturbances
    };
    let disturbances: u64 = std::thread::scope(|scope| {
        let callers: Vec<_> = (0..CALLERS)
            .map(|number| scope.spawn(move || act(number)))
            .collect();
        callers
            .into_iter()
            .map(|caller| caller.join().unwrap())
            .sum()
    });
    s.suite("last", "--name a --name b", "alone=a alone=b")
        .assert()
        .success();
    s.suite("last", "--name c --dir workers", "alone=c")
        .assert()
        .success();
    assert!(s.order().len() as u64 > runs / 2);
    tell(&format!(
        "seed {seed}: {runs} calls, {disturbances} disturbed, {} suites started",
        s.order().len()
    ));
}
