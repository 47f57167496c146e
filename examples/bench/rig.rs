//! A git repository to run in, the lockers to compare, and timing.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, setrlimit};
use tempfile::TempDir;

pub const BACKENDS: [&str; 2] = ["flock", "mkdir"];

pub struct Rig {
    home: TempDir,
    runlock: PathBuf,
    other_builds: Vec<PathBuf>,
    shrink: usize,
    has_peers: bool,
}

/// The words that go before a command.
#[derive(Clone)]
pub struct Locker {
    pub name: String,
    pub words: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    pub repository: PathBuf,
}

/// Copies a binary as an installer does, and has it read back from disk, as it is after a reboot.
fn install(binary: &Path, folder: &Path) -> PathBuf {
    let copy = folder.join(binary.file_name().unwrap());
    std::fs::create_dir(folder)
        .and_then(|()| std::fs::copy(binary, &copy))
        .unwrap();
    duct::cmd!("sync", &copy).run().unwrap();
    duct::cmd!(
        "dd",
        format!("if={}", copy.display()),
        "iflag=nocache",
        "count=0",
        "status=none"
    )
    .run()
    .unwrap();
    copy
}

impl Rig {
    pub fn new(runlock: &Path, other_builds: &[PathBuf], shrink: usize, has_peers: bool) -> Self {
        setrlimit(Resource::RLIMIT_NOFILE, 4096, 4096).unwrap();
        let home = tempfile::tempdir().unwrap();
        let install_other = |(number, build): (usize, &PathBuf)| {
            install(build, &home.path().join(format!("bin{number}")))
        };
        let other_builds = other_builds.iter().enumerate().map(install_other).collect();
        let rig = Self {
            runlock: install(runlock, &home.path().join("bin")),
            other_builds,
            home,
            shrink,
            has_peers,
        };
        rig.repository("app");
        // A full history.
        for _ in 0..rig.count(2000) {
            rig.runlock("flock", "locks", &[]).time(&["true"]);
        }
        rig
    }

    /// Makes a git repository with an origin of its own.
    pub fn repository(&self, name: &str) -> PathBuf {
        let script = format!(
            "git init -q {name} && git -C {name} remote add origin git@example.com:team/{name}.git"
        );
        duct::cmd!("sh", "-c", script)
            .dir(self.home.path())
            .run()
            .unwrap();
        self.folder(name)
    }

    /// The same, with a `.runlock.toml`.
    pub fn project(&self, name: &str, settings: &str) -> PathBuf {
        let repository = self.repository(name);
        std::fs::write(repository.join(".runlock.toml"), settings).unwrap();
        repository
    }

    pub fn binary(&self) -> &Path {
        &self.runlock
    }

    pub fn count(&self, full: usize) -> usize {
        full.div_ceil(self.shrink)
    }

    pub fn seconds(&self, full: usize) -> Duration {
        Duration::from_millis(self.count(full * 1000) as u64)
    }

