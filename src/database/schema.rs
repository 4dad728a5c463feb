//! The one interface to a database's tables. [`Native`](super::native::Native) implements it for
//! hopd's own.
//!
//! It has five parts: links, domains, edits, gates and clicks. Editing links and domains is not among
//! them, since hopd never does that in another program's database.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    rc::Rc,
    time::Duration,
};

use async_trait::async_trait;
use serde_json::{Map, Value};
use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::{
    DomainRow, LinkPage, LinkRow, Position, SslStatus,
    batch::Batch,
    counts::Counts,
    feed::EditFeed,
    postgres::{Connection, Pipeline, Timeouts},
    redis::RedisConnection,
};
use crate::{
    link::{Admission, GateCheck, Moment, StoredKey, routing::Choice},
    protocol::tls::TicketKey,
    table::ServingPolicy,
};

#[async_trait]
pub trait Schema:
    LinkStore + DomainStore + EditFeed + GateStore + ClickStore + Send + Sync
{
    fn serving_policy(&self) -> &ServingPolicy;

    /// Why hopd must not change links or domains here, if it must not.
    fn read_only_reason(&self) -> Option<&'static str>;

    /// Checks that this version of hopd can use the database, and returns the database's id. If it
    /// cannot, the error is a [`SchemaMismatch`].
    async fn check(&self, client: &Client) -> anyhow::Result<Uuid>;

    /// Stores those of a replica's `own` keys whose period has none yet, deletes the keys from
    /// before the `oldest` period, and returns what is stored. A schema may have no place for keys.
    async fn share_ticket_keys(
        &self,
        _client: &Client,
        _own: &[TicketKey],
        _oldest: u32,
    ) -> Result<Vec<TicketKey>, Error> {
        Ok(Vec::new())
    }
}

/// The schema of another program, which hopd serves if it finds it.
#[async_trait]
pub trait ForeignSchema: Schema {
    async fn is_present(&self, client: &Client) -> Result<bool, Error>;
}

#[async_trait]
pub trait LinkStore {
    /// The query for a miss. It returns each key's payload and, if the database has a change log,
    /// the position in it at which they were all read.
    async fn look_up(
        &self,
        client: &Client,
        keys: &[&StoredKey],
    ) -> Result<(Option<Position>, Vec<Vec<u8>>), Error>;

    async fn link(
        &self,
        client: &Client,
        domain: Uuid,
        key: &str,
    ) -> Result<Option<LinkRow>, Error>;

    async fn links(&self, client: &Client, page: &LinkPage) -> Result<Batch<LinkRow>, Error>;

    /// The link's fields, as an export has them.
    fn export_link(&self, link: &LinkRow) -> Map<String, Value>;
}

#[async_trait]
pub trait DomainStore {
    /// Every domain, including removed ones, with the default domain first.
    async fn domains(&self, client: &Client) -> Result<Vec<DomainRow>, Error>;

    /// Whether a source whose host is not a known domain refers to a link of the default domain.
    fn takes_any_host_for_default(&self) -> bool;

    /// Notes that a proxy has asked whether it may get a certificate for this domain.
    async fn mark_certificate_asked(&self, client: &Client, host: &str) -> Result<(), Error>;

    /// Stores how the certificates of these verified domains are doing, where that has changed.
    async fn set_ssl_statuses(
        &self,
        client: &Client,
        by_host: &BTreeMap<String, SslStatus>,
    ) -> Result<(), Error>;

    /// The domains with their signing secrets, and warnings about what the export cannot carry.
    async fn export_domains(&self, client: &Client)
    -> Result<(Vec<DomainRow>, Vec<String>), Error>;
}

#[async_trait]
pub trait GateStore: Sync {
    /// Spends clicks and advances rotations, inside the caller's transaction. `visitors` are sorted
    /// by link. For each it returns the position in the rotation, or `None` if the link has no
    /// clicks left. It sends all its statements before it waits for an answer.
    async fn pass(
        &self,
        client: &Client,
        visitors: &[(Uuid, GateCheck)],
    ) -> Result<Vec<Option<u64>>, Error>;

    /// Like [`pass`](Self::pass), but a form that was let through a moment ago gets the same again,
    /// and spends nothing. That needs a table of hopd's own.
    async fn pass_once(
        &self,
        client: &Client,
        visitors: &[GateVisitor],
    ) -> Result<Vec<Admission>, Error> {
        pass_each(self, client, visitors).await
    }

    /// The tenant's signing secret, in a database where those belong to tenants and not to domains.
    async fn signing_secret(
        &self,
        _client: &Client,
        _tenant: Uuid,
    ) -> Result<Option<Vec<u8>>, Error> {
        Ok(None)
    }

    fn attempt_counter(&self, attempts_per_minute: u16) -> Rc<dyn AttemptCounter>;

    /// The name of the Redis set that holds a link's visitors on the day of `now`.
    fn visitors_set(&self, database_id: Uuid, domain: Uuid, link: Uuid, now: Moment) -> String;
}

