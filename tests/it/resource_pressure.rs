//! When the machine fails a run. The kernel's figures are files in a mount namespace of the test's own.

use serde_json::json;

use crate::support::*;

/// A script that sees the files of the sandbox's `kernel` folder in place of the kernel's. The processors' figures
/// stand still, so that the load of other tests does not show.
fn with_figures<'a>(s: &'a Sandbox, script: &str) -> Call<'a> {
    let mounts = "[ ! -e kernel/meminfo ] || mount --bind kernel/meminfo /proc/meminfo
                  mkdir -p kernel/cgroup; mount --bind kernel/cgroup /sys/fs/cgroup
                  cat /proc/stat >kernel/stat; mount --bind kernel/stat /proc/stat";
    Call::new(s, "unshare").args(["--mount", "sh", "-ec", &format!("{mounts}\n{script}")])
}

/// The count in the files of either version.
fn set_memory_kills(count: &str) -> String {
    format!(
        "mkdir -p kernel/cgroup/memory; echo oom_kill {count} | tee kernel/cgroup/memory.events >kernel/cgroup/memory/memory.oom_control"
    )
}

#[test]
fn a_failure_beside_a_kill_for_memory_is_explained_by_every_way_in() {
    if lacks_root() || lacks_program("pytest") {
        return;
    }
    let s = Sandbox::new();
    s.install_plugin();
    s.write("suite", format!("{}; exit $1", set_memory_kills("$2")));
    s.write(
        "test_it.py",
        "import os\ndef test_it(): assert os.system('sh suite 1 4') == 0",
    );
    for (line, is_explained) in [
        ("runlock -- sh suite 1 4", true),
        (
            "PYTHONPATH=site pytest -p runlock.plugin --runlock >/dev/null",
            true,
        ),
        ("runlock -- sh suite 0 4", false),
        ("runlock -- sh suite 1 2", false),
        ("runlock -- sh suite 1 odd", false),
    ] {
        let run = with_figures(&s, &format!("{}; {line}", set_memory_kills("2")))
            .with_python()
            .assert();
        let said = String::from_utf8_lossy(&run.get_output().stderr).into_owned();
        assert_eq!(
            said.lines().count(),
            usize::from(is_explained),
            "{line}: {said}"
        );
        assert_eq!(
            said.contains("the kernel killed 2 processes because memory ran out"),
            is_explained
        );
        let causes = if is_explained {
            json!(["memory"])
        } else {
            json!([])
        };
        assert_eq!(s.history().last().unwrap()["hindered_by"], causes);
    }
    s.run("history").stdout(contains("exit 1, short of memory"));
    s.run("stats").stdout(contains(
        "2 runs failed while the machine was short of resources: memory 2",
    ));
}

#[test]
fn a_full_tmpdir_is_named_for_a_failure_and_for_a_time_limit() {
    if lacks_root() {
        return;
    }
    for (options, then, code) in [
        ("", "exit 1", 1),
        ("--time-limit 2 --grace 0", "sleep 1000", STOPPED),
    ] {
        let s = Sandbox::new();
        let script = format!(
            "mkdir small; mount -t tmpfs -o size=1m none small; cat /dev/zero 2>/dev/null >small/big || true
             TMPDIR=$PWD/small runlock --report report {options} -- sh -c '{then}'"
        );
        with_figures(&s, &script)
            .assert()
            .code(code)
            .stderr(contains("the disk that holds its TMPDIR had only 0"));
        assert_eq!(s.report()["hindered_by"], json!(["disk"]));
    }
}

#[test]
fn a_failure_beside_busy_programs_is_explained_and_one_that_sleeps_is_not() {
    if lacks_program("taskset") {
        return;
    }
    let s = Sandbox::new();
    let allowed = nix::sched::sched_getaffinity(Pid::from_raw(0)).unwrap();
    let core = (0..).find(|&core| allowed.is_set(core).unwrap()).unwrap();
    let on_core = |line: String| s.shell(&format!("exec taskset -c {core} {line}"));
    let _others = ["a", "b", "c", "d"]
        .map(|name| on_core(s.stand_in(name, "spin hold beside=w")).until_up(name));
    for (steps, causes) in [("spin", json!(["processor"])), ("", json!([]))] {
        let suite = s.stand_in("suite", &format!("beside=w work=3000 exit=1 {steps}"));
        on_core(format!("runlock --report report -- {suite}"))
            .assert()
            .code(1);
        assert_eq!(s.report()["hindered_by"], causes);
    }
}

#[test]
fn a_run_waits_for_memory_that_is_really_there_and_holds_nobody_up_meanwhile() {
    if lacks_root() {
        return;
    }
    let s = Sandbox::new();
    let leave = |kibibytes: u32| {
        let text = format!("MemTotal: 999999999 kB\nMemAvailable: {kibibytes:09} kB\n");
        let mut file = std::fs::File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(s.path("kernel/meminfo"))
            .unwrap();
        std::io::Write::write_all(&mut file, text.as_bytes()).unwrap();
    };
    s.write("kernel/meminfo", "");
    leave(10 * 1024);
    let asking =
        |options: &str| with_figures(&s, &format!("exec runlock --cpus 0 {options} -- true"));
    asking("-n --memory 50M").assert().success();
    let _other = s.holder("a", "--name other --memory 1M --cpus 0", "");
    let mut large = asking("--memory 50M").until_waiting();
    large.await_stderr("other programs leave only 10");
    asking("-n --memory 5M").assert().success();
    asking("-n --memory 50M")
        .env("RUNLOCK_MACHINE_MEMORY", "1G")
        .assert()
        .success();
    leave(100 * 1024);
    large.finish().success();
}
