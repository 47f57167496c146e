//! The limits of a resource's scripts, their output, and the promise that `after` runs.

use std::os::unix::fs::MetadataExt;

use super::*;

#[test]
fn a_setup_is_held_to_the_idle_and_memory_limits() {
    for (limit, steps, reason) in [
        ("--idle-limit 1", "hold", "it was idle"),
        ("--memory-limit 50M", "hold memory=60", "--memory-limit"),
    ] {
        let shop = Shop::new();
        shop.on("setup", &shop.s.stand_in("a", steps));
        let mut run = shop.call(&format!("--grace 0 {limit}"), "").start();
        wait_until("the setup begins", || {
            shop.s.read("home/steps").contains("setup")
        });
        shop.await_free();
        run.finish().code(STOPPED).stderr(contains(reason));
        assert_eq!(shop.steps(), "setup after");
    }
}

#[test]
fn a_second_idle_run_is_not_stopped_while_the_first_one_runs_its_after() {
    let shop = Shop::new();
    let s = &shop.s;
    s.write(
        "main/.runlock.toml",
        "use = ['db']\n[resources.db]\nslots = 2\nafter = '. $HOME/on/after'",
    );
    shop.on("after", &s.stand_in("after", "hold spin beside=w"));
    let mut runs = ["a", "b"].map(|name| {
        s.suite(name, "--idle-limit 0.1", "hold beside=w")
            .dir("main")
            .until_up(name)
    });
    crate::measuring::await_idle(s, 2);
    let mut waiter = s.runlock("-- true").dir("main").until_waiting();
    s.await_start("after");
    s.runlock("-w 2 -- true").dir("main").assert().code(BUSY);
    assert_eq!(
        ["a", "b"]
            .map(|name| is_alive(s.pid(name)))
            .iter()
            .filter(|&&is_alive| is_alive)
            .count(),
        1
    );
    assert!(!waiter.has_ended() && !runs.iter_mut().any(Running::has_ended));
}

#[test]
fn a_suspended_call_does_not_shield_its_setup_from_the_time_limit() {
    let shop = Shop::new();
    shop.on("setup", &shop.s.stand_in("a", "hold"));
    let mut run = shop.call("--grace 0 --time-limit 3", "").until_up("a");
    run.signal_group(SIGSTOP);
    shop.await_free();
    run.finish().code(STOPPED);
}

#[test]
fn a_missed_after_gets_the_values_of_the_run_that_missed_it_and_stays_due_until_it_has_finished() {
    let s = Sandbox::new();
    s.repository(".", None);
    s.write(
        ".runlock.toml",
        "use = ['stack']\n[resources.stack]\nports = ['PORT']\nenv = { STACK = 'shop_{run}_{PORT}' }\n\
         after = 'test ! -e stuck || kill -9 $$; echo $STACK $RUNLOCK_RUN $PORT >>cleaned'",
    );
    s.write("stuck", "");
    let first = s.runlock("").env("RUNLOCK_PORTS", own_ports(1));
    let missed = first.printed("$STACK $RUNLOCK_RUN $PORT");

    let next = || {
        s.runlock("-- touch ran")
            .env("RUNLOCK_PORTS", own_ports(1))
            .assert()
    };
    next()
        .code(FAILURE)
        .stderr(contains("until the `after` of its last run has finished"));
    assert!(!s.path("ran").exists());
    std::fs::remove_file(s.path("stuck")).unwrap();
    next().success();
    assert_eq!(s.read("cleaned").lines().next(), Some(&*missed));
    for name in s.names_in("locks/marks") {
        assert!(
            !s.read(format!("locks/marks/{name}")).contains("shop_"),
            "{name}"
        );
    }
}

#[test]
fn release_runs_after_with_the_leases_values_even_once_it_has_lapsed() {
    for ttl in ["1h", "1ms"] {
        let s = Sandbox::new();
        s.repository("main", None);
        s.write(
            "main/.runlock.toml",
            "use = ['stack']\n[resources.stack]\nenv = { STACK = 'shop_{run}' }\n\
             before = 'echo up $STACK >>steps'\nafter = 'echo down $STACK >>steps'",
        );
        let id = s.answer(&format!(
            "acquire --json --project main --holder job --ttl {ttl}"
        ))["id"]
            .take();
        s.run("release --holder job").success().stderr("");
        let id = id.as_str().unwrap();
        assert_eq!(
            s.read("main/steps"),
            format!("up shop_{id}\ndown shop_{id}\n")
        );
        s.run("--project main -- true").success();
        assert_eq!(s.read("main/steps").matches(id).count(), 2);
    }
}

#[test]
fn after_runs_when_the_suite_has_filled_the_lock_folders_disk() {
    if lacks_root() {
        return;
    }
    let shop = Shop::new();
    shop.on("after", "echo cleaning; rm $TMPDIR/filler");
    let script = "mkdir ../small; mount -t tmpfs -o size=1m small ../small
        export TMPDIR=$PWD/../small RUNLOCK_DIR=$PWD/../small/locks
        runlock -- sh -c 'cat /dev/zero >$TMPDIR/filler; true'; test ! -e $TMPDIR/filler";
    let call = Call::new(&shop.s, "unshare").args(["-m", "sh", "-ec", script]);
    call.dir("main").assert().success();
}

#[test]
fn the_output_of_the_last_setup_is_private_and_later_runs_trim_it() {
    let shop = Shop::new();
    let s = &shop.s;
    let server = s.stand_in("server", "hold");
    shop.on(
        "setup",
        &format!("echo migrated; ({server}; head -c 9000000 /dev/zero; touch $HOME/said) &"),
    );
    shop.run();
    let doctor = s.runlock("doctor").dir("main").assert().success();
    let said = String::from_utf8_lossy(&doctor.get_output().stdout).into_owned();
    let (_, rest) = said
        .split_once("the output of its last setup is in ")
        .unwrap();
    let log = s.path(rest.lines().next().unwrap());
    assert_eq!(s.read(&log), "migrated\n");
    assert_eq!(log.metadata().unwrap().mode() & 0o777, 0o600);

    s.let_go("server");
    wait_until("the server has written", || s.path("home/said").exists());
    assert_eq!(shop.run(), WARM);
    assert!(log.metadata().unwrap().len() < 100_000);
}

#[test]
fn a_nested_call_gives_its_daemon_a_moment_to_free_a_borrowed_port() {
    if lacks_program("python3") {
        return;
    }
    let s = Sandbox::new();
    s.repository(".", None);
    s.write(
        ".runlock.toml",
        "use = ['web']\n[resources.web]\nports = ['PORT']",
    );
    // The daemon outlives the command, as a server does that is slow to shut down. The command stays for as many
    // seconds as it is told, because the keeper classifies a daemon differently once it has seen it with its parent.
    s.write(
        "server.py",
        "import os, socket, sys, time
listener = socket.create_server(('127.0.0.1', int(os.environ['PORT'])))
parent, child = socket.socketpair()
if os.fork() == 0:
    parent.close(); os.setsid(); child.send(b'.'); child.recv(1); time.sleep(0.3); os._exit(0)
parent.recv(1); time.sleep(float(sys.argv[1]))",
    );
    let calls = "for stay in 1.5 0 0; do runlock -- python3 server.py $stay || exit; done";
    let run = s.runlock(&format!("-- sh -c '{calls}'")).with_python();
    run.env("RUNLOCK_PORTS", own_ports(1)).assert().success();
}
