//! hopd's own tables, as the files in `migrations/` create them.

pub mod answers;
mod attempts;
pub mod bulk_edits;
pub mod changes;
pub mod clicks;
mod copy;
pub mod domains;
mod edits;
pub mod erase;
pub mod feed;
pub mod gates;
pub mod history;
pub mod keys;
pub mod links;
mod listener;
pub mod lookup;
pub mod migrations;
pub mod nearest;
mod parts;
mod privileges;
mod repair;
pub mod search;
pub mod sessions;
mod ticket_keys;
pub mod usable;

use async_trait::async_trait;
use serde_json::{Map, Value};
use tokio_postgres::{Client, Error};
use uuid::Uuid;

use self::usable::Need;
use super::{LinkPage, LinkRow, Position, Schema, batch::Batch, schema::LinkStore};
use crate::{
    link::{StoredKey, fields::Field},
    protocol::tls::TicketKey,
    table::{HOPD_POLICY, ServingPolicy},
};

pub struct Native;

pub async fn install_id(client: &Client) -> Result<Uuid, Error> {
    client.query_typed_one("SELECT id FROM hopd_install", &[]).await?.try_get(0)
}

#[async_trait]
impl Schema for Native {
    fn serving_policy(&self) -> &ServingPolicy {
        &HOPD_POLICY
    }

    fn read_only_reason(&self) -> Option<&'static str> {
        None
    }

    async fn check(&self, client: &Client) -> anyhow::Result<Uuid> {
        usable::check_before_use(client).await?;
        Ok(install_id(client).await?)
    }

    async fn share_ticket_keys(
        &self,
        client: &Client,
        own: &[TicketKey],
        oldest: u32,
    ) -> Result<Vec<TicketKey>, Error> {
        ticket_keys::share(client, own, oldest).await
    }
}

#[async_trait]
impl LinkStore for Native {
    async fn look_up(
        &self,
        client: &Client,
        keys: &[&StoredKey],
    ) -> Result<(Option<Position>, Vec<Vec<u8>>), Error> {
        let read = || lookup::payloads(client, keys);
        // A lookup of no keys tests a new connection, and so decides whether an outage is over.
        let (position, payloads) = if keys.is_empty() {
            tokio::try_join!(biased; Need::Whole.check(client), read())?.1
        } else {
            usable::read_links(client, read).await?
        };
        Ok((Some(position), payloads))
    }

    async fn link(
        &self,
        client: &Client,
        domain: Uuid,
        key: &str,
    ) -> Result<Option<LinkRow>, Error> {
        links::get(client, domain, key).await
    }

    async fn links(&self, client: &Client, page: &LinkPage) -> Result<Batch<LinkRow>, Error> {
        match &page.search {
            Some(search) => search::page(client, page, search).await,
            None => links::page(client, page, false).await,
        }
    }

    fn export_link(&self, link: &LinkRow) -> Map<String, Value> {
        let mut fields = link.to_object();
        // Clicks are kept after their link is deleted, so a link that is imported again with the
        // same id gets its clicks back.
        fields.insert(Field::LinkId.name().into(), link.id.to_string().into());
        fields
    }
}
