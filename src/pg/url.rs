//! Parses a server's URL into libpq's parameters. No error here quotes text that may be part of the password.

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};

pub struct Url {
    pub parameters: Vec<(String, Vec<u8>)>,
    /// Whether errors may quote the query, because it is certainly not part of a password.
    pub may_quote: bool,
}

pub fn malformed(why: &str) -> Error {
    Error::invalid(format!(
        "the server's URL is malformed: {why}; its form is postgres://USER@HOST:PORT/DATABASE"
    ))
}

/// Splits `user:password@host/database?query` into the login, the location and the query. It splits from the right,
/// because people leave `@`, `/` and `?` unescaped in passwords.
pub fn split(url: &str) -> (&str, &str, &str) {
    let is_name = |name: &str| {
        name.bytes()
            .all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
    };
    let is_query = |text: &str| text.split_once('=').is_some_and(|(name, _)| is_name(name));
    let (front, query) = url
        .rsplit_once('?')
        .filter(|(_, query)| is_query(query))
        .unwrap_or((url, ""));
    front
        .rsplit_once('@')
        .map_or(("", front, query), |(user, place)| (user, place, query))
}

pub fn parse(url: &str) -> Result<Url> {
    let is_postgres = |scheme: &str| {
        ["postgres", "postgresql"]
            .iter()
            .any(|known| scheme.eq_ignore_ascii_case(known))
    };
    let after_scheme = url
        .trim()
        .split_once("://")
        .filter(|(scheme, _)| is_postgres(scheme));
    let (_, rest) = after_scheme.ok_or_else(|| malformed("it does not start with postgres://"))?;
    let (user_info, place, query) = split(rest.trim_end_matches('?'));
    let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
    let (host_and_port, database) = place.split_once('/').unwrap_or((place, ""));
    let (host, port) = match host_and_port
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'))
    {
        Some((address, port)) => (address, port.strip_prefix(':').unwrap_or(port)),
        None => host_and_port.split_once(':').unwrap_or((host_and_port, "")),
    };
    let parts = [
        ("user", user),
        ("password", password),
        ("host", host),
        ("port", port),
        ("dbname", database),
    ];
    let mut pairs: Vec<(&str, &str)> = parts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .collect();
    for option in query.split('&').filter(|option| !option.is_empty()) {
        match option.split_once('=') {
            // libpq accepts this spelling for compatibility with JDBC's URLs.
            Some(("ssl", "true")) => pairs.push(("sslmode", "require")),
            Some(pair) => pairs.push(pair),
            None => return Err(malformed("one of its options has no value")),
        }
    }
    let decode =
        |(name, value): (&str, &str)| (name.to_owned(), percent_decode_str(value).collect());
    Ok(Url {
        parameters: pairs.into_iter().map(decode).collect(),
        may_quote: !query.contains('@') && !query.contains("password"),
    })
}
