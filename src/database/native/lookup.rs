//! The queries that answer cache misses.

use tokio_postgres::{
    Client, Error, Row,
    types::{Json, Type},
};

use crate::{
    database::{LinkRow, Position},
    link::{StoredKey, StoredLink},
};

const SQL: &str = "SELECT read_in, n, link FROM hopd_look_up($1, $2)";
const LARGE_SQL: &str = "SELECT read_in, n, link FROM hopd_look_up_large($1, $2, $3)";

/// Each key's payload, and the position in the change log at which they were all read. A link of
/// more than about 8 KiB is [`StoredLink::TOO_LARGE`], and left to [`large`].
pub async fn payloads(
    client: &Client,
    keys: &[&StoredKey],
) -> Result<(Position, Vec<Vec<u8>>), Error> {
    let (domains, paths): (Vec<_>, Vec<_>) =
        keys.iter().map(|key| key.parts().unwrap_or_default()).unzip();
    let rows = client
        .query_typed(SQL, &[(&domains, Type::UUID_ARRAY), (&paths, Type::TEXT_ARRAY)])
        .await?;
    let (mut position, mut payloads) = (Position::default(), vec![Vec::new(); keys.len()]);
    for row in rows {
        position = Position(row.try_get(0)?);
        if let Some(ordinal) = row.try_get::<_, Option<i64>>(1)? {
            let at = ordinal as usize - 1;
            payloads[at] = payload(&row, paths[at]);
        }
    }
    Ok((position, payloads))
}

/// The rows of large links, which take a while to turn into payloads.
pub struct LargeRows(Vec<(StoredKey, Row)>);

/// Reads the first of the keys, and further ones until they come to 1 MiB. A link of more than
/// `most_bytes` is [`StoredLink::TOO_LARGE`].
pub async fn large(
    client: &Client,
    keys: &[StoredKey],
    most_bytes: i64,
) -> Result<LargeRows, Error> {
    let (domains, paths): (Vec<_>, Vec<_>) =
        keys.iter().map(|key| key.parts().unwrap_or_default()).unzip();
    let parameters = [
        (&domains as _, Type::UUID_ARRAY),
        (&paths as _, Type::TEXT_ARRAY),
        (&most_bytes as _, Type::INT8),
    ];
    let rows = client.query_typed(LARGE_SQL, &parameters).await?;
    Ok(LargeRows(keys.iter().cloned().zip(rows).collect()))
}

impl LargeRows {
    /// The payloads of the first keys, and the position at which they were read.
    pub fn payloads(self) -> Result<(Position, Vec<Vec<u8>>), Error> {
        let position = self.0.first().map(|(_, row)| row.try_get(0)).transpose()?;
        let payloads =
            self.0.into_iter().map(|(key, row)| payload(&row, key.parts().unwrap_or_default().1));
        Ok((Position(position.unwrap_or_default()), payloads.collect()))
    }
}

fn payload(row: &Row, path: &str) -> Vec<u8> {
    if let Ok(Json(true)) = row.try_get(2) {
        return StoredLink::TOO_LARGE.into();
    }
    match row.try_get::<_, Option<Json<LinkRow>>>(2) {
        Ok(None) => Vec::new(),
        Ok(Some(Json(link))) => link.payload(path, None),
        // Only JSON that is nested too deeply fails to parse, and one such row must not fail the
        // whole batch.
        Err(_) => LinkRow::default().payload(path, None),
    }
}
