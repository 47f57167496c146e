//! How often a run that fails is explained by the machine, rightly and wrongly.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::rig::Rig;

/// Be a program that keeps one core busy.
pub fn spin(milliseconds: u64) {
    let end = Instant::now() + Duration::from_millis(milliseconds);
    while Instant::now() < end {}
}

/// Runs each of `suites` in turn, and counts those that get the line.
fn explained(rig: &Rig, suites: &[String]) -> usize {
    let is_explained = |suite: &&String| {
        let mut run =
            rig.runlock("flock", "locks", &[])
                .command(&["sh", "-c", &format!("{suite}; exit 1")]);
        let said = run.stderr(Stdio::piped()).output().unwrap().stderr;
        String::from_utf8_lossy(&said).contains("cores that other programs had")
    };
    suites
        .iter()
        .cycle()
        .take(rig.count(100))
        .filter(is_explained)
        .count()
}

pub fn excuses(rig: &Rig) {
    let bench = std::env::current_exe().unwrap();
    let cores = std::thread::available_parallelism().unwrap().get();
    let workers = |count: usize| {
        format!(
            "{}wait",
            format!("{} --spin 2200 & ", bench.display()).repeat(count)
        )
    };
    let quiet = [
        "sleep 2.2".to_owned(),
        workers(1),
        workers(4 * cores),
        format!("seq 1000000 | timeout 2.2 xargs -P {} -n 1 true", 4 * cores),
    ];
    println!(
        "\nfailed runs that are explained by the processor, of {}",
        rig.count(100)
    );
    println!(
        "  on a quiet machine (target: none)             {}",
        explained(rig, &quiet)
    );

    let start_other = |_| {
        std::process::Command::new(Path::new(&bench))
            .args(["--spin", "3600000"])
            .spawn()
            .unwrap()
    };
    let others: Vec<_> = (0..4 * cores).map(start_other).collect();
    let busy = explained(rig, &[workers(1), workers(cores)]);
    for mut other in others {
        other.kill().unwrap();
        other.wait().unwrap();
    }
    println!("  beside four programs a core (target: 9 in 10) {busy}");
}
