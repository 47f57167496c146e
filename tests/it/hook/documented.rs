//! The hook line that the manual tells people to copy.

use serde_json::{Value, json};

use crate::support::*;

/// The hook's command from the example, which must also be the command for each agent in the manual.
fn documented_line() -> String {
    let example = json(include_bytes!(
        "../../../examples/agents/.claude/settings.json"
    ));
    let line = &example["hooks"]["PreToolUse"][0]["hooks"][0]["command"];
    let manual: Vec<Value> = include_str!("../../../docs/guides/agents.md")
        .lines()
        .filter(|line| line.starts_with('{') && line.contains("\"hooks\""))
        .map(|line| json(line.as_bytes()))
        .collect();
    assert_eq!(
        &manual[0]["hooks"]["PreToolUse"][0]["hooks"][0]["command"],
        line
    );
    assert_eq!(
        &manual[1]["hooks"]["BeforeTool"][0]["hooks"][0]["command"],
        line
    );
    assert_eq!(&manual[2]["hooks"]["preToolUse"][0]["command"], line);
    line.as_str().unwrap().to_owned()
}

/// Runs the line as an agent does, in each shell, with no runlock on `PATH`. Checks its exit code.
fn check(s: &Sandbox, folder: &str, project_variable: Option<&str>, command: &str, code: i32) {
    s.write(
        "event",
        json!({"tool_input": {"command": command}}).to_string(),
    );
    s.write(&format!("{folder}/file"), "");
    s.shell(r#"[ -d tools ] || { mkdir tools && ln -s "$(command -v git)" tools; }"#)
        .assert()
        .success();
    for shell in ["sh", "bash", "zsh"]
        .into_iter()
        .filter(|shell| !lacks_program(shell))
    {
        let script = format!(
            r#"shell=$(command -v {shell}); PATH=$TOP/tools "$shell" -c "$LINE" <"$TOP/event""#
        );
        let project = project_variable
            .map(|name| s.path(name))
            .unwrap_or_default();
        let call = s.shell(&script).dir(folder).env("TOP", s.path("."));
        let call = call.env("CLAUDE_PROJECT_DIR", project);
        let answer = call.env("LINE", documented_line()).assert().code(code);
        if code == 2 {
            answer.stderr(contains("Run this instead"));
        }
    }
}

fn install(s: &Sandbox, path: &str, script: &str) {
    s.write(path, script);
    s.shell(&format!("chmod +x '{path}'")).assert().success();
}

fn working() -> String {
    format!("#!/bin/sh\nexec '{RUNLOCK}' \"$@\"\n")
}

#[test]
fn it_finds_the_projects_runlock_from_any_folder() {
    for place in [".venv/bin", "node_modules/.bin"] {
        let s = Sandbox::new();
        s.shell("git init -q app").assert().success();
        install(&s, &format!("app/{place}/runlock"), &working());
        check(&s, "app/api/deep", None, "pytest", 2);
        check(&s, "app/api/deep", None, "ls", 0);
        install(&s, &format!("no git/{place}/runlock"), &working());
        check(&s, "no git", None, "pytest", 2);
        check(&s, "elsewhere", Some("no git"), "pytest", 2);
        check(&s, "elsewhere", None, "pytest", 0);
    }
}

#[test]
fn a_runlock_that_fails_blocks_nothing() {
    let s = Sandbox::new();
    for broken in [
        "#!/no/such/interpreter\n",
        "a syntax error (exits with 2\n",
        "#!/bin/sh\nexit 125\n",
        "#!/bin/sh\n[ $1 = --version ] || kill -9 $$\n",
    ] {
        install(&s, "app/.venv/bin/runlock", broken);
        check(&s, "app", None, "npm install", 0);
    }
}

#[test]
fn a_runlock_that_cannot_start_does_not_hide_one_that_can() {
    let s = Sandbox::new();
    install(&s, "app/.venv/bin/runlock", "#!/bin/sh\nexit 2\n");
    install(&s, "app/node_modules/.bin/runlock", &working());
    check(&s, "app", None, "pytest", 2);
}
