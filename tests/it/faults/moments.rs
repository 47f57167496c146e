//! Single moments that the design turns on.

use nix::errno::Errno;
use syscalls::Sysno;

use super::tracer::{Action, SystemCall, trace};
use crate::support::*;

fn is_rename_of(call: &SystemCall, name: &str) -> bool {
    [Sysno::renameat, Sysno::renameat2].contains(&call.name) && call.text(1) == name
}

#[test]
fn the_suite_does_not_start_unless_its_claim_reads_back() {
    for (backend, file) in [
        ("mkdir", "suite.d/pid"),
        ("mkdir", "locks/held"),
        ("flock", "locks/held"),
    ] {
        for result in [0, -(Errno::EIO as i64)] {
            let s = Sandbox::on(backend);
            let unreadable = |call: &SystemCall| match call.name {
                Sysno::read if call.file().contains(file) => Action::Return(result),
                _ => Action::Allow,
            };
            trace(s.suite("a", "--lock-file suite", ""), unreadable)
                .code(FAILURE)
                .stderr(contains(file).and(contains("not run")));
            assert!(!s.has_started("a") && !s.path("suite.d").exists() && s.remains().is_empty());
        }
    }
}

#[test]
fn the_suite_does_not_start_unless_the_pids_of_its_keeper_and_command_read_back() {
    for (s, is_lost) in Sandbox::both()
        .map(|s| (s, true))
        .chain(Sandbox::both().map(|s| (s, false)))
    {
        let mut has_granted = false;
        let spoil = |call: &SystemCall| match call.name {
            // The claim's own write and read pass, so only the read of the grant can notice.
            Sysno::write if call.text(1).contains("granted") => {
                has_granted = true;
                if is_lost {
                    Action::Return(call.arguments[2] as i64)
                } else {
                    Action::Allow
                }
            }
            Sysno::read if has_granted && !is_lost && call.file().contains("locks/held") => {
                Action::Return(0)
            }
            _ => Action::Allow,
        };
        trace(s.suite("a", "", ""), spoil)
            .code(FAILURE)
            .stderr(contains("did not read back"));
        assert!(has_granted && !s.has_started("a"));
    }
}

/// Replaces the lock with a script's just before the release renames it.
fn release_meeting_a_takeover(
    s: &Sandbox,
    before_putting_back: &str,
) -> assert_cmd::assert::Assert {
    trace(s.suite("a", "--lock-file suite", "exit=3"), |call| {
        if is_rename_of(call, "suite.d") {
            s.shell("rm -r suite.d; mkdir suite.d; echo 1 > suite.d/pid")
                .assert()
                .success();
        } else if is_rename_of(call, "suite.d.released-0") {
            s.shell(before_putting_back).assert().success();
        }
        Action::Allow
    })
}

#[test]
fn a_lock_that_changes_hands_between_the_check_and_the_rename_is_put_back() {
    let s = Sandbox::on("mkdir");
    release_meeting_a_takeover(&s, ":")
        .code(3)
        .stderr(contains("lost the lock").and(contains("so runlock put it back")));
    assert!(s.read("suite.d/pid") == "1\n" && !s.path("suite.d.released-0").exists());
}

#[test]
fn putting_a_lock_back_never_replaces_a_newer_one() {
    let s = Sandbox::on("mkdir");
    release_meeting_a_takeover(&s, "mkdir suite.d")
        .code(3)
        .stderr(contains("it is now").and(contains("suite.d.released-0")));
    assert!(s.names_in("suite.d").is_empty() && s.read("suite.d.released-0/pid") == "1\n");
}

#[test]
fn the_next_holder_clears_a_killed_runs_private_copy() {
    let s = Sandbox::on("mkdir");
    let kill_once_private = |call: &SystemCall| match call.name {
        Sysno::openat if s.path("suite.d.released-0").exists() => Action::Kill,
        _ => Action::Allow,
    };
    trace(s.suite("a", "--lock-file suite", ""), kill_once_private).failure();
    assert!(s.path("suite.d.released-0/pid").exists());
    s.run("--lock-file suite -- test ! -e suite.d.released-0")
        .success();
}

