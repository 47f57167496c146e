//! What a sandbox takes away, one thing at a time.

use super::CONTAINER;
use crate::support::island::Island;
use crate::support::*;

/// The start of a script that runs its rest after `setup`, in a mount namespace of its own.
fn after_mounting(setup: &str) -> String {
    format!("exec unshare --mount sh -ec '{setup}; exec \"$@\"' -")
}

#[test]
fn a_run_works_and_excludes_whatever_proc_shows() {
    if lacks_root() {
        return;
    }
    let own_boot = "echo 00000000-0000-4000-8000-000000000000 >boot; mount --bind boot /proc/sys/kernel/random/boot_id";
    for sandbox in [
        "exec unshare --pid --fork --kill-child".into(),
        after_mounting("mount -t proc -o subset=pid proc /proc"),
        after_mounting(own_boot),
    ] {
        let s = Sandbox::on("flock");
        let inside = |words: &str| s.shell(&format!("{sandbox} runlock {words}"));
        inside("-- runlock -n -- sh -c 'exit 7'")
            .assert()
            .code(7)
            .stderr("");
        inside(&format!(
            "--grace 0.1 -- {}",
            s.stand_in("messy", "stray=plain")
        ))
        .assert()
        .success()
        .stderr(contains("left running"));
        let mut holder = inside(&format!("-- {}", s.stand_in("a", "hold"))).until_up("a");
        let mut outside = s.waiter("b", "", "hold");
        assert_eq!(s.status()["holders"][0]["state"], "alive", "{sandbox}");
        s.run(&format!("stop {}", s.run_id("a"))).success();
        holder.finish().code(STOPPED);
        s.await_start("b");
        // The waiter cannot see the killed suite's process, so it may start an instant before that process is gone.
        let mut waiter = inside(&format!("-- {}", s.stand_in("c", "alone=c"))).until_waiting();
        outside.kill_with_keeper(parent_of(s.pid("b")));
        waiter.finish().success();
    }
}

#[test]
fn a_pid_of_one_namespace_is_never_signalled_in_another() {
    if lacks_root() {
        return;
    }
    // Inside, the run's processes have low pids. In the /proc that it sees, strangers have the same ones.
    let s = Sandbox::on("flock");
    let strangers: String = (0..6)
        .map(|n| {
            s.stand_in(
                &format!("stranger{n}"),
                "hold catch beside=strangers gate=stray",
            ) + " & "
        })
        .collect();
    let run = format!(
        "runlock --time-limit 0.5 --grace 0.2 -- {}",
        s.stand_in("a", "hold stray=plain")
    );
    s.write(
        "script",
        format!("{strangers} unshare --pid --fork {run}; echo $? >code; wait"),
    );
    let _machine = s.shell(&format!("{CONTAINER} sh script")).start();
    wait_until("the run ends", || s.read("code") == "124\n");
    assert!(!s.read("log").contains("stranger"), "{:?}", s.log());
    for _ in 0..6 {
        s.let_go("stray");
    }
    wait_until("each stranger ends by itself", || {
        s.read("log").matches("end stranger").count() == 6
    });
}

#[test]
fn a_sandboxed_holder_is_called_so_and_a_waiter_there_can_be_stopped() {
    if lacks_root() {
        return;
    }
    let s = Sandbox::on("flock");
    let _holder = s
        .shell(&format!(
            "{CONTAINER} runlock -- {}",
            s.stand_in("a", "hold")
        ))
        .until_up("a");
    let mut waiter = s
        .shell(&format!("{CONTAINER} runlock -- true"))
        .until_waiting();
    s.run("-n -- true")
        .code(BUSY)
        .stderr(contains("in a sandbox or container").and(contains("pid 1").not()));
    s.run("status").stdout(contains("sandbox"));
    assert_eq!(s.status()["holders"][0]["sandboxed"], true);
    s.run(&format!("stop {}", s.status()["waiters"][0]["id"]))
        .success();
    waiter.finish().code(BUSY);
}

#[test]
fn a_lease_tied_to_a_pid_in_a_sandbox_says_what_ends_it() {
    if !lacks_root() {
        let s = Sandbox::new();
        s.shell(&format!("{CONTAINER} runlock acquire --holder job --pid 1"))
            .assert()
            .success()
            .stderr(contains("only --ttl"));
        assert!(!s.is_free(""));
    }
}

