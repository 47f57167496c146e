//! Resources and ports: what they cost, and what they save a team.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::rig::{Locker, Rig, interleaved, paired, report, report_excess, start_waiters};

const WORKTREES: u64 = 4;
const SETTINGS: &str = "use = []\n\
    [resources.db]\nslots = 4\nenv = { DB = 'db{slot}' }\ncommands = ['./unit', './e2e']\n\
    [resources.web]\nslots = 4\nports = ['PORT']\ncommands = ['./e2e']\n\
    [resources.staging]\nenv = { STAGING = 'staging' }\ncommands = ['./smoke']\n";
/// The command of each kind of suite, its resources, and its milliseconds.
const SUITES: [(&str, &[&str], u64); 3] = [
    ("./unit", &["db"], 600),
    ("./e2e", &["db", "web"], 1000),
    ("./smoke", &["staging"], 200),
];

/// Be a suite that really takes what its variables name. A file lock stands for a database.
pub fn take_resources(milliseconds: u64) {
    let variable = |name| std::env::var(name).ok();
    let _port =
        variable("PORT").map(|port| TcpListener::bind(format!("127.0.0.1:{port}")).unwrap());
    let _files = ["DB", "STAGING"].map(|name| {
        let file = std::fs::File::create(variable(name)?).unwrap();
        file.try_lock().expect("no other suite has it");
        Some(file)
    });
    sleep(Duration::from_millis(milliseconds));
}

/// Each worktree pauses, runs a random suite, and awaits its result. Gives the mean time from call to result.
fn mean_result_time(rig: &Rig, locker: impl Fn(&[&str]) -> Locker + Sync) -> Duration {
    let calls = rig.count(12) as u32;
    let work = |seed| -> Duration {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut total = Duration::ZERO;
        for _ in 0..calls {
            sleep(Duration::from_millis(rig.count(random.usize(1..400)) as u64));
            let (command, resources, milliseconds) = random.choice(SUITES).unwrap();
            let milliseconds = rig.count(milliseconds as usize).to_string();
            total += locker(resources).time(&[command, "--take", &milliseconds]);
        }
        total / calls
    };
    std::thread::scope(|scope| {
        let worktrees: Vec<_> = (0..WORKTREES)
            .map(|seed| scope.spawn(move || work(seed)))
            .collect();
        worktrees
            .into_iter()
            .map(|worktree| worktree.join().unwrap())
            .sum::<Duration>()
            / WORKTREES as u32
    })
}

pub fn team(rig: &Rig) {
    let repository = rig.project("team", SETTINGS);
    for (command, ..) in SUITES {
        // Links would all lead to one file, and so be one command.
        std::fs::copy(std::env::current_exe().unwrap(), repository.join(command)).unwrap();
    }
    let in_project = |locker: Locker| locker.inside(repository.clone());
    let runlock = |options: &[&str]| in_project(rig.runlock("flock", "locks", options));
    let with_flock_files = |resources: &[&str]| {
        let words: Vec<&str> = resources.iter().flat_map(|name| ["flock", name]).collect();
        in_project(rig.locker("flock", &words))
    };
    let times = [
        (
            "no waiting, and nothing taken",
            mean_result_time(rig, |_| in_project(rig.locker("env", &["env"]))),
        ),
        (
            "the plain prefix, with the file",
            mean_result_time(rig, |_| runlock(&["-q"])),
        ),
        (
            "the plain prefix, without it",
            mean_result_time(rig, |_| runlock(&["-q", "--no-config"])),
        ),
        (
            "a flock file for each resource",
            mean_result_time(rig, with_flock_files),
        ),
    ];
    report(
        "a team's mean time to result",
        1.15,
        &times.map(|(name, time)| (name.to_owned(), time)),
    );
}

fn end_all(mut children: Vec<Child>) {
    for child in &mut children {
        assert!(child.wait().unwrap().success());
    }
}

pub fn ports(rig: &Rig) {
    let repository = rig.project(
        "ports",
        "use = []\n[resources.web]\nslots = 4\nports = ['A', 'B']\n",
    );
    let call = |folder: &str, options: &[&str]| {
        rig.runlock("flock", folder, options)
            .inside(repository.clone())
    };
    let run_true = |locker: &Locker| locker.time(&["true"]);
    let lockers = [
        call("locks", &["-q"]).named("the whole project"),
        call("locks", &["--use", "web"]).named("--use, two ports"),
    ];
    report_excess(
        "a resource",
        "1 ms",
        &interleaved(&lockers, rig.count(500), run_true),
    );

    let mut holders = Vec::new();
    let lockers = [20, 200].map(|full_count| {
        let count = rig.count(full_count);
        let folder = format!("ports-{full_count}");
        let own_lock = |name: &str| call(&folder, &["--name", name, "--port", "PORT"]);
        holders.extend((0..count).map(|number| own_lock(&number.to_string()).hold("true")));
        own_lock("measured").named(format!("beside {count}"))
    });
    report(
        "a run beside holders of ports",
        10.0,
        &interleaved(&lockers, rig.count(200), run_true),
    );
    end_all(holders);
}

