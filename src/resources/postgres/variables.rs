//! What the `postgres` resources of one call give to its command, taken together.

use super::developer::{DATABASE_VARIABLE, DeveloperDatabase, LIBPQ_VARIABLES};
use crate::environment::Variables;
use crate::error::{Error, Result};
use crate::record::{Fingerprint, RunValues};
use crate::resources::request::ResourceRequest;
use crate::resources::template::Piece;
use crate::text;

impl ResourceRequest {
    pub fn database(&self, resource: &str) -> Option<&DeveloperDatabase> {
        self.databases
            .iter()
            .find(|developer| developer.resource == resource)
    }

    /// Adds to `variables` all that point at the databases in `values`.
    ///
    /// A variable in any resource's `env` comes first, then the variable that `postgres` names, and then the other
    /// variables, for which an earlier resource comes before a later one. The variables of libpq describe only the
    /// first resource. If `lead` names a resource, that one counts as the first.
    pub fn add_database_variables(
        &self,
        variables: &mut Variables,
        values: &RunValues,
        lead: Option<&str>,
    ) -> Result<()> {
        let name_of =
            |developer: &DeveloperDatabase| values.allocation.databases.get(&developer.resource);
        let named = self
            .databases
            .iter()
            .filter_map(|developer| Some((developer, name_of(developer)?)));
        let mut named: Vec<(&DeveloperDatabase, &String)> = named.collect();
        named.sort_by_key(|(developer, _)| Some(developer.resource.as_str()) != lead);
        let Some((first, first_name)) = named.first() else {
            return Ok(());
        };
        // `variables` may still have the login of another resource.
        for (_, name) in LIBPQ_VARIABLES {
            if self.env.iter().all(|rule| rule.name != name) {
                variables.remove(name);
            }
        }
        let shared = named
            .iter()
            .rev()
            .flat_map(|(developer, name)| developer.redirected_variables(name))
            .chain(first.libpq_variables(first_name));
        let own = named
            .iter()
            .flat_map(|(developer, name)| developer.own_variables(name));
        let mut added: Variables = shared.chain(own).collect();

        for rule in &self.env {
            let own = named
                .iter()
                .find(|(developer, _)| developer.resource == rule.resource);
            let filled = rule.filled(values).with(|piece| match (piece, own?) {
                (Piece::Database, (_, name)) => Some(name.to_string()),
                (Piece::Url, (developer, name)) => Some(developer.url.with_database(name)),
                _ => None,
            });
            let value = filled
                .with_callers_variables()
                .map_err(Error::invalid)?
                .to_string();
            let redirected = named
                .iter()
                .find_map(|(developer, name)| developer.redirect(&rule.name, &value, name));
            match rule.value.names_database().then_some(value).or(redirected) {
                Some(value) => added.insert(rule.name.clone(), value),
                None => added.remove(&rule.name),
            };
        }
        variables.extend(added);
        Ok(())
    }

    /// The names of the variables that point at a resource's copy. The first is the one that a suite most likely reads.
    pub fn database_variables<'a>(&'a self, developer: &'a DeveloperDatabase) -> Vec<&'a str> {
        let rules = self
            .env_of(&developer.resource)
            .filter(|rule| rule.value.names_database());
        let names = developer
            .variable
            .iter()
            .chain(rules.map(|rule| &rule.name))
            .chain(developer.redirected_names());
        let mut distinct = Vec::new();
        for name in names.map(String::as_str).chain([DATABASE_VARIABLE]) {
            if !distinct.contains(&name) {
                distinct.push(name);
            }
        }
        distinct
    }

    /// A digest of everything that decides what a resource's template contains, other than the role.
    pub fn template_digest(
        &self,
        developer: &DeveloperDatabase,
        fingerprint: &Fingerprint,
    ) -> String {
        let setup = self.recipes[&developer.resource].setup.as_ref();
        let rules = self.env_of(&developer.resource);
        let env: Variables = rules
            .map(|rule| (rule.name.clone(), rule.value.to_string()))
            .collect();
        let contents = setup.map(|setup| (setup, env, &fingerprint.sources));
        format!(
            "{:032x}",
            text::digest(text::json_line(&(&developer.identity, contents)))
        )
    }
}
