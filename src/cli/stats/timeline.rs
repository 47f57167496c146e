//! Draws a text chart of when each worktree ran and waited.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;

use crate::cli::{messages, output, units};
use crate::history::row::PastRun;
use crate::project::workplace::Workplace;
use crate::text;

const RUNNING: char = '#';
const WAITING: char = '.';
const ROWS_SHOWN: usize = 15;
const LEAST_COLUMNS: usize = 20;

/// The seconds of running and of waiting that fall into one character.
#[derive(Clone, Copy, Default)]
struct Tally {
    ran_s: f64,
    waited_s: f64,
}

impl Tally {
    fn symbol(&self) -> char {
        if self.waited_s > self.ran_s {
            WAITING
        } else if self.ran_s > 0.0 {
            RUNNING
        } else {
            ' '
        }
    }
}

pub fn draw(runs: &[PastRun], columns: usize) -> String {
    let columns = columns.max(LEAST_COLUMNS);
    let mut rows = by_worktree(runs);
    let left_out = rows.len().saturating_sub(ROWS_SHOWN);
    let mut by_last_run: Vec<(f64, String)> = rows
        .iter()
        .filter_map(|(name, runs)| Some((runs.last()?.since, name.clone())))
        .collect();
    by_last_run.sort_by(|a, b| a.0.total_cmp(&b.0));
    for (_, name) in &by_last_run[..left_out] {
        rows.remove(name);
    }
    let widest_name = rows
        .keys()
        .map(|name| output::width(name))
        .max()
        .unwrap_or(0);
    let name_width = widest_name.min(columns / 3);
    let width = columns - name_width - " ||".len();
    let first = runs.iter().map(|run| run.since).fold(f64::MAX, f64::min);
    let last = runs.iter().map(PastRun::ended).fold(first, f64::max);

    let mut drawing = String::new();
    for (name, runs) in &rows {
        let name = output::fit_end(name, name_width);
        let padding = " ".repeat(name_width - output::width(&name));
        drawing += &format!("{name}{padding} |{}|\n", bar(runs, first..last, width));
    }
    if left_out > 0 {
        drawing += &format!("and {left_out} more, whose last runs are older\n");
    }
    let legend = format!(
        "{RUNNING} running  {WAITING} waiting  from {} ago to {} ago",
        units::time_since(first),
        units::time_since(last)
    );
    drawing + &output::fit(&legend, columns) + "\n"
}

fn by_worktree(runs: &[PastRun]) -> BTreeMap<String, Vec<&PastRun>> {
    let mut names: HashMap<&str, String> = HashMap::new();
    let mut rows: BTreeMap<String, Vec<&PastRun>> = BTreeMap::new();
    for run in runs {
        let name = names
            .entry(&run.cwd)
            .or_insert_with(|| worktree_name(&run.cwd));
        rows.entry(name.clone()).or_default().push(run);
    }
    rows
}

/// Returns the name of the worktree that contains `folder`. If there is none, for example because it was removed, the
/// folder's own name is used.
fn worktree_name(folder: &str) -> String {
    let top = Workplace::top_around(Path::new(folder)).map(text::decode);
    output::plain(&messages::folder(top.as_deref().unwrap_or(folder)))
}

fn bar(runs: &[&PastRun], period: Range<f64>, width: usize) -> String {
    let cell_s = (period.end - period.start) / width as f64;
    let cell_of = |moment: f64| (((moment - period.start) / cell_s) as usize).min(width - 1);
    let mut cells = vec![Tally::default(); width];
    for run in runs {
        let touched = cells
            .iter_mut()
            .enumerate()
            .take(cell_of(run.ended()) + 1)
            .skip(cell_of(run.since));
        for (index, cell) in touched {
            let start = period.start + cell_s * index as f64;
            let overlap = |from: f64, to: f64| (to.min(start + cell_s) - from.max(start)).max(0.0);
            cell.waited_s += overlap(run.since, run.started());
            cell.ran_s += overlap(run.started(), run.ended());
        }
    }
    cells.iter().map(Tally::symbol).collect()
}
