//! What runlock takes while a suite runs, and while it waits.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use crate::rig::{Rig, kib_in};

fn read(pid: u32, file: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/{file}")).unwrap()
}

pub fn children(pid: u32) -> Vec<u32> {
    let pids = read(pid, "children");
    pids.split_whitespace()
        .map(|pid| pid.parse().unwrap())
        .collect()
}

pub fn private_kib(pid: u32) -> u64 {
    kib_in(pid, "smaps_rollup", &["Private_Clean", "Private_Dirty"])
}

/// A wrapper, and its keeper and its sentinel if it has them.
fn own_processes(wrapper: &Child) -> Vec<u32> {
    let own = children(wrapper.id());
    let is_sentinels_parent = |pid: &&u32| read(**pid, "cmdline") == "runlock-sentinel\0";
    let parents = own.iter().filter(is_sentinels_parent);
    let sentinels: Vec<u32> = parents.flat_map(|&parent| children(parent)).collect();
    [vec![wrapper.id()], own, sentinels].concat()
}

fn cpu_ns(pids: &[u32]) -> u64 {
    let of = |pid| std::fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
    pids.iter()
        .map(|pid| of(pid).split(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

pub fn resident(rig: &Rig) {
    println!("\nrunlock's own processes (targets: 0.5% of a core; 1024 KiB for a waiter)");
    let locker = |name: &str| rig.runlock("flock", "locks", &["--name", name]);
    let worker = format!(
        "{} --work 20 60000 & pids=\"$pids $!\"; ",
        std::env::current_exe().unwrap().display()
    );
    let script = worker.repeat(49) + "read _; kill $pids; wait";
    let mut crowded = locker("many")
        .command(&["sh", "-c", &script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(
        BufReader::new(crowded.stdout.as_mut().unwrap())
            .lines()
            .take(49)
            .count(),
        49
    );
    let mut calls = [
        ("beside a suite of 1 process", locker("one").hold("true")),
        ("beside a suite of 50 processes", crowded),
        ("a waiter", locker("one").wait(&["true"])),
    ];
    // A run gets its sentinel once it has lasted a moment.
    sleep(Duration::from_millis(100));
    let pids = calls.each_ref().map(|(_, call)| own_processes(call));
    let span = Duration::from_millis(rig.count(20_000) as u64);
    let before = pids.each_ref().map(|pids| cpu_ns(pids));
    sleep(span);
    for (((name, _), pids), before) in calls.iter().zip(pids).zip(before) {
        let share = (cpu_ns(&pids) - before) as f64 / span.as_nanos() as f64 * 100.0;
        let private: u64 = pids.iter().map(|&pid| private_kib(pid)).sum();
        println!("  {name:<34}{share:>7.3}% of a core{private:>7} KiB private");
    }
    for (_, call) in &mut calls {
        call.wait().unwrap();
    }
}
