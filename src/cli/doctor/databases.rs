//! What `runlock doctor` finds on the server of each resource that has the `postgres` key.

use super::Findings;
use crate::cli::databases::psql_command;
use crate::cli::units;
use crate::error::Result;
use crate::resources::postgres::developer::DeveloperDatabase;
use crate::resources::postgres::{Trouble, admin};
use crate::resources::request::ResourceRequest;

impl Findings {
    pub(super) fn look_at_database(
        &mut self,
        request: &ResourceRequest,
        developer: &DeveloperDatabase,
    ) -> Result<()> {
        let resource = &developer.resource;
        let row = |topic: &str| format!("{resource} {topic}");
        self.add(
            &row("database"),
            format!("{}, from {}", developer.url.database(), developer.origin),
        );
        self.add(
            &row("replaces"),
            request.database_variables(developer).join(", "),
        );

        let recipe = request.template_digest(developer, &request.fingerprint(resource)?);
        let found = match admin::examine(developer, &recipe) {
            Ok(found) => found,
            Err(Trouble::Unreachable(why)) if Trouble::allows_run_without_server() => {
                self.add(&row("server"), "does not answer".into());
                self.notes.push(format!(
                    "{why}; a run would start without a database for {resource}"
                ));
                return Ok(());
            }
            Err(trouble) => {
                self.problems.push(trouble.to_string());
                return Ok(());
            }
        };
        self.add(
            &row("server"),
            format!(
                "{}, role {}; PostgreSQL {}",
                found.address, found.role, found.version
            ),
        );
        let template = match found.template {
            Some((name, spares)) => {
                format!("{name}, with {}", units::counted(spares as f64, "spare"))
            }
            None => "none for these inputs yet; the next run builds it".into(),
        };
        self.add(&row("template"), template);
        for name in found.kept {
            self.add(&row("kept"), psql_command(developer, &name));
        }
        Ok(())
    }
}
