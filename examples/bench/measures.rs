//! One function for each figure.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::postgres::Postgres;
use crate::rig::{BACKENDS, Locker, Rig, install, interleaved, median, report};

fn named(name: impl Into<String>, mut locker: Locker) -> Locker {
    locker.name = name.into();
    locker
}

fn on_each_backend(rig: &Rig) -> Vec<Locker> {
    BACKENDS.map(|backend| rig.runlock(backend, "locks", &[])).into()
}

pub fn uncontended(rig: &Rig) {
    let mut ours = on_each_backend(rig);
    // Without options, runlock skips its argument parser.
    ours.push(named("runlock -w 60, flock", rig.runlock("flock", "locks", &["-w", "60"])));
    let lockers = rig.beside_peers(ours);
    report(
        "uncontended run of `true`",
        1.3,
        &interleaved(&lockers, rig.count(1000), |it| it.time(&["true"])),
    );
}

pub fn handoff(rig: &Rig) {
    let stamp = |child: Child| {
        let output = child.wait_with_output().unwrap().stdout;
        Duration::from_nanos(String::from_utf8(output).unwrap().trim().parse().unwrap())
    };
    let gap = |locker: &Locker| {
        let holder = locker.hold("date +%s%N");
        let waiter =
            locker.command(&["date", "+%s%N"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        // flock(1) does not say when it has begun to wait.
        sleep(Duration::from_millis(20));
        let ended = stamp(holder);
        stamp(waiter) - ended
    };
    report("hand-off gap", 1.5, &interleaved(&rig.beside_peers(on_each_backend(rig)), rig.count(300), gap));
}

/// The sum of these fields of `/proc/PID/smaps_rollup`.
fn memory_kib(pid: u32, fields: &[&str]) -> u64 {
    let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let lines = rollup.lines().filter(|line| fields.iter().any(|field| line.starts_with(field)));
    lines.map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()).sum()
}

/// A wrapper, and its keeper if it has one.
fn own_processes(wrapper: &Child) -> Vec<u32> {
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", wrapper.id())).unwrap();
    [wrapper.id()].into_iter().chain(children.trim().parse().ok()).collect()
}

pub fn drain(rig: &Rig) {
    for backend in BACKENDS {
        let locker = rig.runlock(backend, "locks", &[]);
        let mut most_kib = 0;
        let mut time_per_run = |count: usize| {
            let mut holder = locker.hold("true");
            let join = |_| {
                let mut waiter = locker.command(&["true"]).stderr(Stdio::piped()).spawn().unwrap();
                BufReader::new(waiter.stderr.take().unwrap()).read_line(&mut String::new()).unwrap();
                waiter
            };
            let mut waiters: Vec<Child> = (0..count).map(join).collect();
            let private = |pid| memory_kib(pid, &["Private_Clean", "Private_Dirty"]);
            let kib = |waiter| own_processes(waiter).into_iter().map(private).sum();
            most_kib = waiters.iter().map(kib).fold(most_kib, u64::max);
            let began = Instant::now();
            assert!(
                [&mut holder].into_iter().chain(&mut waiters).all(|child| child.wait().unwrap().success())
            );
            began.elapsed() / count as u32
        };
        let mut row =
            |count| (format!("{count} waiters"), median((0..3).map(|_| time_per_run(count)).collect()));
        let times = [row(rig.count(100)), row(rig.count(1000))];
        report(&format!("time per run to drain a queue, {backend}"), 2.0, &times);
        println!("  largest waiter: {most_kib} KiB private (target: at most 1024)");
    }
}

pub fn names(rig: &Rig) {
    for backend in BACKENDS {
        let (used, count) = (format!("used-{backend}"), rig.count(10_000));
        (0..count)
            .for_each(|name| _ = rig.runlock(backend, &used, &["--name", &name.to_string()]).time(&["true"]));
        let lockers = [
            named("a new folder", rig.runlock(backend, &format!("new-{backend}"), &[])),
            named(format!("after {count} names"), rig.runlock(backend, &used, &[])),
        ];
        let size = duct::cmd!("sh", "-c", "echo $(find . | wc -l) entries, $(du -sk . | cut -f1) KiB")
            .dir(rig.folder(&used))
            .read();
        report(
            &format!("a folder that has seen many names, {backend}"),
            1.2,
            &interleaved(&lockers, rig.count(500), |it| it.time(&["true"])),
        );
        println!("  that folder: {}", size.unwrap());
    }
}

pub fn paths(rig: &Rig) {
    for backend in BACKENDS {
        let locker = |count: usize, whose: &str| {
            let options: Vec<String> =
                (0..count).map(|number| format!("--path=src/{number}/{whose}.py")).collect();
            let options: Vec<&str> = options.iter().map(String::as_str).collect();
            named(
                format!("{count} against {count}"),
                rig.runlock(backend, &format!("paths-{count}"), &options),
            )
        };
        let counts = [rig.count(100), rig.count(1000)];
        let holders = counts.map(|count| locker(count, "theirs").hold("true"));
        let times =
            interleaved(&counts.map(|count| locker(count, "mine")), rig.count(50), |it| it.time(&["true"]));
        report(&format!("paths asked for against paths held, {backend}"), 15.0, &times);
        holders.into_iter().for_each(|mut holder| _ = holder.wait());
    }
}

pub fn idle(rig: &Rig) {
    println!("\nwrapper and keeper while a suite runs (target: at most 8192 KiB, no measurable CPU)");
    for backend in BACKENDS {
        let mut holder = rig.runlock(backend, "locks", &[]).hold("true");
        let first_number = |path: String| {
            std::fs::read_to_string(path).unwrap().split(' ').next().unwrap().parse::<u64>().unwrap()
        };
        let pids = own_processes(&holder);
        let cpu_ns = || pids.iter().map(|pid| first_number(format!("/proc/{pid}/schedstat"))).sum::<u64>();
        sleep(Duration::from_millis(100));
        let (before, span) = (cpu_ns(), Duration::from_millis(rig.count(12_000) as u64));
        sleep(span);
        let share = (cpu_ns() - before) as f64 / span.as_nanos() as f64 * 100.0;
        let resident: u64 = pids.iter().map(|&pid| memory_kib(pid, &["Rss"])).sum();
        println!("  {backend}: {resident} KiB resident, {share:.4}% of one core");
        holder.wait().unwrap();
    }
}

pub fn crowd(rig: &Rig) {
    // The daemon makes the keeper look for leftovers. It ends when its input is closed.
    let end_of_run = |backend| {
        let sample = |_| {
            let script = "exec 3<&0; setsid cat <&3 >/dev/null & sleep 0.02; date +%s%N";
            let mut command = rig.runlock(backend, "locks", &[]).command(&["sh", "-c", script]);
            let mut run = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let _keeps_daemon = run.stdin.take();
            let stamp = String::from_utf8(run.wait_with_output().unwrap().stdout).unwrap();
            std::time::UNIX_EPOCH.elapsed().unwrap() - Duration::from_nanos(stamp.trim().parse().unwrap())
        };
        median((0..rig.count(100)).map(sample).collect())
    };
    let alone = BACKENDS.map(end_of_run);
    let (reader, writer) = std::io::pipe().unwrap();
    let idler = |_| Command::new("cat").stdin(reader.try_clone().unwrap()).spawn().unwrap();
    let idlers: Vec<Child> = (0..rig.count(2000)).map(idler).collect();
    for (backend, alone) in BACKENDS.into_iter().zip(alone) {
        let times = [
            ("a quiet machine".into(), alone),
            (format!("{} other processes", idlers.len()), end_of_run(backend)),
        ];
        report(&format!("the end of a run that left a daemon, {backend}"), 2.0, &times);
    }
    drop(writer);
    idlers.into_iter().for_each(|mut idler| _ = idler.wait());
}

pub fn server(rig: &Rig, build: &Path) {
    let build = install(build, &rig.folder("."), "runlock-postgres");
    let with_feature = |options: &[&str]| rig.runlock("flock", "locks", options).with_binary(&build);
    let server = Postgres::new(&[], "");
    // The program itself, not Debian's Perl wrapper around it.
    let psql = Postgres::programs().unwrap().join("psql");
    let psql = rig
        .locker("psql", &[psql.to_str().unwrap(), "-X", &server.url(), "-c", "select pg_advisory_lock(1)"]);
    let lockers = [psql, named("runlock --server", with_feature(&["--server", &server.url()]))];
    let run = |locker: &Locker| locker.time(if locker.name == "psql" { &[] } else { &["true"] });
    report("uncontended run on a server", 1.0, &interleaved(&lockers, rig.count(200), run));
    let lockers = [
        named("without the feature", rig.runlock("flock", "locks", &[])),
        named("with it", with_feature(&[])),
    ];
    report("a local run of each build", 1.1, &interleaved(&lockers, rig.count(1000), run));
}
