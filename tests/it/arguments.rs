//! Bad input gets a quick error that names the cause, and the command is not run.

use crate::support::*;

#[test]
fn nonsense_exits_125_names_its_cause_and_leaves_nothing() {
    let s = Sandbox::new();
    s.write("file", "");
    let many_names = (0..1001)
        .map(|n| format!("--name n{n} "))
        .collect::<String>();
    for (options, cause) in [
        ("--wait soon", "'soon'"),
        ("--wait -1", "'-1'"),
        ("--grace 1e999", "'1e999'"),
        ("--time-limit 0", "longer than 0"),
        ("--name ' '", "name is blank"),
        (&format!("--name {}", "é".repeat(101)), "202 bytes"),
        ("--ticket ''", "ticket is blank"),
        ("--holder ''", "holder is blank"),
        ("--slots 0", "1 to 1,024"),
        ("--slots 1025", "1 to 1,024"),
        (&many_names, "1001 names"),
        ("-E 256", "0 to 255"),
        (
            "--memory 512",
            "--memory <SIZE>': write a size with a unit, such as 512M",
        ),
        ("--memory -1G", "such as 512M"),
        (
            "--cpus -1",
            "--cpus <N>': write a number of cores, such as 2",
        ),
        ("--cpus 1e9", "such as 2"),
        ("--priority urgent", "high, normal, low, auto"),
        ("--idle-limit 0", "longer than 0"),
        ("-w '18446744073709551615s 1000000000ns'", "100 years"),
        (
            &format!("--path {}", "a/".repeat(60_000)),
            "the limit is 4096",
        ),
        ("--pid 0", "above 0"),
        ("--pid 2147483647", "no such process"),
        ("--backend zfs", "auto, flock, mkdir"),
        ("--wiat 5", "--wait"),
        ("-s -x", "--shared"),
        ("-s --slots 2", "--slots"),
        ("-n -w 5", "contradict"),
        ("-q -v", "--verbose"),
        ("--lock-file f --name n", "cannot be combined"),
        ("--lock-file f --slots 2", "no slots"),
        ("--lock-file f -s --backend mkdir", "cannot be shared"),
        ("--path x", "needs a git repository"),
        ("--dir file/locks", "file/locks: Not a directory"),
        ("--report missing/report", "missing/report: No such file"),
        (
            "--server postgres://db --path x",
            "no meaning across machines",
        ),
    ] {
        s.suite("a", options, "")
            .assert()
            .code(FAILURE)
            .stdout("")
            .stderr(contains(cause).and(predicate::str::starts_with("runlock: ")));
    }
    assert!(!s.has_started("a") && !s.path("locks").exists());
}

#[test]
fn a_bad_variable_is_named_and_a_blank_one_is_unset() {
    let s = Sandbox::new();
    for name in [
        "RUNLOCK_WAIT",
        "RUNLOCK_TIME_LIMIT",
        "RUNLOCK_IDLE_LIMIT",
        "RUNLOCK_PRIORITY",
        "RUNLOCK_FIT",
        "RUNLOCK_LEFTOVERS",
        "RUNLOCK_BACKEND",
    ] {
        s.runlock("-- true")
            .env(name, "bogus")
            .assert()
            .code(FAILURE)
            .stderr(contains(format!("'bogus' for {name}")));
        s.runlock("-- true").env(name, " ").assert().success();
    }
    s.runlock("--leftovers ' KEEP ' --scope Project -- true")
        .env("RUNLOCK_BACKEND", "MkDir\r")
        .assert()
        .success();
}

#[test]
fn a_forgotten_double_dash_shows_the_right_form() {
    let s = Sandbox::new();
    s.run("-w 5 pytest -x -k 'a b'")
        .code(FAILURE)
        .stderr(contains("runlock -w 5 -- pytest -x -k 'a b'"));
    s.run("hitsory")
        .code(FAILURE)
        .stderr(contains("runlock history"));
    for (typo, name) in [("inti", "init"), ("claen", "clean")] {
        s.run(typo)
            .code(FAILURE)
            .stderr(contains(format!("did you mean `runlock {name}`")));
        s.run(&format!("{name} stray"))
            .code(FAILURE)
            .stderr(contains("'stray'").and(contains("`--`").not()));
    }
    s.run("psql postgres://ci:secret@db")
        .code(FAILURE)
        .stderr(contains("secret").not());
    for incomplete in ["", "--", "-n", "-n status"] {
        s.run(incomplete)
            .code(FAILURE)
            .stdout("")
            .stderr(contains("`--`"));
    }
}