fn processor_time_of(work: impl FnOnce()) -> Duration {
    let so_far = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
        Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
    };
    let before = so_far();
    work();
    so_far() - before
}

pub fn waiters(rig: &Rig) {
    let repository = rig.project("waiters", "[resources.db]\nslots = 1\n");
    for (what, options) in [
        ("capacity", &["--name", "#", "--memory", "1G"][..]),
        ("a resource", &["--use", "db"]),
        ("a port", &["--name", "#", "--port", "PORT"]),
    ] {
        let locker = |number: usize| {
            let name = number.to_string();
            let options: Vec<&str> = options
                .iter()
                .map(|&word| if word == "#" { &name } else { word })
                .collect();
            let locker = rig
                .runlock("flock", "waiters", &options)
                .inside(repository.clone());
            locker
                .with("RUNLOCK_MACHINE_MEMORY", "1G")
                .with("RUNLOCK_PORTS", "29999-29999")
        };
        let times = [rig.count(20), rig.count(200)].map(|count| {
            let total = processor_time_of(|| {
                let mut calls = vec![locker(count).hold("true")];
                calls.extend(start_waiters((0..count).map(&locker), &["true"]));
                end_all(calls);
            });
            (format!("{count} waiters"), total / (count as u32 + 1))
        });
        report(
            &format!("processor time for each run, waiting for {what}"),
            2.0,
            &times,
        );
    }
}

pub fn burst(rig: &Rig) {
    let count = rig.count(250);
    let start = |folder: &str, number: usize| {
        let holder = format!("--holder=job{number}");
        rig.subcommand(folder, &["acquire", "-n", "--slots=1024", &holder])
            .command(&[])
            .spawn()
            .unwrap()
    };
    let one_by_one = processor_time_of(|| {
        for number in 0..count {
            end_all(vec![start("one-by-one", number)]);
        }
    });
    let at_once =
        processor_time_of(|| end_all((0..count).map(|number| start("at-once", number)).collect()));
    let times = [
        ("one by one".to_owned(), one_by_one),
        ("at once".to_owned(), at_once),
    ];
    report(
        &format!("processor time for {count} `acquire` calls"),
        2.0,
        &times,
    );
}

/// `modules` is a `node_modules` with the npm package, vitest and jest.
pub fn node(rig: &Rig, modules: &Path) {
    let repository = rig.repository("node");
    std::os::unix::fs::symlink(modules, repository.join("node_modules")).unwrap();
    let program = |name: &str, words: &[&str]| {
        let path = modules.join(".bin").join(name);
        let locker = rig.locker(name, &[&[path.to_str().unwrap()], words].concat());
        locker
            .inside(repository.clone())
            .with("RUNLOCK_DIR", rig.folder("locks").to_str().unwrap())
    };
    let lockers = [
        rig.runlock("flock", "locks", &[])
            .inside(repository.clone()),
        program("runlock", &["--"]),
    ];
    report_excess(
        "the command in node_modules/.bin",
        "2 ms",
        &interleaved(&lockers, rig.count(500), |locker| locker.time(&["true"])),
    );

    for (file, text) in [
        ("a.test.js", "test('a', () => {});"),
        ("package.json", "{}"),
        (
            "vitest-bare.mjs",
            "export default { test: { globals: true } };",
        ),
        (
            "vitest-locked.mjs",
            "import { runlock } from 'runlock/vitest'; export default { plugins: [runlock()], test: { globals: true } };",
        ),
        ("jest-bare.mjs", "export default {};"),
        (
            "jest-locked.mjs",
            "import { withRunlock } from 'runlock/jest'; export default withRunlock({});",
        ),
    ] {
        std::fs::write(repository.join(file), text).unwrap();
    }
    let silently = |locker: &Locker| {
        let began = Instant::now();
        assert!(
            locker
                .command(&[])
                .stderr(Stdio::null())
                .status()
                .unwrap()
                .success()
        );
        began.elapsed()
    };
    for runner in ["vitest", "jest"] {
        let lockers = ["bare", "locked"]
            .map(|way| program(runner, &["--config", &format!("{runner}-{way}.mjs")]).named(way));
        report_excess(
            &format!("a run of {runner}"),
            "30 ms",
            &paired(&lockers, rig.count(40), silently),
        );
    }
}
