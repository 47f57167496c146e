//! The password file, whose lines are `host:port:database:user:password`.

use std::path::Path;

use crate::sys::{Stat, files};

const MAX_BYTES: u64 = 16 << 20;

/// Looks up the password for a host, port, database and user. As in libpq, a file that others can read is ignored.
pub fn password(file: &Path, wanted: [&str; 4]) -> Option<Vec<u8>> {
    if Stat::at(file).ok()?.is_open_to_others() {
        return None;
    }
    find(&files::read(file, MAX_BYTES).ok()??, wanted)
}

fn find(text: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    let lines = text
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(text)
        .split(|&byte| byte == b'\n');
    lines
        .filter(|line| !line.starts_with(b"#"))
        .find_map(|line| {
            let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
            for wanted in wanted {
                let is_wildcard = rest.starts_with(b"*:");
                let (field, after) = next_field(rest);
                if !is_wildcard && field != wanted.as_bytes() {
                    return None;
                }
                rest = after?;
            }
            Some(next_field(rest).0)
        })
}

/// Returns the first field with its backslash escapes removed, and the text after its colon if there is one.
fn next_field(line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let mut field = Vec::new();
    let mut bytes = line.iter();
    while let Some(&byte) = bytes.next() {
        match byte {
            b':' => return (field, Some(bytes.as_slice())),
            b'\\' => field.push(*bytes.next().unwrap_or(&byte)),
            _ => field.push(byte),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cases, mutated};

    const FILE: &[u8] = b"# db:5432:app:ci:comment\r\ndb:5432:app:other:no\r\n\\:\\:1:*:*:ci:six\r\ndb:*:app:ci:a\\:b\\\\\xe9\r\n*:*:*:*:last";

    #[test]
    fn the_first_line_that_matches_rules() {
        let found = [
            ["db", "1", "app", "ci"],
            ["::1", "1", "x", "ci"],
            ["x", "1", "x", "x"],
        ]
        .map(|wanted| find(FILE, wanted).unwrap());
        assert_eq!(found, [&b"a:b\\\xe9"[..], b"six", b"last"]);
    }

    #[test]
    fn a_fuzzed_file_never_gives_the_password_of_a_line_for_another_host() {
        for mut random in cases() {
            // The line comes first, so that no line that matches everything hides it.
            let others = mutated(&mut random, FILE);
            let fields = mutated(&mut random, b"*:*:*");
            let file = [
                &b"elsewhere:"[..],
                &fields.escape_ascii().collect::<Vec<u8>>(),
                b":secret\n",
                &others,
            ]
            .concat();
            assert_ne!(
                find(&file, ["db", "1", "none", "ci"]).as_deref(),
                Some(&b"secret"[..])
            );
        }
    }
}
