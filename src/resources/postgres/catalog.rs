//! What the server shows of a project's databases at one moment, as plain data.

use serde::{Deserialize, Serialize};

use super::locks::{Lock, LockKey};
use super::names::{Kind, RunName, Scope, TemplateFingerprint, TemplateName};
use crate::record::Id;

/// The most templates, the most spares and the most failed runs that the server keeps for each resource and role.
pub const BOUND: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// The server's clock, in seconds since 1970.
    pub now: f64,
    /// When the server's statistics were last reset. This changes whenever the server recovers from a crash.
    pub recovered: String,
    pub databases: Vec<Database>,
    /// Every advisory lock on the server.
    pub locks: Vec<GrantedLock>,
}

#[derive(Clone, Debug)]
pub struct GrantedLock {
    pub key: LockKey,
    /// The session that holds the lock.
    pub pid: i32,
    pub is_exclusive: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Database {
    pub name: String,
    /// What the database is, or `None` if it is not runlock's.
    pub kind: Option<Kind>,
    /// Whether the role that runlock is connected as owns it.
    pub is_mine: bool,
    pub has_clients: bool,
    /// Whether a `DROP DATABASE` was interrupted. Such a database can only be dropped.
    pub is_invalid: bool,
    /// Whether it has settings, grants or a connection limit of its own. A copy inherits none of these.
    pub has_settings: bool,
    /// How many sessions it has had.
    pub sessions: u64,
    /// How many rows have been inserted, updated or deleted in it.
    pub writes: u64,
    pub note: Note,
}

/// What runlock stores in a database's comment, as JSON. Any part may be missing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Note {
    /// When a template was last used. A template without this has been replaced by `--fresh`, or damaged by a crash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used: Option<f64>,
    /// For a template that has unlogged tables, `Catalog::recovered` as of its build. A crash empties such tables.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovered: Option<String>,
    /// The template that a copy was made from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// Whether the run's workers get copies of their own, if the settings decide that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_worker: Option<bool>,
    /// When a test first failed in this worker's copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<Kept>,
}

/// Marks the database of a failed run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    /// The identity of the run's worktree.
    pub worktree: String,
    pub at: f64,
}

impl Note {
    pub fn template_name(&self) -> Option<TemplateName> {
        match Kind::of(self.template.as_ref()?)? {
            Kind::Template(name) => Some(name),
            _ => None,
        }
    }
}

impl Database {
    /// Returns the template's name and when it was last used, if this is a template that runs may copy.
    pub fn as_usable_template(&self) -> Option<(&TemplateName, f64)> {
        match &self.kind {
            Some(Kind::Template(name)) if self.is_mine && !self.is_invalid => {
                Some((name, self.note.used?))
            }
            _ => None,
        }
    }

    pub fn run(&self) -> Option<&RunName> {
        match &self.kind {
            Some(Kind::OfRun(run)) => Some(run),
            _ => None,
        }
    }
}

impl Catalog {
    pub fn get(&self, name: &str) -> Option<&Database> {
        self.databases.iter().find(|database| database.name == name)
    }

