//! The default folder, and a folder that several users share.

use std::fs;

use crate::support::*;

/// A sandbox that other users can enter, with a copy of runlock that they can run.
fn open_sandbox(s: Sandbox, make_locks: &str) -> Sandbox {
    s.shell(&format!(
        "cp {RUNLOCK} .; chmod 777 . runlock; mkdir locks; {make_locks} locks"
    ))
    .assert()
    .success();
    s
}

fn as_user(user: u32, words: &str) -> String {
    format!("umask 077; exec setpriv --reuid {user} --regid {user} --groups 4242 ./runlock {words}")
}

#[test]
fn the_default_folder_ignores_the_environment_and_must_be_private() {
    if lacks_root() {
        return;
    }
    let s = Sandbox::new();
    let after = |change: &str| {
        // In a /tmp of its own, where the binary is reached through a descriptor.
        let script = format!(
            "exec 3<{RUNLOCK}; mount -t tmpfs none /tmp; cd /; umask 0; export RUNLOCK_DIR= TMPDIR=/x HOME=/x XDG_RUNTIME_DIR=/x
             /proc/self/fd/3 -- stat -c %a /tmp/runlock-0; cd /tmp; {change}; /proc/self/fd/3 -- true"
        );
        Call::new(&s, "unshare")
            .args(["-m", "sh", "-ec", &script])
            .assert()
            .stdout("700\n")
    };
    after(":").success();
    for (change, problem) in [
        ("mv runlock-0 x; ln -s x runlock-0", "is a symbolic link"),
        ("chown 1 runlock-0", "belongs to another user"),
        ("chmod 750 runlock-0", "is open to other users"),
    ] {
        after(change)
            .code(FAILURE)
            .stderr(contains(format!("/tmp/runlock-0 {problem}")));
    }
}

#[test]
fn an_open_folder_serves_every_user_whatever_their_umask() {
    if lacks_root() {
        return;
    }
    for make_locks in ["chmod 1777", "chgrp 4242 locks; chmod 770"] {
        for s in Sandbox::both().map(|s| open_sandbox(s, make_locks)) {
            for (round, (first, second)) in
                [(1001, 1002), (0, 1001), (1002, 0)].into_iter().enumerate()
            {
                let mut holder = s
                    .shell(&as_user(
                        first,
                        &format!("-- sh -c 'umask 0; echo $PPID > up{round}; exec sleep 1000'"),
                    ))
                    .start();
                wait_until("the first user runs", || {
                    s.read(format!("up{round}")).ends_with('\n')
                });
                let mut waiter = s.shell(&as_user(second, "-- true")).until_waiting();
                s.shell(&as_user(second, &format!("stop {}", s.holder_id())))
                    .assert()
                    .code(FAILURE)
                    .stderr(contains("belongs to another user"));
                // With nobody left to clean up, the second user must take over.
                holder.kill_with_keeper(Pid::from_raw(
                    s.read(format!("up{round}")).trim().parse().unwrap(),
                ));
                waiter.finish().success();
            }
            assert_eq!(
                (
                    s.remains(),
                    s.answer("history --json")["runs"].as_array().unwrap().len()
                ),
                (vec![], 3)
            );
        }
    }
}

#[test]
fn a_folder_that_is_opened_later_serves_others_after_its_owners_next_run() {
    if lacks_root() {
        return;
    }
    let s = open_sandbox(Sandbox::new(), "chmod 700");
    s.shell("runlock -- true; chmod 1777 locks; runlock -- true")
        .assert()
        .success();
    s.shell(&as_user(1001, "-- true")).assert().success();
}

