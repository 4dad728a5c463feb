//! The command line.

mod answers;
mod check;
mod config;
mod database;
mod domain;
mod explain;
mod export;
mod field_flags;
mod files;
mod generate;
mod import;
mod inherited;
mod key;
mod link;
mod listen;
mod migrate;
mod output;
mod pages;
mod serve;
mod serving;
mod stats;
mod status;
mod stores;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};

use self::{database::DatabaseCommand, serving::ServingFlags};
use crate::values::Usage;

/// A redirect daemon: short links and site migrations, from files or from Postgres.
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
    Serve(Box<serve::Serve>),
    /// Load link files as serve would, and report errors, loops, chains and entries that never
    /// answer
    Check(Box<check::Check>),
    /// Say which entry answers a URL and why, spending and recording nothing
    Explain(Box<explain::Explain>),
    /// Create the database's schema, or bring it up to date
    Migrate(migrate::Migrate),
    /// Add, show, change and remove links in the database
    Link(Box<DatabaseCommand<link::Action>>),
    /// Add, verify, change and remove hostnames in the database
    Domain(DatabaseCommand<domain::Action>),
    /// Make, list and revoke keys for the API
    Key(DatabaseCommand<key::Action>),
    /// Show the certificates of a running daemon
    Certificate(status::CertificateCommand),
    /// Put a file's links in the database, all or none
    Import(import::Import),
    /// Write the links to a file that import reads back: with their domains as JSON Lines, or as CSV
    Export(export::Export),
    /// Report the clicks on a link, a tag, a domain or everything
    Stats(Box<stats::Stats>),
    /// Show how a running daemon is doing
    Status(status::StatusCommand),
    /// Write manual pages or shell completions
    #[command(subcommand, hide = true)]
    Generate(generate::Generate),
}

/// Exits with 0 on success, 1 on failure and 2 on a usage error.
pub fn run() -> ExitCode {
    let code = run_command();
    crate::log::flush();
    code
}

fn run_command() -> ExitCode {
    let Err(error) = parse(|it| Ok(it.get_matches())).and_then(Cli::run) else {
        return ExitCode::SUCCESS;
    };
    if let Some(usage) = error.downcast_ref::<Usage>() {
        clap::Error::raw(ErrorKind::InvalidValue, format!("{usage}\n")).exit();
    }
    // The reader has closed the pipe, as `head` does, which needs no error message.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|it| it.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::FAILURE;
    }
    if tracing::dispatcher::has_been_set() {
        tracing::error!("{error:#}");
    } else {
        eprintln!("error: {error:#}");
    }
    ExitCode::FAILURE
}

fn parse(read: fn(clap::Command) -> Result<ArgMatches, clap::Error>) -> anyhow::Result<Cli> {
    // The config file supplies the flags' defaults, so a first, lenient pass has to find
    // `--config`.
    let first_pass = Cli::command().ignore_errors(true).try_get_matches().ok();
    let configured =
        |command| match first_pass.as_ref().and_then(|found| found.get_one::<PathBuf>("config")) {
            Some(path) => config::apply(path, command),
            None => Ok(command),
        };
    let mut matches = read(configured(Cli::command())?)?;
    if inherited::variables_apply(&matches) {
        matches = read(configured(inherited::apply_variables(Cli::command())?)?)?;
    }
    Ok(Cli::from_arg_matches(&matches)?)
}

/// The settings for files that this `hopd serve` would have if it were started now.
fn files_to_serve() -> anyhow::Result<files::Files> {
    match parse(clap::Command::try_get_matches)?.command {
        Command::Serve(serve) => Ok(serve.files),
        _ => anyhow::bail!("this is not `hopd serve`"),
    }
}

/// What `hopd serve` would serve, going by the config file and the variables alone.
fn configured_flags(config: Option<&Path>) -> anyhow::Result<ServingFlags> {
    let mut command = Cli::command();
    if let Some(path) = config {
        command = config::apply(path, command)?;
    }
    let matches = command.try_get_matches_from(["hopd", "check"])?;
    let own = matches.subcommand_matches("check").unwrap_or(&matches);
    Ok(ServingFlags::from_arg_matches(own)?)
}

impl Cli {
    fn run(self) -> anyhow::Result<()> {
        let flags = || configured_flags(self.config.as_deref());
        let serving = || Ok(flags()?.for_edits());
        match self.command {
            Command::Serve(serve) => serve.run(),
            Command::Check(check) => block_on(check.run()),
            Command::Explain(explain) => block_on(explain.run()),
            Command::Migrate(migrate) => block_on(migrate.run()),
            Command::Link(link) => block_on(link::run(*link, serving)),
            Command::Domain(domain) => block_on(
                domain
                    .run(async |action, store, output| action.run(store, &flags()?, output).await),
            ),
            Command::Key(key) => block_on(key.run(key::Action::run)),
            Command::Certificate(certificate) => certificate.run(),
            Command::Import(import) => block_on(import.run(serving()?)),
            Command::Export(export) => block_on(export.run()),
            Command::Stats(stats) => block_on(stats.run()),
            Command::Status(status) => status.run(),
            Command::Generate(generate) => generate.run(Cli::command()),
        }
    }
}

fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }
}
