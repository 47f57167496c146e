//! `--server`, against a PostgreSQL on the loopback address.

use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use crate::cluster::psql;
use crate::postgres::Postgres;
use crate::rig::{Locker, Rig, interleaved, median, report};

pub fn server(rig: &Rig) {
    let server = Postgres::new(&[], "log_statement = 'all'");
    let machine = |number: usize| {
        rig.runlock(
            "flock",
            &format!("machine-{number}"),
            &["--server", &server.url()],
        )
    };
    let psql = rig.locker(
        "psql",
        &[
            &psql(),
            "-X",
            &server.url(),
            "-c",
            "select pg_advisory_lock(1)",
        ],
    );
    let run = |locker: &Locker| {
        locker.time(if locker.name == "psql" {
            &[]
        } else {
            &["true"]
        })
    };
    report(
        "uncontended run on a server",
        1.0,
        &interleaved(
            &[psql, machine(0).named("runlock --server")],
            rig.count(200),
            run,
        ),
    );

    let stamp = ["date", "+%s%N"];
    let mut calls = vec![machine(0).hold(&stamp.join(" "))];
    calls.extend((1..=rig.count(50)).map(|number| machine(number).wait(&stamp)));
    let statements = || {
        std::fs::read_to_string(server.data().with_file_name("log"))
            .unwrap()
            .matches("statement: ")
            .count()
    };
    let span = Duration::from_millis(rig.count(10_000) as u64);
    let before = statements();
    sleep(span);
    let rate = (statements() - before) as f64 / span.as_secs_f64();
    let ran_at = |call: &mut std::process::Child| {
        let mut text = String::new();
        assert!(
            call.wait().unwrap().success()
                && call
                    .stdout
                    .take()
                    .unwrap()
                    .read_to_string(&mut text)
                    .is_ok()
        );
        Duration::from_nanos(text.trim().parse().unwrap())
    };
    let stamps: Vec<Duration> = calls.iter_mut().map(ran_at).collect();
    let gaps: Vec<Duration> = stamps
        .windows(2)
        .map(|two| two[1].checked_sub(two[0]).expect("they run in order"))
        .collect();
    println!(
        "\n{} waiters on a server (targets: 100 ms, 100 statements a second)",
        gaps.len()
    );
    println!(
        "  hand-off, in order: median {:.1?}, longest {:.1?}",
        median(gaps.clone()),
        gaps.iter().max().unwrap()
    );
    println!("  {rate:.0} statements a second while they wait");
}
