//! The type of a setting. A setting has a flag, and may have an environment variable and a key in the file. All three
//! accept the same values.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use clap::builder::{OsStringValueParser, PossibleValue, TypedValueParser};
use clap::{Arg, ArgMatches, Command};

use super::values::{Choices, Parse};
use crate::text;

pub struct Setting<T: 'static> {
    /// The name of the setting's flag, which is also its key in the file.
    pub key: &'static str,
    pub variable: Option<&'static str>,
    pub values: Values<T>,
    /// Adds the flag's help text, and any short form or alias.
    pub flag: fn(Arg) -> Arg,
}

pub enum Values<T: 'static> {
    OneOf(Choices<T>),
    Parsed(Parse<T>),
}

impl<T: Copy> Setting<T> {
    pub fn parse(&self, typed: &str) -> Result<T, String> {
        match self.values {
            Values::OneOf(choices) => text::chosen(choices, typed),
            Values::Parsed(parse) => parse(typed),
        }
    }
}

/// A setting with the type of its value erased, so that different settings can be in one list.
pub trait AnySetting: Sync {
    fn key(&self) -> &'static str;
    fn check(&self, typed: &str) -> Result<(), String>;
    fn choices(&self) -> Vec<&'static str>;
    fn flag(&'static self) -> Arg;
}

impl<T: Copy + Sync> AnySetting for Setting<T> {
    fn key(&self) -> &'static str {
        self.key
    }

    fn check(&self, typed: &str) -> Result<(), String> {
        self.parse(typed).map(drop)
    }

    fn choices(&self) -> Vec<&'static str> {
        match self.values {
            Values::OneOf(choices) => choices.iter().map(|(name, _)| *name).collect(),
            Values::Parsed(_) => Vec::new(),
        }
    }

    fn flag(&'static self) -> Arg {
        let flag = Arg::new(self.key)
            .long(self.key)
            .value_parser(Checked(self));
        (self.flag)(flag.hide_possible_values(matches!(self.values, Values::OneOf(_))))
    }
}

/// A value parser for clap that validates a flag's value and then keeps it as it was typed.
#[derive(Clone)]
struct Checked(&'static dyn AnySetting);

impl TypedValueParser for Checked {
    type Value = OsString;

    fn parse_ref(
        &self,
        command: &Command,
        flag: Option<&Arg>,
        typed: &OsStr,
    ) -> Result<OsString, clap::Error> {
        let setting = self.0;
        let checked = move |typed: OsString| setting.check(&text::decode(&typed)).map(|()| typed);
        OsStringValueParser::new()
            .try_map(checked)
            .parse_ref(command, flag, typed)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        let choices = self.0.choices();
        if choices.is_empty() {
            return None;
        }
        Some(Box::new(choices.into_iter().map(PossibleValue::new)))
    }
}

/// A group of settings that the same subcommands accept.
pub trait Group {
    const SETTINGS: &[&dyn AnySetting];
}

/// The flags of one group that were given, as they were typed.
#[derive(Debug, Default, PartialEq)]
pub struct Flags<G> {
    pub typed: BTreeMap<&'static str, OsString>,
    group: G,
}

impl<G> Flags<G> {
    /// Merges in flags from later on the command line, which win.
    pub fn followed_by(mut self, later: Self) -> Self {
        self.typed.extend(later.typed);
        self
    }
}

impl<G: Group + Default> clap::FromArgMatches for Flags<G> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for setting in G::SETTINGS {
            if let Some(typed) = matches.get_one::<OsString>(setting.key()) {
                self.typed.insert(setting.key(), typed.clone());
            }
        }
        Ok(())
    }
}

impl<G: Group + Default> clap::Args for Flags<G> {
    fn augment_args(command: Command) -> Command {
        command.args(G::SETTINGS.iter().map(|setting| setting.flag()))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
