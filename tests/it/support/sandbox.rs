//! A folder with locks of its own. When it is dropped, every stand-in in it ends, and an overlap fails the test.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use assert_cmd::assert::Assert;
use serde_json::Value;
use tempfile::TempDir;

use super::{BUSY, Call, Pid, RUNLOCK, Running, json, stand_in, wait_until};

pub struct Sandbox {
    pub backend: &'static str,
    path: PathBuf,
    gates: Mutex<HashMap<String, File>>,
    _home: TempDir,
}

impl Sandbox {
    pub fn on(backend: &'static str) -> Self {
        let home = tempfile::tempdir_in("/tmp").unwrap();
        let sandbox = Self {
            backend,
            path: home.path().canonicalize().unwrap(),
            gates: Mutex::default(),
            _home: home,
        };
        sandbox.write("log", "");
        sandbox.gate("stray");
        sandbox
    }

    /// For what does not depend on the backend.
    pub fn new() -> Self {
        Self::on("auto")
    }

    pub fn both() -> impl Iterator<Item = Self> {
        ["flock", "mkdir"].into_iter().map(Self::on)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name).components().collect()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let (path, contents) = (self.path(name), contents.as_ref());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file = File::create(&path).unwrap();
        file.write_all(contents).unwrap();
        // A program cannot be executed while it is open for writing, and another test's child may have inherited this
        // descriptor. The lock lasts until every copy of the descriptor has been closed.
        if contents.starts_with(b"#!") || contents.starts_with(b"\x7fELF") {
            file.lock().unwrap();
            drop(file);
            File::open(&path).unwrap().lock_shared().unwrap();
        }
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn names_in(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<String> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// What is in the lock folder that a finished run should have removed.
    pub fn remains(&self) -> Vec<String> {
        ["locks/held", "locks/queue", "locks/locks"]
            .iter()
            .flat_map(|part| self.names_in(part))
            .collect()
    }

    /// A program with this sandbox's settings and none of the caller's, and `runlock` and `tools` on its `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        // Programs act on variables such as `CI` and `FORCE_COLOR`, and on what is in the home folder.
        command.env_clear().env("HOME", self.path("home"));
        let path = format!(
            "{}:{}:{}",
            Path::new(RUNLOCK).parent().unwrap().display(),
            self.path("tools").display(),
            std::env::var("PATH").unwrap()
        );
        command
            .env("PATH", path)
            .env("RUNLOCK_DIR", self.path("locks"))
            .env("RUNLOCK_BACKEND", self.backend);
        command
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .current_dir(&self.path)
            .stdin(Stdio::null());
        command
    }

