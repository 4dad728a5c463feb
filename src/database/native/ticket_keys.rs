//! The keys of TLS session tickets, which all replicas share. The first to offer a key for a period
//! decides it.

use tokio_postgres::{Client, Error};

use crate::{database::postgres::params, protocol::tls::TicketKey};

pub(super) async fn share(
    client: &Client,
    own: &[TicketKey],
    oldest: u32,
) -> Result<Vec<TicketKey>, Error> {
    let (periods, secrets): (Vec<_>, Vec<_>) =
        own.iter().map(|key| (i64::from(key.period), &key.secret[..])).unzip();
    // Naming the key makes this fail, and not add duplicates, if the table has lost it.
    let offer = "WITH expired AS (DELETE FROM hopd_ticket_keys WHERE period < $3)
        INSERT INTO hopd_ticket_keys
        SELECT period, secret FROM unnest($1, $2) WITH ORDINALITY own(period, secret, preference)
        WHERE period >= $3 ORDER BY period, preference ON CONFLICT (period) DO NOTHING";
    client.execute_typed(offer, &params![periods, secrets, i64::from(oldest)]).await?;
    let mut shared = Vec::new();
    for row in client
        .query_typed("SELECT period, secret FROM hopd_ticket_keys ORDER BY period", &[])
        .await?
    {
        let (period, secret): (i64, &[u8]) = (row.try_get(0)?, row.try_get(1)?);
        if let (Ok(period), Ok(secret)) = (period.try_into(), secret.try_into()) {
            shared.push(TicketKey { period, secret });
        }
    }
    Ok(shared)
}
