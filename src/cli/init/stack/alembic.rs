//! Finds Alembic's migrations from `alembic.ini`, or from `[tool.alembic]` in `pyproject.toml`.

use toml::de::{DeTable, DeValue};

use super::{Folder, Input, Stack, Tool, first_input};

pub fn find(folder: &Folder) -> Option<Stack> {
    let location = setting(folder, "script_location")?.concat();
    // Alembic also accepts `package:folder`.
    let in_package = location.replace(['.', ':'], "/");
    let scripts = [location, format!("src/{in_package}"), in_package]
        .into_iter()
        .find(|path| folder.has(&format!("{path}/env.py")))?;

    let locations = setting(folder, "version_locations").unwrap_or_default();
    let mut inputs: Vec<Input> = locations
        .iter()
        .flat_map(|list| list.split([':', ';', ',']))
        .flat_map(|part| match first_input(folder, &[part.trim()]) {
            Some(_) => vec![part.trim()],
            None => part.split_whitespace().collect(),
        })
        .filter(|path| !path.is_empty())
        .filter_map(|path| first_input(folder, &[path]))
        .collect();
    if inputs.is_empty() {
        let versions = format!("{scripts}/versions");
        inputs.push(first_input(folder, &[&versions, &scripts])?);
    }
    let template = include_str!("../templates/alembic.toml");
    Some(Stack::new(Tool::Alembic, folder, template, inputs))
}

/// The lines or items of a setting, with paths made relative to `folder`.
fn setting(folder: &Folder, key: &str) -> Option<Vec<String>> {
    let values = in_ini(folder, key).or_else(|| in_pyproject(folder, key))?;
    let expand = |value: &String| value.replace("%(here)s", ".").replace("%%", "%");
    Some(values.iter().map(expand).collect())
}

fn in_ini(folder: &Folder, key: &str) -> Option<Vec<String>> {
    let text = folder.read("alembic.ini")?;
    let mut section = text
        .lines()
        .skip_while(|line| line.trim() != "[alembic]")
        .skip(1)
        .take_while(|line| !line.starts_with('['))
        .filter(|line| !line.trim_start().starts_with(['#', ';']));
    let first = section.find_map(|line| {
        let (name, value) = line.split_once(['=', ':'])?;
        name.trim().eq_ignore_ascii_case(key).then_some(value)
    })?;
    let continued = section.take_while(|line| line.starts_with([' ', '\t']));
    let lines = [first].into_iter().chain(continued);
    Some(lines.map(|line| line.trim().to_owned()).collect())
}

fn in_pyproject(folder: &Folder, key: &str) -> Option<Vec<String>> {
    let text = folder.read("pyproject.toml")?;
    let document = DeValue::Table(DeTable::parse(&text).ok()?.into_inner());
    let value = ["tool", "alembic", key]
        .into_iter()
        .try_fold(&document, |table, key| Some(table.get(key)?.get_ref()))?;
    let items = match value.as_array() {
        Some(items) => items.iter().map(|item| item.get_ref()).collect(),
        None => vec![value],
    };
    let strings = items.into_iter().filter_map(DeValue::as_str);
    Some(strings.map(String::from).collect())
}
