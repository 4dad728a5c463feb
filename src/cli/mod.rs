//! The command line.

mod config;
mod files;
mod logging;
mod serve;
mod values;

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};

/// A redirect daemon: short links and site migrations, from files.
#[derive(Debug, Parser)]
#[command(name = "hopd", version, max_term_width = 100)]
struct Cli {
    /// Read settings from a TOML file; flags and HOPD_* variables come first
    #[arg(long, env = "HOPD_CONFIG", value_name = "FILE", global = true)]
    config: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the daemon
    Serve(serve::Serve),
}

/// The call itself is wrong, as opposed to something having failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Exits with 0 on success, 1 on failure and 2 on a wrong call.
pub fn run() -> ExitCode {
    let Err(error) = parse().and_then(|cli| cli.command.run()) else {
        return ExitCode::SUCCESS;
    };
    if let Some(usage) = error.downcast_ref::<Usage>() {
        clap::Error::raw(ErrorKind::InvalidValue, format!("{usage}\n")).exit();
    }
    match tracing::dispatcher::has_been_set() {
        true => tracing::error!("{error:#}"),
        false => eprintln!("error: {error:#}"),
    }
    ExitCode::FAILURE
}

fn parse() -> anyhow::Result<Cli> {
    let first_pass = Cli::command().ignore_errors(true).try_get_matches().ok();
    let command = match first_pass.as_ref().and_then(|found| found.get_one::<PathBuf>("config")) {
        Some(path) => config::apply(path, Cli::command())?,
        None => Cli::command(),
    };
    Ok(Cli::from_arg_matches(&command.get_matches())?)
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(serve) => serve.run(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }
}