#[test]
fn a_flock_on_a_file_that_was_replaced_meanwhile_does_not_count() {
    let s = Sandbox::on("flock");
    let mut theirs = None;
    let replace_before_locking = |call: &SystemCall| {
        if call.name == Sysno::flock && call.file().ends_with("/suite") && theirs.is_none() {
            std::fs::remove_file(s.path("suite")).unwrap();
            theirs
                .insert(std::fs::File::create(s.path("suite")).unwrap())
                .lock()
                .unwrap();
        }
        Action::Allow
    };
    trace(
        s.suite("a", "-n --lock-file suite", ""),
        replace_before_locking,
    )
    .code(BUSY);
}

#[test]
fn only_the_flock_backend_calls_flock() {
    for s in Sandbox::both() {
        let mut has_called = false;
        trace(s.runlock("-- true"), |call| {
            has_called |= call.name == Sysno::flock;
            Action::Allow
        })
        .success();
        assert_eq!(has_called, s.backend == "flock");
    }
}

#[test]
fn a_renewal_that_meets_a_takeover_fails_and_leaves_the_taker_alone() {
    let s = Sandbox::new();
    s.run("acquire --holder late --ttl 1ms").success();
    let mut taker = None;
    let take_before_the_new_term_is_written = |call: &SystemCall| {
        if call.name == Sysno::renameat && call.text(3).starts_with("term.") && taker.is_none() {
            taker = Some(s.holder("a", "", ""));
        }
        Action::Allow
    };
    trace(
        s.runlock("renew --holder late"),
        take_before_the_new_term_is_written,
    )
    .code(FAILURE)
    .stderr(contains("no lease"));
    assert_eq!(s.names_in("locks/held"), [s.run_id("a")]);
}

#[test]
fn a_release_wakes_the_waiter_and_its_checks_never_list_the_queue() {
    let s = Sandbox::new();
    s.run("acquire --holder job").success();
    let mut sleeps = 0;
    let mut listings_while_asleep = 0;
    let watch = |call: &SystemCall| {
        listings_while_asleep += usize::from(
            (1..3).contains(&sleeps)
                && call.name == Sysno::getdents64
                && call.file().ends_with("queue"),
        );
        if call.is_nap() {
            sleeps += 1;
            if sleeps == 3 {
                let bell = s.path("locks/marks").join(&s.names_in("locks/marks")[0]);
                let mut bell = std::fs::File::options()
                    .read(true)
                    .write(true)
                    .open(bell)
                    .unwrap();
                s.run("release --holder job").success();
                std::io::Read::read_exact(&mut bell, &mut [0]).unwrap();
            }
        }
        Action::Allow
    };
    trace(s.runlock("-q -- true"), watch).success();
    assert_eq!(listings_while_asleep, 0);
}

#[test]
fn of_two_writers_that_find_the_history_full_only_one_rotates_it() {
    let s = Sandbox::new();
    s.run("-- true").success();
    let file = format!("locks/history/{}", nix::unistd::geteuid());
    let rows = s.read(&file).repeat(1100);
    // Lines are counted when the file grows past a multiple of 64 KiB.
    let fill = || {
        s.write(
            &file,
            s.read(&file) + &"\n".repeat(0xffff - s.read(&file).len() % 0x10000),
        )
    };
    s.write(&file, rows);
    fill();
    let mut has_met = false;
    let write_in_between = |call: &SystemCall| {
        if call.name == Sysno::renameat
            && call.text(3).ends_with(".old")
            && !std::mem::replace(&mut has_met, true)
        {
            fill();
            s.run("-- true").success();
            s.run("-- true").success();
        }
        Action::Allow
    };
    trace(s.runlock("-- true"), write_in_between).success();
    assert!(has_met && s.history().len() == 1000);
}

#[test]
fn a_lock_is_not_given_back_while_its_nested_calls_cannot_be_listed() {
    let s = Sandbox::on("flock");
    let mut inner = None;
    let spoil_listing = |call: &SystemCall| {
        if call.name == Sysno::poll && s.has_started("a") && inner.is_none() {
            inner = Some(
                s.suite("b", "--name other", "hold alone=b")
                    .env("RUNLOCK_RUN", s.run_id("a"))
                    .until_up("b"),
            );
            s.let_go("a");
        }
        let is_listing = call.name == Sysno::getdents64 && call.file().ends_with("held");
        if is_listing && inner.is_some() {
            Action::fail(Errno::EIO)
        } else {
            Action::Allow
        }
    };
    trace(s.suite("a", "", "hold"), spoil_listing)
        .success()
        .stderr(contains("Input/output error"));
    assert!(!s.is_free(""));
}
