//! One file decides what a call takes, and whose variables it gets.

use std::os::unix::fs::{MetadataExt, chown};

use crate::support::*;

const RESOURCES: &str = "
[resources.db]
slots = 2
env = { DB = 'shop_{slot}' }
[resources.web]
slots = 2
ports = ['PORT']
commands = ['./e2e.sh', 'pnpm test:e2e']
";

fn project(settings: &str) -> Sandbox {
    let s = Sandbox::new();
    s.repository(".", None);
    s.write(".runlock.toml", settings);
    s
}

fn call<'a>(s: &'a Sandbox, options: &str) -> Call<'a> {
    s.runlock(options).env("DB", "own")
}

#[test]
fn each_row_of_the_table_takes_and_gets_what_it_says() {
    for (top, options, gets, keeps_out) in [
        ("", "--use db", "shop_0", "-x --use db"),
        ("use = ['db']", "", "shop_0", "-x --use db"),
        (
            "use = ['db']",
            "--use web",
            "shop_0 port",
            "-x --use db, -x --use web",
        ),
        ("", "", "shop_0 port", "-x --use db, -x --use web"),
        ("use = []", "", "own", "-x --use db, -x --use web"),
        (
            "use = ['db']",
            "--scope project",
            "shop_0",
            "-x --use db, -x --use web",
        ),
        (
            "use = ['db']",
            "--path src",
            "shop_0",
            "-x --use db, --path src",
        ),
        (
            "use = ['db']\nslots = 5\nscope = 'clone'",
            "",
            "shop_0",
            "-x --use db",
        ),
        ("use = []", "--path src", "own", "--path src"),
        ("", "--shared", "own", "-x --use db, -x --use web"),
        ("use = ['db']", "--name job", "own", "--name job"),
        (
            "use = ['db']",
            "--name job --use web",
            "own port",
            "-x --use web, --name job",
        ),
        (
            "use = ['db']",
            "--no-config",
            "own",
            "-x --use db, -x --use web",
        ),
        (
            "use = ['web']",
            "--no-config --use db",
            "shop_0",
            "-x --use db",
        ),
    ] {
        let s = project(&format!("{top}{RESOURCES}"));
        assert_eq!(
            call(&s, options).printed("$DB ${PORT:+port}"),
            gets,
            "{top}; {options}"
        );
        let _holder = s.holder("a", options, "");
        s.write(".runlock.toml", format!("use = []{RESOURCES}"));
        let probes = ["-x --use db", "-x --use web", "--path src", "--name job"];
        let kept_out: Vec<&str> = probes
            .into_iter()
            .filter(|probe| !s.is_free(probe))
            .collect();
        assert_eq!(kept_out.join(", "), keeps_out, "{top}; {options}");
    }
}

#[test]
fn the_variable_for_a_name_only_adds_its_lock() {
    for top in ["use = ['db']", ""] {
        let s = project(&format!("{top}{RESOURCES}"));
        assert_eq!(
            call(&s, "").env("RUNLOCK_NAME", "job").printed("$DB"),
            "shop_0"
        );
        let _holder = s
            .suite("a", "", "hold")
            .env("RUNLOCK_NAME", "job")
            .until_up("a");
        assert!(!s.is_free("--name job") && !s.is_free("-x --use db"));
    }
}

#[test]
fn a_resources_commands_match_behind_launchers_and_in_a_shell_if_the_file_has_use() {
    let s = project(&format!("use = []{RESOURCES}"));
    for script in ["e2e.sh", "other/e2e.sh", "tools/pnpm"] {
        s.write(script, "#!/bin/sh\necho ${PORT:+port}");
    }
    s.shell("chmod +x e2e.sh other/* tools/*")
        .assert()
        .success();
    for (command, printed) in [
        ("./e2e.sh", "port\n"),
        ("env A=1 nice -n 1 sh e2e.sh", "port\n"),
        ("sh -c 'cd other && ../e2e.sh'", "port\n"),
        ("pnpm run test:e2e", "port\n"),
        ("other/e2e.sh", "\n"),
    ] {
        s.run(&format!("-- {command}")).success().stdout(printed);
    }
}

#[test]
fn what_would_be_a_guess_or_a_mistake_is_refused_before_any_wait() {
    let choice = r#"`use = ["db"]`"#;
    for (top, bottom, options, said) in [
        (
            "",
            "[resources.copy]\nenv = { DB = 'x{slot}' }",
            "",
            ["line 9", choice],
        ),
        (
            "",
            "[resources.api]\nenv = { API = 'staging' }",
            "",
            ["line 9", choice],
        ),
        ("slots = 2", "", "", ["slots", choice]),
        ("", "", "--path .", ["--path", choice]),
        ("", "", "--scope worktree", ["scope", choice]),
        ("", "", "--use bd", ["[resources.bd]", "db, web"]),
        ("use = ['bd']", "", "", ["line 1", "[resources.bd]"]),
        ("use = 'db'", "", "", ["line 1", "write a list"]),
        ("use = [' ']", "", "", ["line 1", "blank"]),
        ("", "use = ['db']", "", ["line 9", "top of the file"]),
        ("use = ['db']", "", "--shared", ["--shared", "resource"]),
        ("", "env = { A = '{slot+x}' }", "", ["line 9", "{slot+x}"]),
        ("", "env = { A = '{env:}' }", "", ["line 9", "{env:}"]),
        (
            "",
            "env = { A = '{slot}{env:SECRET}' }",
            "",
            ["line 9", "SECRET"],
        ),
    ] {
        let s = project(&format!("{top}{RESOURCES}{bottom}"));
        let _holder = s.holder("a", "--no-config", "");
        let refusal = s.suite("b", options, "").assert().code(FAILURE);
        refusal.stderr(contains(said[0]).and(contains(said[1])));
    }
}

