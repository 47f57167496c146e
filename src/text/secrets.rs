//! Masks passwords before a command line is stored or shown.

use std::ffi::OsStr;

use super::decode;

const MAX_COMMAND_BYTES: usize = 4096;
const MASK: &str = "***";
const QUOTES: [char; 2] = ['"', '\''];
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
    let mut bytes_left = MAX_COMMAND_BYTES;
    let mut kept = Vec::new();
    for mut word in masked_words(arguments) {
        // Truncate only after masking, because truncation could remove the `@` by which a password is recognised.
        let end = (0..=bytes_left.min(word.len())).rfind(|&end| word.is_char_boundary(end));
        word.truncate(end.unwrap_or(0));
        bytes_left = bytes_left.saturating_sub(word.len() + 1);
        kept.push(word);
        if bytes_left == 0 {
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

/// Masks secret options and variables within one argument, such as the line of `sh -c` or libpq's `host=db
/// password=x`.
fn mask_in_line(mut line: &str) -> String {
    let mut masked = String::new();
    while let Some(end) = line.find(|c: char| c.is_whitespace() || c == '=') {
        let (word, rest) = line.split_at(end);
        match secret_after(word, rest) {
            Some((value, open_quote)) => {
                masked.extend([&line[..line.len() - value.len()], MASK]);
                line = after_value(value, open_quote);
            }
            None => {
                let separator = rest.chars().next().map_or(0, char::len_utf8);
                masked += &line[..end + separator];
                line = &rest[separator..];
            }
        }
    }
    masked + line
}

/// If `word` names a secret, returns the part of `rest` that starts with its value. It also returns the quote that
/// is still open there, as in `"PGPASSWORD=a b"`.
fn secret_after<'a>(word: &str, rest: &'a str) -> Option<(&'a str, Option<char>)> {
    // A shell needs no space between one command and the next, as in `cd /app;TOKEN=x`.
    let word = word.rsplit([';', '|', '(']).next()?.rsplit("&&").next()?;
    let name = word.trim_end_matches('\\').trim_matches(QUOTES);
    let next_word = after_blanks(rest);
    // libpq allows spaces around the `=`. In a shell, `TOKEN= make` has an empty value.
    if name == "password"
        && let Some(value) = next_word.strip_prefix('=')
    {
        return Some((after_blanks(value), None));
    }
    match rest.strip_prefix('=') {
        Some(value) => {
            let open_quote = word.chars().next().filter(|c| QUOTES.contains(c));
            is_secret_name(name).then_some((value, open_quote))
        }
        None => {
            let has_value = !next_word.is_empty() && !next_word.starts_with("--");
            (is_secret_option(name) && has_value).then_some((next_word, None))
        }
    }
}

/// Skips white space, and each backslash that continues a line.
fn after_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        match text.strip_prefix('\\') {
            Some(rest) if rest.starts_with(['\n', '\r']) => text = rest,
            _ => return text,
        }
    }
}

/// Skips one word, which ends at the first white space that is neither quoted nor escaped.
fn after_value(text: &str, mut open_quote: Option<char>) -> &str {
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match open_quote {
            _ if character == '\\' => drop(characters.next()),
            Some(quote) if character == quote => open_quote = None,
            // A quote at the end of the word closes an earlier one, as in `psql 'host=db password=x' -l`.
            None if QUOTES.contains(&character) => {
                let ends_word = index > 0 && characters.as_str().starts_with(char::is_whitespace);
                open_quote = (!ends_word).then_some(character);
            }
            None if character.is_whitespace() => return &text[index..],
            _ => {}
        }
    }
    ""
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
    // Split at the last `@`, because people leave `@` and `/` unescaped in passwords.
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
    fn a_secret_in_a_line_is_masked_however_it_is_spaced_or_quoted() {
        for (line, masked) in [
            ("t --password  a -x", "t --password  *** -x"),
            ("t --token \\\n  a -x", "t --token \\\n  *** -x"),
            ("t --token\\\r\n\ta -x", "t --token\\\r\n\t*** -x"),
            ("t --token\u{a0}a -x", "t --token\u{a0}*** -x"),
            ("t '--token' a\\ b -x", "t '--token' *** -x"),
            (r#"t --token a"b \" c"'d e' -x"#, "t --token *** -x"),
            ("env \"A_TOKEN=a b\" t", "env \"A_TOKEN=*** t"),
            (
                "t 'h=h password=a' --token ' b c'",
                "t 'h=h password=*** --token ***",
            ),
            ("cd /app;A_TOKEN=a t", "cd /app;A_TOKEN=*** t"),
            ("host=h password = a user=u", "host=h password = *** user=u"),
            (
                "A_TOKEN= t --password  --x",
                "A_TOKEN=*** t --password  --x",
            ),
        ] {
            assert_eq!(recorded_command(&["sh", "-c", line])[2], masked);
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
