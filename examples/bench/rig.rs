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
    linked_statically: Option<PathBuf>,
    shrink: usize,
}

/// The words that go before a command.
#[derive(Clone)]
pub struct Locker {
    pub name: String,
    pub words: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    repository: PathBuf,
}

/// Copies a binary as `cargo install` does. The linker leaves its output cached in a form that is slower to map.
pub fn install(binary: &Path, folder: &Path, name: &str) -> PathBuf {
    std::fs::copy(binary, folder.join(name)).unwrap();
    folder.join(name)
}

impl Rig {
    pub fn new(runlock: &Path, linked_statically: Option<&Path>, shrink: usize) -> Self {
        setrlimit(Resource::RLIMIT_NOFILE, 1024, 1024).unwrap();
        let home = tempfile::tempdir().unwrap();
        let script = "git init -q app && git -C app remote add origin git@example.com:team/app.git";
        duct::cmd!("sh", "-c", script).dir(home.path()).run().unwrap();
        let linked_statically =
            linked_statically.map(|binary| install(binary, home.path(), "runlock-static"));
        let rig = Self { runlock: install(runlock, home.path(), "runlock"), linked_statically, home, shrink };
        // A full history.
        (0..rig.count(1200)).for_each(|_| _ = rig.runlock("flock", "locks", &[]).time(&["true"]));
        rig
    }

    pub fn count(&self, full: usize) -> usize {
        full.div_ceil(self.shrink)
    }

    pub fn folder(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn locker(&self, name: &str, words: &[&str]) -> Locker {
        let words = words.iter().map(ToString::to_string).collect();
        Locker { name: name.into(), words, variables: Vec::new(), repository: self.folder("app") }
    }

    pub fn runlock(&self, backend: &str, folder: &str, options: &[&str]) -> Locker {
        let words = [&[self.runlock.to_str().unwrap()], options, &["--"]].concat();
        let variables = vec![
            ("RUNLOCK_BACKEND", backend.into()),
            ("RUNLOCK_DIR", self.folder(folder).display().to_string()),
        ];
        Locker { variables, ..self.locker(&format!("runlock, {backend}"), &words) }
    }

    /// flock(1) first, as the yardstick. Then s6-setlock, and `ours` in each build.
    pub fn beside_peers(&self, ours: Vec<Locker>) -> Vec<Locker> {
        let file = self.folder("file");
        let peer =
            |name, program| Some(self.locker(name, &[which::which(program).ok()?.to_str()?, file.to_str()?]));
        let flock = peer("flock(1)", "flock").expect("flock(1) is installed");
        let as_static = |locker: &Locker| {
            let renamed = Locker { name: format!("{}, static", locker.name), ..locker.clone() };
            Some(renamed.with_binary(self.linked_statically.as_ref()?))
        };
        let statics: Vec<Locker> = ours.iter().filter_map(as_static).collect();
        [flock].into_iter().chain(peer("s6-setlock", "s6-setlock")).chain(ours).chain(statics).collect()
    }
}

impl Locker {
    pub fn with_binary(mut self, binary: &Path) -> Self {
        self.words[0] = binary.display().to_string();
        self
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).args(words).envs(self.variables.clone()).current_dir(&self.repository);
        // Cargo sets this, and it slows every dynamically linked program down.
        command.env_remove("LD_LIBRARY_PATH").stdin(Stdio::null()).stdout(Stdio::null());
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
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(holder.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        holder
    }
}

pub fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}

/// Each locker's median. They take turns, in an order that changes every round, so that noise hits all alike.
pub fn interleaved(
    lockers: &[Locker],
    rounds: usize,
    sample: impl Fn(&Locker) -> Duration,
) -> Vec<(String, Duration)> {
    let mut samples = vec![Vec::new(); lockers.len()];
    let mut order: Vec<usize> = (0..lockers.len()).collect();
    for _ in 0..rounds {
        fastrand::shuffle(&mut order);
        order.iter().for_each(|&index| samples[index].push(sample(&lockers[index])));
    }
    lockers.iter().zip(samples).map(|(locker, samples)| (locker.name.clone(), median(samples))).collect()
}

/// Prints each time, and its ratio to the first.
pub fn report(title: &str, target: f64, times: &[(String, Duration)]) {
    println!("\n{title} (target: at most {target:.1}x)");
    for (name, time) in times {
        println!(
            "  {name:<34}{:>9.3} ms{:>7.2}x",
            time.as_secs_f64() * 1000.0,
            time.div_duration_f64(times[0].1)
        );
    }
}
