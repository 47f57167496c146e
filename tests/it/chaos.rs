//! Backends, slots, shared runs, nesting, leases, priorities, room, holds, resources, set-ups, ports and the released
//! binaries, all mixed, under random KILL, STOP and TERM. The stand-ins' own kernel locks and sockets are the judge.
//! `TEST_CHAOS_RUNS` and
//! `TEST_CHAOS_SEED` choose another run.

use std::fs::File;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::kill;

use crate::support::*;

const CALLERS: u64 = 6;
/// Each worktree of the project that sets its slots up, with its schema.
const SHOPS: [(&str, &str); 3] = [("shop", "one"), ("shop-a", "one"), ("shop-b", "two")];
const RESOURCES: &str = "[resources.db]\nslots = 2\nenv = { SEAT = '-app{slot}' }\n\
                         [resources.web]\nslots = 4\nports = ['PORT']\n[resources.one]\n";

struct Caller<'a> {
    s: &'a Sandbox,
    name: String,
    random: Rng,
    disturbances: u64,
    releases: &'a [String],
    ports: &'a str,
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
        let mut running = call
            .env("RUNLOCK_MACHINE_MEMORY", "2G")
            .env("RUNLOCK_PORTS", self.ports)
            .start();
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
                for &victim in victims.iter().flatten() {
                    let _ = kill(victim, signal);
                }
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
            None if self.random.u8(..5) == 0 && !mode.contains("slots") => self.s.shell(&format!(
                "runlock hold --for $$ {options} >/dev/null && {command}"
            )),
            None => self.s.runlock(&format!("{options} -- {command}")),
        };
        self.see_through(call);
    }

    /// The project's lock, whole or in parts.
    fn run_on_project(&mut self) {
        let (wish, witness) = self
            .random
            .choice([
                ("", "alone=project"),
                ("--use db", "beside=project alone=db%"),
                ("--use web", "beside=project bind=PORT"),
                (
                    "--use db --use one --use web",
                    "beside=project alone=db% alone=one bind=PORT",
                ),
                ("-x --use db", "beside=project alone=db-app0 alone=db-app1"),
                (
                    "--name ports --shared --port PORT",
                    "beside=ports bind=PORT",
                ),
            ])
            .unwrap();
        let backend = self.random.choice(["flock", "mkdir"]).unwrap();
        let command = self.s.stand_in(&self.name, &format!("{witness} work=3"));
        let mut words = format!("-q --grace 0.2 --backend {backend} {wish} -- {command}");
        if wish.is_empty() && self.random.bool() {
            // Three calls inside the whole project, of which two can run side by side.
            let inner = self
                .s
                .stand_in(&self.name, "beside=project alone=db% work=3");
            let inner = format!("runlock -q --grace 0.2 --use db -- {inner}");
            words = format!("-q --grace 0.2 -- sh -c \"{inner} & {inner} & {inner}; wait\"");
        }
        let binary = self
            .random
            .choice(self.releases)
            .filter(|_| self.random.u8(..4) == 0);
        let call = Call::new(self.s, binary.map_or(RUNLOCK, String::as_str))
            .args(shlex::split(&words).unwrap())
            .dir("app");
        self.see_through(call);
    }

    /// Three worktrees on two schemas, and one in which a released binary makes a third.
    fn run_on_ready_slot(&mut self) {
        let (worktree, schema) = self.random.choice(SHOPS).unwrap();
        let backend = self.random.choice(["flock", "mkdir"]).unwrap();
        let options = format!("-q --grace 0.2 --backend {backend}");
        let suite = self
            .s
            .stand_in(&self.name, &format!("alone=db% expect={schema} work=2"));
        let holder = format!("-q --backend {backend} --holder {}", self.name);
        let line = match (self.random.u8(..10), self.releases.last()) {
            (0, Some(released)) => {
                let suite = self.s.stand_in(&self.name, "alone=db% make=old work=2");
                format!("cd ../old && exec {released} {options} --use db -- {suite}")
            }
            (1, _) => format!("exec runlock {options} --fresh -- {suite}"),
            (2, _) => format!("exec runlock {options} -- runlock {options} -- {suite}"),
            (3, _) => format!(
                "eval \"$(runlock hold --for $$ --shell {options})\"; [ -n \"$SEAT\" ] && {suite}"
            ),
            (4, _) => {
                if self.see_through(self.s.runlock(&format!("acquire {holder}")).dir(worktree)) {
                    self.see_through(
                        self.s
                            .runlock(&format!("{holder} -- {suite}"))
                            .dir(worktree),
                    );
                }
                self.s.run(&format!("release {holder}")).success();
                return;
            }
            _ => format!("exec runlock {options} -- {suite}"),
        };
        self.see_through(self.s.shell(&line).dir(worktree));
    }

    fn run_with_worker(&mut self) {
        let options = self.options("c") + " --grace 0";
        let words = format!(
            "{options} -- {}",
            self.s.stand_in(&self.name, "alone=c stray=plain work=5")
        );
        let binary = match self.releases {
            [.., latest] if self.random.u8(..3) == 0 => latest,
            _ => RUNLOCK,
        };
        self.see_through(Call::new(self.s, binary).args(shlex::split(&words).unwrap()));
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
    let runs = setting("TEST_CHAOS_RUNS", if is_thorough() { 3000 } else { 300 });
    let seed = setting("TEST_CHAOS_SEED", 1);
    let s = Sandbox::new();
    s.repository("app", None);
    s.write("app/.runlock.toml", RESOURCES);
    s.repository("shop", None);
    for worktree in ["shop-a", "shop-b", "old"] {
        s.worktree("shop", worktree);
    }
    for (worktree, schema) in SHOPS {
        s.database(worktree, schema, 2);
    }
    s.write(
        "old/.runlock.toml",
        "[resources.db]\nslots = 2\nenv = { SEAT = '{slot}' }",
    );
    let ports = own_ports(2);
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
            ports: &ports,
        };
        for _ in 0..runs.div_ceil(CALLERS) {
            let lock = caller.random.choice(["a", "b"]).unwrap();
            match caller.random.u8(..25) {
                0 => caller.run_with_worker(),
                1 | 2 => caller.lease(lock),
                3..9 => caller.run_on_project(),
                9..14 => caller.run_on_ready_slot(),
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
    s.suite("last", "--name c", "alone=c").assert().success();
    assert!(s.order().len() as u64 > runs / 2);
    tell(&format!(
        "seed {seed}: {runs} calls, {disturbances} disturbed, {} suites started",
        s.order().len()
    ));
}
