//! The daily salts that visitors are hashed with. Every schema has the same table for them.

use tokio_postgres::{Client, Error};

use crate::database::postgres::params;

/// Creates the salts for `today` and the next day if they are missing, and returns every stored
/// salt with its day.
pub async fn current(client: &Client, today: i64) -> Result<Vec<(i64, Vec<u8>)>, Error> {
    let salts = stored(client).await?;
    if [today, today + 1].iter().all(|day| salts.iter().any(|it| it.0 == *day)) {
        return Ok(salts);
    }
    let fresh = [rand::random::<[u8; 32]>().to_vec(), rand::random::<[u8; 32]>().to_vec()];
    // Naming the key makes this fail, and not add duplicates, if the table has lost it.
    let make = "INSERT INTO analytics_salts (valid_on, salt, purge_at)
        SELECT date 'epoch' + ($1 + n - 1)::int, salt, to_timestamp(($1 + n + 1) * 86400)
        FROM unnest($2) WITH ORDINALITY s(salt, n) ON CONFLICT (valid_on) DO NOTHING";
    client.execute_typed(make, &params![today, &fresh[..]]).await?;
    stored(client).await
}

/// Of a day's duplicates, this picks the one that `hopd migrate` will keep.
pub async fn stored(client: &Client) -> Result<Vec<(i64, Vec<u8>)>, Error> {
    let sql = "SELECT DISTINCT ON (valid_on) (valid_on - date 'epoch')::bigint, salt
        FROM analytics_salts ORDER BY valid_on, salt";
    let rows = client.query_typed(sql, &[]).await?;
    rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
}
