//! Keeps one control connection to Postgres, identifies the database, and runs the schema's task
//! that watches for edits.

use std::{cell::Cell, convert::Infallible};

use tokio::time::sleep;
use tracing::warn;

use super::{Backend, RETRY};
use crate::database::{Change, postgres::Servers, schema::SchemaMismatch};

#[derive(Default)]
pub struct Monitor {
    has_worked: Cell<bool>,
    is_failing: Cell<bool>,
}

impl Monitor {
    /// Whether the database has been usable at any time since the start.
    pub fn has_worked(&self) -> bool {
        self.has_worked.get()
    }

    pub fn set_usable(&self) {
        self.has_worked.set(true);
    }

    /// Notes that watching for edits works. Returns true if it had been failing.
    pub fn set_recovered(&self) -> bool {
        self.set_usable();
        self.is_failing.take()
    }

    /// Notes a failure. Returns true if the next attempt should be made at once.
    pub fn report_failure(&self, backend: &Backend, error: &anyhow::Error) -> bool {
        backend.schema().postgres_lost(backend, error, !self.is_failing.replace(true))
    }
}

/// Returns only for an error that trying again cannot cure.
pub(super) async fn run(backend: &Backend) -> anyhow::Error {
    let (monitor, mut is_first_attempt) = (&backend.monitor, true);
    loop {
        let Err(error) = attempt(backend).await;
        // Once the database has worked, for this process or for the one that wrote the dump, a missing
        // schema is more likely a restore under way than a mistake.
        let is_known = monitor.has_worked() || backend.identity.borrow().is_some();
        let is_wrong_schema =
            error.downcast_ref().is_some_and(|it: &SchemaMismatch| it.is_newer || !is_known);
        if is_wrong_schema
            || (is_first_attempt && !monitor.has_worked() && Servers::is_misconfigured(&error))
        {
            return error;
        }
        is_first_attempt = false;
        backend.has_started.send_replace(true);
        if !monitor.report_failure(backend, &error) {
            sleep(RETRY).await;
        }
    }
}

async fn attempt(backend: &Backend) -> anyhow::Result<Infallible> {
    let control = backend.database.servers.connect().await?;
    let identity = control
        .within(backend.timeouts.probe_answer, backend.database.identify(&control.client))
        .await?;
    if backend.identity.send_replace(Some(identity)).is_some_and(|known| known != identity) {
        backend.stop_hearing();
        warn!("this is another database than before; dropping all that is cached");
        backend.apply(&Change::All);
        backend.apply(&Change::Domains);
    }
    identity.schema.watch_postgres(backend, &control, identity.id).await
}