#[test]
fn a_command_that_cannot_run_is_126_or_127_with_the_way_out() {
    let s = Sandbox::new();
    s.write("bin/data", "");
    s.shell("printf '#!/bin/sh\\r\\n' > crlf; chmod +x crlf")
        .assert()
        .success();
    s.run("-- bin/data")
        .code(126)
        .stderr(contains("Permission denied"));
    s.run("-- ./missing").code(127);
    s.run("-- ./crlf").code(127).stderr(contains("CRLF"));
    // These fail before they would queue.
    let _holder = s.holder("a", "", "");
    s.runlock("-- data")
        .env("PATH", s.path("bin"))
        .assert()
        .code(126);
    s.run("-- no-such-program")
        .code(127)
        .stderr(contains("no-such-program: command not found"));
    s.run("-- FOO=1 pytest")
        .code(127)
        .stderr(contains("-- env FOO=1"));
    s.run("-- 'a && b'")
        .code(127)
        .stderr(contains("sh -c 'a && b'"));
}

#[test]
fn verbose_tells_each_step_on_stderr() {
    let steps = contains("asking for default")
        .and(contains("took default"))
        .and(contains("started true"))
        .and(contains("exit code 0"));
    Sandbox::new()
        .run("-v -- true")
        .success()
        .stdout("")
        .stderr(steps);
}

#[test]
fn help_starts_with_examples_and_the_few_options_that_most_people_need() {
    let help = Sandbox::new()
        .run("--help")
        .success()
        .get_output()
        .stdout
        .clone();
    let lines: Vec<&str> = str::from_utf8(&help).unwrap().lines().collect();
    let first_options = lines
        .iter()
        .skip_while(|line| **line != "Options:")
        .take_while(|line| !line.is_empty());
    let own = first_options
        .skip(1)
        .filter(|line| !line.contains("--help") && !line.contains("--version"));
    assert!(
        lines[2] == "Examples:" && own.count() == 6 && lines.iter().all(|line| line.len() <= 100),
        "{lines:#?}"
    );
}

#[test]
fn the_main_help_names_each_thing_once_and_a_subcommand_has_its_own() {
    let s = Sandbox::new();
    for once in [
        "--help ",
        "--scope <",
        "--private-tmp",
        "Show past runs",
        "Exit status:",
    ] {
        s.run("--help").success().stdout(contains(once).count(1));
    }
    s.run("-q history -h")
        .success()
        .stdout(contains("--last").and(contains("Examples:").not()));
}

#[test]
fn options_count_on_either_side_of_a_subcommand() {
    let s = Sandbox::new();
    s.run("--name a acquire --name b --holder job").success();
    assert_eq!(
        ["a", "b", "c"].map(|name| s.is_free(&format!("--name {name}"))),
        [false, false, true]
    );
}

#[test]
fn the_form_of_flock_is_answered_with_the_lock_file_option() {
    let s = Sandbox::new();
    s.run("-w 5 /tmp/suite.lock pytest -x")
        .code(FAILURE)
        .stderr(contains(
            "runlock -w 5 --lock-file /tmp/suite.lock -- pytest -x",
        ));
    s.run("suite.lock -c 'a; b'")
        .code(FAILURE)
        .stderr(contains("--lock-file suite.lock -- sh -c 'a; b'"));
}

#[test]
fn a_binary_for_another_processor_is_126_and_is_not_read_as_a_script() {
    let s = Sandbox::new();
    s.write(
        "foreign",
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\xfe\xfe\ntouch ran\n",
    );
    s.shell("chmod +x foreign; runlock -- ./foreign")
        .assert()
        .code(126)
        .stderr(contains("another processor"));
    assert!(!s.path("ran").exists());
}

#[test]
fn every_subcommand_is_in_the_man_page_and_the_completions() {
    let s = Sandbox::new();
    for name in
        "init clean status history stats stop doctor break acquire renew release hold hook completions man"
            .split(' ')
    {
        s.run(&format!("{name} --help")).success();
        s.run("man").stdout(contains(format!("\\fB{name}\\fR")));
        for (shell, entry) in [
            ("bash", format!("runlock,{name})")),
            ("zsh", format!("'{name}:")),
            ("fish", format!("-a \"{name}\"")),
        ] {
            s.run(&format!("completions {shell}"))
                .success()
                .stdout(contains(entry));
        }
    }
}

#[test]
fn what_only_the_adapters_use_is_never_shown() {
    let s = Sandbox::new();
    for words in [
        "-h",
        "--help",
        "man",
        "completions bash",
        "completions zsh",
        "completions fish",
    ] {
        let shown = s.run(words).success().get_output().stdout.clone();
        let shown = String::from_utf8(shown).unwrap();
        for hidden in [
            "  worker ",
            "\\fBworker",
            ",worker)",
            "'worker:",
            "\"worker\"",
            "replacement",
            "orders",
        ] {
            assert!(!shown.contains(hidden), "{words}: {hidden}");
        }
    }
    s.run("workre")
        .code(FAILURE)
        .stderr(contains("did you mean").not());
}

