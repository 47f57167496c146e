//! A mixed load: four projects with full suites and quick tests, and less memory than all four suites need.

use std::path::PathBuf;
use std::process::Stdio;
use std::thread::{scope, sleep};
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;

use crate::rig::{Locker, Rig, kib_in};

const BUDGET_MIB: u64 = 300;
/// Each project's full suite, in MiB and milliseconds.
const FULL: [(u64, usize); 4] = [(60, 1500), (80, 2000), (100, 2500), (120, 3000)];
const QUICK: [(u64, usize); 2] = [(5, 40), (10, 80)];
/// The calls of a trace come at random moments within this many milliseconds.
const WINDOW: usize = 10_000;

#[derive(Clone, Copy)]
struct Job {
    project: usize,
    work: (u64, usize),
    arrival_ms: usize,
}

struct Done {
    job: Job,
    called: f64,
    started: f64,
    ended: f64,
    returned: f64,
    kib: f64,
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// What the benchmark does as a suite: it holds memory for a time, and prints when it did.
pub fn work(mib: u64, milliseconds: u64) {
    let started = now();
    let memory = std::hint::black_box(vec![1u8; (mib << 20) as usize]);
    println!(
        "{started} {}",
        kib_in(std::process::id(), "status", &["VmHWM"])
    );
    sleep(Duration::from_millis(milliseconds));
    drop(memory);
    println!("{}", now());
}

/// Two full suites and six quick tests of each project.
fn trace(seed: u64) -> Vec<Job> {
    let mut random = Rng::with_seed(seed);
    let works = |project: usize| {
        [FULL[project]; 2]
            .into_iter()
            .chain(QUICK.repeat(3))
            .map(move |work| (project, work))
    };
    (0..4)
        .flat_map(works)
        .map(|(project, work)| Job {
            project,
            work,
            arrival_ms: random.usize(..WINDOW),
        })
        .collect()
}

fn play(rig: &Rig, lockers: &[Locker; 4], jobs: &[Job]) -> Vec<Done> {
    let run = |job: Job| {
        sleep(Duration::from_millis(rig.count(job.arrival_ms) as u64));
        let me = std::env::current_exe().unwrap();
        let words = [
            me.to_str().unwrap(),
            "--work",
            &job.work.0.to_string(),
            &rig.count(job.work.1).to_string(),
        ];
        let called = now();
        let output = lockers[job.project]
            .command(&words)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .output()
            .unwrap();
        let told: Vec<f64> = str::from_utf8(&output.stdout)
            .unwrap()
            .split_whitespace()
            .map(|word| word.parse().unwrap())
            .collect();
        Done {
            job,
            called,
            started: told[0],
            kib: told[1],
            ended: told[2],
            returned: now(),
        }
    };
    scope(|threads| {
        let running: Vec<_> = jobs
            .iter()
            .map(|&job| threads.spawn(move || run(job)))
            .collect();
        running
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let values: Vec<f64> = values.collect();
    values.iter().sum::<f64>() / values.len() as f64
}

struct Score {
    mean_s: f64,
    quick_mean_s: f64,
    longest_wait_s: f64,
    peak_mib: f64,
    overlaps: usize,
}

impl Score {
    fn of(runs: &[Done]) -> Self {
        let at = |moment: f64| {
            runs.iter()
                .filter(move |run| (run.started..run.ended).contains(&moment))
        };
        let time = |run: &Done| run.returned - run.called;
        Self {
            mean_s: mean(runs.iter().map(time)),
            quick_mean_s: mean(
                runs.iter()
                    .filter(|run| QUICK.contains(&run.job.work))
                    .map(time),
            ),
            longest_wait_s: runs
                .iter()
                .map(|run| run.started - run.called)
                .fold(0.0, f64::max),
            peak_mib: runs
                .iter()
                .map(|run| at(run.started).map(|other| other.kib / 1024.0).sum())
                .fold(0.0, f64::max),
            overlaps: runs
                .iter()
                .filter(|run| {
                    at(run.started)
                        .filter(|other| other.job.project == run.job.project)
                        .count()
                        > 1
                })
                .count(),
        }
    }

    fn over(traces: &[Self]) -> Self {
        Self {
            mean_s: mean(traces.iter().map(|score| score.mean_s)),
            quick_mean_s: mean(traces.iter().map(|score| score.quick_mean_s)),
            longest_wait_s: traces
                .iter()
                .map(|score| score.longest_wait_s)
                .fold(0.0, f64::max),
            peak_mib: traces
                .iter()
                .map(|score| score.peak_mib)
                .fold(0.0, f64::max),
            overlaps: traces.iter().map(|score| score.overlaps).sum(),
        }
    }
}

/// For each contender, its locker in each project. Ours comes last.
fn contenders(rig: &Rig) -> Vec<[Locker; 4]> {
    let projects: [PathBuf; 4] =
        [0, 1, 2, 3].map(|number| rig.repository(&format!("project-{number}")));
    let everywhere = |locker: Locker| {
        projects
            .clone()
            .map(|project| locker.clone().inside(project))
    };
    let own_file = rig.locker("flock(1) per project", &["flock", "suite.lock"]);
    let two_slots = rig.heavy().map(|heavy| {
        heavy
            .with("HEAVY_SLOTS", "2")
            .with("HEAVY_POOL", "two")
            .named("heavy, 2 slots")
    });
    let fgate = rig
        .peer("fgate", &[])
        .map(|score| score.with("FGATE_DIR", rig.folder("fgate").to_str().unwrap()));
    let fit = rig
        .runlock("flock", "fit", &["--fit", "--priority", "auto"])
        .named("runlock --fit --priority auto");
    [rig.flock().named("flock(1), one file"), own_file]
        .into_iter()
        .chain([rig.heavy(), two_slots, fgate].into_iter().flatten())
        .chain([
            rig.runlock("flock", "plain", &[]).named("runlock"),
            fit.with("RUNLOCK_MACHINE_MEMORY", &format!("{BUDGET_MIB}M")),
        ])
        .map(everywhere)
        .collect()
}

pub fn mixed(rig: &Rig) {
    let contenders = contenders(rig);
    // Each has seen every command before, as on a machine that is in use.
    let warm_up: Vec<Job> = trace(0)
        .into_iter()
        .map(|job| Job {
            arrival_ms: 0,
            ..job
        })
        .collect();
    play(rig, contenders.last().unwrap(), &warm_up);
    // The suites mostly sleep, so the contenders play each trace side by side.
    let score_each = |lockers| {
        (1..=rig.count(10) as u64)
            .map(|seed| Score::of(&play(rig, lockers, &trace(seed))))
            .collect()
    };
    let scores: Vec<Vec<Score>> = scope(|threads| {
        let running: Vec<_> = contenders
            .iter()
            .map(|lockers| threads.spawn(move || score_each(lockers)))
            .collect();
        running
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });

    println!(
        "\nmixed load, {BUDGET_MIB} MiB{:>19}{:>9}{:>14}{:>10}{:>10}",
        "mean", "quick", "longest wait", "peak", "overlaps"
    );
    for (lockers, traces) in contenders.iter().zip(&scores) {
        let Score {
            mean_s,
            quick_mean_s,
            longest_wait_s,
            peak_mib,
            overlaps,
        } = Score::over(traces);
        println!(
            "  {:<30}{mean_s:>5.2}s{quick_mean_s:>8.2}s{longest_wait_s:>13.1}s{peak_mib:>6.0} MiB{overlaps:>10}",
            lockers[0].name
        );
    }
    let is_sound = |traces: &&Vec<Score>| {
        traces
            .iter()
            .all(|score| score.overlaps == 0 && score.peak_mib <= BUDGET_MIB as f64)
    };
    let peers = &scores[..scores.len() - 2];
    let ours = scores.last().unwrap();
    assert!(is_sound(&ours), "runlock has overlapped or overdrawn");
    for (what, target, of) in [
        ("all", 0.35, (|score| score.mean_s) as fn(&Score) -> f64),
        ("quick", 0.15, |score| score.quick_mean_s),
    ] {
        let best = peers
            .iter()
            .filter(is_sound)
            .min_by(|a, b| of(&Score::over(a)).total_cmp(&of(&Score::over(b))))
            .unwrap();
        let worst = ours
            .iter()
            .zip(best)
            .map(|(ours, theirs)| of(ours) / of(theirs))
            .fold(0.0, f64::max);
        let ratio = of(&Score::over(ours)) / of(&Score::over(best));
        println!(
            "  {what} runs, against the best sound peer: {ratio:.2}x (target: {target}x); worst trace {worst:.2}x"
        );
    }
}
