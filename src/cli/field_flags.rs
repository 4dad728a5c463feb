//! A link's fields as flags.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use clap::{Arg, ArgMatches, Command};
use serde_json::Value;

use super::files::read_input;
use crate::{
    files::input,
    link::{
        PasswordHash,
        fields::{Field, Patch, Role},
    },
    manage::{Error, links::Fields},
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Fields")]
pub(super) struct FieldFlags {
    #[command(flatten)]
    values: FieldValues,
    /// Ask visitors for a password, which is read from standard input
    #[arg(long, conflicts_with = "password_hash")]
    password_stdin: bool,
    /// Take fields from a JSON record in this file, or - for standard input; flags come first
    #[arg(long)]
    file: Option<PathBuf>,
}

/// One flag for each row of the table of fields. The values stay text, to be read by the code that
/// reads files.
#[derive(Debug)]
struct FieldValues(Vec<(Field, Value)>);

fn fields_with_flags() -> impl Iterator<Item = Field> {
    Field::all_as_shown().filter(|field| field.help().is_some())
}

fn flag(field: Field) -> Arg {
    let flag = Arg::new(field.name())
        .long(field.name().replace('_', "-"))
        .help(field.help())
        .value_name(field.member().placeholder());
    match field {
        Field::Tags => flag.alias("tag"),
        _ if field.default_value().is_boolean() => {
            flag.num_args(0..=1).default_missing_value("true")
        }
        _ => flag,
    }
}

impl clap::Args for FieldValues {
    fn augment_args(command: Command) -> Command {
        command.args(fields_with_flags().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for FieldValues {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given =
            |field: Field| Some((field, matches.get_one::<String>(field.name())?.as_str().into()));
        Ok(Self(fields_with_flags().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|Self(given)| self.0.extend(given))
    }
}

impl FieldFlags {
    pub fn patch(&self) -> anyhow::Result<Patch> {
        let record = self.file.as_deref().map(read_record).transpose()?.unwrap_or_default();
        let mut patch = Patch::from_object(&record).map_err(Error::from)?;
        patch
            .set_all(self.values.0.iter().map(|(field, value)| (*field, value)))
            .map_err(Error::from)?;
        // A counter is reset by its own flag, and not by a record in a file, which may be out of date.
        patch.resets =
            self.values.0.iter().map(|it| it.0).filter(|it| it.role() == Role::Counter).collect();
        if self.password_stdin {
            let line = io::stdin().lines().next().transpose()?.unwrap_or_default();
            patch.set(Field::PasswordHash, &serde_json::json!(PasswordHash::of(&line)?))?;
        }
        Ok(patch)
    }
}

fn read_record(path: &Path) -> anyhow::Result<Fields> {
    let bytes = read_input(path, input::read_large)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    serde_json::from_str(&text)
        .with_context(|| format!("{} is not one JSON object", path.display()))
}
