//! The config file. Its keys are the flags that have a `HOPD_*` variable, and its values become
//! their defaults, so a setting is declared once and the order of precedence is clap's own.

use std::{
    any::TypeId,
    path::{Path, PathBuf},
};

use clap::{Arg, ArgAction, Command};
use serde::Deserialize;
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::files::LinkSource;
use crate::{
    files::{
        Problem, Severity,
        dialects::{Lines, toml_to_json},
        input,
    },
    link::Invalid,
    values::Usage,
};

pub(super) fn apply(path: &Path, mut command: Command) -> Result<Command, Usage> {
    let text = input::read_text(path)
        .map_err(|error| Usage(format!("{}: cannot be read: {error}", path.display())))?;
    let (document, errors) = DeTable::parse_recoverable(&text);
    let mut problems: Vec<_> = errors
        .iter()
        .map(|error| (error.span().map_or(0, |span| span.start), error.message().to_owned()))
        .collect();
    for (key, value) in document.get_ref().iter().filter(|_| errors.is_empty()) {
        let id = key.get_ref().replace('-', "_");
        let values = setting(&command, &id)
            .ok_or_else(|| Invalid::new(key.get_ref(), "is not a setting").0)
            .and_then(|arg| values(arg, value.get_ref(), path.parent().unwrap_or(path)));
        match values {
            Ok(values) => command = with_default(command, &id, &values),
            Err(why) => problems.push((key.span().start, why)),
        }
    }
    if problems.is_empty() {
        return Ok(command);
    }
    problems.sort();
    let mut lines = Lines::new(&text);
    let describe =
        |(offset, why)| Problem::at(lines.at(offset), Severity::Error, why).in_file(path);
    Err(Usage(problems.into_iter().map(describe).collect::<Vec<_>>().join("\n")))
}

/// Whether this TOML file has settings, and not links. Both may have `[[links]]`.
pub(super) fn is_config_file(path: &Path) -> bool {
    let names_files = |text: String| {
        let document = toml_to_json(&DeValue::Table(DeTable::parse(&text).ok()?.into_inner()));
        let first = document["links"].get(0).unwrap_or(&document["links"]);
        Some(first.is_string() || LinkSource::deserialize(first).is_ok())
    };
    path.is_file() && input::read_text(path).ok().and_then(names_files) == Some(true)
}

fn is_setting(arg: &Arg, id: &str) -> bool {
    arg.get_id() == id && arg.get_env().is_some() && id != "config"
}

/// Finds the flag for a key. One config file serves every command, so the flag may belong to any
/// subcommand.
fn setting<'a>(command: &'a Command, id: &str) -> Option<&'a Arg> {
    let own = command.get_arguments().find(|arg| is_setting(arg, id));
    own.or_else(|| command.get_subcommands().find_map(|sub| setting(sub, id)))
}

pub fn with_checked_default(command: Command, id: &str, value: &str) -> Result<Command, String> {
    setting(&command, id).map(|arg| check(arg, value)).transpose()?;
    Ok(with_default(command, id, &[value.into()]))
}

fn with_default(command: Command, id: &str, values: &[String]) -> Command {
    let set = |arg: Arg| {
        let takes_values = arg.get_action().takes_values();
        if is_setting(&arg, id) {
            arg.default_values(values).hide_default_value(takes_values)
        } else {
            arg
        }
    };
    command.mut_args(set).mut_subcommands(|sub| with_default(sub, id, values))
}

/// Converts a TOML value to the flag's text values. Relative paths are resolved against
/// `directory`, where the config file is.
fn values(arg: &Arg, value: &DeValue, directory: &Path) -> Result<Vec<String>, String> {
    let mut values = match value.as_array() {
        Some(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
        None => scalar(value).map(|text| vec![text]),
    }
    .ok_or_else(|| format!("{} takes a value or a list of values", arg.get_id()))?;
    if !matches!(arg.get_action(), ArgAction::Append) {
        values = vec![values.join(",")];
    }
    for text in &mut values {
        let in_directory = |path: &str| directory.join(path).to_string_lossy().into_owned();
        let is_of = |id: TypeId| arg.get_value_parser().type_id() == id;
        let names_file = is_of(TypeId::of::<PathBuf>()) || is_of(TypeId::of::<LinkSource>());
        if names_file && let Ok(mut table @ Value::Object(_)) = serde_json::from_str(text) {
            table["path"] = table["path"].as_str().map(in_directory).into();
            *text = table.to_string();
        } else if names_file && text != "-" {
            *text = in_directory(text);
        }
        check(arg, text)?;
    }
    Ok(values)
}

fn scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(number.to_string()),
        DeValue::Float(number) => Some(number.to_string()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        DeValue::Table(_) => Some(toml_to_json(value).to_string()),
        _ => None,
    }
}

/// Runs the flag's parser on a value at once, so that an error can name its line in the config
/// file.
fn check(arg: &Arg, text: &str) -> Result<(), String> {
    let alone = Arg::new("value")
        .value_name(arg.get_id().to_string())
        .value_parser(arg.get_value_parser().clone())
        .value_delimiter(arg.get_value_delimiter())
        .action(ArgAction::Append);
    Command::new("hopd").arg(alone).try_get_matches_from(["hopd", "--", text]).map(drop).map_err(
        |error| {
            // The error does not quote a table, since that is long and may contain a secret.
            if let Some(cause) = std::error::Error::source(&error).filter(|_| text.starts_with('{'))
            {
                return format!("{}: {cause}", arg.get_id());
            }
            let message = error.to_string();
            let cause =
                message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            cause
                .replace("\n ", "")
                .replace(&format!("'[{}]...'", arg.get_id()), arg.get_id().as_str())
        },
    )
}
