//! The commands and settings in the README and the manual work as they are written.

use std::path::{Path, PathBuf};

use crate::support::*;

/// The commands on these pages need a real application and its database, so they are not run here.
const PAGES_WITH_AN_APPLICATION: [&str; 6] = [
    "tutorial.md",
    "troubleshooting.md",
    "sqlalchemy.md",
    "django.md",
    "node.md",
    "rails.md",
];

/// The README and every page of the manual, each with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    ["docs", "docs/guides"]
        .into_iter()
        .flat_map(|folder| top.join(folder).read_dir().unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([top.join("README.md")])
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

fn blocks_in(pages: &[(PathBuf, String)], language: &str) -> Vec<String> {
    let fence = format!("```{language}\n");
    let found: Vec<String> = pages
        .iter()
        .flat_map(|(_, text)| text.split(&fence).skip(1))
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect();
    assert!(!found.is_empty(), "no block of {language}");
    found
}

fn blocks(language: &str) -> Vec<String> {
    blocks_in(&pages(), language)
}

/// Each `sh` block and each line at a prompt, if it calls runlock. Those that build it are left out.
fn scripts() -> Vec<String> {
    let mut pages = pages();
    pages.retain(|(path, _)| {
        !PAGES_WITH_AN_APPLICATION
            .iter()
            .any(|name| path.ends_with(name))
    });
    let typed = |block: String| -> Vec<String> {
        block
            .lines()
            .filter_map(|line| Some(line.split_once("$ ")?.1.into()))
            .collect()
    };
    let scripts = blocks_in(&pages, "sh")
        .into_iter()
        .chain(blocks_in(&pages, "console").into_iter().flat_map(typed));
    scripts
        .filter(|script| script.contains("runlock ") && !script.starts_with("cargo "))
        .collect()
}

/// A project in which runlock is real, and the suites do nothing.
fn project() -> Sandbox {
    let s = Sandbox::new();
    s.repository(".", Some("git@example.com:team/myapp.git"));
    for (program, script) in [
        ("pytest", ":"),
        ("tox", ":"),
        ("npm", ":"),
        ("npx", ":"),
        ("uv", ":"),
        ("git", "shift 2; \"$@\""),
    ] {
        s.write(&format!("bin/{program}"), format!("#!/bin/sh\n{script}\n"));
    }
    s.shell("chmod +x bin/*").assert().success();
    s
}

fn assert_works(s: &Sandbox, script: &str) {
    s.shell(&format!("set -e; PATH=$PWD/bin:$PATH\n{script}"))
        .assert()
        .append_context("script", script.to_owned())
        .success();
}

#[test]
fn every_fence_has_a_line_of_its_own() {
    for (path, text) in pages() {
        for line in text.lines().filter(|line| line.contains("```")) {
            let language = line.strip_prefix("```");
            let is_fence = language.is_some_and(|name| name.chars().all(char::is_alphanumeric));
            assert!(is_fence, "{}: {line}", path.display());
        }
    }
}

#[test]
fn every_source_file_that_the_design_names_exists() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let design = std::fs::read_to_string(top.join("docs/design.md")).unwrap();
    let files: Vec<&str> = design
        .split('`')
        .filter(|word| word.ends_with(".rs"))
        .collect();
    assert!(!files.is_empty());
    for file in files {
        assert!(
            top.join("src").join(file).exists() || top.join(file).exists(),
            "{file}"
        );
    }
}

#[test]
fn every_command_works() {
    for script in scripts()
        .iter()
        .filter(|script| !script.contains("postgres://"))
    {
        let s = project();
        match script.split_once("runlock stop ") {
            Some((before, _)) => {
                let _holder = s.holder("a", "", "");
                assert_works(&s, &format!("{before}runlock stop {}", s.run_id("a")));
            }
            None => {
                s.run("acquire --holder job-7 --name other").success();
                assert_works(&s, script);
            }
        }
    }
}

#[test]
fn every_command_for_a_server_works() {
    if lacks(
        "PostgreSQL's initdb",
        postgres::Postgres::programs().is_some(),
    ) {
        return;
    }
    let server = postgres::Postgres::new(&[], "");
    let scripts: Vec<String> = scripts()
        .into_iter()
        .filter(|script| script.contains("postgres://"))
        .collect();
    assert!(!scripts.is_empty());
    for script in scripts {
        let url = script
            .split([' ', '=', '\n'])
            .find(|word| word.starts_with("postgres://"))
            .unwrap();
        assert_works(&project(), &script.replace(url, &server.url()));
    }
}

/// This call parses the whole file, and only then fails for its unknown resource. It therefore never connects to a
/// server that the file names.
const READS_SETTINGS: &str = "--use undefined -- true";

fn assert_accepted(s: &Sandbox, settings: &str) {
    s.write(".runlock.toml", settings);
    s.run(READS_SETTINGS)
        .append_context("settings", settings.to_owned())
        .stderr(contains("[resources.undefined]"));
}

