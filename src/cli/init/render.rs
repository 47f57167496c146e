//! Fills in the templates, in which `<name>` marks a gap.

use super::folder::Folder;
use super::packages::Packages;
use super::source::{Override, Source};
use super::stack::{Input, Stack};

/// The text of a `.runlock.toml` in the folder `home`.
pub fn file(home: &Folder, stack: &Stack, packages: &Packages, source: &Source) -> String {
    let source_lines = match source {
        Source::Local { variable, .. } => fill(
            include_str!("templates/variable.toml"),
            &[("variable", variable)],
        ),
        _ => include_str!("templates/url.toml").into(),
    };
    let assignments = Vec::from_iter(source.overrides().iter().map(assignment));
    let overrides = match assignments.join(", ").as_str() {
        "" => String::new(),
        list => fill(
            include_str!("templates/overrides.toml"),
            &[("assignments", list)],
        ),
    };
    let stack_lines = fill(
        stack.template,
        &[
            ("cd", &escaped(&home.cd_to(&stack.folder))),
            ("run", packages.runner),
            ("files", &escaped(&stack.sql_files)),
            ("inputs", &inputs(home, stack, packages)),
        ],
    );
    fill(
        include_str!("templates/file.toml"),
        &[
            ("source", &source_lines),
            ("overrides", &overrides),
            ("stack", &stack_lines),
        ],
    )
}

fn assignment(Override { name, scheme }: &Override) -> String {
    match scheme {
        // The driver takes the server and the login from libpq's variables, which runlock sets.
        Some(scheme) => format!("{name} = \"{}:///{{database}}\"", escaped(scheme)),
        None => format!("{name} = \"{{url}}\""),
    }
}

fn inputs(home: &Folder, stack: &Stack, packages: &Packages) -> String {
    let entry = |input: &Input| match input {
        // A path that exists is taken literally, so only the folder in front of a glob needs escapes.
        Input::Path(path) => home.route_to(&stack.folder.path.join(path)),
        Input::Glob(glob) => match home.route_to(&stack.folder.path).as_str() {
            "" => glob.clone(),
            folder => format!("{}/{glob}", globset::escape(folder)),
        },
    };
    let lock_file = packages.lock_file.iter().map(|path| home.route_to(path));
    let entries = stack.inputs.iter().map(entry).chain(lock_file);
    Vec::from_iter(entries.map(|entry| format!("\"{}\"", escaped(&entry)))).join(", ")
}

/// Escapes text for a TOML string in double quotes.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04X}", c as u32),
        _ => c.into(),
    };
    text.chars().map(escape).collect()
}

/// Fills all gaps in one pass, so that a value which looks like a gap stays as it is.
fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut pieces = template.split('<');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (gap, rest) = piece.split_once('>').expect("each gap is closed");
        let found = values.iter().find(|(name, _)| *name == gap);
        text += found.expect("each gap has a value").1;
        text += rest;
    }
    text
}