    pub fn folder(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn locker(&self, name: &str, words: &[&str]) -> Locker {
        let words = words.iter().map(ToString::to_string).collect();
        Locker {
            name: name.into(),
            words,
            variables: Vec::new(),
            repository: self.folder("app"),
        }
    }

    pub fn subcommand(&self, folder: &str, words: &[&str]) -> Locker {
        let locker = self.locker(
            "runlock",
            &[&[self.runlock.to_str().unwrap()], words].concat(),
        );
        locker.with("RUNLOCK_DIR", self.folder(folder).to_str().unwrap())
    }

    pub fn runlock(&self, backend: &str, folder: &str, options: &[&str]) -> Locker {
        let locker = self.subcommand(folder, &[options, &["--"]].concat());
        locker
            .with("RUNLOCK_BACKEND", backend)
            .named(format!("runlock, {backend}"))
    }

    pub fn on_each_backend(&self) -> Vec<Locker> {
        BACKENDS
            .map(|backend| self.runlock(backend, "locks", &["-w", "60"]))
            .into()
    }

    /// Another tool, if it is installed.
    pub fn peer(&self, program: &str, words: &[&str]) -> Option<Locker> {
        if !self.has_peers && program != "flock" {
            return None;
        }
        let found = which::which(program)
            .inspect_err(|_| println!("({program} is not installed)"))
            .ok()?;
        Some(self.locker(program, &[&[found.to_str()?], words].concat()))
    }

    pub fn flock(&self) -> Locker {
        self.peer("flock", &[self.folder("file").to_str().unwrap()])
            .unwrap()
            .named("flock(1)")
    }

    pub fn heavy(&self) -> Option<Locker> {
        let heavy = self.peer("heavy", &["--no-skip-ci", "--"])?;
        Some(
            heavy
                .with("HEAVY_DIR", self.folder("heavy").to_str()?)
                .with("HEAVY_SLOTS", "1"),
        )
    }

    /// flock(1) first, as the yardstick. Then the other peers, and `ours` in each build.
    pub fn beside_peers(&self, ours: Vec<Locker>) -> Vec<Locker> {
        let s6 = self.peer("s6-setlock", &[self.folder("file").to_str().unwrap()]);
        let others = ours.iter().flat_map(|locker| self.in_other_builds(locker));
        [self.flock()]
            .into_iter()
            .chain(s6)
            .chain(self.heavy())
            .chain(ours.clone())
            .chain(others)
            .collect()
    }

    /// The same call in each build of `--beside`, named after that build's version.
    pub fn in_other_builds(&self, ours: &Locker) -> Vec<Locker> {
        let in_build = |build: &PathBuf| {
            let version = duct::cmd!(build, "--version").read().unwrap();
            let mut other = ours
                .clone()
                .named(ours.name.replacen("runlock", &version, 1));
            other.words[0] = build.display().to_string();
            other
        };
        self.other_builds.iter().map(in_build).collect()
    }
}

impl Locker {
    pub fn named(self, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    pub fn inside(self, repository: PathBuf) -> Self {
        Self { repository, ..self }
    }

    pub fn with(mut self, variable: &'static str, value: &str) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.words[0]);
        command
            .args(&self.words[1..])
            .args(words)
            .envs(self.variables.clone())
            .current_dir(&self.repository);
        // Cargo sets this, and it slows every dynamically linked program down.
        command
            .env_remove("LD_LIBRARY_PATH")
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        command
    }

    pub fn time(&self, words: &[&str]) -> Duration {
        let mut command = self.command(words);
        let began = Instant::now();
        assert!(command.status().unwrap().success(), "{command:?}");
        began.elapsed()
    }

    /// Takes the lock. When its stdin is closed, it becomes `then`.
    pub fn hold(&self, then: &str) -> Child {
        let mut command = self.command(&["sh", "-c", &format!("echo; read _; exec {then}")]);
        let mut holder = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(holder.stdout.as_mut().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        holder
    }

    /// Returns once runlock says that it waits.
    pub fn wait(&self, words: &[&str]) -> Child {
        start_waiters([self.clone()], words).remove(0)
    }
}

/// Returns once each call says that it waits. They all start first, because each says so only after 0.2 s.
pub fn start_waiters(lockers: impl IntoIterator<Item = Locker>, words: &[&str]) -> Vec<Child> {
    let start = |locker: Locker| {
        let mut command = locker.command(words);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    };
    let mut waiters = Vec::from_iter(lockers.into_iter().map(start));
    for waiter in &mut waiters {
        BufReader::new(waiter.stderr.as_mut().unwrap())
            .read_line(&mut String::new())
            .unwrap();
    }
    waiters
}

/// The sum of these fields of a process's file in `/proc`.
pub fn kib_in(pid: u32, file: &str, fields: &[&str]) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let lines = text
        .lines()
        .filter(|line| fields.iter().any(|field| line.starts_with(field)));
    lines
        .map(|line| {
            line.split_whitespace()
                .nth(1)
                .unwrap()
                .parse::<u64>()
                .unwrap()
        })
        .sum()
}

pub fn run_true(locker: &Locker) -> Duration {
    locker.time(&["true"])
}

pub fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}

/// How long a comparison goes on: for a number of rounds, or until a time has passed.
pub trait Rounds {
    fn are_over(&self, done: usize, elapsed: Duration) -> bool;
}

impl Rounds for usize {
    fn are_over(&self, done: usize, _: Duration) -> bool {
        done >= *self
    }
}

/// This suits measures that wait for the disk between samples, because that wait differs widely among machines.
impl Rounds for Duration {
    fn are_over(&self, done: usize, elapsed: Duration) -> bool {
        let is_over = done > 0 && elapsed >= *self;
        if is_over {
            println!("\n(rounds: {done})");
        }
        is_over
    }
}

/// Each locker's times. They take turns, in an order that changes every round, so that noise hits all alike.
fn take_turns(
    lockers: &[Locker],
    rounds: impl Rounds,
    sample: impl Fn(&Locker) -> Duration,
) -> Vec<Vec<Duration>> {
    let mut samples = vec![Vec::new(); lockers.len()];
    let mut order: Vec<usize> = (0..lockers.len()).collect();
    let began = Instant::now();
    while !rounds.are_over(samples[0].len(), began.elapsed()) {
        fastrand::shuffle(&mut order);
        for &index in &order {
            samples[index].push(sample(&lockers[index]));
        }
    }
    samples
}

/// Each locker's median.
pub fn interleaved(
    lockers: &[Locker],
    rounds: impl Rounds,
    sample: impl Fn(&Locker) -> Duration,
) -> Vec<(String, Duration)> {
    lockers
        .iter()
        .zip(take_turns(lockers, rounds, sample))
        .map(|(locker, samples)| (locker.name.clone(), median(samples)))
        .collect()
}

/// The first locker's median, times each locker's median ratio to it within a round. A machine's speed drifts by more
/// than runlock adds to a slow program, and this leaves the drift out.
pub fn paired(
    lockers: &[Locker],
    rounds: impl Rounds,
    sample: impl Fn(&Locker) -> Duration,
) -> Vec<(String, Duration)> {
    let samples = take_turns(lockers, rounds, sample);
    let usual = median(samples[0].clone());
    let steadied = |times: &[Duration]| {
        let scaled =
            |(time, first): (&Duration, &Duration)| usual.mul_f64(time.div_duration_f64(*first));
        median(times.iter().zip(&samples[0]).map(scaled).collect())
    };
    lockers
        .iter()
        .zip(&samples)
        .map(|(locker, times)| (locker.name.clone(), steadied(times)))
        .collect()
}

/// Prints the ratios under a heading that gives their target.
pub fn report(title: &str, target: f64, times: &[(String, Duration)]) {
    report_ratios(&format!("{title} (target: at most {target}x)"), times);
}

/// Prints each time, and its ratio to the first.
pub fn report_ratios(heading: &str, times: &[(String, Duration)]) {
    println!("\n{heading}");
    for (name, time) in times {
        println!(
            "  {name:<34}{:>9.3} ms{:>8.3}x",
            time.as_secs_f64() * 1000.0,
            time.div_duration_f64(times[0].1)
        );
    }
}

/// Prints each time, and how much more it is than the first.
pub fn report_excess(title: &str, target: &str, times: &[(String, Duration)]) {
    println!("\n{title} (target: at most {target} more)");
    let milliseconds = |time: &Duration| time.as_secs_f64() * 1000.0;
    for (name, time) in times {
        println!(
            "  {name:<34}{:>9.3} ms{:>+9.3} ms",
            milliseconds(time),
            milliseconds(time) - milliseconds(&times[0].1)
        );
    }
}
