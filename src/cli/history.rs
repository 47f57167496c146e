//! `runlock history`.

use std::time::{Duration, Instant};

use super::args::HistoryArgs;
use super::hints;
use super::{messages, output, units};
use crate::error::Result;
use crate::history;
use crate::history::files::RowKind;
use crate::history::report::Kind;
use crate::history::row::PastRun;
use crate::lock::request::options::Options;
use crate::settings::Settings;
use crate::status;
use crate::sys::{Signal, clock, poll};
use crate::text;

#[derive(serde::Serialize)]
struct HistoryJson {
    runs: Vec<PastRun>,
}

/// Returns the rows that ended within `since`, for the lock that the call names, or for all locks if it names none.
pub fn rows(
    settings: &Settings,
    kinds: &[RowKind],
    since: Option<Duration>,
) -> Result<Vec<PastRun>> {
    let lock = &settings.call.lock;
    await_rows_of_ending_holds(lock)?;
    let mut runs = history::read(&lock.location, kinds, lock.keys_if_named()?.as_ref())?;
    if let Some(since) = since {
        let earliest = clock::unix_time() - since.as_secs_f64();
        runs.retain(|run| run.ended() >= earliest);
    }
    hints::say_if_narrowed(settings);
    Ok(runs)
}

/// Waits briefly for holds that are ending to write their rows. A hold writes its row only after its pytest has exited,
/// and by then the next line of a script may already be reading the history.
fn await_rows_of_ending_holds(lock: &Options) -> Result<()> {
    const PATIENCE: Duration = Duration::from_secs(3);
    let began = Instant::now();
    let mut awaited = status::ending_holds(lock)?;
    while !awaited.is_empty() && began.elapsed() < PATIENCE {
        poll::pause(Duration::from_millis(2).max(began.elapsed() / 4));
        let still_ending = status::ending_holds(lock)?;
        awaited.retain(|id| still_ending.contains(id));
        // Stop waiting for a hold that is only lingering, because it has already written its row.
        if !awaited.is_empty() {
            let written = history::read(&lock.location, &[RowKind::Run], None)?;
            awaited.retain(|&id| written.iter().all(|run| run.report.id != Some(id)));
        }
    }
    Ok(())
}

pub fn show(settings: &Settings, args: &HistoryArgs) -> Result<()> {
    let mut kinds = vec![RowKind::Run, RowKind::Refusal];
    if args.leases {
        kinds.push(RowKind::Lease);
    }
    let mut runs = rows(settings, &kinds, args.since)?;
    if let Some(last) = args.last {
        runs.drain(..runs.len().saturating_sub(last));
    }
    if args.json {
        return output::answer(&text::json_for_terminal(&HistoryJson { runs }));
    }
    if runs.is_empty() && args.since.is_some() {
        return output::answer("no runs in that time\n");
    }
    if runs.is_empty() {
        return output::answer("no runs yet\n");
    }
    let heading = [
        "WHEN", "LOCK", "RESULT", "WAITED", "RAN", "CPU", "MEMORY", "FOLDER", "COMMAND",
    ];
    let mut table = vec![heading.map(String::from).to_vec()];
    table.extend(runs.iter().map(row));
    if runs.iter().any(|run| slot_or_database(run).is_some()) {
        let cells = runs
            .iter()
            .map(|run| slot_or_database(run).unwrap_or("-".into()));
        for (row, cell) in table
            .iter_mut()
            .zip(["SLOT OR DATABASE".into()].into_iter().chain(cells))
        {
            row.insert(row.len() - 2, cell);
        }
    }
    output::answer(&output::table(table.into_iter()))
}

/// Says where a run's data may still be: in a kept database, or in its slots.
fn slot_or_database(run: &PastRun) -> Option<String> {
    let allocation = &run.report.allocation;
    let slots = allocation
        .slots
        .iter()
        .filter(|(resource, _)| !allocation.databases.contains_key(*resource));
    let slots = slots.map(|(resource, slot)| format!("{resource} {slot}"));
    let parts: Vec<String> = run.kept_database.iter().cloned().chain(slots).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn row(run: &PastRun) -> Vec<String> {
    let report = &run.report;
    let mut result = match report.outcome {
        Kind::Exited if report.reason.is_some() => report.reason.clone().unwrap_or_default(),
        Kind::Exited => format!("exit {}", report.exit_code),
        Kind::Signaled => Signal(report.exit_code.saturating_sub(128)).to_string(),
        Kind::Stopped => "stopped".into(),
        Kind::Busy => "gave up".into(),
        Kind::Error => format!("error {}", report.exit_code),
    };
    for cause in &report.hindered_by {
        result += &format!(", short of {cause}");
    }
    if report.lock_lost {
        result += ", lock lost";
    }
    let command = match &run.holder {
        Some(holder) => format!("lease of {holder}"),
        None => messages::running_command(&run.command),
    };
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    vec![
        format!("{} ago", units::time_since(run.since)),
        run.lock.clone(),
        result,
        units::exact_duration(report.waited_s),
        or_dash((report.ran_s > 0.0).then(|| units::exact_duration(report.ran_s))),
        or_dash(report.cpu_s.map(units::exact_duration)),
        or_dash(report.peak_memory_bytes.map(units::size)),
        messages::folder(&run.cwd),
        command,
    ]
}
