//! Backends, slots, shared runs, nesting, leases, priorities, capacity, holds, resources, set-ups, ports and the released
//! binaries, all mixed, under random KILL, STOP and TERM. Suites also leave rows in their databases and change their
//! inputs. The stand-ins judge the result with their own kernel locks, sockets and files.
//! `TEST_CHAOS_RUNS` and `TEST_CHAOS_SEED` choose another run.

use std::fs::File;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::kill;

use crate::support::*;

const CALLERS: u64 = 6;
/// The ends of the names of each project's lasting worktrees, with their schemas.
const WORKTREES: [(&str, &str); 3] = [("", "one"), ("-a", "one"), ("-b", "two")];
const RESOURCES: &str = "[resources.db]\nslots = 2\nenv = { SEAT = '-app{slot}' }\n\
                         [resources.web]\nslots = 4\nports = ['PORT']\n[resources.one]\n";

/// A project whose resource is a database with a `setup`.
#[derive(Clone, Copy, PartialEq)]
enum Project {
    /// It has the default `reuse`, and nothing removes a suite's rows. The latest release runs here too.
    Shop,
    /// It has `reuse = "project"`, which the releases reject, and a `before` that removes the rows.
    Blog,
}

impl Project {
    fn name(self) -> &'static str {
        match self {
            Self::Shop => "shop",
            Self::Blog => "blog",
        }
    }

    /// Creates a worktree, and returns its folder. The one with no `suffix` is the repository.
    fn check_out(self, s: &Sandbox, suffix: &str, schema: &str) -> String {
        let project = self.name();
        let worktree = format!("{project}{suffix}");
        match suffix {
            "" => s.repository(project, None),
            _ => s.worktree(project, &worktree),
        }
        let (reuse, before) = match self {
            Self::Shop => ("", ""),
            Self::Blog => ("reuse = 'project'", "restore"),
        };
        let script = |name, steps| s.stand_in(name, &format!("alone=db% {steps}"));
        let settings = format!(
            "use = ['db']\n[resources.db]\n{reuse}\nslots = 2\nenv = {{ SEAT = '-{project}{{slot}}' }}\n\
             inputs = ['schema']\nsetup = {:?}\nbefore = {:?}\nafter = {:?}\n",
            script("setup", "make=$(cat schema) work=3"),
            script("before", before),
            script("after", "")
        );
        s.write(&format!("{worktree}/.runlock.toml"), settings);
        s.write(&format!("{worktree}/schema"), schema);
        worktree
    }
}

struct Caller<'a> {
    s: &'a Sandbox,
    name: String,
    random: Rng,
    disturbances: u64,
    new_worktrees: u64,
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
            let needs = [
                ("", ""),
                (" --memory 1G --cpus 0", " beside=capacity among=2"),
                (" --memory 2G --cpus 0", " alone=capacity"),
            ];
            let (need, witness) = self.random.choice(needs).unwrap();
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
        let (selection, witness) = self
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
        let mut words = format!("-q --grace 0.2 --backend {backend} {selection} -- {command}");
        if selection.is_empty() && self.random.bool() {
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

    fn run_on_database(&mut self) {
        let project = self.random.choice([Project::Shop, Project::Blog]).unwrap();
        let (suffix, schema) = self.random.choice(WORKTREES).unwrap();
        let worktree = format!("{}{suffix}", project.name());
        match (self.random.u8(..8), self.releases.last()) {
            (0, _) => self.change_inputs_in_a_run(project),
            (1 | 2, Some(released)) if project == Project::Shop => {
                // The release passes slots between worktrees, so its suite may see any rows, but no other schema.
                let steps = format!("alone=db% expect={schema} damage={worktree} work=2");
                let words = format!("-q --grace 0.2 -- {}", self.s.stand_in(&self.name, &steps));
                let call = Call::new(self.s, released).args(shlex::split(&words).unwrap());
                self.see_through(call.dir(worktree));
            }
            _ => {
                self.run_suite(&worktree, &format!("expect={schema}"));
            }
        }
    }

    /// A suite generates a migration and applies it, and then the migration is thrown away. This happens in a new
    /// worktree, because the schema would be open to doubt for any other call that ran there at the same time.
    fn change_inputs_in_a_run(&mut self, project: Project) {
        self.new_worktrees += 1;
        let suffix = format!("-{}-{}", self.name, self.new_worktrees);
        let worktree = project.check_out(self.s, &suffix, "one");
        // After a disturbed call, its suite may still be about to write the file.
        if self.run_suite(&worktree, "expect=one migrate=draft") {
            self.s.write(&format!("{worktree}/schema"), "one");
            self.run_suite(&worktree, "expect=one");
        }
    }

    /// Runs a suite that leaves rows behind, and must see no other worktree's. Returns whether it was left in peace.
    fn run_suite(&mut self, worktree: &str, steps: &str) -> bool {
        let backend = self.random.choice(["flock", "mkdir"]).unwrap();
        let options = format!("-q --grace 0.2 --backend {backend}");
        let steps = format!("alone=db% {steps} only={worktree} damage={worktree} work=2");
        let suite = self.s.stand_in(&self.name, &steps);
        let line = match self.random.u8(..9) {
            0 => format!("exec runlock {options} --fresh -- {suite}"),
            1 => format!("exec runlock {options} -- runlock {options} -- {suite}"),
            2 => format!(
                "eval \"$(runlock hold --for $$ --shell {options})\"; [ -n \"$SEAT\" ] && {suite}"
            ),
            3 => {
                let holder = format!("-q --backend {backend} --holder {}", self.name);
                let was_left_in_peace =
                    [format!("acquire {holder}"), format!("{holder} -- {suite}")]
                        .iter()
                        .all(|words| self.see_through(self.s.runlock(words).dir(worktree)));
                self.s.run(&format!("release {holder}")).success();
                return was_left_in_peace;
            }
            _ => format!("exec runlock {options} -- {suite}"),
        };
        self.see_through(self.s.shell(&line).dir(worktree))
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
#[ignore = "slow: makes hundreds of random calls"]
fn nothing_overlaps_and_everything_recovers() {
    let runs = setting("TEST_CHAOS_RUNS", if is_thorough() { 3000 } else { 300 });
    let seed = setting("TEST_CHAOS_SEED", 1);
    let s = Sandbox::new();
    s.repository("app", None);
    s.write("app/.runlock.toml", RESOURCES);
    for project in [Project::Shop, Project::Blog] {
        for (suffix, schema) in WORKTREES {
            project.check_out(&s, suffix, schema);
        }
    }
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
            new_worktrees: 0,
            releases: &releases,
            ports: &ports,
        };
        for _ in 0..runs.div_ceil(CALLERS) {
            let lock = caller.random.choice(["a", "b"]).unwrap();
            match caller.random.u8(..29) {
                0 => caller.run_with_worker(),
                1 | 2 => caller.lease(lock),
                3..9 => caller.run_on_project(),
                9..18 => caller.run_on_database(),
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
