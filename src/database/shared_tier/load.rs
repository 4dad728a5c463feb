//! Reads every link into a new store, or the newest that fit.

use anyhow::ensure;

use super::rows::{self, TIMEOUT};
use crate::{
    cache::shared::{Records, SharedStore},
    database::{Position, native::changes, postgres::Connection},
    link::Moment,
};

const BLOCKS_AT_ONCE: u32 = 512;

/// Returns a committed store, and a position from before the reading began. `on_part` is shown
/// the records, a few megabytes at a time.
pub(super) async fn all_links(
    connection: &Connection,
    budget: usize,
    mut on_part: impl FnMut(&[u8]),
) -> anyhow::Result<(SharedStore, Position)> {
    let position = connection.ask(TIMEOUT, changes::newest(&connection.client)).await?;
    let table = rows::table(connection).await?;
    let mut scan =
        async |oldest| made_since(connection, table.blocks, oldest, budget, &mut on_part).await;
    let mut store = scan(None).await?;
    if store.is_full_of_small_links() {
        let oldest = rows::creation_of_nth_newest(connection, store.links()).await?;
        drop(store);
        store = scan(Some(oldest)).await?;
    }
    ensure!(
        rows::table(connection).await?.file == table.file,
        "the table of links was rewritten meanwhile"
    );
    Ok((store, position))
}

/// With no `oldest`, it stops as soon as the small links do not fit.
async fn made_since(
    connection: &Connection,
    blocks: u32,
    oldest: Option<Moment>,
    budget: usize,
    mut on_part: impl FnMut(&[u8]),
) -> anyhow::Result<SharedStore> {
    let mut store = SharedStore::new(budget);
    if oldest.is_some() {
        store.set_partial();
    }
    for first in (0..blocks).step_by(BLOCKS_AT_ONCE as usize) {
        let mut links = rows::in_blocks(connection, first..first + BLOCKS_AT_ONCE, oldest).await?;
        while let Some(records) = links.next(connection, store.max_payload()).await? {
            on_part(&records);
            Records(&records).try_for_each(|record| store.put(record))?;
        }
        if oldest.is_none() && store.is_full_of_small_links() {
            break;
        }
    }
    store.commit()?;
    Ok(store)
}