#[test]
fn the_help_shows_init_and_every_key_of_a_resource() {
    let s = Sandbox::new();
    s.run("-h").success().stdout(contains("runlock init"));
    s.repository(".", None);
    s.write(".runlock.toml", "[resources.db]\nnonsense = 1");
    let refusal = s.run("-- true").code(FAILURE).get_output().stderr.clone();
    let (_, keys) = str::from_utf8(&refusal)
        .unwrap()
        .split_once("keys are ")
        .unwrap();
    for key in keys.trim().replace(" and ", ", ").split(", ") {
        s.run("--help").stdout(contains(format!("    {key} = ")));
    }
}

#[test]
fn the_man_page_covers_options_subcommands_and_exit_codes() {
    let sections = contains(".TH runlock")
        .and(contains("private\\-tmp"))
        .and(contains("acquire\\fR [\\-\\-holder"))
        .and(contains("EXIT STATUS"));
    Sandbox::new().run("man").success().stdout(sections);
}

#[test]
fn bash_completes_options_ids_and_the_wrapped_command() {
    if lacks_program("bash") {
        return;
    }
    let s = Sandbox::new();
    let complete = |words: &str| {
        let script = format!(
            "eval \"$(runlock completions bash)\"; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _runlock_or_command runlock \"${{COMP_WORDS[COMP_CWORD]}}\" \"${{COMP_WORDS[COMP_CWORD-1]}}\"; echo \"${{COMPREPLY[*]}}\""
        );
        Call::new(&s, "bash")
            .args(["-c", &script])
            .assert()
            .success()
    };
    complete("runlock --priv").stdout("--private-tmp\n");
    let _holder = s.holder("a", "", "");
    complete("runlock stop ''").stdout(format!("{}\n", s.run_id("a")));
    complete("runlock acquire --tt").stdout("--ttl\n");
    complete("runlock -n -- runloc").stdout(contains("runlock"));
}

#[test]
fn fish_completes_options_ids_and_the_wrapped_command() {
    if lacks_program("fish") {
        return;
    }
    let s = Sandbox::new();
    let complete = |line: &str| {
        let script = format!(
            "runlock completions fish | source; complete -c suite -l slow; complete -C '{line}'"
        );
        Call::new(&s, "fish")
            .args(["--no-config", "-c", &script])
            .assert()
            .success()
    };
    complete("runlock --priv").stdout(contains("--private-tmp"));
    s.shell("touch suite; chmod +x suite").assert().success();
    complete("runlock -n -- ./suite --sl").stdout("--slow\n");
    complete("runlock histor").stdout(contains("Show past runs"));
    complete("runlock -- histor").stdout(contains("Show past runs").not());
    let _holder = s.holder("a", "", "");
    complete("runlock stop ").stdout(format!("{}\n", s.run_id("a")));
}

#[test]
fn zsh_completes_options_ids_and_the_wrapped_command() {
    if lacks_program("zsh") {
        return;
    }
    let s = Sandbox::new();
    let _holder = s.holder("a", "", "");
    let id = s.run_id("a");
    let sourced = "compinit -u -D; source <(runlock completions zsh)";
    let autoloaded = "runlock completions zsh > _runlock; fpath=($PWD $fpath); compinit -u -D";
    for set_up in [sourced, autoloaded] {
        let mut zsh =
            terminal::Terminal::new(Call::new(&s, "zsh").args(["-f"]).env("TERM", "vt100"), 200);
        zsh.press(&format!("autoload compinit; {set_up}\n"));
        zsh.press("_suite() { compadd -- --slow }; compdef _suite suite\n");
        zsh.press("runlock() { print -r \"<$*>\" }; print ready$((6*7))\n");
        zsh.read_until("ready42");
        for (typed, completed) in [
            ("stop ", format!("stop {id}").as_str()),
            ("stop --quiet ", format!("stop --quiet {id}").as_str()),
            ("break --quiet ", format!("break --quiet {id}").as_str()),
            ("--name stop histor", "--name stop history"),
            ("--priv", "--private-tmp"),
            ("histor", "history"),
            ("acquire --js", "acquire --json"),
            ("-n -- suite --s", "-n -- suite --slow"),
        ] {
            zsh.press(&format!("runlock {typed}\t\n"));
            zsh.read_until(&format!("<{completed}>"));
        }
    }
}
