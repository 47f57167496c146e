//! Finds a folder of `.sql` files that psql can apply in order.

use super::{Folder, Input, Stack, Tool};
use crate::cli::init::folder::shell_path;
use crate::cli::init::packages::Language;
use crate::text;

/// This is deep enough for `backend/db/migrations`.
const MAX_DEPTH: usize = 3;
/// The words that mark a folder of migrations, best first. Any other folder may hold queries or dumps.
const FOLDER_WORDS: [&str; 7] = [
    "migrations",
    "migration",
    "migrate",
    "schema",
    "sql",
    "db",
    "database",
];
/// With dbmate, goose and their like, a file also has a part that undoes it, which psql would run too.
const UNDO_MARKS: [&str; 4] = [
    "migrate:down",
    "+goose down",
    "+migrate down",
    "-- down migration",
];
/// A file that drops a database, or switches to one by name, would reach the developer's own database.
const OTHER_DATABASE_MARKS: [&str; 3] = ["drop database", "\\connect ", "\\c "];

pub fn find(here: &Folder) -> Option<Stack> {
    let mut level = vec![here.clone()];
    let mut candidates = Vec::new();
    for _ in 0..MAX_DEPTH {
        level = level.iter().flat_map(Folder::subfolders).collect();
        candidates.extend(level.iter().filter_map(Candidate::of));
    }
    let best = candidates.into_iter().min_by_key(|found| found.rank)?;
    if !best.is_safe_to_apply() {
        return None;
    }
    let is_project = |folder: &Folder| {
        let is_above =
            best.folder.path.starts_with(&folder.path) && best.folder.path != folder.path;
        is_above && (Language::of(folder).is_some() || folder.has(".env"))
    };
    let project = here.subfolders().into_iter().find(is_project);
    let project = project.as_ref().unwrap_or(here);
    let path = project.route_to(&best.folder.path);
    let template = include_str!("../templates/sql.toml");
    Some(Stack {
        sql_files: format!("{}/{}", shell_path(&path), best.pattern()),
        ..Stack::new(Tool::Sql, project, template, vec![Input::Path(path)])
    })
}

struct Candidate {
    folder: Folder,
    files: Vec<String>,
    /// The lowest is the most likely to hold the migrations.
    rank: usize,
}

impl Candidate {
    fn of(folder: &Folder) -> Option<Self> {
        let mut files = folder.names();
        files.retain(|name| name.to_lowercase().ends_with(".sql") && folder.has(name));
        let name = text::decode(folder.path.file_name()?).to_lowercase();
        let words: Vec<&str> = name.split(|c: char| !c.is_alphanumeric()).collect();
        let is_numbered = |name: &String| name.starts_with(|c: char| c.is_ascii_digit());
        let is_for_dumps = name.contains("backup") || name.contains("dump");
        let rank = FOLDER_WORDS
            .iter()
            .position(|word| words.contains(word))
            .or(files.iter().all(is_numbered).then_some(FOLDER_WORDS.len()))?;
        let is_usable = !files.is_empty() && !is_for_dumps && folder.matches(".");
        is_usable.then(|| Self {
            folder: folder.clone(),
            files,
            rank,
        })
    }

    /// A file that is too large to check counts as unsafe, because it may be a dump that recreates a database.
    fn is_safe_to_apply(&self) -> bool {
        let is_safe = |text: String| {
            let text = Vec::from_iter(text.split_whitespace())
                .join(" ")
                .to_lowercase();
            let mut marks = UNDO_MARKS.iter().chain(&OTHER_DATABASE_MARKS);
            !marks.any(|mark| text.contains(mark))
        };
        let mut texts = self.files.iter().map(|name| self.folder.read(name));
        texts.all(|text| text.is_some_and(is_safe))
    }

    /// The shell pattern for the files. Where they come in pairs, it leaves out those that migrate down.
    fn pattern(&self) -> String {
        let has = |end: &str| self.files.iter().any(|name| name.contains(end));
        let is_paired = |mark: &&str| has(&format!("{mark}up.")) && has(&format!("{mark}down."));
        let direction = [".", "_", "-"].into_iter().find(is_paired);
        let is_lower_case = self.files.iter().all(|name| name.ends_with(".sql"));
        format!(
            "*{}.{}",
            direction.map_or(String::new(), |mark| format!("{mark}up")),
            if is_lower_case { "sql" } else { "[sS][qQ][lL]" }
        )
    }
}
