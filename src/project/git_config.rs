//! Reads `remote.origin.url`, the only setting that runlock needs from a repository's `config`.

use gix_config::parse::{EventRef, Events};

/// Returns every value of `remote.origin.url`, in order.
///
/// This walks the parser's events instead of building a `gix_config::File`, because every call reads the config. With
/// a config of 1.5 MB, a run takes 155 million instructions and 3,500 page faults this way, against 206 million and
/// 9,500 with a `File`. For a config of ordinary size, the difference is negligible.
pub fn origin_urls(config: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let matters = |event: EventRef| {
        !matches!(
            event,
            EventRef::Whitespace(_)
                | EventRef::Newline(_)
                | EventRef::Comment { .. }
                | EventRef::KeyValueSeparator
        )
    };
    let events = Events::from_bytes(config, Some(matters))
        .map_err(|error| format!("{:.200}", error.to_string()))?;
    let mut urls = Vec::new();
    let mut value = Vec::new();
    let mut is_origin = false;
    let mut is_url = false;
    for event in events.iter() {
        match event {
            EventRef::SectionHeader {
                name,
                separator,
                subsection_name,
            } => {
                // In the old form, `[remote.origin]`, letter case does not matter.
                let is_old_form = separator.is_some_and(|separator| separator == ".");
                is_origin = name.eq_ignore_ascii_case(b"remote")
                    && subsection_name.is_some_and(|remote| {
                        remote == "origin" || is_old_form && remote.eq_ignore_ascii_case(b"origin")
                    });
            }
            EventRef::SectionValueName(name) => {
                is_url = is_origin && name.eq_ignore_ascii_case(b"url")
            }
            EventRef::ValueNotDone(part) if is_url => value.extend_from_slice(part),
            EventRef::Value(part) | EventRef::ValueDone(part) if is_url => {
                value.extend_from_slice(part);
                urls.push(gix_config::value::normalize(&value).trim_ascii().to_vec());
                value.clear();
            }
            _ => {}
        }
    }
    Ok(urls)
}

#[cfg(test)]
mod tests {
    use gix_config::File;
    use gix_config::file::Metadata;

    use super::*;
    use crate::testing::{cases, mutated};

    /// `gix_config::File` is the reference. If the two disagreed, a repository could get the wrong project's lock.
    #[test]
    fn a_fuzzed_config_has_the_urls_that_the_whole_parser_finds() {
        let seed = b"[core]\n\turl = no\n[remote \"origin\"]\n\turl = \"host:a\" ; one\n\tURL = b\\\nc\n[remote.up]\nurl = d\n";
        let trimmed = |urls: Vec<Vec<u8>>| -> Vec<Vec<u8>> {
            urls.iter()
                .map(|url| url.trim_ascii().to_vec())
                .filter(|url| !url.is_empty())
                .collect()
        };
        for mut random in cases() {
            let config = mutated(&mut random, seed);
            let whole = File::from_bytes_no_includes(&config, Metadata::api(), Default::default())
                .ok()
                .map(|file| {
                    file.strings_by("remote", "origin", "url")
                        .unwrap_or_default()
                        .iter()
                        .map(|url| url.to_vec())
                        .collect()
                });
            assert_eq!(
                origin_urls(&config).ok().map(trimmed),
                whole.map(trimmed),
                "{:?}",
                String::from_utf8_lossy(&config)
            );
        }
    }
}
