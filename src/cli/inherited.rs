//! Takes LinkCtrl's environment variables as defaults, so that hopd can be started with LinkCtrl's
//! `.env`.

use std::time::Duration;

use clap::{ArgMatches, Command};

use super::{block_on, config};
use crate::{
    database::{postgres::Servers, schema::ForeignSchema},
    linkctrl::{LinkCtrl, LinkCtrlSettings, defaults_from_environment},
    values::Usage,
};

const DETECTION_TIMEOUT: Duration = Duration::from_secs(2);

/// Whether the variables apply to this command: some are set, and its database is LinkCtrl's or
/// cannot be reached.
pub(super) fn variables_apply(matches: &ArgMatches) -> bool {
    let url =
        matches.subcommand().and_then(|(_, it)| it.try_get_one::<String>("database_url").ok()?);
    let url = url.filter(|_| !defaults_from_environment().is_empty());
    let Some(servers) = url.and_then(|url| Servers::parse(url).ok()) else { return false };
    let detect = async {
        let connection = servers.connect().await?;
        let is_linkctrl =
            LinkCtrl::new(LinkCtrlSettings::default()).is_present(&connection.client).await?;
        connection.close().await;
        anyhow::Ok(is_linkctrl)
    };
    // If the database is down, the variables are the only hint of whose it is, so they apply.
    block_on(async { tokio::time::timeout(DETECTION_TIMEOUT, detect).await? }).unwrap_or(true)
}

pub(super) fn apply_variables(command: Command) -> Result<Command, Usage> {
    defaults_from_environment().into_iter().try_fold(command, |command, (name, setting, value)| {
        config::with_checked_default(command, setting, &value)
            .map_err(|why| Usage(format!("LINKCTRL_{name}: {why}")))
    })
}
