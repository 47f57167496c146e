//! `--report`.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::support::*;

#[test]
fn the_report_tells_every_ending_apart() {
    let s = Sandbox::new();
    let reported = || {
        let report = s.report();
        format!(
            "{} {} {}",
            report["outcome"].as_str().unwrap(),
            report["ran"],
            report["exit_code"]
        )
    };
    for (words, expected) in [
        ("-- sh -c 'rm report; exit 75'", "exited true 75"),
        ("-- sh -c 'kill $$'", "signaled true 143"),
        ("--time-limit 1ms -- sleep 1000", "stopped true 124"),
        ("-- ./missing", "error false 127"),
        ("--wait soon -- true", "error false 125"),
        ("-- ./log", "error false 126"),
    ] {
        s.run(&format!("--report report {words}"));
        assert_eq!(reported(), expected, "{words}");
    }
    let _holder = s.holder("a", "", "");
    s.run("--report report -n -E 9 -- true").code(9);
    assert_eq!(reported(), "busy false 9");
    for (signal, expected) in [
        (SIGTERM, "signaled false 143"),
        (SIGKILL, "stopped false 137"),
    ] {
        let mut waiter = s.waiter("b", "--report report", "");
        waiter.signal(signal);
        waiter.dies_by(signal);
        assert_eq!(reported(), expected);
    }
}

#[test]
fn a_report_has_the_id_of_its_run() {
    let s = Sandbox::new();
    s.suite("a", "--report report", "").assert().success();
    assert!(s.report()["id"] == s.run_id("a") && s.history()[0]["id"] == s.run_id("a"));
}

#[test]
fn a_report_on_a_standard_stream_follows_the_output_in_a_file_or_on_a_socket() {
    let s = Sandbox::new();
    for (stream, number) in [("stdout", 1), ("stderr", 2)] {
        let script = format!(
            "exec {number}>out; echo before >&{number}
            runlock --report /dev/{stream} -- sh -c 'echo suite >&{number}'; echo after >&{number}"
        );
        s.shell(&script).assert().success();
        let out = s.read("out");
        assert!(
            out.starts_with("before\nsuite\n{\"outcome\":\"exited\"")
                && out.ends_with("}\nafter\n"),
            "{out}"
        );
    }
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    s.runlock("--report /dev/stdout -- true")
        .stdout(OwnedFd::from(theirs))
        .assert()
        .success()
        .stderr("");
    let mut text = Vec::new();
    ours.read_to_end(&mut text).unwrap();
    assert_eq!(json(&text)["outcome"], "exited");
}

#[test]
fn a_fifo_gets_one_report_and_is_waited_for_no_longer_than_the_lock() {
    let s = Sandbox::new();
    s.shell("mkfifo fifo").assert().success();
    s.suite("a", "-n --report fifo", "")
        .assert()
        .code(FAILURE)
        .stderr(contains("nothing reads"));
    assert!(!s.has_started("a"));
    s.shell("cat fifo >report & runlock --report fifo -- true; wait")
        .assert()
        .success();
    assert_eq!(s.report()["outcome"], "exited");
}

#[test]
fn a_usage_error_leaves_the_commands_own_report_alone() {
    let s = Sandbox::new();
    s.write("report", "precious");
    for words in [
        "pytest --report report",
        "-w soon -- pytest --report report",
        "-n pytest --report=report",
    ] {
        s.run(words).code(FAILURE);
        assert_eq!(s.read("report"), "precious", "{words}");
    }
}

#[test]
fn a_password_is_neither_stored_nor_shown_and_the_command_gets_it() {
    let s = Sandbox::new();
    let suite =
        r#"env PGPASSWORD=s3cret sh -c 'echo $PGPASSWORD $*; runlock status' - --password s3cret"#;
    let shows_once = |text: &str| {
        text.starts_with("s3cret --password s3cret\n") && text.matches("s3cret").count() == 2
    };
    s.run(&format!("-- {suite}"))
        .success()
        .stdout(predicate::function(shows_once));
    s.shell("grep -r s3cret locks").assert().code(1);
}

#[test]
fn a_grant_that_nobody_reads_does_not_keep_acquire_from_ending() {
    let s = Sandbox::new();
    let (_reader, writer) = full_pipe();
    let mut acquire = s.runlock("acquire --holder job").stdout(writer).start();
    wait_until("the lease is had", || {
        s.status()["holders"][0]["expires"].is_number()
    });
    acquire.signal(SIGTERM);
    acquire.dies_by(SIGTERM);
    assert!(s.is_free(""));
}

fn full_pipe() -> (std::io::PipeReader, std::io::PipeWriter) {
    use std::io::Write;

    use nix::fcntl::{F_SETFL, OFlag, fcntl};
    let (reader, mut writer) = std::io::pipe().unwrap();
    fcntl(&writer, F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    while writer.write(&[0; 4096]).is_ok() {}
    fcntl(&writer, F_SETFL(OFlag::empty())).unwrap();
    (reader, writer)
}

#[test]
fn a_report_that_nobody_reads_does_not_keep_runlock_from_ending() {
    let s = Sandbox::new();
    let (_reader, writer) = full_pipe();
    let mut run = s
        .suite("a", "--report /dev/stdout", "")
        .stdout(writer)
        .until_up("a");
    s.run("-- true").success();
    wait_until("only the report is left to write", || {
        s.history().len() == 2
    });
    run.signal(SIGTERM);
    run.finish();
    assert!(s.is_free(""));
}