    /// `runlock` and these words, split as a shell would.
    pub fn runlock(&self, words: &str) -> Call<'_> {
        Call::new(self, RUNLOCK).args(shlex::split(words).unwrap())
    }

    pub fn shell(&self, script: &str) -> Call<'_> {
        Call::new(self, "sh").args(["-c", script])
    }

    /// A line of shell that starts a stand-in.
    pub fn stand_in(&self, name: &str, steps: &str) -> String {
        if steps.contains("hold") {
            self.gate(name);
        }
        let program = std::env::current_exe().unwrap();
        shlex::try_join([
            program.to_str().unwrap(),
            stand_in::FLAG,
            self.path.to_str().unwrap(),
            name,
        ])
        .unwrap()
            + " "
            + steps
    }

    pub fn suite(&self, name: &str, options: &str, steps: &str) -> Call<'_> {
        self.runlock(&format!("{options} -- {}", self.stand_in(name, steps)))
    }

    /// A script that takes the lock with `runlock hold`, keeps the grant in `NAME.grant`, and goes on with `body`.
    /// A line on its descriptor 3 lets go.
    pub fn holding(&self, name: &str, options: &str, body: &str) -> Call<'_> {
        for end in ["in", "out"] {
            let fifo = self.path(format!("{name}.{end}"));
            let _ = fs::remove_file(&fifo);
            nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        }
        self.shell(&format!(
            "exec 3<>{name}.in 4<{name}.in 5<>{name}.out 6<{name}.out
             runlock hold {options} <&4 >&5 3>&- 4<&- 5>&- 6<&- & hold=$!
             exec 4<&- 5>&-; read -r grant <&6 || {{ wait $hold; exit; }}
             echo \"$grant\" >{name}.grant; id=${{grant#*'\"id\":\"'}}; export RUNLOCK_RUN=${{id%%'\"'*}}
             {body}"
        ))
    }

    /// Returns once the suite runs. It runs until `let_go`.
    #[track_caller]
    pub fn holder(&self, name: &str, options: &str, steps: &str) -> Running {
        self.suite(name, options, &format!("hold {steps}"))
            .until_up(name)
    }

    /// Returns once runlock says that it waits.
    #[track_caller]
    pub fn waiter(&self, name: &str, options: &str, steps: &str) -> Running {
        self.suite(name, options, steps).until_waiting()
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Assert {
        self.runlock(words).assert()
    }

    #[track_caller]
    pub fn is_free(&self, options: &str) -> bool {
        self.is_free_in(".", options)
    }

    #[track_caller]
    pub fn is_free_in(&self, folder: &str, options: &str) -> bool {
        let probe = self
            .runlock(&format!("-n {options} -- true"))
            .dir(folder)
            .assert();
        probe
            .code(predicates::iter::in_iter([0, BUSY]))
            .get_output()
            .status
            .success()
    }

    #[track_caller]
    pub fn answer(&self, words: &str) -> Value {
        json(&self.run(words).success().get_output().stdout)
    }

    /// The first lock in `status`, or null.
    pub fn status(&self) -> Value {
        self.answer("status --json")["locks"][0].clone()
    }

    pub fn holder_id(&self) -> String {
        self.status()["holders"][0]["id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// The rows of the history.
    pub fn history(&self) -> Vec<Value> {
        serde_json::from_value(self.answer("history --json")["runs"].take()).unwrap()
    }

    /// The file `report`.
    pub fn report(&self) -> Value {
        json(self.read("report").as_bytes())
    }

    fn gate(&self, name: &str) {
        self.gates
            .lock()
            .unwrap()
            .entry(name.to_owned())
            .or_insert_with(|| {
                let path = self.path(format!("{name}.gate"));
                nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
                File::options().read(true).write(true).open(path).unwrap()
            });
    }

    pub fn let_go(&self, name: &str) {
        self.gate(name);
        (&self.gates.lock().unwrap()[name])
            .write_all(b"\n")
            .unwrap();
    }

    pub fn has_started(&self, name: &str) -> bool {
        self.path(format!("{name}.facts")).exists()
    }

    #[track_caller]
    pub fn await_start(&self, name: &str) {
        wait_until(&format!("{name} starts"), || self.has_started(name));
    }

    #[track_caller]
    pub fn await_log(&self, line: &str) {
        wait_until(line, || self.log().iter().any(|logged| logged == line));
    }

    fn fact(&self, name: &str, index: usize) -> String {
        self.read(format!("{name}.facts"))
            .split('\n')
            .nth(index)
            .unwrap()
            .to_owned()
    }

    pub fn pid(&self, name: &str) -> Pid {
        Pid::from_raw(self.fact(name, 0).parse().unwrap())
    }

    pub fn slot(&self, name: &str) -> String {
        self.fact(name, 1)
    }

    pub fn run_id(&self, name: &str) -> String {
        self.fact(name, 2)
    }

    pub fn tmp(&self, name: &str) -> PathBuf {
        self.fact(name, 3).into()
    }

    pub fn log(&self) -> Vec<String> {
        self.read("log").lines().map(String::from).collect()
    }

    /// The stand-ins in the order of their starts.
    pub fn order(&self) -> Vec<String> {
        self.log()
            .iter()
            .filter_map(|line| line.strip_prefix("start "))
            .map(String::from)
            .collect()
    }

    /// The pytest plugin, in `site`, as `pip install --target` leaves it.
    pub fn install_plugin(&self) {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("python/runlock");
        fs::create_dir_all(self.path("site/bin")).unwrap();
        symlink(RUNLOCK, self.path("site/bin/runlock")).unwrap();
        duct::cmd!("cp", "-R", source, self.path("site/runlock"))
            .run()
            .unwrap();
    }

    /// As much of a repository as runlock looks at.
    pub fn repository(&self, name: &str, origin: Option<&str>) {
        let remote = origin
            .map(|url| format!("[remote \"origin\"]\n\turl = {url}\n"))
            .unwrap_or_default();
        fs::create_dir_all(self.path(format!("{name}/.git/objects"))).unwrap();
        fs::create_dir_all(self.path(format!("{name}/.git/refs"))).unwrap();
        self.write(&format!("{name}/.git/HEAD"), "ref: refs/heads/main\n");
        self.write(
            &format!("{name}/.git/config"),
            format!("[core]\n\tbare = false\n{remote}"),
        );
    }

    /// Gives `folder` a resource whose commands are stand-ins, named after their keys. Its input is the file `schema`.
    pub fn database(&self, folder: &str, schema: &str, slots: u16) {
        let script = |name, steps| self.stand_in(name, &format!("alone=db% {steps}"));
        let settings = format!(
            "use = ['db']\n[resources.db]\nslots = {slots}\nenv = {{ SEAT = '{{slot}}' }}\ninputs = ['schema']\n\
             setup = {:?}\nbefore = {:?}\nafter = {:?}\n",
            script("setup", "make=$(cat schema) work=3"),
            script("before", ""),
            script("after", "")
        );
        self.write(&format!("{folder}/.runlock.toml"), settings);
        self.write(&format!("{folder}/schema"), schema);
    }

    pub fn worktree(&self, repository: &str, name: &str) {
        let git_dir = format!("{repository}/.git/worktrees/{}", name.replace('/', "-"));
        self.write(&format!("{git_dir}/HEAD"), "ref: refs/heads/other\n");
        self.write(&format!("{git_dir}/commondir"), "../..\n");
        self.write(
            &format!("{name}/.git"),
            format!("gitdir: {}\n", self.path(git_dir).display()),
        );
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let log = self.log();
        if std::thread::panicking() {
            eprintln!(
                "on {}, the log ends: {:?}",
                self.backend,
                &log[log.len().saturating_sub(30)..]
            );
        } else {
            let overlaps: Vec<&String> = log
                .iter()
                .filter(|line| line.starts_with("OVERLAP"))
                .collect();
            assert!(overlaps.is_empty(), "on {}: {overlaps:?}", self.backend);
        }
    }
}
