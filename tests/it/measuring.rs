//! What a run takes of the machine, and whether it is idle.

use crate::support::*;

const MIB: u64 = 1 << 20;

fn idle_s(s: &Sandbox) -> f64 {
    s.status()["holders"][0]["idle_s"].as_f64().unwrap()
}

#[test]
fn the_peak_is_of_all_the_processes_together() {
    let s = Sandbox::new();
    let workers = ["a", "b", "c"]
        .map(|name| s.stand_in(name, "hold beside=w memory=60") + " & ")
        .concat();
    let mut run = s
        .runlock("--report report -- sh -c")
        .args([workers + "wait"])
        .start();
    for name in ["a", "b", "c"] {
        s.await_start(name);
    }
    // A run is found idle only by a sample that was taken after it last worked.
    wait_until("it is measured", || idle_s(&s) > 2.0);
    for name in ["a", "b", "c"] {
        s.let_go(name);
    }
    run.finish().success();
    let peak = s.report()["peak_memory_bytes"].as_u64().unwrap();
    assert!((175 * MIB..230 * MIB).contains(&peak), "{peak}");
    assert_eq!(s.history()[0]["peak_memory_bytes"], peak);
}

#[test]
fn the_processor_time_is_what_the_shell_counts_for_itself_and_its_children() {
    let s = Sandbox::new();
    let work = "i=0; while [ $i -lt 150000 ]; do i=$((i+1)); done";
    let times = s
        .runlock("--report report -- sh -c")
        .args([format!("({work}) & ({work}); wait; times")])
        .assert();
    let times = String::from_utf8(times.success().get_output().stdout.clone()).unwrap();
    let seconds = |time: &str| {
        time.trim_start_matches("0m")
            .trim_end_matches('s')
            .parse::<f64>()
            .unwrap()
    };
    let counted = times.split_whitespace().map(seconds).sum::<f64>();
    let reported = s.report()["cpu_s"].as_f64().unwrap();
    assert!(
        counted > 0.05 && (counted - 0.02..counted + 0.1).contains(&reported),
        "{counted} {reported}"
    );
}

#[test]
fn a_run_that_is_too_short_to_sample_is_measured_all_the_same() {
    let s = Sandbox::new();
    s.suite("a", "--report report", "memory=40")
        .assert()
        .success();
    assert!(s.report()["peak_memory_bytes"].as_u64().unwrap() > 40 * MIB);
}

#[test]
fn an_idle_run_is_stopped_only_once_another_call_waits_for_it() {
    for (s, rival) in Sandbox::both().zip(["", "--name other --memory 1G"]) {
        let call = |name, options, steps| {
            s.suite(name, options, steps)
                .env("RUNLOCK_MACHINE_MEMORY", "1G")
        };
        let mut holder = call("a", "--idle-limit 0.1 --memory 1G", "hold").until_up("a");
        s.run("--name unrelated -- true").success();
        wait_until("it is well past its limit", || idle_s(&s) > 2.0);
        call("b", rival, "").assert().success();
        holder.finish().code(STOPPED).stderr(contains("idle"));
    }
}

#[test]
fn a_run_that_works_is_not_idle() {
    let s = Sandbox::new();
    let mut holder = s.holder("a", "--idle-limit 1", "spin");
    s.run("-w 3 -- true").code(BUSY);
    assert_eq!(idle_s(&s), 0.0);
    s.let_go("a");
    holder.finish().success();
}

#[test]
fn a_run_whose_nested_call_waits_is_not_idle() {
    let s = Sandbox::new();
    let mut other = s.holder("other", "--name other", "alone=other");
    let mut outer = s.waiter(
        "a",
        "--name outer --idle-limit 0.1 -- runlock --name other",
        "",
    );
    s.run("--name outer -w 3 -- true").code(BUSY);
    s.let_go("other");
    other.finish().success();
    outer.finish().success();
}

#[test]
fn a_run_that_was_killed_with_its_keeper_is_in_the_history_once() {
    for s in Sandbox::both() {
        let mut holder = s.holder("a", "", "");
        let mut waiters = ["b", "c"].map(|name| s.waiter(name, "", ""));
        holder.kill_with_keeper(parent_of(s.pid("a")));
        for waiter in &mut waiters {
            waiter.finish().success();
        }
        let rows: Vec<_> = s
            .history()
            .into_iter()
            .filter(|row| row["id"] == s.run_id("a"))
            .collect();
        assert!(
            rows.len() == 1 && rows[0]["outcome"] == "stopped" && rows[0]["exit_code"] == 137,
            "{rows:?}"
        );
    }
}

#[test]
fn a_row_that_cannot_be_written_fails_nothing_and_only_verbose_tells() {
    let s = Sandbox::new();
    s.run("-- true").success();
    std::fs::remove_dir_all(s.path("locks/history")).unwrap();
    s.write("locks/history", "");
    s.run("-- true").success().stderr("");
    for call in ["-- true", "acquire --holder job", "release --holder job"] {
        s.run(&format!("-v {call}"))
            .success()
            .stderr(contains("history").and(contains("continuing without it")));
    }
}

#[test]
fn refusals_are_shown_but_push_no_run_out_of_the_history() {
    let s = Sandbox::new();
    s.run("-- true").success();
    s.run("acquire --holder job").success();
    s.run("-n -- false").code(BUSY);
    let user = nix::unistd::getuid();
    let refusals = format!("locks/history/{user}.refusals");
    s.write(&refusals, s.read(&refusals).repeat(2500));
    let rows = s.history();
    assert!(rows.len() == 1001 && rows[0]["command"][0] == "true" && rows[1]["outcome"] == "busy");
}