#[derive(Debug, Clone, Copy)]
pub struct GateVisitor {
    pub link: Uuid,
    pub check: GateCheck,
    /// The same each time that this visitor sends the same copy of this link's form.
    pub form: Option<[u8; 32]>,
    pub is_returning: bool,
}

/// Passes each visitor as a new one, whatever form they sent.
pub async fn pass_each(
    store: &(impl GateStore + ?Sized),
    client: &Client,
    visitors: &[GateVisitor],
) -> Result<Vec<Admission>, Error> {
    let checks = Vec::from_iter(visitors.iter().map(|it| (it.link, it.check)));
    let admission =
        |it: Option<u64>| it.map_or(Admission::Spent, |rotation| Admission::Granted { rotation });
    Ok(store.pass(client, &checks).await?.into_iter().map(admission).collect())
}

/// Limits password attempts, across all replicas.
#[async_trait(?Send)]
pub trait AttemptCounter {
    /// Counts an attempt.
    async fn take(&self, attempt: &PasswordAttempt<'_>) -> anyhow::Result<AttemptOutcome>;

    /// Refunds an attempt whose password was right, or could not be checked.
    async fn refund(&self, attempt: &PasswordAttempt<'_>) -> anyhow::Result<()>;
}

/// An attempt, and the stores in which it can be counted.
pub struct PasswordAttempt<'a> {
    pub link: Uuid,
    pub key: &'a StoredKey,
    /// `None` if the visitor's own address is not known, so that only the link's limit applies.
    pub client: Option<IpAddr>,
    pub database_id: Uuid,
    pub postgres: &'a Pipeline,
    pub timeouts: Timeouts,
    /// `None` if Redis cannot be used.
    pub redis: Option<RedisConnection>,
    pub redis_timeout: Duration,
}

pub enum AttemptOutcome {
    Refused {
        wait_seconds: u32,
    },
    /// Holds the link's password hash, or `None` if the password has just been removed.
    Allowed(Option<String>),
}

#[async_trait]
pub trait ClickStore {
    /// Stores a batch, unless it has been stored before, and returns how many rows that added.
    async fn store_clicks(&self, client: &mut Client, batch: ClickBatch<'_>) -> Result<u64, Error>;

    /// The hourly clean-up, which also deletes the clicks from before `before`.
    async fn clean_up_clicks(
        &self,
        connection: &Connection,
        before: Option<Moment>,
    ) -> anyhow::Result<()>;

    async fn delete_expired_salts(&self, client: &Client) -> Result<(), Error>;

    fn report_sql(&self) -> ReportSql;

    /// Turns a value of [`ReportSql::served_by`] into a name such as `arm 2`.
    fn name_target(&self, served_by: &str, _target_ids: &[(Choice, Uuid)]) -> String {
        served_by.into()
    }

    /// The clicks that these links have ever had, if the schema counts people and bots apart.
    async fn click_totals(
        &self,
        _client: &Client,
        _links: &[Uuid],
    ) -> Result<Option<HashMap<Uuid, Counts>>, Error> {
        Ok(None)
    }

    /// When the link's split was last edited, if that is recorded.
    async fn split_changed_at(
        &self,
        _client: &Client,
        _link: Uuid,
    ) -> Result<Option<Moment>, Error> {
        Ok(None)
    }

    /// The link that was last clicked under one of these sources. It may be in a file, or removed.
    /// With `hosts`, a link that has since moved to another domain is not found.
    async fn clicked_link(
        &self,
        _client: &Client,
        _sources: &[&str],
        _hosts: Option<&[String]>,
    ) -> Result<Option<Uuid>, Error> {
        Ok(None)
    }
}

/// One segment of the click spool.
pub struct ClickBatch<'a> {
    pub id: Uuid,
    /// An earlier batch that has left the spool, and so can never be sent again.
    pub released: Option<Uuid>,
    /// To be read with [`decode_rows`](super::decode_rows).
    pub encoded: &'a [&'a [u8]],
    /// False for a segment that hopd 0.1 wrote.
    pub has_utm: bool,
}

/// The pieces of a report's SQL that depend on the schema.
pub struct ReportSql {
    /// Whether a row of `click_events` got an error and not a redirect.
    pub is_refused: &'static str,
    /// Which target served that row.
    pub served_by: &'static str,
    /// The name of a row `d` of `domains`, as hopd has it.
    pub host: &'static str,
    /// The tags of a row `l` of `links`.
    pub tags: &'static str,
    /// A table with the columns `link_id` and `source`.
    pub sources: &'static str,
    /// Whether clicks are added to rollups as they are stored.
    pub has_rollups: bool,
}

/// The identity of a database: its id, and the schema that it has.
#[derive(Clone, Copy)]
pub struct DatabaseIdentity {
    pub id: Uuid,
    pub schema: &'static dyn Schema,
}

impl PartialEq for DatabaseIdentity {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
            && self.schema.serving_policy().name == other.schema.serving_policy().name
    }
}

/// The database is one that this version of hopd must not use as it is.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SchemaMismatch {
    pub message: String,
    /// It was migrated by a later version, so waiting will not help.
    pub is_newer: bool,
}

impl SchemaMismatch {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_newer: false }
    }
}
