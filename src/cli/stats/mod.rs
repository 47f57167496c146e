//! `runlock stats`.

mod timeline;

use std::io::stdout;
use std::time::Duration;

use super::{history, messages, output, units};
use crate::error::Result;
use crate::history::files::RowKind;
use crate::history::row::PastRun;
use crate::history::stats::{CommandTotals, Ledger};
use crate::settings::Settings;
use crate::supervise::monitor::pressure::Pressure;
use crate::sys::terminal;
use crate::text;

const ONE_DAY: Duration = Duration::from_secs(24 * 3600);
const COMMANDS_SHOWN: usize = 15;

#[derive(serde::Serialize)]
struct StatsJson {
    commands: Vec<CommandTotals>,
}

pub fn show(settings: &Settings, is_json: bool, since: Option<Duration>) -> Result<()> {
    let since = since.unwrap_or(ONE_DAY);
    let mut runs = history::rows(settings, &[RowKind::Run, RowKind::Refusal], Some(since))?;
    runs.retain(|run| {
        run.inside.is_none() && (run.report.ran || run.report.waited_s + run.report.setup_s > 0.0)
    });
    let commands = Ledger::of(&runs).totals(messages::running_command);
    if is_json {
        return output::answer(&text::json_for_terminal(&StatsJson { commands }));
    }
    if runs.is_empty() {
        let period = units::exact_duration(since.as_secs_f64());
        return output::answer(&format!(
            "no runs in the last {period}; run a suite as `runlock -- COMMAND`, or look further back with --since\n"
        ));
    }
    let mut parts = vec![
        table(&commands),
        timeline::draw(&runs, terminal::size(stdout()).columns),
    ];
    parts.extend(failures_under_pressure(&runs));
    output::answer(&parts.join("\n"))
}

fn table(commands: &[CommandTotals]) -> String {
    let heading = [
        "CAUSED", "WAITED", "SET-UP", "RAN", "RUNS", "LOCK", "COMMAND",
    ]
    .map(String::from)
    .to_vec();
    let row = |totals: &CommandTotals| {
        vec![
            units::exact_duration(totals.caused_s),
            units::exact_duration(totals.waited_s),
            units::exact_duration(totals.setup_s),
            units::exact_duration(totals.ran_s),
            totals.runs.to_string(),
            totals.lock.clone(),
            messages::running_command(&totals.command),
        ]
    };
    let rows = commands.iter().take(COMMANDS_SHOWN).map(row);
    let mut table = output::table([heading].into_iter().chain(rows));
    if commands.len() > COMMANDS_SHOWN {
        table += &format!(
            "and {} more, which --json shows\n",
            commands.len() - COMMANDS_SHOWN
        );
    }
    table
}

/// Returns a line that counts the runs which failed under resource pressure, if there were any.
fn failures_under_pressure(runs: &[PastRun]) -> Option<String> {
    let count = |is_counted: &dyn Fn(&[Pressure]) -> bool| {
        runs.iter()
            .filter(|run| is_counted(&run.report.hindered_by))
            .count()
    };
    let causes = Pressure::ALL.map(|cause| (cause, count(&|causes| causes.contains(&cause))));
    let causes: Vec<String> = causes
        .iter()
        .filter(|(_, count)| *count > 0)
        .map(|(cause, count)| format!("{cause} {count}"))
        .collect();
    let total = units::counted(count(&|causes| !causes.is_empty()) as f64, "run");
    (!causes.is_empty()).then(|| {
        format!(
            "{total} failed while the machine was short of resources: {}\n",
            causes.join(", ")
        )
    })
}
