//! Holders in other namespaces, and a full disk.

use super::CONTAINER;
use crate::support::*;

#[test]
fn a_living_holder_in_another_namespace_is_never_taken_for_dead() {
    if lacks_root() {
        return;
    }
    for namespace in [CONTAINER, "exec unshare --time --boottime 9999 --fork"] {
        for s in Sandbox::both() {
            let mut holder = s
                .shell(&format!(
                    "{namespace} runlock -- {}",
                    s.stand_in("a", "hold")
                ))
                .until_up("a");
            let mut waiter = s.waiter("b", "", "");
            assert_eq!(
                s.status()["holders"][0]["state"],
                if s.backend == "flock" {
                    "alive"
                } else {
                    "unknown"
                }
            );
            s.let_go("a");
            holder.finish().success();
            waiter.finish().success();
        }
    }
}

#[test]
fn a_killed_container_frees_a_flock_and_leaves_a_mkdir_lock_to_break() {
    if lacks_root() {
        return;
    }
    for s in Sandbox::both() {
        // The keeper may outlive its wrapper for a moment, and must not be able to release the lock in that time.
        let container = s
            .shell(&format!(
                "{CONTAINER} runlock --grace 1h -- {}",
                s.stand_in("a", "hold catch alone=inside")
            ))
            .until_up("a");
        let mut waiter = s.waiter("b", "", "");
        container.signal(SIGKILL);
        if s.backend == "mkdir" {
            waiter.await_stderr(&format!("runlock break {}", s.run_id("a")));
            s.run(&format!("break {}", s.run_id("a"))).success();
        }
        waiter.finish().success();
        assert_eq!(s.remains(), [""; 0]);
    }
}

#[test]
fn as_pid_1_a_death_by_signal_becomes_an_exit_code() {
    if !lacks_root() {
        Sandbox::new()
            .shell(&format!("{CONTAINER} runlock -- sh -c 'kill $$'"))
            .assert()
            .code(143);
    }
}

#[test]
fn a_shifted_clock_ends_no_lease() {
    if lacks_root() {
        return;
    }
    let s = Sandbox::new();
    s.run("acquire --holder one").success();
    s.shell("unshare --time --boottime 9999 --fork runlock -n -- true")
        .assert()
        .code(BUSY);
}

#[test]
fn on_a_full_disk_nothing_runs_and_nothing_is_left() {
    if lacks_root() {
        return;
    }
    for s in Sandbox::both() {
        let script = format!(
            "mkdir locks; mount -t tmpfs -o size=32k none locks; cat /dev/zero > locks/fill 2>/dev/null
             runlock -- {}; echo $?; find locks -type f",
            s.stand_in("a", "")
        );
        let said = contains(s.path("locks/held").display().to_string())
            .and(contains("No space left on device"));
        Call::new(&s, "unshare")
            .args(["-m", "sh", "-c", &script])
            .assert()
            .stdout("125\nlocks/fill\n")
            .stderr(said);
        assert!(!s.has_started("a"));
    }
}

#[test]
fn a_mkdir_lock_on_another_file_system_outlasts_runlocks_own_processes() {
    if lacks("/dev/shm", std::path::Path::new("/dev/shm").is_dir()) {
        return;
    }
    let s = Sandbox::on("mkdir");
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    let options = format!("--lock-file {}/suite", elsewhere.path().display());
    let holder = s.holder("a", &options, "catch");
    let keeper = parent_of(s.pid("a"));
    kill(keeper, SIGSTOP);
    holder.signal(SIGKILL);
    kill(keeper, SIGKILL);
    s.await_log("SIGTERM a");
    let mut stranger = s.waiter("b", &format!("{options} --dir other"), "");
    s.let_go("a");
    stranger.finish().success();
}
