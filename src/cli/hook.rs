//! `runlock hook`: a coding agent's pre-tool hook. It never approves or changes a command. It only refuses a line and
//! asks the agent to run it again under the lock. If it is in doubt, it lets the line through.

use std::io::{self, Read, stdin};
use std::path::PathBuf;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::output;
use crate::environment::{DIR_VARIABLE, variable};
use crate::hook::rewrite;
use crate::hook::rewrite::AgentsShell;
use crate::lock::store::folder::Location;
use crate::project::resolve::resolve;
use crate::supervise::exit::Exit;
use crate::sys::{files, fork};
use crate::text;

const MAX_EVENT_BYTES: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_millis(800);
/// Every supported agent treats this exit code as a refusal, and shows stderr to its model.
const REFUSED: Exit = Exit::Code(2);

#[derive(Deserialize)]
struct HookEvent {
    tool_name: Option<String>,
    tool_input: ToolInput,
    cwd: Option<PathBuf>,
    /// Only GitHub Copilot CLI and Gemini CLI send this, and only they need an answer on stdout.
    timestamp: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct ToolInput {
    command: String,
    /// The folder in which Gemini CLI runs the command, relative to the session's folder.
    dir_path: Option<PathBuf>,
}

/// A refusal in JSON. GitHub Copilot CLI and Gemini CLI read different fields, so the reason is given twice.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Denial<'a> {
    permission_decision: &'a str,
    permission_decision_reason: &'a str,
    decision: &'a str,
    reason: &'a str,
}

/// Reads a tool call from stdin, and refuses it if it starts a suite outside runlock.
pub fn answer() -> Exit {
    let Some(HookEvent {
        tool_name,
        tool_input,
        cwd,
        timestamp,
    }) = read_event()
    else {
        return Exit::SUCCESS;
    };
    let Some(folder) = cwd
        .filter(|cwd| cwd.is_absolute())
        .or_else(|| files::current_folder().ok())
    else {
        return Exit::SUCCESS;
    };
    let_through_after(PATIENCE);
    let folder = resolve(&folder.join(tool_input.dir_path.unwrap_or_default()));
    let line = rewrite::under_lock(&tool_input.command, &folder, || {
        agents_shell(tool_name.as_deref())
    });
    if line.is_some() || tool_input.command.contains("runlock") {
        make_lock_folder();
    }
    let Some(line) = line else {
        return Exit::SUCCESS;
    };
    // Print the line without escaping or shortening it, because the agent must be able to run it as it stands.
    let reason =
        format!("runlock: test suites on this machine take turns. Run this instead:\n{line}\n");
    if timestamp.is_some() {
        // Ignore a failed write, because the exit code and stderr still carry the refusal.
        let _ = output::answer(&text::json_for_terminal(&Denial {
            permission_decision: "deny",
            permission_decision_reason: &reason,
            decision: "deny",
            reason: &reason,
        }));
    }
    output::write_stderr(&reason);
    REFUSED
}

fn read_event() -> Option<HookEvent> {
    let mut bytes = Vec::new();
    stdin().take(MAX_EVENT_BYTES).read_to_end(&mut bytes).ok()?;
    // Drain the rest of stdin, so that the agent's write does not fail.
    io::copy(&mut stdin(), &mut io::sink()).ok()?;
    serde_json::from_slice(&bytes).ok()
}

/// Exits with 0 once `patience` has passed. One timer covers both a slow parse and a file system that hangs.
fn let_through_after(patience: Duration) {
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(patience);
        fork::exit_now(0)
    });
}

fn agents_shell(tool: Option<&str>) -> AgentsShell {
    // `run_shell_command` is Gemini CLI's tool, which always starts bash. Other agents use the user's shell.
    let follows_user = tool != Some("run_shell_command");
    let is_users_zsh =
        variable("SHELL").is_some_and(|shell| text::last_part(&text::decode(shell)) == "zsh");
    AgentsShell {
        is_shell_zsh: follows_user && is_users_zsh,
        is_on_path: which::which("runlock").is_ok(),
        path: std::env::current_exe().ok().map(text::decode),
    }
}

/// Creates the lock folder. The hook runs outside the agent's sandbox, which may be allowed to use the folder but not
/// to create it.
fn make_lock_folder() {
    let dir = variable(DIR_VARIABLE).map(PathBuf::from);
    if let Ok(location) = Location::new(dir.as_deref()) {
        let _ = location.open_or_create();
    }
}
