//! The shipper's connection, and the two ways in which clicks reach the tables: directly, or through
//! the [inbox].

use std::time::Duration;

use anyhow::ensure;
use tracing::{debug, warn};

use super::SegmentContents;
use crate::{
    database::{
        Click, Database, DatabaseIdentity, Schema, decode_rows,
        native::clicks::inbox::{self, HandedIn, Taken},
        postgres::{Borrowed, Connection, Session},
        schema::ClickBatch,
    },
    metrics::Metrics,
};

pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
/// A far replica takes several segments from the inbox at once.
const INBOX_TIMEOUT: Duration = Duration::from_secs(90);

pub(super) struct Destination<'a> {
    database: &'a Database,
    session: Session,
    /// That of the database which the session is connected to.
    identity: Option<DatabaseIdentity>,
}

impl<'a> Destination<'a> {
    pub fn new(database: &'a Database) -> Self {
        Self { database, session: Session::new(&database.servers), identity: None }
    }

    pub async fn connect(&mut self) -> anyhow::Result<(Borrowed<'_>, DatabaseIdentity)> {
        let borrowed = self.session.borrow().await?;
        let identity = match self.identity.take().filter(|_| !borrowed.is_new) {
            Some(known) => known,
            None => {
                let connection = &borrowed.connection;
                connection.within(TIMEOUT, self.database.identify(&connection.client)).await?
            }
        };
        self.identity = Some(identity);
        Ok((borrowed, identity))
    }

    /// Stores one batch from the inbox. Returns false if there was none, or it could not be stored.
    pub async fn count_inbox(&mut self, metrics: &Metrics) -> bool {
        let is_read_only = self.database.servers.is_read_only();
        let connected = if is_read_only { None } else { self.connect().await.ok() };
        let Some((mut borrowed, DatabaseIdentity { schema, .. })) = connected else {
            // Another replica may empty the inbox meanwhile.
            metrics.clicks.inbox_bytes.set(0);
            return false;
        };
        let mut taken = None;
        if has_inbox(schema) {
            match borrowed.watch_over(inbox::take).await {
                Ok((bytes, some)) => {
                    metrics.clicks.inbox_bytes.set(bytes);
                    taken = some;
                }
                Err(error) => {
                    debug!("cannot read the inbox of clicks: {error:#}");
                    if !error.is::<tokio_postgres::Error>() {
                        return false;
                    }
                }
            }
        }
        if let Some(taken) = &taken
            && let Err(error) = store_taken(&mut borrowed.connection, schema, taken).await
        {
            warn!(batch = %taken.batch, "some clicks wait in hopd_click_inbox: {error:#}");
            return false;
        }
        borrowed.keep();
        taken.is_some()
    }
}

fn has_inbox(schema: &dyn Schema) -> bool {
    schema.report_sql().has_rollups
}

/// Stores `batch`, which was read from `segment`. Returns how many clicks that added.
pub(super) async fn store(
    borrowed: &mut Borrowed<'_>,
    schema: &dyn Schema,
    batch: ClickBatch<'_>,
    segment: &[u8],
) -> anyhow::Result<u64> {
    if borrowed.connection.round_trip().is_far() && has_inbox(schema) && batch.has_utm {
        let hand_in = async |it: &_| inbox::hand_in(it, batch.id, batch.released, segment).await;
        match borrowed.watch_over(hand_in).await? {
            HandedIn::Now => {
                return Ok(decode_rows::<(Click, [Option<&str>; 3])>(batch.encoded).len() as u64);
            }
            HandedIn::Before => return Ok(0),
            HandedIn::Refused => {}
        }
    }
    let connection = &mut borrowed.connection;
    connection.deadline(TIMEOUT).run(schema.store_clicks(&mut connection.client, batch)).await
}

async fn store_taken(
    connection: &mut Connection,
    schema: &dyn Schema,
    Taken { batch: id, segments }: &Taken,
) -> anyhow::Result<()> {
    let mut encoded = Vec::new();
    for contents in segments.iter().map(|it| SegmentContents::of(it)) {
        ensure!(contents.install.is_some(), "a segment is damaged, or from another version");
        encoded.extend(contents.batches);
    }
    let batch = ClickBatch { id: *id, released: None, encoded: &encoded, has_utm: true };
    let deadline = connection.deadline(INBOX_TIMEOUT);
    deadline.run(schema.store_clicks(&mut connection.client, batch)).await?;
    connection.within(TIMEOUT, inbox::remove(&connection.client, *id)).await
}