/// Waits until this many holders show as idle. Only then can their keepers agree on which of them gives way.
pub fn await_idle(s: &Sandbox, count: usize) {
    wait_until("all are idle", || {
        let lock = s.status();
        (0..count).all(|index| lock["holders"][index]["idle_s"].as_f64() > Some(0.0))
    });
}

#[test]
fn an_idle_run_is_stopped_only_if_that_lets_the_waiter_in() {
    let s = Sandbox::new();
    let idle =
        |name, options: &str| s.holder(name, &format!("--idle-limit 0.1 {options}"), "beside=w");
    let mut holders = ["a", "b", "c"].map(|name| idle(name, "--slots 3"));
    await_idle(&s, 3);
    s.suite("one-slot", "--slots 3", "beside=w")
        .assert()
        .success();
    let ended = |holders: &mut [Running]| {
        holders
            .iter_mut()
            .map(Running::has_ended)
            .filter(|&has_ended| has_ended)
            .count()
    };
    wait_until("one gives way", || ended(&mut holders) > 0);

    // This waiter needs a lease's lock too, which no idle run's end can free.
    s.run("acquire --name leased --holder job").success();
    let mut bystander = idle("d", "--name idle");
    s.run("-w 2 --name idle --name leased -- true").code(BUSY);
    assert!(!bystander.has_ended());
    assert_eq!(ended(&mut holders), 1);
}

#[test]
fn a_run_is_stopped_once_its_processes_together_outgrow_the_limit() {
    let s = Sandbox::new();
    let worker = |name| s.stand_in(name, "hold beside=w memory=60");
    let two = format!("-- sh -c '{} & {}; wait'", worker("a"), worker("b"));
    s.run(&format!(
        "--grace 0 --memory-limit 100M --report report {two}"
    ))
    .code(STOPPED)
    .stderr(contains("--memory-limit"));
    s.write(".runlock.toml", "memory-limit = '100M'");
    s.suite("c", "", "memory=60 work=800").assert().success();
    s.run("--memory-limit lots -- true")
        .code(FAILURE)
        .stderr(contains("lots"));
}

#[test]
fn workers_expect_the_crowd_that_was_just_here_and_an_inner_count_wins() {
    let s = Sandbox::new();
    let workers = |words: &str| {
        s.runlock(words)
            .env("RUNLOCK_MACHINE_CPUS", "12")
            .printed("$PYTEST_XDIST_AUTO_NUM_WORKERS")
    };
    for name in ["d", "e"] {
        s.suite(name, "", "work=20").assert().success();
    }
    assert_eq!(workers("--workers auto"), "12");
    let runs = ["a", "b"].map(|name| s.holder(name, &format!("--name {name}"), "beside=w"));
    s.suite("c", "", "beside=w work=1500").assert().success();
    for (name, mut run) in ["a", "b"].into_iter().zip(runs) {
        s.let_go(name);
        run.finish().success();
    }
    assert_eq!(workers("--workers auto"), "4");
    assert_eq!(workers("--workers 8 -- runlock --workers 2"), "2");
}

#[test]
fn time_under_ctrl_z_counts_only_while_it_keeps_somebody_waiting() {
    let s = Sandbox::new();
    let mut run = s.holder("a", "--time-limit 3 --grace 0", "");
    // Unlike Ctrl-Z, SIGSTOP can stop the sentinel's parent before its exec. The wrapper would then wait for that
    // exec, and would never show as suspended.
    #[cfg(target_os = "linux")]
    crate::group_signals::await_sentinel(run.pid());
    run.signal_group(SIGSTOP);
    // This limit runs out later than the first would have.
    s.suite(
        "clock",
        "--name clock --time-limit 4 --grace 0",
        "hold beside=other",
    )
    .assert()
    .code(STOPPED);
    assert!(!run.has_ended() && is_alive(s.pid("a")));
    s.suite("b", "", "").assert().success();
    run.finish().code(STOPPED);
}

#[cfg(target_os = "linux")]
#[test]
fn a_child_that_has_its_parents_memory_until_its_exec_is_not_counted_again() {
    if !IS_LINUX || lacks_program("python3") {
        return;
    }
    let s = Sandbox::new();
    nix::unistd::mkfifo(&s.path("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    // The child cannot exec until the FIFO has a writer.
    let suite = "import os; data = b'x' * (150 << 20); open('up', 'w')
wait = (os.POSIX_SPAWN_OPEN, 0, 'fifo', os.O_RDONLY, 0)
os.waitpid(os.posix_spawnp('true', ['true'], os.environ, file_actions=[wait]), 0)";
    let mut run = s
        .runlock("--grace 0 --memory-limit 250M --report report -- python3 -c")
        .args([suite])
        .with_python()
        .start();
    let is_measured = || s.status()["holders"][0]["idle_s"].as_f64() > Some(1.0);
    wait_until("it is measured", || {
        run.has_ended() || (s.path("up").exists() && is_measured())
    });
    let _writer = std::fs::File::options()
        .read(true)
        .write(true)
        .open(s.path("fifo"));
    run.finish().success();
    let peak = s.report()["peak_memory_bytes"].as_u64().unwrap();
    assert!((150 * MIB..250 * MIB).contains(&peak), "{peak}");

    // A real fork that writes to the same pages does have them twice.
    let suite = "import os, time; data = bytearray(b'x') * (150 << 20); os.fork()
data[::4096] = bytes(len(data) // 4096); time.sleep(1000)";
    s.runlock("--grace 0 --memory-limit 250M -- python3 -c")
        .args([suite])
        .with_python()
        .assert()
        .code(STOPPED);
}
