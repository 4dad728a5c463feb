//! The query that answers cache misses.

use tokio_postgres::{
    Client, Error,
    types::{Json, Type},
};

use crate::{
    database::{LinkRow, Position},
    link::StoredKey,
};

const SQL: &str = "SELECT read_in, n, link FROM hopd_look_up($1, $2)";

/// Each key's payload, and the position in the change log at which they were all read.
pub(super) async fn payloads(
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
            // Only JSON that is nested too deeply fails to parse, and one such row must not fail
            // the whole batch.
            let link = row.try_get(2).map(|Json::<LinkRow>(link)| link).unwrap_or_default();
            payloads[at] = link.payload(paths[at], None);
        }
    }
    Ok((position, payloads))
}
