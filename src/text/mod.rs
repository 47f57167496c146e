//! Normalises users' text before it goes into a key or a record.

pub mod secrets;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;

/// Converts to a string. Bytes that are not valid UTF-8 are read as Latin-1, which is what they most often are.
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

/// Decodes a file as UTF-8, or as UTF-16 if it has that byte order mark, because PowerShell's `>` saves UTF-16. Invalid
/// bytes are replaced, because they do no harm in a comment.
pub fn decode_file(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

/// Trims the spaces or CR that a settings file may leave around a path, because they would make it name a different
/// lock.
pub fn trim_path(path: &Path) -> &Path {
    Path::new(OsStr::from_bytes(path.as_os_str().as_bytes().trim_ascii()))
}

/// Normalises to NFC, so that composed and decomposed accents compare equal.
pub fn compose(text: &str) -> String {
    if text.is_ascii() {
        text.to_owned()
    } else {
        text.nfc().collect()
    }
}

/// Converts to Unicode's canonical caseless form, so that neither letter case nor the encoding of accents matters.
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

/// Hashes bytes. The hash is part of the stored format: different releases exclude each other only while it stays the
/// same.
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
    // Escape these characters although JSON does not require it, because a terminal would act on them.
    let escape = |c: char| {
        if is_disruptive(c) {
            format!("\\u{:04x}", c as u32)
        } else {
            c.into()
        }
    };
    text.chars().map(escape).collect::<String>() + "\n"
}

/// Whether `c` is a control character, or one that breaks a line or changes the direction of text.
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
