//! `--lock-file`: the lock that other tools take.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use crate::support::*;

fn backdate(s: &Sandbox, name: &str) {
    File::open(s.path(name))
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH)
        .unwrap();
}

#[test]
fn it_excludes_and_is_excluded_by_a_plain_flock() {
    let s = Sandbox::on("flock");
    s.shell("echo precious > file; chmod 444 file; mkdir folder")
        .assert()
        .success();
    for name in ["file", "folder"] {
        let theirs = File::open(s.path(name)).unwrap();
        let before = fs::metadata(s.path(name)).unwrap().modified().unwrap();
        theirs.lock_shared().unwrap();
        assert!(s.is_free(&format!("--lock-file {name} --shared")));
        let mut run = s.waiter(name, &format!("--lock-file {name}"), "hold");
        theirs.unlock().unwrap();
        s.await_start(name);
        assert!(theirs.try_lock_shared().is_err());
        s.let_go(name);
        run.finish().success();
        assert!(
            theirs.try_lock().is_ok()
                && fs::metadata(s.path(name)).unwrap().modified().unwrap() == before
        );
    }
    assert_eq!(s.read("file"), "precious\n");
}

#[test]
fn callers_with_different_lock_folders_still_take_turns() {
    for s in Sandbox::both() {
        let start = |n| {
            s.suite(
                &format!("s{n}"),
                &format!("--lock-file at/suite --dir locks{n}"),
                "work=5",
            )
            .start()
        };
        s.write("at/suite", "");
        for run in (0..5).map(start).collect::<Vec<_>>().iter_mut() {
            run.finish().success();
        }
        assert_eq!(s.order().len(), 5);
    }
}

#[test]
fn a_script_reads_the_wrappers_pid_and_nothing_is_left() {
    let s = Sandbox::on("mkdir");
    fs::create_dir(s.path("at")).unwrap();
    let mut run = s
        .runlock("--lock-file at/suite -- cat at/suite.d/pid")
        .start();
    run.finish().success().stdout(format!("{}\n", run.pid()));
    assert_eq!(s.names_in("at"), [""; 0]);
}

#[test]
fn a_scripts_lock_lasts_as_long_as_its_pid() {
    let s = Sandbox::on("mkdir");
    let script = s
        .shell(&format!("exec {}", s.stand_in("script", "hold")))
        .until_up("script");
    s.write("suite.d/pid", format!(" {}\r\n", script.pid()));
    backdate(&s, "suite.d/pid");
    let mut waiter = s.waiter("a", "--lock-file suite", "");
    assert!(waiter.stderr().contains(&format!("pid {}", script.pid())));
    assert_eq!(
        s.answer("status --json --lock-file suite")["locks"][0]["holders"][0]["pid"],
        script.pid().as_raw()
    );
    // Not reaped, so it stays a zombie.
    s.let_go("script");
    waiter.finish().success();
}

#[test]
fn an_empty_lock_is_free_only_once_it_is_old() {
    let s = Sandbox::on("mkdir");
    for (made, aged) in [
        ("mkdir suite.d", "suite.d"),
        ("mkdir suite.d; : > suite.d/pid", "suite.d/pid"),
    ] {
        let made_at = SystemTime::now();
        s.shell(made).assert().success();
        s.run("--lock-file suite -- touch ran").success();
        let waited = fs::metadata(s.path("ran"))
            .unwrap()
            .modified()
            .unwrap()
            .duration_since(made_at)
            .unwrap();
        assert!(waited.as_secs_f64() > 1.9, "{waited:?}");
        s.shell(made).assert().success();
        backdate(&s, aged);
        assert!(s.is_free("--lock-file suite"));
    }
}