    /// The pids of the sessions that hold a lock.
    pub fn holders(&self, lock: &Lock) -> impl Iterator<Item = i32> + use<'_> {
        self.grants(lock).map(|granted| granted.pid)
    }

    fn grants(&self, lock: &Lock) -> impl Iterator<Item = &GrantedLock> + use<'_> {
        let wanted = lock.key();
        self.locks
            .iter()
            .filter(move |granted| granted.key == wanted)
    }

    pub fn is_being_dropped(&self, template: &TemplateName) -> bool {
        self.grants(&Lock::Template(template))
            .any(|granted| granted.is_exclusive)
    }

    pub fn is_held(&self, lock: &Lock) -> bool {
        self.holders(lock).next().is_some()
    }

    /// The usable template with this fingerprint.
    pub fn template(&self, fingerprint: &TemplateFingerprint) -> Option<&TemplateName> {
        let usable = self
            .databases
            .iter()
            .filter_map(Database::as_usable_template);
        let matching = usable.filter(|(name, _)| name.fingerprint == *fingerprint);
        let latest = matching.max_by(|a, b| a.1.total_cmp(&b.1));
        latest.map(|(name, _)| name)
    }

    /// Chooses a name for a new template that no existing template or spare uses.
    ///
    /// Two builds of the same template differ only in their edition, a short part of the name that comes from `random`.
    /// If a new build got the edition of an old one, runs would mistake the old build's spares for copies of the new
    /// template. So this calls `random` until the name is unused.
    pub fn unused_template_name(
        &self,
        scope: &Scope,
        fingerprint: &TemplateFingerprint,
        mut random: impl FnMut() -> Id,
    ) -> TemplateName {
        loop {
            let name = TemplateName::new(scope.clone(), fingerprint.clone(), random());
            let has_name = |database: &Database| match &database.kind {
                Some(Kind::Template(other) | Kind::Spare(other)) => *other == name,
                _ => false,
            };
            if !self.databases.iter().any(has_name) {
                return name;
            }
        }
    }

    /// The names of a template's spares that the server is still creating.
    pub fn spares_under_way(&self, template: &TemplateName) -> Vec<String> {
        let names = (0..BOUND).map(|index| template.spare(index));
        names
            .filter(|name| self.get(name).is_none() && self.is_held(&Lock::MakingSpare(name)))
            .collect()
    }

    /// The names of a template's spares that are ready to be taken.
    pub fn ready_spares(&self, template: &TemplateName) -> Vec<String> {
        let is_ready = |spare: &Database| spare.is_mine && !spare.is_invalid;
        let names = (0..BOUND).map(|index| template.spare(index));
        names
            .filter(|name| self.get(name).is_some_and(is_ready))
            .collect()
    }

    /// How many spares of a template are ready or under way.
    pub fn spare_count(&self, template: &TemplateName) -> usize {
        self.ready_spares(template).len() + self.spares_under_way(template).len()
    }

    /// How many copies the workers of a run have.
    pub fn worker_copy_count(&self, run: &RunName) -> usize {
        let is_workers = |database: &&Database| run.is_worker_copy(&database.name);
        self.of_run(run).filter(is_workers).count()
    }

    /// The databases of one run that belong to this role.
    pub fn of_run<'a>(&'a self, run: &'a RunName) -> impl Iterator<Item = &'a Database> {
        let is_its = move |database: &&Database| database.is_mine && database.run() == Some(run);
        self.databases.iter().filter(is_its)
    }

    /// The runs that have databases which are not kept, but no session on the server.
    pub fn runs_without_session(&self) -> Vec<RunName> {
        let unkept = self
            .databases
            .iter()
            .filter(|database| database.note.kept.is_none());
        let mut runs: Vec<RunName> = unkept.filter_map(Database::run).cloned().collect();
        runs.sort();
        runs.dedup();
        runs.retain(|run| !self.is_held(&Lock::Run(run)));
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_build_never_gets_the_name_of_a_template_or_a_spare_that_exists() {
        let scope = Scope::new("shop", "", "db");
        let fingerprint = TemplateFingerprint::new("recipe", "dev");
        let editions = [1, 2, 3].map(Id::from_bits);
        let [old, dropped, unused] =
            editions.map(|edition| TemplateName::new(scope.clone(), fingerprint.clone(), edition));
        let databases = [old.template(), dropped.spare(0)].map(|name| Database {
            kind: Kind::of(&name),
            name,
            ..Database::default()
        });
        let catalog = Catalog {
            databases: databases.into(),
            ..Catalog::default()
        };
        let mut draws = editions.into_iter();
        let name = catalog.unused_template_name(&scope, &fingerprint, || draws.next().unwrap());
        assert_eq!(name, unused);
    }
}
