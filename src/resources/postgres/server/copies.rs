//! Making a copy of a template for a run or a worker.

use tokio_postgres::error::SqlState;

use super::session::{Result, Session};
use super::{comment, identifier, literal};
use crate::resources::postgres::catalog::{Catalog, Note};
use crate::resources::postgres::locks::Lock;
use crate::resources::postgres::names::TemplateName;

/// The settings whose value is a list of names. `SET` needs each name quoted separately.
const LIST_SETTINGS: &str =
    "'search_path', 'temp_tablespaces', 'local_preload_libraries', 'session_preload_libraries'";

impl Session {
    /// Makes the database `copy` in the quickest way: from a spare that is ready, from one that is under way, or else
    /// from the template.
    pub fn make_copy(
        &self,
        template: &TemplateName,
        copy: &str,
        note: &Note,
        catalog: &Catalog,
    ) -> Result<()> {
        let mut finishing = vec![
            format!("ALTER DATABASE {} ALLOW_CONNECTIONS true", identifier(copy)),
            comment(copy, note),
        ];
        let source = template.template();
        if catalog
            .get(&source)
            .is_none_or(|template| template.has_settings)
        {
            finishing.extend(self.settings_for(&source, copy)?);
        }
        let finishing = finishing.join(";");

        for spare in catalog.ready_spares(template) {
            if self.take_spare(&spare, copy, &finishing)? {
                return Ok(());
            }
        }
        for spare in catalog.spares_under_way(template) {
            let (awaiting, making) = (Lock::AwaitingSpare(&spare), Lock::MakingSpare(&spare));
            if self.try_lock(&awaiting)? {
                self.execute(&format!("SELECT pg_advisory_xact_lock_shared({making})"))?;
                let is_taken = self.take_spare(&spare, copy, &finishing)?;
                self.unlock(&awaiting)?;
                if is_taken {
                    return Ok(());
                }
            }
        }
        self.execute(&create_copy(template, copy))?;
        self.execute(&finishing)
    }

    /// Returns false if another call took or dropped the spare first.
    fn take_spare(&self, spare: &str, copy: &str, finishing: &str) -> Result<bool> {
        let rename = format!(
            "ALTER DATABASE {} RENAME TO {}",
            identifier(spare),
            identifier(copy)
        );
        match self.execute(&format!("{rename}; {finishing}")) {
            Err(failure) if failure.is(&SqlState::UNDEFINED_DATABASE) => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Returns the statements that give `copy` the settings, grants and connection limit of `template`.
    fn settings_for(&self, template: &str, copy: &str) -> Result<Vec<String>> {
        let (template, copy) = (literal(template), literal(copy));
        let rows = self.rows(&format!(
            r#"SELECT CASE setrole WHEN 0 THEN format('ALTER DATABASE %I', {copy})
                      ELSE format('ALTER ROLE %I IN DATABASE %I', pg_get_userbyid(setrole), {copy}) END
                   || format(' SET %I TO ', name)
                   || CASE WHEN name IN ({LIST_SETTINGS}) THEN (
                          SELECT coalesce(string_agg(quote_literal(coalesce(replace(item[1], '""', '"'), item[2])), ', '), '''''')
                          FROM regexp_matches(value, '"((?:[^"]|"")*)"|([^,[:space:]]+)', 'g') AS item
                      ) ELSE quote_literal(value) END
               FROM pg_db_role_setting JOIN pg_database ON oid = setdatabase, unnest(setconfig) AS setting,
                    split_part(setting, '=', 1) AS name, substr(setting, length(name) + 2) AS value
               WHERE datname = {template};

               SELECT format('ALTER DATABASE %I CONNECTION LIMIT %s', {copy}, datconnlimit)
               FROM pg_database WHERE datname = {template};

               SELECT format('REVOKE ALL ON DATABASE %I FROM PUBLIC, CURRENT_USER', {copy})
               FROM pg_database WHERE datname = {template} AND datacl IS NOT NULL;

               SELECT format('GRANT %s ON DATABASE %I TO %s%s', privilege_type, {copy},
                             CASE grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(grantee)) END,
                             CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
               FROM pg_database, aclexplode(datacl) WHERE datname = {template}"#
        ))?;
        Ok(rows.concat())
    }
}

/// Nobody can connect to a new copy until it has all of the template's settings.
pub fn create_copy(template: &TemplateName, copy: &str) -> String {
    format!(
        "CREATE DATABASE {} TEMPLATE {} ALLOW_CONNECTIONS false",
        identifier(copy),
        identifier(&template.template())
    )
}