#[test]
fn anything_else_in_the_lock_is_unknown_until_it_is_broken() {
    let s = Sandbox::on("mkdir");
    for name in ["suite.d/pid", "suite.d/notes"] {
        s.write(name, "hello");
        backdate(&s, name);
        let id = s.answer("status --json --lock-file suite")["locks"][0]["holders"][0]["id"].take();
        let hint = format!("break {} --lock-file suite", id.as_str().unwrap());
        s.run("-n --lock-file suite -- true")
            .code(BUSY)
            .stderr(contains(name).and(contains(&hint)));
        s.run(&hint).success();
        assert!(s.is_free("--lock-file suite") && !s.path("suite.d").exists());
    }
}

#[test]
fn a_folder_where_the_pid_goes_is_an_error_not_a_wait() {
    let s = Sandbox::on("mkdir");
    s.write("suite.d/pid/file", "");
    s.suite("a", "--lock-file suite", "")
        .assert()
        .code(FAILURE)
        .stderr(contains("suite.d/pid: Is a directory"));
    assert_eq!(
        (s.has_started("a"), s.names_in("suite.d"), s.remains()),
        (false, vec!["pid".into()], vec![])
    );
}

#[test]
fn a_lock_that_was_taken_over_is_left_alone_and_the_status_is_kept() {
    // A script replaces the folder, or only the pid; or another runlock has it, after a `break`.
    for takeover in [
        "rm -r suite.d; mkdir suite.d; echo 1 > suite.d/pid",
        "echo 1 > suite.d/pid",
        "rm suite.d/*; : > suite.d/other",
    ] {
        let s = Sandbox::on("mkdir");
        let mut holder = s.holder("a", "--lock-file suite", "exit=3");
        s.shell(takeover).assert().success();
        let state = || {
            fs::metadata(s.path("suite.d"))
                .map(|found| {
                    (
                        found.ino(),
                        found.ctime(),
                        found.ctime_nsec(),
                        s.names_in("suite.d"),
                    )
                })
                .unwrap()
        };
        let before = state();
        s.let_go("a");
        holder
            .finish()
            .code(3)
            .stderr(contains("lost the lock").and(contains("suite.d was taken over")));
        assert_eq!(state(), before);
    }
}

#[test]
fn a_keeper_that_outlives_its_wrapper_shows_scripts_its_own_pid() {
    let s = Sandbox::on("mkdir");
    let holder = s.holder("a", "--lock-file suite --grace 1h", "catch");
    let keeper = parent_of(s.pid("a"));
    holder.signal(SIGKILL);
    wait_until("the pid is the keeper's", || {
        s.read("suite.d/pid") == format!("{keeper}\n")
    });
    s.let_go("a");
    wait_until("the lock is released", || !s.path("suite.d").exists());
}

#[cfg(all(target_os = "linux", not(darwin_shim)))]
#[test]
fn a_flock_around_the_call_is_named_and_not_waited_for() {
    if !lacks_program("flock") {
        let s = Sandbox::on("flock");
        s.shell("flock file runlock --lock-file file -- true")
            .assert()
            .code(FAILURE)
            .stderr(contains("the flock(1) around this call"));
    }
}

#[test]
fn a_lock_file_that_is_hardly_the_one_meant_gets_a_warning() {
    let s = Sandbox::on("flock");
    s.write("script.d/pid", "1");
    for (file, warning) in [
        ("script", "--backend mkdir"),
        ("script.d", "script's mkdir lock"),
        ("crlf\r", "ends in a CR"),
    ] {
        s.runlock("--lock-file")
            .args([file, "--", "true"])
            .assert()
            .success()
            .stderr(contains(warning));
    }
}

#[test]
fn a_mkdir_lock_with_a_long_name_is_released_too() {
    let s = Sandbox::on("mkdir");
    fs::create_dir(s.path("at")).unwrap();
    for length in [242, 243, 253] {
        s.run(&format!("--lock-file at/{} -- true", "x".repeat(length)))
            .success()
            .stderr("");
        assert_eq!(s.names_in("at"), [""; 0]);
    }
}