#[test]
fn a_nearer_file_wins_for_each_key_and_each_resource() {
    for has_repository in [true, false] {
        let s = Sandbox::new();
        if has_repository {
            s.repository("app", None);
            s.write(".runlock.toml", "no file above the worktree is read");
        }
        s.write(
            "app/.runlock.toml",
            format!("use = ['db', 'web']\nworkers = 2{RESOURCES}"),
        );
        s.write(
            "app/api/.runlock.toml",
            "workers = 3\n[resources.DB]\nenv = { API_DB = 'api' }",
        );
        s.write("app/api/tests/file", "");
        let seen = "$DB $API_DB $RUNLOCK_WORKERS ${PORT:+port}";
        assert_eq!(call(&s, "").dir("app").printed(seen), "shop_0  2 port");
        assert_eq!(
            call(&s, "").dir("app/api/tests").printed(seen),
            "own api 3 port"
        );
        assert_eq!(
            call(&s, "--project app/api").printed(seen),
            "own api 3 port"
        );
        let shown = call(&s, "doctor").dir("app/api").assert().success();
        shown.stdout(
            contains("app/.runlock.toml\n")
                .and(contains("api/.runlock.toml\n"))
                .and(contains("API_DB=api")),
        );
    }
}

#[test]
fn a_strangers_file_is_refused_and_that_of_the_folders_owner_is_not() {
    if lacks_root() {
        return;
    }
    let s = project(&format!("use = ['db']{RESOURCES}"));
    s.write("theirs/file", "");
    for path in [".runlock.toml", "theirs"] {
        chown(s.path(path), Some(4321), None).unwrap();
    }
    s.run("-- true").code(FAILURE).stderr(contains("4321"));
    assert_eq!(call(&s, "").dir("theirs").printed("$DB"), "shop_0");
}

#[test]
fn a_jujutsu_workspace_is_a_worktree_of_its_project() {
    let s = Sandbox::new();
    s.repository("app", None);
    s.write("app/.jj/repo/store/git_target", "../../../.git");
    s.write("second/.jj/repo", "../../app/.jj/repo");
    let _holder = s
        .suite("a", "--scope worktree", "hold")
        .dir("app")
        .until_up("a");
    assert!(!s.is_free_in("second", "") && s.is_free_in("second", "--scope worktree"));
}

#[test]
fn the_callers_variables_reach_the_suite_its_nested_calls_and_steps_and_nothing_else() {
    let s = project(
        "use = ['db']\n[resources.db]\nenv = { DB = '{env:DB}/{ slot + 1 }/{ENV:KEY}/fixed' }",
    );
    let secret = "s3{slot}cret $HOME";
    let with_key = |options: &str| call(&s, options).env("KEY", secret);
    let wanted = format!("own/1/{secret}/fixed");
    assert_eq!(with_key("-- runlock").printed("$DB"), wanted);
    assert_eq!(
        with_key("-- env -u DB runlock --name other").printed("$DB"),
        wanted
    );
    with_key("acquire --holder job").assert().success();
    assert_eq!(with_key("--holder job --name other").printed("$DB"), wanted);

    for look in ["status --json", "doctor", "history --json --leases"] {
        with_key(look)
            .assert()
            .success()
            .stdout(contains("cret $HOME").not());
    }
    s.shell("grep -rF 'cret $HOME' locks").assert().code(1);
    let with_value = s.shell("grep -rl fixed locks").assert().success();
    let path = String::from_utf8_lossy(&with_value.get_output().stdout)
        .trim()
        .to_owned();
    assert_eq!(s.path(&path).metadata().unwrap().mode() & 0o077, 0);
    s.run("release --holder job").success();
    assert!(!s.path(path).exists());
}

#[test]
fn a_script_that_holds_gets_the_variables_or_ends() {
    let s = project("[resources.db]\nenv = { DB = \"it's $(false)\\n{slot}\" }");
    let script = |options: &str| {
        s.shell(&format!(
            r#"eval "$(runlock hold --for $$ --shell {options} || echo exit 125)"; printenv DB"#
        ))
    };
    script("").assert().success().stdout("it's $(false)\n0\n");
    script("--no-such-flag").assert().code(FAILURE).stdout("");
    s.shell("runlock hold --for $$ >/dev/null")
        .assert()
        .code(FAILURE)
        .stderr(contains(
            r#"eval "$(runlock hold --for $$ --shell || echo exit 125)""#,
        ));
    let _holder = s.holder("a", "", "");
    script("-n").assert().code(BUSY).stdout("");
}
