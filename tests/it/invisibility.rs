//! Under runlock a command sees, and its caller gets, what they would without it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;

use crate::support::*;

/// What `probe` prints after `setting`, bare and under runlock.
fn assert_same_as_bare(s: &Sandbox, setting: &str, probe: &str) {
    let seen = |prefix: &str| {
        let output = s
            .shell(&format!("{setting} {prefix} {probe}"))
            .assert()
            .success()
            .stderr("")
            .get_output()
            .stdout
            .clone();
        let text = String::from_utf8(output).unwrap();
        let mut lines: Vec<String> = text
            .lines()
            .filter(|line| !line.starts_with("RUNLOCK_RUN=") && !line.starts_with("_="))
            // On macOS, CoreFoundation sets this variable in every program that links it.
            .filter(|line| !line.starts_with("__CF_USER_TEXT_ENCODING="))
            .map(String::from)
            .collect();
        lines.sort();
        lines
    };
    assert!(!seen("").is_empty());
    assert_eq!(seen("runlock --"), seen(""), "{setting} {probe}");
}

#[test]
fn the_exit_code_is_the_commands_and_nothing_is_printed() {
    for s in Sandbox::both() {
        for code in [0, 1, BUSY, FAILURE, 255] {
            s.run(&format!("-- sh -c 'exit {code}'"))
                .code(code)
                .stdout("")
                .stderr("");
        }
    }
}

#[test]
fn a_death_by_signal_is_repeated_after_cleaning_up() {
    for s in Sandbox::both() {
        let real_time = IS_LINUX.then_some(40);
        for number in [
            SIGINT as i32,
            SIGKILL as i32,
            SIGABRT as i32,
            SIGPIPE as i32,
        ]
        .into_iter()
        .chain(real_time)
        {
            let script = format!(
                "ulimit -c $(ulimit -Hc); exec runlock -- sh -c 'ulimit -c 0; kill -{number} $$'"
            );
            let status = s.shell(&script).assert().get_output().status;
            assert_eq!(
                (status.signal(), status.core_dumped(), s.remains()),
                (Some(number), false, vec![])
            );
        }
    }
}

#[test]
fn arguments_and_streams_pass_as_bytes() {
    let s = Sandbox::new();
    let odd = [
        &b""[..],
        b"--",
        b"-n",
        b"a b\n",
        b"\xff\xe9",
        &[b'x'; 100_000],
    ];
    let printed: Vec<u8> = odd
        .iter()
        .flat_map(|word| [word, &b"|"[..]].concat())
        .collect();
    for prefix in ["--", "-w 9 --"] {
        s.runlock(&format!("{prefix} printf %s|"))
            .args(odd.map(OsStr::from_bytes))
            .assert()
            .success()
            .stdout(printed.clone());
    }
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
        .take(200_000)
        .collect();
    assert_cmd::Command::from_std(s.command(RUNLOCK))
        .args(["--", "cat"])
        .write_stdin(noise.clone())
        .assert()
        .stdout(noise);
}

