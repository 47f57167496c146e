//! Decides which project a repository belongs to. Clones with the same origin are one project, however the URL is
//! spelled.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode;

use super::forges::Remote;
use super::repository::Repository;
use super::resolve::resolve;
use crate::environment::expand_home;
use crate::error::Result;
use crate::text;

pub struct Project {
    /// `origin URL` for a remote origin, `clone ID` for a clone without an origin, or `folder PATH` for a local origin
    /// that is not a repository.
    pub identity: String,
    /// A short name for messages.
    pub name: String,
    /// Whether the identity means the same on other machines.
    pub is_remote: bool,
}

#[derive(Debug, PartialEq)]
enum Origin {
    Remote(String),
    Local(PathBuf),
}

impl Origin {
    fn parse(url: &[u8]) -> Self {
        let Ok(parsed) = gix_url::parse(url) else {
            return Self::Remote(plain(url));
        };
        let is_file = parsed.scheme == gix_url::Scheme::File;
        // Git takes a plain path as it is, but decodes a URL.
        let is_decoded = !is_file || url.starts_with(b"file://");
        let path: Vec<u8> = if is_decoded {
            percent_decode(&parsed.path).collect()
        } else {
            parsed.path.to_vec()
        };
        if is_file {
            let path = Path::new(OsStr::from_bytes(&path));
            return Self::Local(expand_home(path));
        }
        let scheme = gix_url::Scheme::from(parsed.scheme.as_str().to_ascii_lowercase().as_str());
        let remote = Remote {
            host: text::fold(parsed.host().unwrap_or_default()),
            port: parsed
                .port
                .filter(|&port| Some(port) != scheme.default_port()),
            path: plain(&path),
            is_ssh: scheme.as_str().contains("ssh"),
        };
        Self::Remote(remote.canonical())
    }
}

/// Normalises a path by folding its letter case, and removing outer slashes and a final `.git`.
fn plain(path: &[u8]) -> String {
    let folded = text::fold(&text::decode(OsStr::from_bytes(path)));
    let path = folded.trim_matches('/');
    path.strip_suffix(".git")
        .unwrap_or(path)
        .trim_end_matches('/')
        .to_owned()
}

fn short_name(path: &str) -> String {
    let part = text::last_part(path);
    part.strip_suffix(".git").unwrap_or(part).to_owned()
}

/// Finds the repository that a local origin names. Like git, this tries both `PATH` and `PATH.git`.
fn repository_at(path: &Path) -> Result<Option<Repository>> {
    let mut with_suffix = path.as_os_str().to_owned();
    with_suffix.push(".git");
    let top = match path.parent() {
        Some(parent) if path.ends_with(".git") => parent,
        _ => path,
    };
    [top, Path::new(&with_suffix)]
        .into_iter()
        .find_map(|top| Repository::at(top).transpose())
        .transpose()
}

impl Project {
    pub fn of(repository: &Repository) -> Result<Self> {
        Self::following(repository, Vec::new())
    }

    /// Follows local origins from clone to clone, until it finds the project. `passed` holds the clones that were
    /// visited so far, to detect a cycle.
    fn following(repository: &Repository, mut passed: Vec<Self>) -> Result<Self> {
        let home = repository.home();
        let identity = format!("clone {}", repository.clone_id());
        let clone = Self {
            identity,
            name: short_name(&text::decode(home)),
            is_remote: false,
        };
        if let Some(start) = passed
            .iter()
            .position(|seen| seen.identity == clone.identity)
        {
            // The origins form a cycle. Pick the smallest identity in it, so that all of these clones agree.
            return Ok(passed
                .drain(start..)
                .min_by(|a, b| a.identity.cmp(&b.identity))
                .unwrap_or(clone));
        }
        let path = match repository.origin()?.map(Origin::parse) {
            None => return Ok(clone),
            Some(Origin::Remote(url)) => {
                return Ok(Self {
                    identity: format!("origin {url}"),
                    name: short_name(&url),
                    is_remote: true,
                });
            }
            Some(Origin::Local(path)) => resolve(&home.join(path)),
        };
        passed.push(clone);
        match repository_at(&path)? {
            Some(origin) => Self::following(&origin, passed),
            None => {
                let path = plain(path.as_os_str().as_bytes());
                Ok(Self {
                    identity: format!("folder {path}"),
                    name: short_name(&path),
                    is_remote: false,
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cases, mutated};

    #[test]
    fn a_forges_https_and_ssh_urls_are_one_project() {
        for urls in [
            &[
                "https://o@dev.azure.com/o/my%20p/_git/app",
                "git@ssh.dev.azure.com:v3/o/my%20p/app",
            ][..],
            &[
                "https://dev.azure.com/o/p/_git/app",
                "https://o.visualstudio.com/DefaultCollection/p/_git/app",
            ],
            &[
                "https://bb.example:8443/bitbucket/scm/p/app.git",
                "ssh://git@bb.example:7999/p/app.git",
            ],
            &[
                "https://git.example/o/app.git",
                "ssh://git@git.example:2222/o/app",
                "git+ssh://git.example:2/o/app",
            ],
            &[
                "https://github.com/o/app",
                "ssh://git@ssh.github.com:443/o/app.git",
            ],
            &[
                "https://gitlab.com/o/app.git",
                "ssh://git@altssh.gitlab.com:443/o/app.git",
            ],
        ] {
            assert!(
                urls.iter()
                    .all(|url| Origin::parse(url.as_bytes()) == Origin::parse(urls[0].as_bytes())),
                "{urls:?}"
            );
        }
    }

    fn spelled(random: &mut fastrand::Rng, host: &str, path: &str) -> String {
        let user = random.choice(["", "git@", "me.too@"]).unwrap();
        let suffix = random.choice(["", "/", ".git", ".git/", "/.git"]).unwrap();
        let (scheme, port) = random
            .choice([("ssh", 22), ("https", 443), ("http", 80), ("git", 9418)])
            .unwrap();
        let url = match random.u8(..3) {
            0 => format!("{user}{host}:{path}{suffix}"),
            1 => format!("{scheme}://{user}{host}/{path}{suffix}"),
            _ => format!("{scheme}://{user}{host}:{port}/{path}{suffix}"),
        };
        url.chars()
            .map(|c| {
                if random.u8(..4) == 0 {
                    c.to_ascii_uppercase()
                } else {
                    c
                }
            })
            .collect()
    }

    #[test]
    fn every_spelling_of_an_origin_is_one_project() {
        for mut random in cases() {
            let url = spelled(&mut random, "example.com", "team/app");
            assert_eq!(
                Origin::parse(url.as_bytes()),
                Origin::Remote("example.com/team/app".into()),
                "{url}"
            );
        }
    }

    #[test]
    fn other_ports_and_local_paths_stay_apart() {
        assert_eq!(
            Origin::parse(b"https://h:2222/a"),
            Origin::Remote("h:2222/a".into())
        );
        assert_eq!(
            Origin::parse(b"file:///srv/a.git"),
            Origin::Local("/srv/a.git".into())
        );
        assert_eq!(Origin::parse(b"../a b"), Origin::Local("../a b".into()));
    }

    #[test]
    fn fuzzed_origins_come_out_in_one_case() {
        for mut random in cases() {
            let url = spelled(&mut random, "example.com", "team/app");
            if let Origin::Remote(identity) = Origin::parse(&mutated(&mut random, url.as_bytes())) {
                assert_eq!(text::fold(&identity), text::compose(&identity));
            }
        }
    }
}
