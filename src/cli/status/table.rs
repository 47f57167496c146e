//! The table that `runlock status` prints.

use std::collections::{HashMap, HashSet};

use crate::cli::{hints, messages, output, units};
use crate::record::Id;
use crate::record::listing::{Listing, LockStatus, Whereabouts};
use crate::settings::Settings;

struct Row<'a> {
    lock: &'a str,
    role: String,
    listing: &'a Listing,
    /// How deeply the call is nested in other runs that the table shows.
    depth: usize,
}

struct Column {
    heading: &'static str,
    cell: fn(&Row) -> Option<String>,
    /// Whether the column is left out when it is empty in every row.
    is_optional: bool,
}

const fn always(heading: &'static str, cell: fn(&Row) -> Option<String>) -> Column {
    Column {
        heading,
        cell,
        is_optional: false,
    }
}

const fn optional(heading: &'static str, cell: fn(&Row) -> Option<String>) -> Column {
    Column {
        heading,
        cell,
        is_optional: true,
    }
}

const COLUMNS: [Column; 9] = [
    always("LOCK", lock),
    always("STATE", state),
    always("FOR", |row| row.listing.since.map(units::time_since)),
    always("ID", |row| row.listing.id.map(|id| id.to_string())),
    always("PID", pid),
    optional("RESERVED", |row| messages::need(row.listing)),
    optional("HAS", |row| messages::allocation(&row.listing.allocation)),
    always("FOLDER", folder),
    always("COMMAND", command),
];

pub fn render(locks: &[LockStatus], settings: &Settings) -> String {
    if locks.is_empty() {
        return "no lock is in use\n".into();
    }
    let rows = with_nested_calls_below(locks.iter().flat_map(rows_of).collect());
    let is_shown = |column: &&Column| {
        !column.is_optional || rows.iter().any(|row| (column.cell)(row).is_some())
    };
    let columns: Vec<&Column> = COLUMNS.iter().filter(is_shown).collect();
    let headings = columns.iter().map(|column| column.heading.to_owned());
    let mut lines = vec![headings.collect()];
    for row in &rows {
        let cells = columns
            .iter()
            .map(|column| (column.cell)(row).unwrap_or_else(|| "-".into()));
        lines.push(cells.collect());
    }
    let mut text = output::table(lines.into_iter());
    let mut said = HashSet::new();
    for holder in locks.iter().flat_map(|lock| &lock.holders) {
        if let Some(note) = hints::unknown(holder, settings)
            && said.insert(note.clone())
        {
            text += &format!("\n{}\n", output::plain(&note));
        }
    }
    text
}

fn rows_of(lock: &LockStatus) -> Vec<Row<'_>> {
    let row = |role, listing| Row {
        lock: &lock.name,
        role,
        listing,
        depth: 0,
    };
    let mut rows = Vec::new();
    for holder in &lock.holders {
        let role = match holder.slot {
            Some(slot) => format!("slot {slot}"),
            None => "holding".into(),
        };
        rows.push(row(role, holder));
    }
    for (ahead, waiter) in lock.waiters.iter().enumerate() {
        rows.push(row(format!("waiting {}", ahead + 1), waiter));
    }
    rows
}

/// Puts each nested call directly below the first row of its enclosing run.
fn with_nested_calls_below(rows: Vec<Row>) -> Vec<Row> {
    let shown: HashSet<Id> = rows.iter().filter_map(|row| row.listing.id).collect();
    let mut outermost = Vec::new();
    let mut inside: HashMap<Id, Vec<Row>> = HashMap::new();
    for row in rows {
        match row.listing.inside {
            Some(outer) if shown.contains(&outer) => inside.entry(outer).or_default().push(row),
            _ => outermost.push(row),
        }
    }
    let mut pending: Vec<Row> = outermost.into_iter().rev().collect();
    let mut ordered = Vec::new();
    while let Some(row) = pending.pop() {
        let calls = row
            .listing
            .id
            .and_then(|id| inside.remove(&id))
            .unwrap_or_default();
        pending.extend(calls.into_iter().rev().map(|call| Row {
            depth: row.depth + 1,
            ..call
        }));
        ordered.push(row);
    }
    // Append the rows that remain. They are nested in each other in a cycle, which only forged records can be, but they
    // should still be shown.
    ordered.extend(inside.into_values().flatten());
    ordered
}

fn lock(row: &Row) -> Option<String> {
    Some(match row.depth {
        0 => row.lock.into(),
        depth => format!("{}> {}", "  ".repeat(depth - 1), row.lock),
    })
}

fn state(row: &Row) -> Option<String> {
    let turn = row
        .listing
        .expected_start
        .map(|start| format!("in {}", units::time_until(start)));
    Some(match messages::condition(row.listing).or(turn) {
        Some(more) => format!("{}, {more}", row.role),
        None => row.role.clone(),
    })
}

fn pid(row: &Row) -> Option<String> {
    let pid = row.listing.pid?;
    Some(match row.listing.details.whereabouts {
        Whereabouts::InSandbox => "sandbox".into(),
        Whereabouts::Outside => "outside".into(),
        Whereabouts::Here | Whereabouts::OtherFolder => pid.to_string(),
    })
}

fn folder(row: &Row) -> Option<String> {
    let on_host = row.listing.host.as_ref().map(|host| format!("(on {host})"));
    row.listing.cwd.as_deref().map(messages::folder).or(on_host)
}

fn command(row: &Row) -> Option<String> {
    Some(match (&row.listing.holder, row.listing.expires) {
        (Some(holder), Some(expires)) => {
            format!("lease of {holder}, {} left", units::time_until(expires))
        }
        (Some(holder), None) => format!("lease of {holder}"),
        (None, _) => messages::running_command(&row.listing.command),
    })
}
