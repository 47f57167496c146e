//! `runlock history`.

use super::settings::Settings;
use super::{messages, output, units};
use crate::lock::Result;
use crate::run::history::{self, PastRun, RowKind};
use crate::run::report::Kind;
use crate::sys::Signal;

pub fn show(
    settings: &Settings,
    is_json: bool,
    last: Option<usize>,
    with_leases: bool,
) -> Result<()> {
    #[derive(serde::Serialize)]
    struct HistoryJson {
        runs: Vec<PastRun>,
    }
    let lock = &settings.call.lock;
    let mut kinds = vec![RowKind::Run, RowKind::Refusal];
    if with_leases {
        kinds.push(RowKind::Lease);
    }
    let mut runs = history::read(&lock.location, &kinds, lock.keys_if_named()?.as_ref())?;
    runs.drain(..runs.len().saturating_sub(last.unwrap_or(usize::MAX)));
    settings.say_if_narrowed();
    output::answer(&match is_json {
        true => output::json(&HistoryJson { runs }),
        false if runs.is_empty() => "no runs yet\n".into(),
        false => {
            let heading = [
                "WHEN", "LOCK", "RESULT", "WAITED", "RAN", "CPU", "MEMORY", "FOLDER", "COMMAND",
            ]
            .map(String::from)
            .to_vec();
            output::table([heading].into_iter().chain(runs.iter().map(row)))
        }
    })
}

fn row(run: &PastRun) -> Vec<String> {
    let report = &run.report;
    let result = match report.outcome {
        Kind::Exited if report.reason.is_some() => report.reason.clone().unwrap_or_default(),
        Kind::Exited => format!("exit {}", report.exit_code),
        Kind::Signaled => Signal(report.exit_code.saturating_sub(128)).to_string(),
        Kind::Stopped => "stopped".into(),
        Kind::Busy => "gave up".into(),
        Kind::Error => format!("error {}", report.exit_code),
    };
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    vec![
        format!("{} ago", units::time_since(run.since)),
        run.lock.clone(),
        if report.lock_lost {
            format!("{result}, lock lost")
        } else {
            result
        },
        units::exact_duration(report.waited_s),
        or_dash((report.ran_s > 0.0).then(|| units::exact_duration(report.ran_s))),
        or_dash(report.cpu_s.map(units::exact_duration)),
        or_dash(report.peak_memory_bytes.map(units::size)),
        messages::folder(&run.cwd),
        run.holder.as_ref().map_or_else(
            || messages::running_command(&run.command),
            |holder| format!("lease of {holder}"),
        ),
    ]
}
