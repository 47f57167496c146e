//! Decides which databases may be dropped. Every `DROP DATABASE` of another call's database follows from
//! [`droppable`], which is pure, so that property tests can cover it.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::{BOUND, Catalog, Database, Kept};
use super::locks::Lock;
use super::names::{FolderTag, Kind, RunName, Scope, TemplateName};

/// A name gives only the hour in which its run started, so this many hours must have begun for a day to have passed.
const HOURS_UNTIL_ABANDONED: u32 = 25;

/// What the caller knows in addition to the catalog.
pub struct Policy<'a> {
    pub scope: &'a Scope,
    pub occasion: Occasion<'a>,
    /// The names of the developer's databases. One may be runlock's, if the developer is looking into a kept database.
    pub protected: &'a [String],
    /// The runs that had no session in an earlier catalog, and that this lock folder then did not show as running.
    ///
    /// The two looks are needed because a failed run first marks its databases as kept and then ends its session. A
    /// single catalog could miss both the mark and the session.
    pub unseen: &'a [RunName],
}

pub enum Occasion<'a> {
    /// A run tidies up after its own resource.
    Run {
        folder: &'a FolderTag,
        hour: u32,
        /// The run itself, if it has ended and its databases are not to be kept.
        ended: Option<&'a RunName>,
        /// How many spares the run is about to start.
        new_spares: usize,
    },
    /// `runlock clean` drops everything of the project that is not in use.
    Clean,
}

/// Returns the databases that may be dropped now.
pub fn droppable<'a>(catalog: &'a Catalog, policy: &Policy) -> Vec<&'a Database> {
    let is_in_reach = |database: &&Database| {
        let Some(scope) = database.kind.as_ref().map(Kind::scope) else {
            return false;
        };
        match policy.occasion {
            Occasion::Run { .. } => scope == policy.scope,
            Occasion::Clean => scope.project_prefix() == policy.scope.project_prefix(),
        }
    };
    let mine = catalog.databases.iter().filter(|database| database.is_mine);
    let candidates: Vec<&Database> = mine.filter(is_in_reach).collect();
    let mut chosen = of_runs(&candidates, catalog, policy);
    chosen.extend(templates_and_spares(&candidates, catalog, policy));
    chosen.retain(|database| !policy.protected.contains(&database.name));
    chosen
}

/// The databases of one run stay or go together.
fn of_runs<'a>(
    candidates: &[&'a Database],
    catalog: &Catalog,
    policy: &Policy,
) -> Vec<&'a Database> {
    let mut runs: BTreeMap<&RunName, Vec<&Database>> = BTreeMap::new();
    for &database in candidates {
        if let Some(run) = database.run() {
            runs.entry(run).or_default().push(database);
        }
    }
    let kept_runs: BTreeMap<&RunName, &Kept> = candidates
        .iter()
        .filter_map(|database| Some((database.run()?, database.note.kept.as_ref()?)))
        .collect();
    let worth_keeping = worth_keeping(&kept_runs);

    let may_go = |run: &RunName, databases: &[&Database]| {
        if matches!(policy.occasion, Occasion::Run { ended, .. } if ended == Some(run)) {
            return true;
        }
        let is_needed = |database: &&Database| {
            database.has_clients || policy.protected.contains(&database.name)
        };
        if catalog.is_held(&Lock::Run(run)) || databases.iter().any(is_needed) {
            return false;
        }
        match (kept_runs.contains_key(run), &policy.occasion) {
            (true, Occasion::Clean) => true,
            (true, Occasion::Run { .. }) => !worth_keeping.contains(&run),
            (false, Occasion::Clean) => policy.unseen.contains(run),
            // A run of another lock folder may only have lost its session, as it does when the server restarts.
            (false, Occasion::Run { folder, hour, .. }) => {
                let is_a_day_old = hour.saturating_sub(run.hour) >= HOURS_UNTIL_ABANDONED;
                policy.unseen.contains(run) && (run.folder == **folder || is_a_day_old)
            }
        }
    };
    runs.retain(|run, databases| may_go(run, databases));
    runs.into_values().flatten().collect()
}

/// Returns the latest failed run of each worktree, for the worktrees that failed most recently.
fn worth_keeping<'a>(kept_runs: &BTreeMap<&'a RunName, &Kept>) -> Vec<&'a RunName> {
    let mut latest_first: Vec<_> = kept_runs.iter().collect();
    latest_first.sort_by(|a, b| b.1.at.total_cmp(&a.1.at));
    let mut worktrees = BTreeSet::new();
    latest_first.retain(|(_, kept)| worktrees.insert(&kept.worktree));
    latest_first
        .iter()
        .take(BOUND)
        .map(|(run, _)| **run)
        .collect()
}

fn templates_and_spares<'a>(
    candidates: &[&'a Database],
    catalog: &Catalog,
    policy: &Policy,
) -> Vec<&'a Database> {
    let is_in_use = |template: &TemplateName| catalog.is_held(&Lock::Template(template));
    let (mut templates, mut room_for_spares) = (Vec::new(), 0);
    if let Occasion::Run { new_spares, .. } = policy.occasion {
        templates.extend(
            candidates
                .iter()
                .filter_map(|database| database.as_usable_template()),
        );
        templates.retain(|(name, _)| {
            catalog.template(&name.fingerprint) == Some(name) && !catalog.is_being_dropped(name)
        });
        // The templates that are in use come first, and then those that were used most recently.
        templates.sort_by(|a, b| {
            is_in_use(b.0)
                .cmp(&is_in_use(a.0))
                .then(b.1.total_cmp(&a.1))
        });
        templates.truncate(BOUND);
        let under_way = templates
            .iter()
            .map(|(name, _)| catalog.spares_under_way(name).len());
        room_for_spares = BOUND.saturating_sub(new_spares + under_way.sum::<usize>());
    }
    let spares = templates
        .iter()
        .flat_map(|(name, _)| catalog.ready_spares(name));
    let spares: Vec<String> = spares.take(room_for_spares).collect();

    let may_go = |database: &&Database| match &database.kind {
        _ if database.has_clients => false,
        Some(Kind::Template(name)) => {
            !is_in_use(name) && templates.iter().all(|(staying, _)| *staying != name)
        }
        Some(Kind::Spare(_)) => !spares.contains(&database.name),
        _ => false,
    };
    candidates.iter().copied().filter(may_go).collect()
}