#[test]
fn a_killed_sandboxs_private_tmp_is_removed_by_the_next_holder() {
    if lacks_root() {
        return;
    }
    let s = Sandbox::on("flock");
    let sandbox = s
        .shell(&format!(
            "{CONTAINER} runlock --private-tmp -- {}",
            s.stand_in("a", "hold")
        ))
        .until_up("a");
    sandbox.signal(SIGKILL);
    // The kernel kills the container's processes in no fixed order, and a folder that is in use would be kept.
    let witness = std::fs::File::open(s.path("witness.w")).unwrap();
    wait_until("the suite is dead", || witness.try_lock_shared().is_ok());
    s.run("-- true").success();
    assert!(!s.tmp("a").exists());
}

#[test]
fn a_read_only_lock_folder_is_named_and_no_other_is_offered() {
    if lacks_root() || lacks_program("ip") {
        return;
    }
    let s = Sandbox::new();
    let island = Island::new(&s, "machine");
    island
        .shell("runlock -- true && mount --bind -o ro /tmp/runlock-0 /tmp/runlock-0")
        .assert()
        .success();
    let way_out = || contains("allow writes to /tmp/runlock-0").and(contains("--dir").not());
    island
        .suite("a", "", "")
        .assert()
        .code(FAILURE)
        .stderr(way_out());
    island
        .shell("runlock doctor")
        .assert()
        .code(FAILURE)
        .stdout(way_out());
}

#[test]
fn on_an_overlay_of_two_file_systems_a_clones_key_does_not_rest_on_its_inode_number() {
    if lacks_root() || lacks_program("ip") {
        return;
    }
    let s = Sandbox::new();
    let island = Island::new(&s, "machine");
    s.repository("app", None);
    let overlay = "mount -t overlay -o lowerdir=lower,upperdir=top/upper,workdir=top/work,xino=off none merged";
    let layers = "mkdir lower top merged; mount -t tmpfs none lower; mount -t tmpfs none top; cp -R app lower";
    island
        .shell(&format!(
            "set -e; {layers}; mkdir top/upper top/work; {overlay}"
        ))
        .assert()
        .success();
    let inode = || {
        island
            .shell("stat -c %i merged/app/.git")
            .assert()
            .success()
            .get_output()
            .stdout
            .clone()
    };
    let before = inode();
    island
        .shell("cd merged/app && runlock acquire --holder job")
        .assert()
        .success();
    // Mounting afresh empties the cache, and the folder that is looked up first then gets the old number.
    let again = format!("set -e; umount merged; mkdir lower/other; {overlay}; ls -d merged/other");
    island.shell(&again).assert().success();
    assert_ne!(inode(), before);
    island
        .shell("cd merged/app && runlock -n -- true")
        .assert()
        .code(BUSY);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn under_qemu_a_run_works_and_finds_its_leftovers_without_a_subreaper() {
    if lacks_program("qemu-x86_64-static") {
        return;
    }
    let s = Sandbox::new();
    let script = format!(
        "qemu-x86_64-static {RUNLOCK} --grace 0.1 -- {}",
        s.stand_in("a", "stray=plain exit=7")
    );
    s.shell(&script)
        .assert()
        .code(7)
        .stderr(contains("left running"));
    assert!(!is_alive(s.pid("a-stray")) && s.is_free(""));
}

#[test]
fn a_private_tmp_is_never_emptied_through_a_mount() {
    if lacks_root() {
        return;
    }
    let s = Sandbox::new();
    s.write("precious/file", "");
    let suite = "mkdir $TMPDIR/at; touch $TMPDIR/litter; mount --bind precious $TMPDIR/at; echo $TMPDIR >tmp";
    let script = format!("unshare --mount runlock --private-tmp -- sh -ec '{suite}'");
    s.shell(&script)
        .env("TMPDIR", s.path("."))
        .assert()
        .success()
        .stderr(contains("mount"));
    assert!(s.path("precious/file").exists() && s.names_in(s.read("tmp").trim()) == ["at"]);
}