#[test]
fn environment_descriptors_and_limits_are_the_callers() {
    for s in Sandbox::both() {
        assert_same_as_bare(&s, "", "env");
        assert_same_as_bare(
            &s,
            "umask 027; ulimit -n 99;",
            "sh -c 'umask; ulimit -n; echo $0'",
        );
        let open_ones = "sh -c 'for fd in 0 3 4 5 6 7 8 9; do (true <&$fd) 2>/dev/null && echo $fd; done; echo .'";
        assert_same_as_bare(&s, "exec 7</dev/null <&-;", open_ones);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn blocked_and_ignored_signals_are_the_callers() {
    for setting in [
        "env",
        "env --ignore-signal=HUP,INT,PIPE,CHLD,URG,XFSZ",
        "env --block-signal=TERM,USR1,CHLD",
    ] {
        assert_same_as_bare(
            &Sandbox::new(),
            setting,
            "grep -E '^Sig(Blk|Ign)' /proc/self/status",
        );
    }
}

#[test]
fn a_script_without_a_first_line_runs() {
    let s = Sandbox::new();
    s.shell("echo 'echo \"$1\"' > script; chmod +x script; runlock -- ./script hello")
        .assert()
        .success()
        .stdout("hello\n");
}

#[test]
fn signals_are_passed_on_once_and_teardown_has_no_deadline() {
    for s in Sandbox::both() {
        let mut holder = s.holder("a", "--grace 0", "catch exit=3");
        for signal in [SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGHUP, SIGTERM, SIGALRM] {
            holder.signal(signal);
            s.await_log(&format!("{signal} a"));
        }
        assert!(!s.is_free(""));
        s.let_go("a");
        holder.finish().code(3).stderr("");
        assert_eq!(s.log().len(), 9);
    }
}

#[test]
fn a_signal_that_was_ignored_stays_ignored_while_waiting() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    let mut waiter = s.suite("b", "", "").ignoring(SIGHUP).until_waiting();
    waiter.signal(SIGHUP);
    s.let_go("a");
    waiter.finish().success();
}

#[test]
fn makes_jobserver_reaches_a_sub_make() {
    if lacks_program("make") {
        return;
    }
    let s = Sandbox::new();
    s.write(
        "Makefile",
        "outer:\n\t+@runlock -- $(MAKE) inner\ninner:\n\t@echo $(MAKEFLAGS)\n",
    );
    s.shell("make -s -j2")
        .assert()
        .success()
        .stdout(contains("jobserver"))
        .stderr("");
}

#[test]
fn a_closed_stderr_stops_no_run() {
    let s = Sandbox::new();
    s.shell("runlock -v -- sh -c 'exit 3' 2>&-")
        .assert()
        .code(3);
    assert_eq!(s.answer("history --json")["runs"][0]["exit_code"], 3);
}

#[test]
fn an_empty_entry_of_path_is_the_current_folder_and_no_path_is_the_systems() {
    let s = Sandbox::new();
    s.shell("echo 'echo here' > true; chmod +x true")
        .assert()
        .success();
    s.runlock("-- true")
        .env("PATH", ":/usr/bin:/bin")
        .assert()
        .success()
        .stdout("here\n");
    s.shell(&format!("unset PATH; '{RUNLOCK}' -- true"))
        .assert()
        .success()
        .stdout("");
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn a_preloaded_library_reaches_the_command() {
    let s = Sandbox::new();
    let maps = |preload| {
        s.runlock("-- cat /proc/self/maps")
            .env("LD_PRELOAD", preload)
            .assert()
            .success()
    };
    maps("").stdout(contains("libm.so").not());
    maps("libm.so.6").stdout(contains("libm.so")).stderr("");
}

#[test]
fn the_program_is_the_one_that_path_names_after_the_wait() {
    let s = Sandbox::new();
    let install = |folder: &str| {
        let script = format!(
            "mkdir {folder}; echo 'echo {folder}' > {folder}/suite; chmod +x {folder}/suite"
        );
        s.shell(&script).assert().success();
    };
    install("old");
    let _holder = s.holder("a", "", "");
    let mut waiter = s.runlock("-- suite").env("PATH", "new:old").until_waiting();
    install("new");
    s.let_go("a");
    waiter.finish().success().stdout("new\n");
}

#[test]
fn any_signal_that_would_end_the_bare_command_reaches_it() {
    let s = Sandbox::new();
    for signal in [SIGALRM, SIGABRT, SIGXCPU, SIGVTALRM, SIGPROF, SIGPIPE] {
        let name = signal.as_str();
        let script = format!(
            "trap 'exit 7' {}; {} & wait",
            &name[3..],
            s.stand_in(name, "hold")
        );
        let mut run = s
            .runlock("--grace 0 -- sh -c")
            .args([script])
            .until_up(name);
        run.signal(signal);
        run.finish().append_context("signal", name).code(7);
    }
}

#[test]
fn a_stray_sigurg_stops_neither_a_run_nor_a_waiter() {
    let s = Sandbox::new();
    let mut holder = s.holder("a", "", "catch");
    let mut waiter = s.waiter("b", "", "");
    for pid in [holder.pid(), parent_of(s.pid("a")), waiter.pid()] {
        kill(pid, SIGURG);
    }
    holder.signal(SIGUSR2);
    s.await_log("SIGUSR2 a");
    s.let_go("a");
    holder.finish().success().stderr("");
    waiter.finish().success();
}

#[test]
fn the_command_is_forked_only_when_its_turn_has_come() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    let waiter = s.waiter("b", "", "");
    Call::new(&s, "pgrep")
        .args(["-P", &waiter.pid().to_string()])
        .assert()
        .code(1);
}
