//! How the link finds the template, and what it does before and after `setup` if there is none.

use super::Lookup;
use super::serving::{Build, Result, Serving};
use crate::record::Id;
use crate::resources::postgres::catalog::Note;
use crate::resources::postgres::locks::Lock;
use crate::resources::postgres::names::TemplateFingerprint;

impl Serving {
    pub fn find_template(
        &mut self,
        recipe: &str,
        is_fresh: bool,
        must_build_alone: bool,
    ) -> Result<Lookup> {
        let fingerprint = TemplateFingerprint::new(recipe, &self.session.role);
        self.catalog = self.read_catalog()?;
        if let Some(lookup) = self.resume_watcher(&fingerprint)? {
            return Ok(lookup);
        }
        if !is_fresh && self.use_existing(&fingerprint)? {
            return Ok(Lookup::Found);
        }
        let build = Lock::Build(&fingerprint);
        if !self.session.try_lock(&build)? {
            return Ok(Lookup::BeingBuilt);
        }
        // Look again, because the previous holder of the lock may have just finished.
        self.catalog = self.read_catalog()?;
        let mode = if must_build_alone { "" } else { "_shared" };
        let lookup = if !is_fresh && self.use_existing(&fingerprint)? {
            Lookup::Found
        } else if self.session.is_true(&format!(
            "SELECT pg_try_advisory_lock{mode}({})",
            Lock::AnyBuild
        ))? {
            return self.begin_build(fingerprint).map(|()| Lookup::MustBuild);
        } else {
            Lookup::BehindOtherBuild
        };
        self.session.unlock(&build)?;
        Ok(lookup)
    }

    /// Checks the copy that an earlier round of a watcher has made, if there is one.
    fn resume_watcher(&mut self, fingerprint: &TemplateFingerprint) -> Result<Option<Lookup>> {
        let copy = self.catalog.get(&self.assignment.run.copy());
        let Some(copy) = copy.filter(|_| self.assignment.watcher.is_some()) else {
            return Ok(None);
        };
        self.template = copy
            .note
            .template_name()
            .filter(|name| name.fingerprint == *fingerprint);
        let Some(template) = &self.template else {
            return Ok(Some(Lookup::OutdatedCopy));
        };
        self.session.use_template(template)?;
        Ok(Some(Lookup::Found))
    }

    fn use_existing(&mut self, fingerprint: &TemplateFingerprint) -> Result<bool> {
        let Some(template) = self.catalog.template(fingerprint) else {
            return Ok(false);
        };
        let exists = self.session.use_template(template)?;
        if exists {
            self.session.note_use(template, &self.catalog);
            self.template = Some(template.clone());
        }
        Ok(exists)
    }

    fn begin_build(&mut self, fingerprint: TemplateFingerprint) -> Result<()> {
        // Close the session that was opened ahead, because `setup` may need every connection that the role is allowed.
        self.background.disconnect_idle();
        // With `--fresh`, the old template is no longer trusted, whether or not the new build succeeds.
        for (old, _) in self
            .catalog
            .databases
            .iter()
            .filter_map(|database| database.as_usable_template())
        {
            if old.fingerprint == fingerprint {
                self.session.retire(old)?;
            }
        }
        let run = &self.assignment.run;
        self.build = Some(Build {
            transaction: self.session.begin_build(&run.build())?,
            template: self
                .catalog
                .unused_template_name(&run.scope, &fingerprint, Id::random),
            has_seen_other_build: false,
        });
        self.look_for_other_builds();
        Ok(())
    }

    pub fn look_for_other_builds(&mut self) {
        if let Some(build) = self
            .build
            .as_mut()
            .filter(|build| !build.has_seen_other_build)
        {
            build.has_seen_other_build = self
                .session
                .is_held_by_others(&Lock::AnyBuild)
                .unwrap_or(false);
        }
    }

    pub fn discard_build(&mut self) -> Result<bool> {
        self.look_for_other_builds();
        self.session.drop_own(&self.assignment.run.build())?;
        Ok(self.end_build()?.has_seen_other_build)
    }

    pub fn finish_build(&mut self, has_setup: bool) -> Result<bool> {
        let database = self.assignment.run.build();
        let build = self.build.as_ref().expect("a build has begun");
        let catalog = self.read_catalog()?;
        let built = self.session.inspect_build(&database, &build.transaction)?;
        let has_settings = catalog
            .get(&database)
            .is_some_and(|built| built.has_settings);
        if has_setup && !built.has_new_objects && !has_settings {
            return self.discard_build().map(|_| false);
        }
        let note = Note {
            used: Some(catalog.now),
            recovered: built.has_unlogged_tables.then_some(catalog.recovered),
            ..Note::default()
        };
        self.session.seal(&database, &build.template, &note)?;
        self.template = Some(self.end_build()?.template);
        self.catalog = self.read_catalog()?;
        Ok(true)
    }

    fn end_build(&mut self) -> Result<Build> {
        let build = self.build.take().expect("a build has begun");
        self.session
            .release(&[Lock::AnyBuild, Lock::Build(&build.template.fingerprint)])?;
        Ok(build)
    }
}
