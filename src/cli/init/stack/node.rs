//! Finds the migrations of Prisma and Drizzle. A project that has none pushes its schema instead.

use super::{Folder, Input, Stack, Tool, first_input};

const CONFIG_EXTENSIONS: [&str; 7] = ["ts", "mts", "cts", "js", "mjs", "cjs", "json"];

pub fn prisma(folder: &Folder) -> Option<Stack> {
    let config = Config::find(folder, "prisma.config").unwrap_or_default();
    let usual = ["prisma/schema.prisma", "prisma/schema", "schema.prisma"];
    let schema = [config.strings("schema"), usual.to_vec()]
        .concat()
        .into_iter()
        .find(|path| folder.matches(path))?;
    // A `prisma` folder is not a project, even though it contains `schema.prisma`.
    if !folder.has("package.json") && folder.path.ends_with("prisma") {
        return None;
    }
    let inside = format!("{schema}/migrations");
    let beside = match schema.rsplit_once('/') {
        Some((parent, _)) => format!("{parent}/migrations"),
        None => "migrations".into(),
    };
    let mut places = [config.strings("path"), vec![&inside, &beside]].concat();
    // The config may also call dotenv, whose option `path` names a file.
    places.retain(|path| !folder.has(path));
    let (template, input) = match first_input(folder, &places) {
        Some(migrations) => (include_str!("../templates/prisma.toml"), migrations),
        None => (
            include_str!("../templates/prisma-push.toml"),
            Input::Path(schema.into()),
        ),
    };
    Some(Stack::new(Tool::Prisma, folder, template, vec![input]))
}

pub fn drizzle(folder: &Folder) -> Option<Stack> {
    let config = Config::find(folder, "drizzle.config")?;
    let places = [config.strings("out"), vec!["drizzle"]].concat();
    if let Some(migrations) = first_input(folder, &places[..1]) {
        let template = include_str!("../templates/drizzle.toml");
        return Some(Stack::new(
            Tool::Drizzle,
            folder,
            template,
            vec![migrations],
        ));
    }
    let schemas = config.strings("schema").into_iter();
    let inputs: Vec<Input> = schemas
        .filter(|glob| folder.matches(glob))
        .map(|glob| Input::Glob(glob.trim_start_matches("./").into()))
        .collect();
    let template = include_str!("../templates/drizzle-push.toml");
    (!inputs.is_empty()).then(|| Stack::new(Tool::Drizzle, folder, template, inputs))
}

/// A config file in JavaScript or JSON. It is never run, so only its literal strings are known.
#[derive(Default)]
struct Config(String);

impl Config {
    fn find(folder: &Folder, stem: &str) -> Option<Self> {
        let read = |extension| folder.read(&format!("{stem}.{extension}"));
        let text = CONFIG_EXTENSIONS.into_iter().find_map(read)?;
        let code = text.lines().filter(|line| !line.trim().starts_with("//"));
        Some(Self(Vec::from_iter(code).join("\n")))
    }

    /// The strings of every property named `key` whose value is a string or a list of strings.
    fn strings(&self, key: &str) -> Vec<&str> {
        let mut strings = Vec::new();
        for (start, _) in self.0.match_indices(key) {
            let after = self.0[start + key.len()..].trim_start_matches(['"', '\'', ' ']);
            let is_whole_word = !self.0[..start].ends_with(char::is_alphanumeric);
            let Some(value) = after.strip_prefix(':').filter(|_| is_whole_word) else {
                continue;
            };
            let Some(mut list) = value.trim_start().strip_prefix('[') else {
                strings.extend(leading_string(value).map(|(string, _)| string));
                continue;
            };
            while let Some((string, rest)) = leading_string(list) {
                strings.push(string);
                list = rest.trim_start().trim_start_matches(',');
            }
        }
        strings
    }
}

/// Splits code that starts with a string into the string's contents and the rest.
fn leading_string(code: &str) -> Option<(&str, &str)> {
    let code = code.trim_start();
    let quote = code.chars().next().filter(|c| "\"'`".contains(*c))?;
    code[1..].split_once(quote)
}
