//! The real sandboxes of Codex and of Claude Code, each with callers outside it and in the other.

use crate::support::island::Island;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Agent {
    Codex,
    ClaudeCode,
}

struct Desk<'a> {
    s: &'a Sandbox,
    island: Island<'a>,
}

impl<'a> Desk<'a> {
    fn new(s: &'a Sandbox) -> Option<Self> {
        if lacks_root()
            || ["ip", "codex", "srt", "bwrap", "socat", "rg"]
                .into_iter()
                .any(lacks_program)
        {
            return None;
        }
        s.repository(".", Some("git@example.com:team/app.git"));
        s.write("home/.codex/config.toml", "");
        let desk = Self {
            s,
            island: Island::new(s, "machine"),
        };
        desk.allow_writes(&[".", "/tmp/runlock-0"]);
        desk.island.shell("runlock -- true").assert().success();
        Some(desk)
    }

    fn allow_writes(&self, folders: &[&str]) {
        let settings = serde_json::json!({
            "filesystem": {"denyRead": [], "allowWrite": folders, "denyWrite": []},
            "network": {"allowedDomains": [], "deniedDomains": []},
        });
        self.s.write("srt.json", settings.to_string());
    }

    fn inside(&self, agent: Agent, script: &str) -> Call<'a> {
        let script = shlex::try_quote(script).unwrap();
        self.island.shell(&match agent {
            Agent::Codex => format!("exec codex sandbox -P :workspace -C . -- sh -c {script}"),
            Agent::ClaudeCode => format!("exec srt --settings srt.json -c {script}"),
        })
    }

    fn suite(&self, agent: Agent, name: &str, options: &str, steps: &str) -> Call<'a> {
        self.inside(
            agent,
            &format!("runlock {options} -- {}", self.s.stand_in(name, steps)),
        )
    }
}

const AGENTS: [Agent; 2] = [Agent::Codex, Agent::ClaudeCode];

#[test]
fn callers_inside_and_outside_take_turns_in_order() {
    let s = Sandbox::new();
    let Some(desk) = Desk::new(&s) else { return };
    let mut runs = [
        desk.suite(Agent::Codex, "codex", "", "hold")
            .until_up("codex"),
        desk.island.suite("person", "", "").until_waiting(),
        desk.suite(Agent::ClaudeCode, "claude", "", "")
            .until_waiting(),
        desk.suite(Agent::Codex, "codex-again", "", "")
            .until_waiting(),
    ];
    assert!(
        runs[1].stderr().contains("in a sandbox or container"),
        "{}",
        runs[1].stderr()
    );
    s.let_go("codex");
    for run in &mut runs {
        run.finish().success();
    }
    assert_eq!(s.order(), ["codex", "person", "claude", "codex-again"]);
}

#[test]
fn a_call_inside_nests_gives_up_times_out_and_cleans_up() {
    for agent in AGENTS {
        let s = Sandbox::new();
        let Some(desk) = Desk::new(&s) else { return };
        desk.inside(
            agent,
            "runlock --fit --priority auto -- runlock -n -- sh -c 'exit 7'",
        )
        .assert()
        .code(7);
        desk.inside(agent, "runlock --time-limit 0.1 -- sleep 1000")
            .assert()
            .code(STOPPED);
        let then = s.stand_in("next", "");
        let script = format!(
            "runlock --grace 0.1 -- {}; runlock -- {then}",
            s.stand_in("a", "stray=plain")
        );
        desk.inside(agent, &script)
            .assert()
            .success()
            .stderr(contains("left running"));
        let _holder = desk.island.suite("person", "", "hold").until_up("person");
        desk.inside(agent, "runlock -w 0.1 -- true")
            .assert()
            .code(BUSY)
            .stderr(contains("outside this sandbox"));
    }
}

#[test]
fn stop_reaches_a_holder_inside_from_outside() {
    for agent in AGENTS {
        let s = Sandbox::new();
        let Some(desk) = Desk::new(&s) else { return };
        let mut holder = desk.suite(agent, "a", "", "hold").until_up("a");
        desk.island
            .shell(&format!(
                "runlock stop {} && runlock -n -- true",
                s.run_id("a")
            ))
            .assert()
            .success();
        holder.finish().code(STOPPED);
    }
}

#[test]
fn claude_codes_default_names_the_setting_to_add_and_not_another_folder() {
    let s = Sandbox::new();
    let Some(desk) = Desk::new(&s) else { return };
    desk.allow_writes(&["."]);
    let way_out =
        contains("allow writes to /tmp/runlock-0").and(contains("sandbox.filesystem.allowWrite"));
    desk.suite(Agent::ClaudeCode, "a", "", "")
        .assert()
        .code(FAILURE)
        .stderr(way_out.and(contains("--dir").not()));
    assert!(!s.has_started("a"));
}
