//! Slots that are ready: what they save new worktrees, and what checking their inputs costs.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::rig::{Rig, interleaved, report, report_excess, run_true};

const CALLERS: usize = 4;
const TASKS: usize = 4;
const RUNS: u32 = 2;

pub fn commit_all(repository: &Path) {
    let commit =
        "git add -A && git -c user.name=bench -c user.email=bench@example.com commit -qm one";
    duct::cmd!("sh", "-c", commit)
        .dir(repository)
        .run()
        .unwrap();
}

pub fn add_worktree(repository: &Path, worktree: PathBuf) -> PathBuf {
    let add = duct::cmd!("git", "worktree", "add", "-q", "--detach", &worktree);
    add.dir(repository).run().unwrap();
    worktree
}

/// Several callers that each work through tasks, every task in a new worktree.
pub struct Load<'a> {
    repository: PathBuf,
    /// The input file that some of the tasks change.
    migrations: &'a str,
    /// How many tasks each caller has.
    tasks: usize,
}

impl<'a> Load<'a> {
    pub fn new(rig: &Rig, repository: PathBuf, migrations: &'a str) -> Self {
        commit_all(&repository);
        Self {
            repository,
            migrations,
            tasks: rig.count(TASKS),
        }
    }

    pub fn setup(rig: &Rig) -> String {
        format!("sleep {}", rig.count(1500) as f64 / 1000.0)
    }

    pub fn suite(rig: &Rig) -> String {
        format!("sleep {}", rig.count(500) as f64 / 1000.0)
    }

    /// Appends an SQL comment that no other worktree has.
    pub fn change(worktree: &Path, file: &str) {
        let mut file = fs::File::options()
            .append(true)
            .open(worktree.join(file))
            .unwrap();
        writeln!(file, "-- {}", worktree.display()).unwrap();
    }

    /// One task in four changes the migrations, each in its own way.
    fn new_worktree(&self, round: &str, caller: usize, task: usize) -> PathBuf {
        let path = format!("{}-{round}-{caller}-{task}", self.repository.display());
        let worktree = add_worktree(&self.repository, path.into());
        if task == caller {
            Self::change(&worktree, self.migrations);
        }
        worktree
    }

    /// `call` is given a worktree, and how many runs there have been in it.
    pub fn mean_result_time(
        &self,
        round: &str,
        call: impl Fn(&Path, u32) -> Duration + Sync,
    ) -> Duration {
        let tasks_of = |caller| {
            Vec::from_iter((0..self.tasks).map(|task| self.new_worktree(round, caller, task)))
        };
        let callers: Vec<Vec<PathBuf>> = (0..CALLERS).map(tasks_of).collect();
        let work = |worktrees: &[PathBuf]| -> Duration {
            let in_one =
                |worktree: &PathBuf| (0..RUNS).map(|run| call(worktree, run)).sum::<Duration>();
            worktrees.iter().map(in_one).sum()
        };
        let total: Duration = std::thread::scope(|scope| {
            let threads = Vec::from_iter(
                callers
                    .iter()
                    .map(|worktrees| scope.spawn(|| work(worktrees))),
            );
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .sum()
        });
        total / (CALLERS * self.tasks) as u32 / RUNS
    }
}

pub fn worktrees(rig: &Rig) {
    let (setup, suite) = (Load::setup(rig), Load::suite(rig));
    let settings = format!(
        "use = ['db']\n[resources.db]\nslots = 8\nreuse = 'project'\ninputs = ['migrations']\nsetup = '{setup}'\n"
    );
    let repository = rig.project("worktrees", &settings);
    fs::write(repository.join("migrations"), "main").unwrap();
    let load = Load::new(rig, repository, "migrations");
    let with_setup = format!("{setup}; {suite}");
    let own_database = |_: &Path, run| {
        let script = if run == 0 { &with_setup } else { &suite };
        rig.locker("sh", &["sh", "-c"]).time(&[script])
    };
    let on_slots = |worktree: &Path, _| {
        let runlock = rig
            .runlock("flock", "locks", &["-q"])
            .inside(worktree.into());
        runlock.time(&["sh", "-c", &suite])
    };
    let with_flock = |_: &Path, _| rig.flock().time(&["sh", "-c", &with_setup]);
    load.mean_result_time("earlier", on_slots);
    let times = [
        (
            "a database for each worktree",
            load.mean_result_time("own", own_database),
        ),
        (
            "runlock, eight slots",
            load.mean_result_time("slots", on_slots),
        ),
        (
            "one flock file, set up each time",
            load.mean_result_time("flock", with_flock),
        ),
    ];
    report(
        "new worktrees' mean time to result",
        0.65,
        &times.map(|(name, time)| (name.to_owned(), time)),
    );
}

pub fn inputs(rig: &Rig) {
    let with_files = |full_count: usize| {
        let count = rig.count(full_count);
        let inputs = if count == 0 {
            ""
        } else {
            "inputs = ['migrations']"
        };
        let settings = format!("use = ['db']\n[resources.db]\nsetup = 'true'\n{inputs}\n");
        let repository = rig.project(&format!("inputs-{full_count}"), &settings);
        fs::write(
            repository.join(".gitignore"),
            "__pycache__/\n*.pyc\n.venv\nnode_modules\n",
        )
        .unwrap();
        fs::create_dir(repository.join("migrations")).unwrap();
        for number in 0..count {
            fs::write(
                repository.join(format!("migrations/{number}.sql")),
                "-- a line\n".repeat(200),
            )
            .unwrap();
        }
        commit_all(&repository);
        rig.runlock("flock", "locks", &["-q"])
            .inside(repository)
            .named(format!("{count} files of 2 kB"))
    };
    let lockers = [0, 200, 2000].map(with_files);
    report_excess(
        "input files, checked before and after a run",
        "10 ms for 200, and 50 ms for 2,000",
        &interleaved(&lockers, rig.count(300), run_true),
    );
}
