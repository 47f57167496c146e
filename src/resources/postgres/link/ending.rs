//! What the link does with a run's databases when the run ends.

use super::serving::{Result, Serving};
use super::{Assignment, Verdict};
use crate::resources::postgres::catalog::{Catalog, Database, Kept, Note};
use crate::resources::postgres::server::comment;

impl Serving {
    /// Keeps the databases of a run that has failed and had connected, and notices a suite that never connected.
    pub fn judge(&mut self, has_failed: bool) -> Result<Verdict> {
        let Assignment {
            run,
            protected,
            watcher,
            ..
        } = &self.assignment;
        let may_keep = has_failed && watcher.is_none();
        // Old statistics can hide the suite's connection. That matters if runlock would then drop the database of a
        // failed run, or warn that the suite never connected.
        let is_in_doubt = |catalog: &Catalog| {
            self.database_to_show(catalog).is_none()
                && (may_keep || self.written_developer_database(catalog).is_some())
        };
        let catalog = self
            .session
            .current_catalog(&run.scope, protected, is_in_doubt)?;
        let Some(shown) = self.database_to_show(&catalog) else {
            return Ok(Verdict {
                strayed_to: self.written_developer_database(&catalog),
                ..Verdict::default()
            });
        };
        if !may_keep {
            return Ok(Verdict::default());
        }
        let kept = Kept {
            worktree: self.assignment.worktree.clone(),
            at: catalog.now,
        };
        let mark = |database: &Database| {
            let note = Note {
                kept: Some(kept.clone()),
                ..database.note.clone()
            };
            comment(&database.name, &note)
        };
        let marks: Vec<String> = catalog.of_run(run).map(mark).collect();
        self.session.execute(&marks.join(";"))?;
        let verdict = Verdict {
            kept: Some(shown.name.clone()),
            also_kept: marks.len() - 1,
            strayed_to: None,
        };
        self.is_kept = true;
        Ok(verdict)
    }

    /// Chooses the database that the message about a failed run names. Returns `None` if the command has connected to
    /// none of the run's databases.
    ///
    /// The first choice is the worker's copy in which a test failed first. The second is a database that was written
    /// to, because a framework such as Rails runs its tests in databases that it names after the copy. The third is the
    /// run's own copy.
    fn database_to_show<'a>(&'a self, catalog: &'a Catalog) -> Option<&'a Database> {
        let run = &self.assignment.run;
        let at_start = |database: &Database| {
            let earlier = self.catalog.get(&database.name);
            earlier.map_or((0, 0), |earlier| (earlier.sessions, earlier.writes))
        };
        let was_used = |database: &&Database| {
            let (sessions, _) = at_start(database);
            database.has_clients || database.sessions != sessions
        };
        let failed_at = |database: &Database| database.note.failed.unwrap_or(f64::INFINITY);
        let rank = |database: &'a Database| {
            let (_, writes) = at_start(database);
            let is_unwritten = database.writes == writes;
            (is_unwritten, database.name != run.copy(), &database.name)
        };
        let used = catalog.of_run(run).filter(was_used);
        used.min_by(|a, b| {
            let by_failure = failed_at(a).total_cmp(&failed_at(b));
            by_failure.then(rank(a).cmp(&rank(b)))
        })
    }

    /// One of the developer's databases that has had new sessions and writes since the command started.
    fn written_developer_database(&self, catalog: &Catalog) -> Option<String> {
        let was_written = |name: &&String| match (self.catalog.get(name), catalog.get(name)) {
            (Some(before), Some(now)) => {
                now.sessions > before.sessions && now.writes > before.writes
            }
            _ => false,
        };
        self.assignment.protected.iter().find(was_written).cloned()
    }

    /// Drops the run's databases unless they are kept, and replaces the spares that its workers took.
    pub fn finish(mut self) -> Result<()> {
        if !self.holds_run && self.assignment.watcher.is_some() {
            self.background.finish(self.session, Vec::new());
            return Ok(());
        }
        self.catalog = self.read_catalog()?;
        let workers = self.catalog.worker_copy_count(&self.assignment.run);
        let mut drops = self.replenish(workers, &[], !self.is_kept);
        // This session may go on dropping after the run has ended, and must not make the template look in use.
        self.session.execute("SELECT pg_advisory_unlock_all()")?;
        let own_task = drops.pop();
        self.background.drop_all(&drops);
        self.background
            .finish(self.session, Vec::from_iter(own_task));
        Ok(())
    }
}
