//! People's text on its way into a key or a record.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;

const MAX_COMMAND_BYTES: usize = 4096;
const MASK: &str = "***";

/// Bytes that are not UTF-8 are read as Latin-1, which is what they most often are.
pub fn decode(text: impl AsRef<OsStr>) -> String {
    decode_bytes(text.as_ref().as_bytes())
}

pub fn decode_bytes(bytes: &[u8]) -> String {
    let mut decoded = String::new();
    for chunk in bytes.utf8_chunks() {
        decoded.push_str(chunk.valid());
        decoded.extend(chunk.invalid().iter().map(|&byte| char::from(byte)));
    }
    decoded
}

/// Without the spaces or the CR that a settings file leaves around a path, which would make it another lock.
pub fn trim_path(path: &Path) -> &Path {
    Path::new(OsStr::from_bytes(path.as_os_str().as_bytes().trim_ascii()))
}

/// One spelling for composed and decomposed accents.
pub fn compose(text: &str) -> String {
    if text.is_ascii() {
        text.to_owned()
    } else {
        text.nfc().collect()
    }
}

/// One spelling for every letter case, too: Unicode's canonical caseless form.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        text.nfd().default_case_fold().nfc().collect()
    }
}

/// The choice that `typed` names, whatever its letter case and outer spaces.
pub fn chosen<T: Copy>(choices: &[(&str, T)], typed: &str) -> Result<T, String> {
    let found = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(typed.trim()));
    let names = || {
        choices
            .iter()
            .map(|(name, _)| *name)
            .collect::<Vec<_>>()
            .join(", ")
    };
    found
        .map(|(_, value)| *value)
        .ok_or_else(|| format!("choose one of {}", names()))
}

/// Part of the stored format: releases exclude each other only while this stays the same.
pub fn digest(bytes: impl AsRef<[u8]>) -> u128 {
    siphasher::sip128::SipHasher24::new()
        .hash(bytes.as_ref())
        .as_u128()
}

/// Whether `name` is a digest, as runlock puts one in the name of a file.
pub fn is_digest(name: &str) -> bool {
    name.len() == 32
        && name
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// A line of JSON, as records, messages and reports are written.
pub fn json_line(value: &impl serde::Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("runlock stores only text and numbers");
    line.push(b'\n');
    line
}

/// A command line as records keep it: its first 4 KiB, with passwords masked.
pub fn recorded_command(arguments: &[impl AsRef<OsStr>]) -> Vec<String> {
    let mut room = MAX_COMMAND_BYTES;
    let mut kept = Vec::new();
    for argument in arguments {
        // Masked first: a cut could remove the `@` by which a password is recognised.
        let mut word = mask_passwords(&decode(argument));
        word.truncate(
            (0..=room.min(word.len()))
                .rfind(|&end| word.is_char_boundary(end))
                .unwrap_or(0),
        );
        room = room.saturating_sub(word.len() + 1);
        kept.push(word);
        if room == 0 {
            break;
        }
    }
    kept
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
    fn spellings_of_one_name_fold_alike() {
        let latin1 = decode(OsStr::from_bytes(b"CAF\xc9"));
        for spelling in ["Café", "CAFE\u{301}", "cafe\u{301}", &latin1] {
            assert_eq!(fold(spelling), "café");
        }
        assert_eq!(fold("STRASSE"), fold("Straße"));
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