#[test]
fn every_settings_file_is_accepted() {
    let s = project();
    s.write(".runlock.toml", "[resources.db]\nslotz = 4\n");
    s.run(READS_SETTINGS)
        .stderr(contains("slotz").and(contains("undefined").not()));

    for block in blocks("toml") {
        if block.lines().any(|line| line.starts_with("[tool.")) {
            assert!(toml::de::DeTable::parse(&block).is_ok(), "{block}");
        } else {
            assert_accepted(&s, &block);
        }
    }
}

#[test]
fn the_example_of_every_key_is_accepted() {
    let s = project();
    let reference = include_str!("../../docs/reference.md");
    let (of_resources, of_the_file) = reference.split_once("\n## Settings\n").unwrap();
    let resource = "[resources.db]\n";
    for (text, table) in [
        (of_resources, resource),
        (include_str!("../../docs/postgres.md"), resource),
        (of_the_file, ""),
    ] {
        let examples = text.lines().filter_map(|row| {
            let (key, _) = row.strip_prefix("| `")?.split_once('`')?;
            let example = row
                .split('`')
                .find(|code| code.starts_with(&format!("{key} = ")))?;
            Some((key, example))
        });
        let examples: Vec<(&str, &str)> = examples.collect();
        assert!(examples.len() > 5);
        for (key, example) in examples {
            let needs_postgres = key == "per-worker" || example.contains("{database}");
            let postgres = if needs_postgres {
                "postgres = 'URL'"
            } else {
                ""
            };
            assert_accepted(&s, &format!("{table}{example}\n{postgres}"));
        }
    }
}

#[test]
fn no_page_has_a_placeholder() {
    for (path, text) in pages() {
        let line = text.lines().find(|line| line.contains("@@"));
        assert_eq!(line, None, "{}", path.display());
    }
}

#[test]
fn every_makefile_works() {
    for makefile in blocks("make").iter().filter(|_| !lacks_program("make")) {
        let s = project();
        s.write("Makefile", makefile);
        assert_works(&s, "make -j4");
        assert!(!s.history().is_empty());
    }
}

#[test]
fn all_json_parses_and_each_hook_in_it_refuses_a_bare_suite() {
    let mut hooks = 0;
    for text in blocks("json")
        .iter()
        .map(|block| json(block.as_bytes()).to_string())
    {
        for command in text
            .split(r#""command":""#)
            .skip(1)
            .map(|rest| rest.split('"').next().unwrap())
        {
            project()
                .shell(&format!(
                    r#"echo '{{"tool_input": {{"command": "pytest"}}}}' | {{ {command}; }}"#
                ))
                .assert()
                .code(2);
            hooks += 1;
        }
    }
    assert!(hooks >= 3);
}

/// Each long option as a whole word, so that `--memory-limit` does not count as `--memory`.
fn options_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '-')
        .filter(|word| word.starts_with("--"))
}

#[test]
fn the_reference_has_every_option() {
    let s = Sandbox::new();
    let documented: Vec<&str> = options_in(include_str!("../../docs/reference.md"))
        .chain(["--help", "--version"])
        .collect();
    for subcommand in ["", "status", "history", "stats", "acquire", "hold"] {
        let help = s
            .run(&format!("{subcommand} --help"))
            .success()
            .stdout(contains("--name"));
        let help = String::from_utf8_lossy(&help.get_output().stdout).into_owned();
        let missing: Vec<&str> = options_in(&help)
            .filter(|option| !documented.contains(option))
            .collect();
        assert!(missing.is_empty(), "{missing:?}");
    }
}

#[test]
fn the_short_help_fits_one_screen_and_the_long_ones_know_the_file() {
    let s = Sandbox::new();
    let short = s
        .run("-h")
        .success()
        .stdout(contains("--wait").and(contains("--fresh")));
    let short = String::from_utf8_lossy(&short.get_output().stdout).into_owned();
    assert!(
        short.lines().count() < 24 && short.lines().all(|line| line.len() <= 80),
        "{short}"
    );
    for long in ["--help", "man"] {
        s.run(long)
            .success()
            .stdout(contains(r#"env = { DB = "test_{slot}" }"#).and(contains("memory")));
    }
}

/// The anchors that GitHub makes from a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let outside_blocks = text.split("```").step_by(2).flat_map(str::lines);
    outside_blocks
        .filter_map(|line| line.strip_prefix('#')?.split_once(' '))
        .map(|(_, heading)| {
            let heading = heading.to_lowercase().replace(' ', "-");
            heading.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
        })
        .collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let prose = text.split("```").step_by(2);
        let links = prose
            .flat_map(|part| part.split("](").skip(1))
            .map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let is_sound = target.exists()
                && (heading.is_empty() || anchors(&target).iter().any(|anchor| anchor == heading));
            if !is_sound {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = include_str!("../../README.md");
    for (page, _) in pages() {
        let path = page.strip_prefix(env!("CARGO_MANIFEST_DIR")).unwrap();
        let link = format!("]({})", path.display());
        assert!(
            path == Path::new("README.md") || readme.contains(&link),
            "{link}"
        );
    }
}
