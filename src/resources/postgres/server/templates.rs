//! Building a template.

use tokio_postgres::error::SqlState;

use super::session::{Result, Session};
use super::{comment, identifier, literal};
use crate::resources::postgres::catalog::{Catalog, Note};
use crate::resources::postgres::locks::Lock;
use crate::resources::postgres::names::TemplateName;

/// Creating or changing any object writes a row in one of these catalogs.
const OBJECT_CATALOGS: [&str; 8] = [
    "pg_class",
    "pg_type",
    "pg_proc",
    "pg_namespace",
    "pg_extension",
    "pg_collation",
    "pg_default_acl",
    "pg_largeobject_metadata",
];

pub struct Built {
    pub has_new_objects: bool,
    pub has_unlogged_tables: bool,
}

impl Session {
    /// Takes a shared lock that keeps a template from being dropped. Returns whether the template still exists.
    pub fn use_template(&self, template: &TemplateName) -> Result<bool> {
        self.is_true(&format!(
            "SELECT pg_advisory_lock_shared({});
             SELECT EXISTS (SELECT FROM pg_database WHERE datname = {})",
            Lock::Template(template),
            literal(&template.template())
        ))
    }

    /// Notes that a template was used now, unless it is the most recently used one already.
    ///
    /// A comment has to wait for copies of the template that are under way. The note only decides which template is
    /// dropped first, so it is skipped in that case.
    pub fn note_use(&self, template: &TemplateName, catalog: &Catalog) {
        let usable = catalog
            .databases
            .iter()
            .filter_map(|database| database.as_usable_template());
        let latest = usable
            .filter(|(name, _)| name.scope == template.scope)
            .max_by(|a, b| a.1.total_cmp(&b.1));
        if latest.is_none_or(|(name, _)| name == template) {
            return;
        }
        // The build lock keeps this from reviving a template that `--fresh` has replaced since the catalog was read.
        let (name, build) = (template.template(), Lock::Build(&template.fingerprint));
        let note = Note {
            used: Some(catalog.now),
            ..catalog
                .get(&name)
                .map(|template| template.note.clone())
                .unwrap_or_default()
        };
        let statement = literal(&comment(&name, &note));
        let _ = self.execute(&format!(
            "SET LOCAL lock_timeout = 1;
             DO $$ BEGIN
                 IF pg_try_advisory_xact_lock({build}) AND EXISTS (
                     SELECT FROM pg_database
                     WHERE datname = {} AND shobj_description(oid, 'pg_database') LIKE '%used%'
                 ) THEN EXECUTE {statement}; END IF;
             END $$",
            literal(&name)
        ));
    }

    /// Makes sure that no later run copies this template. It is dropped once no run is using it.
    pub fn retire(&self, template: &TemplateName) -> Result<()> {
        match self.execute(&comment(&template.template(), &Note::default())) {
            // Another call was dropping the template just then.
            Err(failure) if failure.is(&SqlState::UNDEFINED_DATABASE) => Ok(()),
            other => other,
        }
    }

    /// Creates the empty database in which `setup` runs. Returns a transaction id that precedes all of its changes.
    pub fn begin_build(&self, database: &str) -> Result<String> {
        self.execute(&format!("CREATE DATABASE {}", identifier(database)))?;
        Ok(self
            .rows("SELECT pg_current_xact_id()::xid")?
            .concat()
            .concat())
    }

    /// Looks at what the transactions after `transaction` have committed in a database.
    ///
    /// The server's statistics would be simpler to ask, but they also count changes that were rolled back.
    pub fn inspect_build(&self, database: &str, transaction: &str) -> Result<Built> {
        let is_new = format!("age(xmin) BETWEEN 0 AND age({}::xid)", literal(transaction));
        let tests =
            OBJECT_CATALOGS.map(|catalog| format!("EXISTS (SELECT FROM {catalog} WHERE {is_new})"));
        let connection = self.connect_to(database)?;
        let answer = connection.row(&format!(
            "SELECT {}, EXISTS (SELECT FROM pg_class WHERE relpersistence = 'u')",
            tests.join(" OR ")
        ));
        connection.say_goodbye();
        let [has_new_objects, has_unlogged_tables] = answer?.map(|column| column == "t");
        Ok(Built {
            has_new_objects,
            has_unlogged_tables,
        })
    }

    /// Turns the database in which `setup` ran into a template, which nobody can connect to.
    pub fn seal(&self, database: &str, template: &TemplateName, note: &Note) -> Result<()> {
        let quoted = identifier(database);
        self.execute(&format!(
            "ALTER DATABASE {quoted} OWNER TO CURRENT_USER; ALTER DATABASE {quoted} ALLOW_CONNECTIONS false"
        ))?;
        self.end_sessions(database)?;
        let name = template.template();
        self.execute(&format!(
            "SELECT pg_advisory_lock_shared({}); ALTER DATABASE {quoted} RENAME TO {}; {}",
            Lock::Template(template),
            identifier(&name),
            comment(&name, note)
        ))
    }
}
