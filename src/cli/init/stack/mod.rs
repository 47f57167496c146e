//! Recognises the tool that builds a project's schema.
//!
//! Every entry of `inputs` must match a file, and must also cover the migrations that are added later. So a project
//! that has no migration yet gets a wider entry, such as the folder above the empty one.

mod alembic;
mod node;
mod sql;

use super::folder::Folder;

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Alembic,
    Django,
    Prisma,
    Drizzle,
    Rails,
    Sql,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Alembic => "Alembic",
            Self::Django => "Django",
            Self::Prisma => "Prisma",
            Self::Drizzle => "Drizzle",
            Self::Rails => "Rails",
            Self::Sql => "a folder of .sql files",
        }
    }
}

/// An entry of `inputs`, relative to the stack's folder.
pub enum Input {
    Path(String),
    Glob(String),
}

pub struct Stack {
    /// This is `None` if no tool was recognised.
    pub tool: Option<Tool>,
    /// The folder in which the tool and the tests run.
    pub folder: Folder,
    pub template: &'static str,
    pub inputs: Vec<Input>,
    /// For `Tool::Sql`, the shell pattern that matches the files.
    pub sql_files: String,
}

impl Stack {
    /// Looks in `here`, and then one folder down. Plain SQL comes last, because Prisma and Drizzle have such files too.
    pub fn find(here: &Folder) -> Self {
        let recognisers = [django, alembic::find, rails, node::prisma, node::drizzle];
        let mut folders = [here.clone()].into_iter().chain(here.subfolders());
        folders
            .find_map(|folder| recognisers.iter().find_map(|recognise| recognise(&folder)))
            .or_else(|| sql::find(here))
            .unwrap_or_else(|| Self {
                tool: None,
                folder: here.clone(),
                template: include_str!("../templates/unknown.toml"),
                inputs: Vec::new(),
                sql_files: String::new(),
            })
    }

    fn new(tool: Tool, folder: &Folder, template: &'static str, inputs: Vec<Input>) -> Self {
        Self {
            tool: Some(tool),
            folder: folder.clone(),
            template,
            inputs,
            sql_files: String::new(),
        }
    }
}

/// The first of `paths` that is or contains a file.
fn first_input(folder: &Folder, paths: &[&str]) -> Option<Input> {
    let path = paths.iter().find(|path| folder.matches(path))?;
    Some(Input::Path((*path).into()))
}

fn django(folder: &Folder) -> Option<Stack> {
    // Flask projects often have a `manage.py` too.
    if !folder.read("manage.py")?.to_lowercase().contains("django") {
        return None;
    }
    let globs = ["**/migrations", "{manage.py,**/migrations}"];
    let glob = globs.into_iter().find(|glob| folder.matches(glob))?;
    let template = include_str!("../templates/django.toml");
    let inputs = vec![Input::Glob(glob.into())];
    Some(Stack::new(Tool::Django, folder, template, inputs))
}

fn rails(folder: &Folder) -> Option<Stack> {
    if !folder.has("config/application.rb") {
        return None;
    }
    let (template, input) = match first_input(folder, &["db/structure.sql", "db/schema.rb"]) {
        Some(schema) => (include_str!("../templates/rails.toml"), schema),
        None => (
            include_str!("../templates/rails-migrate.toml"),
            first_input(folder, &["db/migrate", "db"])?,
        ),
    };
    Some(Stack::new(Tool::Rails, folder, template, vec![input]))
}
