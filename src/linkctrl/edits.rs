//! What the backend does differently when it is attached to LinkCtrl's database.

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::tables;
use crate::database::{backend::Backend, postgres::Connection};

/// A domain that is edited by SQL is never announced.
const DOMAINS_LAST: Duration = Duration::from_secs(60);

/// Says that we are attached, and what will not work.
pub async fn report(backend: &Backend, control: &Connection) -> anyhow::Result<()> {
    let lacking = control
        .within(backend.timeouts.probe_answer, tables::lacking_grants(&control.client))
        .await?;
    info!("this database is LinkCtrl's; attached to it");
    if !lacking.is_empty() {
        warn!(
            "clicks, click limits or rotations will fail, since this role lacks {}",
            lacking.join(", ")
        );
    }
    if backend.redis.is_none() {
        warn!(
            "LinkCtrl announces its edits in Redis: without --redis-url, they take up to {:?} to arrive",
            backend.lifetimes.unheard
        );
    }
    Ok(())
}

/// Keeps the domains current, and notices an upgrade of LinkCtrl. It ends when Postgres fails.
pub async fn watch_database(backend: &Backend, control: &Connection) -> anyhow::Result<Infallible> {
    let mut reloaded_at = None::<Instant>;
    loop {
        let version =
            control.ask(backend.timeouts.probe_answer, tables::version(&control.client)).await?;
        if version > tables::KNOWN_VERSION {
            backend.meet_newer_linkctrl(format_args!("its schema is version {version}"));
        }
        let is_hearing = backend.coordinator.borrow().is_hearing();
        let lifetime = backend.lifetimes.link.min(if is_hearing {
            DOMAINS_LAST
        } else {
            backend.lifetimes.unheard
        });
        if reloaded_at.is_none_or(|at| at.elapsed() + backend.timeouts.probe_every > lifetime) {
            reloaded_at = Some(Instant::now());
            backend.chores.reload_domains();
        }
        sleep(backend.timeouts.probe_every).await;
    }
}

impl Backend {
    /// It may announce edits in a way that we do not hear, so silence no longer vouches for anything.
    pub fn meet_newer_linkctrl(&self, sign: std::fmt::Arguments) {
        if !self.is_linkctrl_newer.replace(true) {
            let lifetime = self.lifetimes.unheard;
            warn!(
                "this LinkCtrl is newer than hopd knows ({sign}): links are cached for {lifetime:?} only, and its new features do not apply; upgrade hopd"
            );
        }
        self.stop_hearing();
    }
}
