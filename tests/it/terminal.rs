//! On a terminal: Ctrl-C, Ctrl-Z, the live line, and `status --watch`.

use crate::support::terminal::Terminal;
use crate::support::*;

#[test]
fn ctrl_c_and_ctrl_backslash_arrive_once() {
    // The stand-in stays in the group, or leaves it as timeout(1) does.
    for steps in ["hold catch", "hold catch setsid"] {
        let s = Sandbox::new();
        let mut terminal = Terminal::new(s.suite("a", "", steps), 80);
        s.await_start("a");
        for (key, line) in [("\x03", "SIGINT a"), ("\x1c", "SIGQUIT a")] {
            terminal.press(key);
            s.await_log(line);
        }
        // runlock passes signals on in order, so a second copy would be logged before this.
        terminal.program.signal(SIGUSR2);
        s.await_log("SIGUSR2 a");
        assert_eq!(s.log(), ["start a", "SIGINT a", "SIGQUIT a", "SIGUSR2 a"]);
    }
}

#[test]
fn a_command_reads_the_terminal_before_and_after_ctrl_z() {
    if lacks_program("bash") {
        return;
    }
    let s = Sandbox::new();
    s.write(
        "ask",
        "echo $$ > pid; echo ready; read -r word; echo \"got $word.\"",
    );
    let mut bash = Terminal::new(
        Call::new(&s, "bash")
            .args(["--norc", "--noediting", "-i"])
            .env("HISTFILE", ""),
        80,
    );
    bash.press("runlock -- sh ask\n");
    bash.read_until("ready");
    bash.press("\x1a");
    bash.read_until("Stopped");
    // The shell reports the wrapper. A command that has not stopped yet would read what is typed next.
    let command = Pid::from_raw(s.read("pid").trim().parse().unwrap());
    wait_until("the command stops", || is_suspended(command));
    assert_eq!(s.status()["holders"][0]["state"], "suspended");
    bash.press("fg\n");
    wait_until("the command resumes", || !is_suspended(command));
    bash.press("this\n");
    bash.read_until("got this.");
}

#[test]
fn the_live_line_fits_and_is_gone_when_the_suite_starts() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    let mut terminal = Terminal::new(
        s.runlock("-- echo first-output")
            .env("TERM", "xterm")
            .env("NO_COLOR", "1"),
        50,
    );
    let line = terminal.read_until("\x1b[K");
    assert!(
        line.starts_with("\rrunlock: waiting for default: ")
            && line.len() <= 50
            && !line.contains('\x1b'),
        "{line:?}"
    );
    s.let_go("a");
    let before = terminal.read_until("first-output");
    assert!(
        before.ends_with("\r\x1b[K") && !before.contains('\n'),
        "{before:?}"
    );
}

#[test]
fn a_dumb_terminal_gets_plain_lines() {
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    let line = Terminal::new(s.runlock("-- true").env("TERM", "dumb"), 80).read_until("\r\n");
    assert!(
        line.starts_with("runlock: waiting for") && !line.contains('\x1b'),
        "{line:?}"
    );
}

#[test]
fn a_waiter_does_not_draw_over_a_holder_in_its_own_job() {
    let s = Sandbox::new();
    let script = format!(
        "runlock -- {} & until [ -e a.facts ]; do sleep 0.01; done; runlock -- true",
        s.stand_in("a", "hold")
    );
    let line = Terminal::new(s.shell(&script).env("TERM", "xterm"), 80).read_until("\r\n");
    assert!(
        line.starts_with("runlock: waiting for") && !line.contains('\x1b'),
        "{line:?}"
    );
}

#[test]
fn watch_follows_the_locks_and_restores_the_screen() {
    let s = Sandbox::new();
    let mut terminal = Terminal::new(s.runlock("status --watch").env("TERM", "xterm"), 120);
    assert!(
        terminal
            .read_until("no lock is in use")
            .starts_with("\x1b[?1049h")
    );
    let _holder = s.holder("a", "--name db", "");
    terminal.read_until(&s.run_id("a"));
    terminal.press("\x03");
    terminal.read_until("\x1b[?1049l");
    terminal.program.finish().success();
}

#[test]
fn at_80_columns_the_live_line_shows_the_holders_id_and_command() {
    let s = Sandbox::new();
    let folder = "a folder with a name that is much too long for the line".repeat(2);
    s.write(
        &format!("{folder}/pytest"),
        format!("exec {}", s.stand_in("a", "hold")),
    );
    let _holder = s.runlock("-- sh pytest -x").dir(&folder).until_up("a");
    let line = Terminal::new(s.runlock("-- true").env("TERM", "xterm"), 80).read_until("\x1b[K");
    assert!(
        line.contains(&s.run_id("a")) && line.contains("sh pytest -x"),
        "{line:?}"
    );
}

#[test]
fn ctrl_z_and_fg_reach_a_command_that_has_made_its_own_group() {
    if lacks_program("bash") || lacks_program("timeout") {
        return;
    }
    let s = Sandbox::new();
    let mut bash = Terminal::new(
        Call::new(&s, "bash")
            .args(["--norc", "--noediting", "-i"])
            .env("HISTFILE", ""),
        80,
    );
    bash.press(&format!(
        "runlock -- timeout 600 {}\n",
        s.stand_in("a", "hold")
    ));
    s.await_start("a");
    bash.press("\x1a");
    bash.read_until("Stopped");
    wait_until("the suite stops", || is_suspended(s.pid("a")));
    bash.press("fg\n");
    wait_until("the suite resumes", || !is_suspended(s.pid("a")));
}

#[test]
fn the_terminals_modes_come_back_after_a_stop_or_a_kill_but_not_after_an_exit() {
    for (ending, is_restored) in [
        ("runlock stop $RUNLOCK_RUN", true),
        ("kill -9 $$", true),
        (":", false),
    ] {
        let s = Sandbox::new();
        let script =
            format!("stty -g >before; runlock -- sh -c 'stty raw -echo; {ending}'; stty -g >after");
        Terminal::new(s.shell(&script), 80)
            .program
            .finish()
            .success();
        assert_eq!(s.read("before") == s.read("after"), is_restored, "{ending}");
    }
}

#[test]
fn ctrl_c_arrives_once_even_if_no_stream_is_the_terminal() {
    let s = Sandbox::new();
    let script = format!(
        "exec runlock -- {} </dev/null >/dev/null 2>&1",
        s.stand_in("a", "hold catch")
    );
    let mut terminal = Terminal::new(s.shell(&script), 80);
    s.await_start("a");
    terminal.press("\x03");
    s.await_log("SIGINT a");
    terminal.program.signal(SIGUSR2);
    s.await_log("SIGUSR2 a");
    assert_eq!(s.log(), ["start a", "SIGINT a", "SIGUSR2 a"]);
}

#[test]
fn a_narrow_terminal_still_shows_the_command_and_the_holders_worktree() {
    let s = Sandbox::new();
    let deep = "a-service-with-a-long-name/worktrees/of-the-agents/agent-7";
    s.repository(deep, Some("host:team/a-service-with-a-long-name"));
    s.runlock("-- sleep 0").dir(deep).assert().success();
    Terminal::new(s.runlock("history"), 100).read_until("sleep 0");
    let _holder = s.suite("a", "", "hold").dir(deep).until_up("a");
    Terminal::new(s.runlock("-- true").dir(deep), 110).read_until("agent-7");
}
