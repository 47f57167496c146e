use super::*;
use crate::testing::{cases, header, keys, mutated, process};

fn sample() -> String {
    let grant = Grant::Run {
        keeper: process(2),
        command: process(3),
        tmp: None,
    };
    let lines = [
        header(Id::from_bits(7), LockSpec::exclusive(keys(&["a/"]))).to_line(),
        Event::Granted(grant).to_line(),
    ];
    String::from_utf8(lines.concat()).unwrap()
}

fn damage(from: &str, to: &str) -> Damage {
    assert!(sample().contains(from), "{from}");
    Record::parse(sample().replacen(from, to, 1).as_bytes()).unwrap_err()
}

#[test]
fn a_repeated_missing_or_malformed_field_is_damage_to_its_own_keys() {
    for (from, to) in [
        (r#""slot":null"#, r#""slot":null,"slot":null"#),
        (r#""slot":null,"#, ""),
        (r#","holder":null"#, ""),
        (r#""slot":null"#, r#""slot":1024"#),
        (r#""pid":1"#, r#""pid":-1"#),
        (r#""pid":2"#, r#""pid":0"#),
        (r#""exclusive""#, r#"{"slots":0}"#),
        (r#""format":1"#, r#""format":0"#),
        ("granted", "promised"),
    ] {
        assert_eq!(damage(from, to).terms.keys, keys(&["a/"]), "{to}");
    }
}

#[test]
fn a_record_whose_keys_cannot_be_told_covers_every_lock() {
    for (from, to) in [
        (r#""path":"a/""#, r#""path":"a""#),
        (r#""keys""#, r#""kegs""#),
        ("{", ""),
    ] {
        assert_eq!(damage(from, to).terms.keys, Keys::everything(), "{to}");
    }
}

#[test]
fn a_newer_format_is_named_and_a_new_field_is_harmless() {
    let newer = damage(r#""format":1"#, r#""format":2"#);
    assert!(
        newer.is_newer && newer.reason.contains("format 2") && newer.terms.keys == keys(&["a/"])
    );
    let extended = sample().replacen('{', r#"{"later":[1],"#, 1);
    assert_eq!(
        Record::parse(extended.as_bytes()),
        Record::parse(sample().as_bytes())
    );
}

#[test]
fn an_event_counts_only_once_its_line_is_whole() {
    let sample = sample();
    let header_length = sample.find('\n').unwrap() + 1;
    for length in 0..sample.len() {
        let grant = Record::parse(&sample.as_bytes()[..length]).map(|record| record.grant);
        assert_eq!(
            grant.ok(),
            (length >= header_length).then_some(None),
            "{length}"
        );
    }
    assert_eq!(
        Record::parse(sample.as_bytes()).unwrap().processes().len(),
        3
    );
}

#[test]
fn a_fuzzed_record_is_damage_or_safe_to_act_on() {
    let sample = sample();
    for mut random in cases() {
        match Record::parse(&mutated(&mut random, sample.as_bytes())) {
            Ok(record) => {
                assert!(
                    record
                        .processes()
                        .iter()
                        .all(|process| process.pid.as_raw() > 0)
                );
                assert_eq!(
                    Record::parse(&record.header.to_line())
                        .unwrap()
                        .header
                        .terms,
                    record.header.terms
                );
            }
            Err(damage) => {
                assert!(damage.terms.limit == Limit::Exclusive && damage.reason.len() < 400)
            }
        }
    }
}
