//! People's text on its way into a key or a record.

pub mod secrets;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;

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
    for (name, value) in choices {
        if name.eq_ignore_ascii_case(typed.trim()) {
            return Ok(*value);
        }
    }
    let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
    Err(format!("choose one of {}", names.join(", ")))
}

/// Whether two names differ at most in letter case, and in how their accents are composed.
pub fn is_same_name(one: &str, other: &str) -> bool {
    fold(one) == fold(other)
}

/// What follows the last `/`.
pub fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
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

/// A line of JSON that is safe to print on a terminal.
pub fn json_for_terminal(value: &impl serde::Serialize) -> String {
    let text = serde_json::to_string(value).expect("answers hold only text and numbers");
    // JSON allows these bare, but a terminal acts on them.
    let escape = |c: char| {
        if is_disruptive(c) {
            format!("\\u{:04x}", c as u32)
        } else {
            c.into()
        }
    };
    text.chars().map(escape).collect::<String>() + "\n"
}

/// Control characters, and those that break a line or reverse its direction.
pub fn is_disruptive(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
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
}
