//! What grows, at the usual size and at ten times that.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::rig::{
    BACKENDS, Locker, Rig, interleaved, kib_in, median, report, run_true, start_waiters,
};

/// The time per run to drain a queue. `locker` is given each waiter's number.
fn time_per_run(count: usize, locker: impl Fn(usize) -> Locker) -> (String, Duration) {
    let drain = |_| {
        let mut holder = locker(count).hold("true");
        let mut waiters = start_waiters((0..count).map(&locker), &["true"]);
        let began = Instant::now();
        assert!(
            [&mut holder]
                .into_iter()
                .chain(&mut waiters)
                .all(|child| child.wait().unwrap().success())
        );
        began.elapsed() / count as u32
    };
    (
        format!("{count} waiters"),
        median((0..3).map(drain).collect()),
    )
}

pub fn drain(rig: &Rig) {
    let counts = [rig.count(100), rig.count(1000)];
    for backend in BACKENDS {
        let times = counts.map(|count| time_per_run(count, |_| rig.runlock(backend, "locks", &[])));
        report(
            &format!("time per run to drain a queue, {backend}"),
            2.0,
            &times,
        );
    }
    let with_own_name = |number: usize| {
        rig.runlock(
            "flock",
            "locks",
            &["--name", "db", "--name", &number.to_string()],
        )
    };
    report(
        "the same, if each waiter has a name of its own too",
        2.0,
        &counts.map(|count| time_per_run(count, with_own_name)),
    );
}

pub fn leases(rig: &Rig) {
    let counts = [rig.count(100), rig.count(1000)];
    let call = |count: usize, words: &[&str]| {
        rig.subcommand(&format!("leases-{count}"), words)
            .time(&["--holder=job"])
    };

    let each = |words: &[&str], rounds| {
        counts.map(|count| {
            (
                format!("{count} leases"),
                median((0..rounds).map(|_| call(count, words)).collect()),
            )
        })
    };
    for count in counts {
        for name in 0..count {
            call(count, &["acquire", &format!("--name={name}")]);
        }
    }
    report(
        "renewing all of a holder's leases",
        15.0,
        &each(&["renew"], 5),
    );
    each(&["renew", "--ttl=1ms"], 1);
    let beside = |count| {
        rig.runlock("flock", &format!("leases-{count}"), &[])
            .named(format!("{count} lapsed leases"))
    };
    let lockers = [0, counts[0], counts[1]].map(beside);
    report(
        "a run beside the lapsed leases of other locks",
        10.0,
        &interleaved(&lockers, rig.count(300), run_true),
    );
    report(
        "releasing all of a holder's leases",
        15.0,
        &each(&["release"], 1),
    );
}

pub fn git_config(rig: &Rig) {
    let with_config = |size_kb: usize| {
        let locker = rig
            .runlock("flock", "locks", &[])
            .inside(rig.repository(&format!("config-{size_kb}")));
        let path = locker.repository.join(".git/config");
        let branch = "[branch \"b\"]\n\tremote = origin\n";
        let branches = branch.repeat(size_kb * 1000 / branch.len());
        let config = std::fs::read_to_string(&path).unwrap();
        std::fs::write(&path, config + &branches).unwrap();
        locker.named(format!("{size_kb} kB"))
    };
    let lockers = [rig.count(1500), rig.count(15_000)].map(with_config);
    report(
        "a run with a large git config",
        15.0,
        &interleaved(&lockers, 5, run_true),
    );
    for locker in lockers {
        let mut holder = locker.hold("true");
        println!(
            "  peak memory with {}: {} KiB",
            locker.name,
            kib_in(holder.id(), "status", &["VmHWM"])
        );
        holder.wait().unwrap();
    }
    let mut too_large = with_config(50_000).command(&["true"]);
    let began = Instant::now();
    assert_eq!(
        too_large.stderr(Stdio::null()).status().unwrap().code(),
        Some(125)
    );
    println!("  50 MB is refused after {:.1?}", began.elapsed());
}

pub fn names(rig: &Rig) {
    for backend in BACKENDS {
        let used = format!("used-{backend}");
        let count = rig.count(10_000);
        for name in 0..count {
            rig.runlock(backend, &used, &["--name", &name.to_string()])
                .time(&["true"]);
        }
        let lockers = [
            rig.runlock(backend, &format!("new-{backend}"), &[])
                .named("a new folder"),
            rig.runlock(backend, &used, &[])
                .named(format!("after {count} names")),
        ];
        let size = duct::cmd!(
            "sh",
            "-c",
            "echo $(find . | wc -l) entries, $(du -sk . | cut -f1) KiB"
        )
        .dir(rig.folder(&used))
        .read();
        report(
            &format!("a folder that has seen many names, {backend}"),
            1.2,
            &interleaved(&lockers, rig.count(500), run_true),
        );
        println!("  that folder: {}", size.unwrap());
    }
}

pub fn paths(rig: &Rig) {
    for backend in BACKENDS {
        let locker = |count: usize, whose: &str| {
            let options: Vec<String> = (0..count)
                .map(|number| format!("--path=src/{number}/{whose}.py"))
                .collect();
            let options: Vec<&str> = options.iter().map(String::as_str).collect();
            rig.runlock(backend, &format!("paths-{count}"), &options)
                .named(format!("{count} against {count}"))
        };
        let counts = [rig.count(100), rig.count(1000)];
        let holders = counts.map(|count| locker(count, "theirs").hold("true"));
        let times = interleaved(
            &counts.map(|count| locker(count, "mine")),
            rig.count(50),
            run_true,
        );
        report(
            &format!("paths asked for against paths held, {backend}"),
            15.0,
            &times,
        );
        for mut holder in holders {
            holder.wait().unwrap();
        }
    }
}

pub fn crowd(rig: &Rig) {
    // The daemon makes the keeper look for leftovers. It ends when its input is closed.
    let end_of_run = |backend| {
        let sample = |_| {
            let script = "exec 3<&0; setsid cat <&3 >/dev/null & sleep 0.02; date +%s%N";
            let mut command = rig
                .runlock(backend, "locks", &[])
                .command(&["sh", "-c", script]);
            let mut run = command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let _keeps_daemon = run.stdin.take();
            let stamp = String::from_utf8(run.wait_with_output().unwrap().stdout).unwrap();
            std::time::UNIX_EPOCH.elapsed().unwrap()
                - Duration::from_nanos(stamp.trim().parse().unwrap())
        };
        median((0..rig.count(100)).map(sample).collect())
    };
    let alone = BACKENDS.map(end_of_run);
    let (reader, writer) = std::io::pipe().unwrap();
    let idler = |_| {
        Command::new("cat")
            .stdin(reader.try_clone().unwrap())
            .spawn()
            .unwrap()
    };
    let idlers: Vec<Child> = (0..rig.count(2000)).map(idler).collect();
    for (backend, alone) in BACKENDS.into_iter().zip(alone) {
        let times = [
            ("a quiet machine".into(), alone),
            (
                format!("{} other processes", idlers.len()),
                end_of_run(backend),
            ),
        ];
        report(
            &format!("the end of a run that left a daemon, {backend}"),
            2.0,
            &times,
        );
    }
    drop(writer);
    for mut idler in idlers {
        idler.wait().unwrap();
    }
}
