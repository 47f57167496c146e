//! Passwords are masked here, before a command line is stored or shown.

use std::ffi::OsStr;

use super::text::decode;

const MAX_COMMAND_BYTES: usize = 4096;
const MASK: &str = "***";
/// An option or a variable whose name ends in one of these has a secret for its value.
const SECRET_ENDINGS: [&str; 8] = [
    "password",
    "passwd",
    "passphrase",
    "_pwd",
    "secret",
    "token",
    "api_key",
    "secret_key",
];

/// A command line as records keep it: its first 4 KiB, with passwords masked.
pub fn recorded_command(arguments: &[impl AsRef<OsStr>]) -> Vec<String> {
    let mut room = MAX_COMMAND_BYTES;
    let mut kept = Vec::new();
    for mut word in masked_words(arguments) {
        // It was masked first, because a cut could remove the `@` by which a password is recognised.
        let end = (0..=room.min(word.len())).rfind(|&end| word.is_char_boundary(end));
        word.truncate(end.unwrap_or(0));
        room = room.saturating_sub(word.len() + 1);
        kept.push(word);
        if room == 0 {
            break;
        }
    }
    kept
}

pub fn masked_words(arguments: &[impl AsRef<OsStr>]) -> impl Iterator<Item = String> {
    let mut previous = String::new();
    arguments.iter().map(move |argument| {
        let word = decode(argument);
        let is_shell_line = previous.starts_with('-') && previous.ends_with('c');
        let masked = match word.split_once('=') {
            _ if is_secret_option(&previous) && !word.starts_with("--") => MASK.to_owned(),
            Some((name, _)) if !is_shell_line && is_secret_name(name) => format!("{name}={MASK}"),
            _ => mask_passwords(&mask_in_line(&word)),
        };
        previous = word;
        masked
    })
}

fn is_secret_name(name: &str) -> bool {
    let plain = name.to_ascii_lowercase().replace('-', "_");
    let is_one_name = !plain.contains([' ', ':', '/']);
    is_one_name
        && !plain.starts_with("__no_")
        && SECRET_ENDINGS.iter().any(|ending| plain.ends_with(ending))
}

fn is_secret_option(word: &str) -> bool {
    word.starts_with("--") && !word.contains('=') && is_secret_name(word)
}

/// Masks the same forms within one argument, such as the line of `sh -c` or libpq's `host=db password=x`.
fn mask_in_line(mut line: &str) -> String {
    let mut masked = String::new();
    while let Some(end) = line.find([' ', '\t', '\n', '=']) {
        let (name, rest) = line.split_at(end + 1);
        masked += name;
        line = rest;
        let has_secret = match name.strip_suffix('=') {
            Some(name) => is_secret_name(name),
            None => is_secret_option(name.trim_end()) && !rest.starts_with("--"),
        };
        if has_secret {
            masked += MASK;
            line = after_value(rest);
        }
    }
    masked + line
}

fn after_value(text: &str) -> &str {
    match text.chars().next() {
        Some(quote @ ('"' | '\'')) => text[1..].split_once(quote).map_or("", |(_, rest)| rest),
        _ => text.trim_start_matches(|c: char| !c.is_whitespace()),
    }
}

/// Masks `scheme://user:PASSWORD@host` and `password=PASSWORD` in every URL of a text.
pub fn mask_passwords(text: &str) -> String {
    let mut parts = text.split("://");
    let mut masked = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (url, rest) = part.split_at(part.find(char::is_whitespace).unwrap_or(part.len()));
        masked.extend(["://", &mask_user_info(&mask_query(url)), rest]);
    }
    masked
}

fn mask_user_info(url: &str) -> String {
    // Up to the last `@`, since people leave `@` and `/` in passwords unescaped.
    let Some((user_info, host)) = url.rsplit_once('@') else {
        return url.to_owned();
    };
    let is_port_and_path = |text: &str| {
        text.split_once('/')
            .is_some_and(|(port, _)| port.parse::<u16>().is_ok())
    };
    match user_info.split_once(':') {
        Some((user, password)) if !user.contains('/') && !is_port_and_path(password) => {
            format!("{user}:{MASK}@{host}")
        }
        _ => url.to_owned(),
    }
}

fn mask_query(url: &str) -> String {
    let mask = |part: &str| match part.split_once('=') {
        Some((name, _)) if name.to_ascii_lowercase().ends_with("password") => {
            format!("{name}={MASK}")
        }
        _ => part.to_owned(),
    };
    url.split('&').map(mask).collect::<Vec<_>>().join("&")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_among_arguments_are_masked_in_each_known_form() {
        for (typed, masked) in [
            (
                "env 'PGPASSWORD=a b' MYSQL_PWD=c PWD=/d t",
                "env PGPASSWORD=*** MYSQL_PWD=*** PWD=/d t",
            ),
            (
                "t --password a --DB-Password=b --api-key c",
                "t --password *** --DB-Password=*** --api-key ***",
            ),
            (
                "t --no-password db --password --x -k password z",
                "t --no-password db --password --x -k password z",
            ),
            (
                r#"sh -c "A_TOKEN='a b' t --password c -x""#,
                "sh -c A_TOKEN=*** t --password *** -x",
            ),
            (
                "t --dsn='host=h password=a user=u'",
                "t --dsn=host=h password=*** user=u",
            ),
        ] {
            assert_eq!(
                recorded_command(&shlex::split(typed).unwrap()).join(" "),
                masked
            );
        }
    }

    #[test]
    fn passwords_are_masked_and_the_rest_is_kept() {
        for (text, masked) in [
            (
                "--db=postgres://ci:pw@db/app",
                "--db=postgres://ci:***@db/app",
            ),
            (
                "a://u:p@ss/w:rd@h:1/x b://:q@h",
                "a://u:***@h:1/x b://:***@h",
            ),
            (
                "pg://h/db?password=p@w&ssl=1",
                "pg://h/db?password=***&ssl=1",
            ),
            (
                "pg://u:a@h/db?x=1&PASSWORD=b",
                "pg://u:***@h/db?x=1&PASSWORD=***",
            ),
            (
                "http://host:80/@me ssh://git@host:22/x",
                "http://host:80/@me ssh://git@host:22/x",
            ),
        ] {
            assert_eq!(mask_passwords(text), masked);
        }
    }

    #[test]
    fn a_long_command_is_cut_without_baring_a_password() {
        let url = format!("pg://u:{}@h", "secret".repeat(2000));
        assert_eq!(
            recorded_command(&[url.as_str(), "x"]),
            ["pg://u:***@h", "x"]
        );
        assert_eq!(
            recorded_command(&["a", &"é".repeat(9000)])[1],
            "é".repeat(2047)
        );
        assert_eq!(recorded_command(&[""; 10_000]).len(), MAX_COMMAND_BYTES);
    }
}