#[test]
fn nothing_is_deleted_on_the_word_of_another_users_record() {
    if lacks_root() {
        return;
    }
    let s = open_sandbox(Sandbox::new(), "chmod 1777");
    s.write("precious/file", "");
    s.shell(&as_user(
        1001,
        "-- sh -c 'cp locks/held/$RUNLOCK_RUN .; echo $RUNLOCK_RUN > id'",
    ))
    .assert()
    .success();
    let id = s.read("id").trim().to_owned();
    s.write(
        &id,
        s.read(&id).replace(
            r#""tmp":null"#,
            &format!(r#""tmp":{:?}"#, s.path("precious")),
        ),
    );
    fs::rename(s.path(&id), s.path("locks/held").join(&id)).unwrap();
    assert!(s.is_free("") && s.remains().is_empty() && s.path("precious/file").exists());
}

#[test]
fn a_private_tmp_is_removed_whatever_its_modes_and_without_following_links() {
    // Root is stopped by no mode, so it would never need to mend one.
    let is_root = nix::unistd::geteuid().is_root();
    if is_root && lacks_program("setpriv") {
        return;
    }
    let s = open_sandbox(Sandbox::new(), "chmod 1777");
    s.write(
        "suite",
        "mkdir precious; touch precious/file; echo $TMPDIR > tmp; ls -ld $TMPDIR; cd $TMPDIR
        mkdir -p x/y/z; ln -s $OLDPWD/precious x/link; chmod 0 x/y x .",
    );
    let words = "--private-tmp -- sh -e suite";
    let run = if is_root {
        s.shell(&as_user(1001, words))
    } else {
        s.runlock(words)
    };
    run.assert()
        .success()
        .stdout(contains("drwx------"))
        .stderr("");
    let tmp = s.read("tmp");
    assert!(
        tmp.len() < 45 && !s.path(tmp.trim()).exists() && s.path("precious/file").exists(),
        "{tmp}"
    );
}

#[test]
fn another_users_lease_of_the_same_name_is_not_mine() {
    if lacks_root() {
        return;
    }
    let s = open_sandbox(Sandbox::new(), "chmod 1777");
    s.shell(&as_user(1001, "acquire --holder ci"))
        .assert()
        .success();
    s.shell(&as_user(1002, "release --holder ci"))
        .assert()
        .success()
        .stderr(contains("no lease"));
    s.shell(&as_user(1002, "acquire --holder ci -n"))
        .assert()
        .code(BUSY);
}

#[test]
fn a_scripts_folder_that_is_closed_to_me_is_an_error_that_names_its_owner() {
    if lacks_root() {
        return;
    }
    let s = open_sandbox(Sandbox::on("mkdir"), "chmod 1777");
    s.shell(
        "chmod 1777 .; mkdir -m 755 suite.d; chown 1002 suite.d; touch -t 200001010000 suite.d",
    )
    .assert()
    .success();
    s.shell(&as_user(1001, "--lock-file suite -- true"))
        .assert()
        .code(FAILURE)
        .stderr(contains("belongs to user 1002"));
    // Open to me, but in a sticky parent, where I cannot rename it.
    s.shell("chmod 777 suite.d").assert().success();
    s.shell(&as_user(1001, "--lock-file suite -- true"))
        .assert()
        .success()
        .stderr("");
    assert_eq!(s.names_in("suite.d"), [""; 0]);
}

#[test]
fn a_leftover_that_cannot_be_killed_keeps_the_lock_until_it_ends_or_is_broken() {
    if lacks_root() {
        return;
    }
    for (s, is_broken) in Sandbox::both()
        .map(|s| open_sandbox(s, "chmod 1777"))
        .zip([true, false])
    {
        // The run may change its user, as with sudo, but may not signal another's processes.
        let user = "setpriv --reuid 1001 --regid 1001 --clear-groups --inh-caps +setuid --ambient-caps +setuid";
        let leftover =
            "setpriv --reuid 1002 sh -c \"echo \\$\\$ > pid; exec sleep 1000\" & cat gate; exit 3";
        let mut run = s
            .shell(&format!(
                "mkfifo -m 666 gate; {user} ./runlock --grace 0 -- sh -c '{leftover}'"
            ))
            .start();
        // Without a subreaper, another user's orphan is found only if a walk has seen it.
        wait_until("it is measured", || {
            s.read("pid").ends_with('\n') && s.status()["holders"][0]["idle_s"].as_f64() > Some(0.0)
        });
        s.write("gate", "");
        let run = run.finish().code(3);
        let leftover = Pid::from_raw(s.read("pid").trim().parse().unwrap());
        run.stderr(contains(format!("cannot kill {leftover}")));
        let mut waiter = s.waiter("a", "", "");
        if is_broken {
            s.run(&format!("break {}", s.holder_id())).success();
            waiter.finish().success();
        }
        kill(leftover, SIGKILL);
        waiter.finish().success();
    }
}

#[test]
fn another_users_request_to_stop_is_not_obeyed() {
    if lacks_root() {
        return;
    }
    let s = open_sandbox(Sandbox::new(), "chmod 1777");
    let mut holder = s.holder("a", "", "catch");
    let request = format!("stop.{}", s.run_id("a"));
    s.shell(&format!(
        "printf {request} >request; chown 1001 request; mv request locks/marks/{request}"
    ))
    .assert()
    .success();
    kill(parent_of(s.pid("a")), SIGURG);
    // By the time that the keeper has found the run idle, it has looked for a request several times.
    wait_until("the run is idle", || {
        s.path(format!("locks/marks/idle.{}", s.run_id("a")))
            .exists()
    });
    assert_eq!(s.log(), ["start a"]);
    s.shell(&format!("chown 0 locks/marks/{request}"))
        .assert()
        .success();
    s.await_log("SIGINT a");
    s.let_go("a");
    holder.finish().code(STOPPED);
}

#[test]
fn the_leftovers_of_another_users_killed_run_are_waited_for_and_not_signalled() {
    if lacks_root() {
        return;
    }
    let s = open_sandbox(Sandbox::new(), "chmod 1777");
    let holder = s
        .shell(&as_user(
            1001,
            "-- sh -c 'umask 0; sleep 1000 & echo $PPID $$ $! >pids; wait'",
        ))
        .start();
    wait_until("it runs", || s.read("pids").ends_with('\n'));
    let pids: Vec<Pid> = s
        .read("pids")
        .split_whitespace()
        .map(|pid| Pid::from_raw(pid.parse().unwrap()))
        .collect();
    kill(pids[0], SIGSTOP);
    for pid in [holder.pid(), pids[1], pids[0]] {
        kill(pid, SIGKILL);
    }
    let mut waiter = s.waiter("a", "", "");
    waiter.await_stderr("only the user who started them can stop");
    assert!(!s.is_free("") && is_alive(pids[2]));
    kill(pids[2], SIGKILL);
    waiter.finish().success();
}

#[cfg(not(darwin_shim))]
#[test]
fn a_user_that_is_mapped_to_root_keeps_its_own_folder_and_has_no_say_over_others() {
    if lacks_root() {
        return;
    }
    let s = open_sandbox(Sandbox::new(), "chmod 1777");
    let mapped = |words: &str| as_user(1001, words).replace("./runlock", "unshare -r ./runlock");
    // Ubuntu 24.04 refuses this to ordinary users by default.
    let probe = as_user(1001, "").replace("./runlock", "unshare -r true");
    let is_allowed = s.shell(&probe).assert().try_success().is_ok();
    if lacks("`unshare -r` for ordinary users", is_allowed) {
        return;
    }
    s.shell(&as_user(1002, "acquire --holder ci"))
        .assert()
        .success();
    s.shell(&mapped("release --holder ci"))
        .assert()
        .success()
        .stderr(contains("no lease"));
    #[cfg(target_os = "linux")]
    {
        let island = island::Island::new(&s, "machine");
        island
            .shell(&mapped("acquire --holder mapped"))
            .assert()
            .success();
        island
            .shell(&as_user(1001, "-n -- true"))
            .assert()
            .code(BUSY);
        island
            .shell("ls -d /tmp/runlock-*")
            .assert()
            .stdout("/tmp/runlock-1001\n");
    }
}
